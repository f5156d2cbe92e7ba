//! What the store has promised so far, and what it may have done besides.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use ferrylog::{Message, MessageId};

use crate::plan::{Ending, Plan};

/// How sure it is that something has happened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sure {
    #[default]
    No,
    /// It was tried and failed, or a power cut may have undone it.
    Maybe,
    UnlessPowerFails,
    Durably,
}

/// What one group has done with one message.
#[derive(Debug, Clone, Copy, Default)]
pub struct Handling {
    pub finished: Sure,
    /// If it is finished, it is by a dead letter.
    pub needs_letter: bool,
    /// It was given up on with no room for a letter, or a seek back to it was cut short. So a later
    /// message of its key may be finished first.
    pub may_be_overtaken: bool,
    /// It was removed while surely unfinished.
    pub is_lost: bool,
}

#[derive(Debug, Clone)]
pub struct Sent {
    /// No other message of the run has it.
    pub serial: u32,
    pub key: u8,
    pub len: usize,
    pub starts_batch: bool,
    /// Not known if its send failed.
    pub id: Option<MessageId>,
    pub stored: Sure,
    pub groups: Vec<Handling>,
}

impl Sent {
    pub fn message(&self) -> Message<'static> {
        let mut body = vec![self.serial as u8 | 1; self.len.max(4)];
        body[..4].copy_from_slice(&self.serial.to_le_bytes());
        Message::new(body).key(self.key.to_string())
    }
}

#[derive(Debug, Default)]
pub struct QueueModel {
    pub first: usize,
    /// By offset.
    pub messages: Vec<Sent>,
}

#[derive(Debug)]
pub struct GroupModel {
    pub exists: bool,
    pub lost: RangeInclusive<u64>,
    /// Every message that it has tried to bury, by serial.
    pub letters: BTreeMap<u32, Letter>,
}

#[derive(Debug, Clone, Copy)]
pub struct Letter {
    pub exists: Sure,
    /// `None` if it may be or not.
    pub is_redriven: Option<bool>,
}

impl Letter {
    pub fn standing(exists: Sure) -> Self {
        Self { exists, is_redriven: Some(false) }
    }
}

#[derive(Debug)]
pub struct Model {
    pub queues: Vec<QueueModel>,
    pub groups: Vec<GroupModel>,
    pub ids: HashSet<MessageId>,
    pub serials: u32,
}

impl Model {
    pub fn new(plan: Plan) -> Self {
        let group = |_| GroupModel { exists: false, lost: 0..=0, letters: BTreeMap::new() };
        Self {
            queues: (0..plan.topic.get_queues()).map(|_| QueueModel::default()).collect(),
            groups: (0..plan.groups).map(group).collect(),
            ids: HashSet::new(),
            serials: 0,
        }
    }

    fn messages(&mut self) -> impl Iterator<Item = &mut Sent> {
        self.queues.iter_mut().flat_map(|queue| &mut queue.messages)
    }

    /// `None` if a power cut has taken the message.
    pub fn handling_of(&mut self, serial: u32, group: usize) -> Option<&mut Handling> {
        self.messages().find(|sent| sent.serial == serial).map(|sent| &mut sent.groups[group])
    }

    /// A sync has covered every queue, and the groups that `is_open` names.
    pub fn synced(&mut self, is_open: impl Fn(usize) -> bool) {
        for message in self.messages() {
            let handlings =
                message.groups.iter_mut().enumerate().filter(|(group, _)| is_open(*group));
            for sure in
                handlings.map(|(_, handling)| &mut handling.finished).chain([&mut message.stored])
            {
                replace(sure, Sure::UnlessPowerFails, Sure::Durably);
            }
        }
    }

    pub fn ended(&mut self, ending: Ending) {
        for message in self.messages().filter(|_| ending == Ending::PowerCut) {
            for sure in message
                .groups
                .iter_mut()
                .map(|handling| &mut handling.finished)
                .chain([&mut message.stored])
            {
                replace(sure, Sure::UnlessPowerFails, Sure::Maybe);
            }
        }
    }

    /// The queue now starts at `first`. Whatever a group had not finished before that is lost.
    pub fn removed_before(&mut self, queue: usize, first: usize, is_exact: bool) {
        let queue = &mut self.queues[queue];
        assert!(
            queue.first <= first,
            "removed messages are back: the first was {}, and is {first}",
            queue.first
        );
        let removed = &mut queue.messages[std::mem::replace(&mut queue.first, first)..first];
        for (index, group) in self.groups.iter_mut().enumerate() {
            for handling in removed.iter_mut().map(|sent| &mut sent.groups[index]) {
                handling.is_lost = group.exists && handling.finished == Sure::No;
            }
            let count = |holds: &dyn Fn(Handling) -> bool| {
                removed.iter().filter(|sent| holds(sent.groups[index])).count() as u64
            };
            let least = count(&|handling| handling.is_lost);
            let most = count(&|handling| !is_exact || handling.finished <= Sure::Maybe);
            group.lost = group.lost.start() + least..=group.lost.end() + most;
        }
    }
}

fn replace(sure: &mut Sure, from: Sure, to: Sure) {
    if *sure == from {
        *sure = to;
    }
}
