//! What the store has promised so far, and what it may have done besides.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use ferrylog::{Message, MessageId};

use crate::plan::{Ending, Plan};
use crate::transactions::Undecided;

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
    /// It had been removed when the group began, or was moved back. So it is finished out of turn.
    pub is_passed_over: bool,
    /// A transaction that is to finish it may be undecided, so nothing else may.
    pub is_completing: bool,
    pub failures: Failures,
}

impl Handling {
    pub fn passed_over() -> Self {
        Self { finished: Sure::Durably, is_passed_over: true, ..Self::default() }
    }

    pub fn synced(&mut self) {
        replace(&mut self.finished, Sure::UnlessPowerFails, Sure::Durably);
        self.failures.after_power_cut = self.failures.now;
    }
}

/// The counts of failed attempts that an unfinished message may have, as a bit for each.
#[derive(Debug, Clone, Copy)]
pub struct Failures {
    now: u8,
    after_power_cut: u8,
}

impl Default for Failures {
    fn default() -> Self {
        Self::durably(0)
    }
}

impl Failures {
    pub const MAX: u16 = 7;

    pub fn durably(count: u16) -> Self {
        Self { now: 1 << count, after_power_cut: 1 << count }
    }

    pub fn may_be(self, count: u16) -> bool {
        count <= Self::MAX && self.now & 1 << count != 0
    }

    pub fn may_become(&mut self, count: u16) {
        self.now |= 1 << count;
        self.after_power_cut |= 1 << count;
    }

    pub fn has_become(&mut self, count: u16) {
        self.may_become(count);
        self.now = 1 << count;
    }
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
    /// Whether a rewrite has left it out.
    pub removed: Sure,
    /// Some group had not finished it at this time.
    pub last_unfinished: Duration,
    pub has_dedup_id: bool,
    /// It is empty in the output topic.
    pub groups: Vec<Handling>,
}

impl Sent {
    pub fn message(&self) -> Message<'static> {
        static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let mut noise = vec![0; 1 << 19];
            fastrand::Rng::with_seed(0).fill(&mut noise);
            noise
        });
        // Some bodies cannot be compressed.
        let mut body = match self.serial % 3 {
            0 => NOISE[self.serial as usize * 101 % (1 << 17)..][..self.len.max(4)].to_vec(),
            _ => vec![self.serial as u8 | 1; self.len.max(4)],
        };
        body[..4].copy_from_slice(&self.serial.to_le_bytes());
        let message = Message::new(body).key(self.key.to_string());
        // These fields give their segment every kind of table.
        match self.serial % 7 {
            0 => message.delay(Duration::from_secs(60 * 3600)),
            1 if !self.groups.is_empty() => message.dedup_id(self.serial.to_string()),
            _ => message,
        }
    }
}

#[derive(Debug, Default)]
pub struct QueueModel {
    pub first: usize,
    /// This process has tried to truncate the messages before this offset.
    pub truncated: usize,
    /// By offset.
    pub messages: Vec<Sent>,
}

#[derive(Debug)]
pub struct GroupModel {
    pub exists: bool,
    /// It has handled nothing before these offsets, by queue. If it is empty, it may have.
    pub starts: Vec<usize>,
    pub lost: RangeInclusive<u64>,
    /// Every message that it has tried to bury, by serial.
    pub letters: BTreeMap<u32, Letter>,
}

