//! What a topic holds, and how far its groups have got.

use super::TopicState;
use crate::group::Ledger;
use crate::{Offset, QueueId, Result};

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
    /// Neither done nor dead. It includes the next two.
    pub pending: u64,
    /// With an attempt running, or cut short by a crash.
    pub in_flight: u64,
    /// Waiting for another attempt.
    pub retrying: u64,
    /// Dead letters.
    pub dead: u64,
}

impl TopicState {
    pub(super) fn stats(&self) -> Result<TopicStats> {
        let queues: Vec<QueueStats> = (self.logs.iter().zip(0..))
            .map(|(log, queue)| QueueStats {
                queue: QueueId(queue),
                first: log.first(),
                end: log.visible_end(),
            })
            .collect();
        Ok(TopicStats {
            name: self.name.clone(),
            messages: queues.iter().map(|queue| queue.end - queue.first).sum(),
            bytes: self.logs.iter().map(|log| log.record_bytes()).sum::<Result<u64>>()?,
            queues,
            groups: self
                .group_names()?
                .into_iter()
                .map(|name| self.group_stats(name))
                .collect::<Result<_>>()?,
        })
    }

    fn group_stats(&self, name: String) -> Result<GroupStats> {
        let mut stats = GroupStats::default();
        for (log, dir) in self.ledger_dirs(&name) {
            let (counts, dead_letters) = Ledger::count(log, &dir)?;
            stats.pending += counts.unfinished.saturating_sub(counts.condemned);
            stats.in_flight += counts.in_flight;
            stats.retrying += counts.retrying;
            stats.dead += dead_letters + counts.condemned;
        }
        Ok(GroupStats { name, ..stats })
    }
}
