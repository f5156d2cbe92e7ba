//! What a topic holds, and how far its groups have got.

use std::time::SystemTime;

use super::TopicState;
use crate::group::{DEAD_DIR, Ledger, View};
use crate::log::{Log, WHOLE_LOG};
use crate::{Loss, Offset, Pinned, QueueId, Result, Status, status};

/// A topic's figures. While it is in use, they are not all from the same instant.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStats {
    /// The topic's name.
    pub name: String,
    /// The messages stored.
    pub messages: u64,
    /// The bytes that their records take.
    pub bytes: u64,
    /// The size of all its files, which is what a cap applies to.
    pub file_bytes: u64,
    /// The messages in `losses`.
    pub dropped: u64,
    /// What was dropped before every group had finished it, and what repairs have removed.
    pub losses: Vec<Loss>,
    /// What keeps its oldest unfinished segment from being removed.
    pub pinned: Option<Pinned>,
    /// Each queue, in order.
    pub queues: Vec<QueueStats>,
    /// Each group, by name.
    pub groups: Vec<GroupStats>,
}

/// The offsets that a queue holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// The queue's number.
    pub queue: QueueId,
    /// The oldest message kept.
    pub first: Offset,
    /// The offset after the last message.
    pub end: Offset,
}

/// A group's messages by status, over all queues.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStats {
    /// The group's name.
    pub name: String,
    /// The group's lag: neither done nor dead. It includes the next two, and redriven dead letters.
    #[doc(alias = "lag")]
    pub pending: u64,
    /// With an attempt running, or cut short by a crash.
    pub in_flight: u64,
    /// Waiting for another attempt.
    pub retrying: u64,
    /// Dead letters.
    pub dead: u64,
    /// When the oldest message that it has not finished, and that is still in its queue, was sent.
    pub oldest: Option<SystemTime>,
    /// The messages in `losses`.
    pub lost: u64,
    /// What was dropped or damaged before the group had finished it.
    pub losses: Vec<Loss>,
}

impl GroupStats {
    /// Takes out a message with this status, which has been counted as a dead letter too.
    fn discount(&mut self, status: Status) {
        let one_fewer = |count: &mut u64| *count = count.saturating_sub(1);
        match status {
            Status::Condemned { .. } => return one_fewer(&mut self.dead),
            Status::InFlight(_) => one_fewer(&mut self.in_flight),
            Status::Retry(..) => one_fewer(&mut self.retrying),
            _ => {}
        }
        one_fewer(&mut self.pending);
    }
}

/// One group's first unfinished message in one log.
pub(super) struct Oldest<'a> {
    pub group: &'a str,
    pub log: &'a Log,
    pub offset: Offset,
    pub is_dead: bool,
}

impl Pinned {
    pub(super) fn among<'a>(all: impl Iterator<Item = Oldest<'a>>) -> Option<Self> {
        let aged = all.filter_map(|oldest| {
            Some((oldest.log.age_rank(&oldest.log.span(oldest.offset)?), oldest))
        });
        let (_, Oldest { group, log, offset, is_dead }) =
            aged.min_by_key(|(rank, oldest)| (*rank, oldest.offset))?;
        let id = log.get(offset).ok().flatten().map(|record| record.id());
        Some(Self { group: group.to_owned(), queue: log.home.queue, offset, id, is_dead })
    }
}

impl TopicState {
    pub(super) fn stats(&self) -> Result<TopicStats> {
        self.logs.iter().try_for_each(|log| log.follow_owner())?;
        let names = self.dir.group_names(&*self.context.disk)?;
        let mut floors: Vec<Oldest<'_>> = Vec::new();
        let groups =
            names.iter().map(|name| self.group_stats(name, &mut floors)).collect::<Result<_>>()?;
        let losses: Vec<Loss> =
            self.logs.iter().flat_map(|log| log.losses().of(WHOLE_LOG).to_vec()).collect();
        let queues = self.logs.iter().map(|log| QueueStats {
            queue: log.home.queue,
            first: log.first(),
            end: log.visible_end(),
        });
        Ok(TopicStats {
            name: self.name.clone(),
            messages: sum(self.logs.iter().map(|log| log.message_count())),
            bytes: self.logs.iter().map(|log| log.record_bytes()).sum(),
            file_bytes: self.context.disk.tree_bytes(&self.dir.0)?,
            dropped: sum(losses.iter().map(|loss| loss.messages)),
            losses,
            pinned: Pinned::among(floors.into_iter()),
            queues: queues.collect(),
            groups,
        })
    }

    pub fn stats_of(&self, group: &str) -> Result<GroupStats> {
        self.logs.iter().try_for_each(|log| log.follow_owner())?;
        self.group_stats(group, &mut Vec::new())
    }

    /// Reads the group's files, and so neither opens nor changes it.
    fn group_stats<'a>(
        &'a self,
        name: &'a str,
        floors: &mut Vec<Oldest<'a>>,
    ) -> Result<GroupStats> {
        let mut stats = GroupStats { name: name.to_owned(), ..GroupStats::default() };
        for log in &self.logs {
            let dir = self.dir.ledger(name, log.home.queue);
            let letters = Ledger::snapshot_letters(log, &dir)?;
            let dead = status::count(&letters, &dir.join(DEAD_DIR), name)?;
            let redriven = dead.redriven + dead.in_flight + dead.retrying;
            let counts = status::count(log, &dir, name)?;
            stats.pending = sum([stats.pending, counts.unfinished - counts.condemned, redriven]);
            stats.in_flight += counts.in_flight + dead.in_flight;
            stats.retrying += counts.retrying + dead.retrying;
            stats.dead = sum([stats.dead, dead.unfinished - redriven, counts.condemned]);
            if dead.unfinished > 0 && counts.unfinished + redriven > 0 {
                View::new(log, dir, name)
                    .unmarked(&letters)?
                    .into_iter()
                    .for_each(|status| stats.discount(status));
            }
            let oldest = counts.oldest.and_then(|offset| log.get(offset).ok().flatten());
            stats.oldest =
                stats.oldest.into_iter().chain(oldest.map(|record| record.timestamp())).min();
            stats.losses.extend(
                [log.losses(), letters.losses()].iter().flat_map(|losses| losses.of(name)).cloned(),
            );
            let is_dead = counts.condemned_within.map(|within| within.start) == counts.oldest;
            floors.extend(counts.oldest.map(|offset| Oldest { group: name, log, offset, is_dead }));
        }
        Ok(GroupStats { lost: sum(stats.losses.iter().map(|loss| loss.messages)), ..stats })
    }
}

/// The numbers come from files, and so can be anything.
fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}