impl Default for GroupModel {
    fn default() -> Self {
        Self { exists: false, starts: Vec::new(), lost: 0..=0, letters: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Letter {
    pub exists: Sure,
    /// `None` if it may be or not.
    pub is_redriven: Option<bool>,
    /// As for a [`Handling`].
    pub is_completing: bool,
}

impl Letter {
    pub fn standing(exists: Sure) -> Self {
        Self { exists, is_redriven: Some(false), is_completing: false }
    }
}

#[derive(Debug)]
pub struct Model {
    /// Those of the first topic, which has the groups, and then those of the output topic.
    pub queues: Vec<QueueModel>,
    /// How many belong to the first topic.
    pub sources: usize,
    pub groups: Vec<GroupModel>,
    pub undecided: Vec<Undecided>,
    pub ids: HashSet<MessageId>,
    pub serials: u32,
    pub was_truncated: bool,
}

impl Model {
    pub fn new(plan: Plan) -> Self {
        let (sources, outputs) = (plan.topic.get_queues(), plan.output.get_queues());
        Self {
            queues: (0..sources + outputs).map(|_| QueueModel::default()).collect(),
            sources: sources as usize,
            groups: (0..plan.groups).map(|_| GroupModel::default()).collect(),
            undecided: Vec::new(),
            ids: HashSet::new(),
            serials: 0,
            was_truncated: false,
        }
    }

    fn messages(&mut self) -> impl Iterator<Item = &mut Sent> {
        self.queues.iter_mut().flat_map(|queue| &mut queue.messages)
    }

    /// `None` if a power cut has taken the message.
    pub fn handling_of(&mut self, serial: u32, group: usize) -> Option<&mut Handling> {
        self.messages().find(|sent| sent.serial == serial).map(|sent| &mut sent.groups[group])
    }

    pub fn letter(&mut self, group: usize, serial: u32) -> &mut Letter {
        let letter = self.groups[group].letters.get_mut(&serial);
        letter.unwrap_or_else(|| panic!("message {serial} should have no dead letter"))
    }

    pub fn removed_letter(&mut self, group: usize, serial: u32, is_sure: bool) {
        self.letter(group, serial).exists = Sure::Maybe;
        if is_sure {
            self.groups[group].letters.remove(&serial);
        }
        if let Some(handling) = self.handling_of(serial, group) {
            handling.needs_letter = false;
            handling.finished = if is_sure { Sure::Durably } else { handling.finished };
        }
    }

    /// A sync has covered every queue, and the groups that `is_open` names.
    pub fn synced(&mut self, is_open: impl Fn(usize) -> bool) {
        std::mem::take(&mut self.undecided).into_iter().for_each(|it| it.commit(self));
        self.end_completions();
        for message in self.messages() {
            replace(&mut message.stored, Sure::UnlessPowerFails, Sure::Durably);
            let handlings = message.groups.iter_mut().enumerate();
            handlings.filter(|(group, _)| is_open(*group)).for_each(|(_, it)| it.synced());
        }
    }

    pub fn ended(&mut self, ending: Ending) {
        self.end_completions();
        for message in self.messages().filter(|_| ending == Ending::PowerCut) {
            replace(&mut message.stored, Sure::UnlessPowerFails, Sure::Maybe);
            replace(&mut message.removed, Sure::UnlessPowerFails, Sure::Maybe);
            for Handling { finished, failures, .. } in &mut message.groups {
                replace(finished, Sure::UnlessPowerFails, Sure::Maybe);
                failures.now = failures.after_power_cut;
            }
        }
    }

    /// Notes which messages some group has yet to finish at this time.
    pub fn note_time(&mut self, now: Duration) {
        let exists = Vec::from_iter(self.groups.iter().map(|group| group.exists));
        for sent in self.messages() {
            if sent
                .groups
                .iter()
                .zip(&exists)
                .any(|(it, &exists)| exists && it.finished == Sure::No)
            {
                sent.last_unfinished = now;
            }
        }
    }

    fn end_completions(&mut self) {
        self.messages().flat_map(|sent| &mut sent.groups).for_each(|it| it.is_completing = false);
        let letters = self.groups.iter_mut().flat_map(|group| group.letters.values_mut());
        letters.for_each(|letter| letter.is_completing = false);
    }

    /// The queue now starts at `first`. Whatever a group had not finished before that is lost.
    pub fn removed_before(&mut self, queue: usize, first: usize, is_exact: bool) {
        assert!(queue < self.sources || first == 0, "a topic with no group has lost messages");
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
