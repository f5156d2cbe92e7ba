//! The report of what opening a store found and did.

use std::sync::Arc;

use super::directory::Beginning;
use crate::topic::TopicState;
use crate::{Error, Offset, QueueId};

/// What opening a store found, and did about it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether there was no store, so that this one is new.
    pub was_created: bool,
    /// Whether the last owner closed the store. If not, each queue may have lost an unsynced end to
    /// a power cut. It is false too for a backup, and beside a live owner.
    pub was_closed: bool,
    /// Every queue, by topic.
    pub queues: Vec<QueueRecovery>,
    /// The damage that it came upon, and went on without. Opening reads little, so this is not all
    /// that [`verify`](crate::StoreOptions::verify) would find.
    pub damage: Vec<Error>,
}

/// Where one queue was found to end.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueRecovery {
    /// The queue's topic.
    pub topic: String,
    /// Its number.
    pub queue: QueueId,
    /// The last offset that survives, unless the queue has never had one. Whatever was sent after
    /// that message is gone.
    pub last: Option<Offset>,
    /// How many messages were not known to be durable, and proved whole.
    pub salvaged: u64,
    /// Whether the remains of an incomplete append were cut off.
    pub torn: bool,
    /// How many segments were removed because they, or the end of the one before, never reached
    /// the disk.
    pub discarded_segments: u64,
}

impl Recovery {
    pub(super) fn new(
        Beginning { was_created, was_closed, marker_damage }: Beginning,
        topics: &[Arc<TopicState>],
    ) -> Self {
        let mut recovery = Self {
            was_created,
            was_closed,
            queues: Vec::new(),
            damage: Vec::from_iter(marker_damage),
        };
        for topic in topics {
            recovery.damage.extend_from_slice(&topic.damage);
            for log in &topic.logs {
                let found = &log.findings;
                recovery.damage.extend_from_slice(&found.damage);
                recovery.queues.push(QueueRecovery {
                    topic: topic.name.clone(),
                    queue: log.home.queue,
                    last: found.end.0.checked_sub(1).map(Offset),
                    salvaged: found.salvaged,
                    torn: found.torn,
                    discarded_segments: found.discarded_segments,
                });
            }
        }
        recovery
            .damage
            .iter()
            .for_each(|damage| tracing::warn!(target: "ferrylog::recovery", "{damage}"));
        recovery
    }
}
