//! The report of what opening a store found and did.

use super::error::Error;
use super::id::{Offset, QueueId};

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
