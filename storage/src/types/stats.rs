//! The figures of a topic and of its groups.

use std::fmt;
use std::time::SystemTime;

use super::id::{MessageId, Offset, QueueId};
use super::loss::Loss;

/// A topic's figures. While it is in use, they are not all from the same instant.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStats {
    /// The topic's name.
    pub name: String,
    /// The messages stored.
    pub messages: u64,
    /// The bytes that their records take, uncompressed.
    pub bytes: u64,
    /// The size of all its files, which is what a cap applies to.
    pub file_bytes: u64,
    /// About how much of that is messages that every group has finished, or that were truncated.
    /// They are kept for replay, and go when their room is needed.
    pub reclaimable_bytes: u64,
    /// How much larger its queues' files would be without compression.
    pub compression_saved_bytes: u64,
    /// The messages in `losses`.
    pub dropped: u64,
    /// What was dropped before every group had finished it, and what repairs have removed.
    pub losses: Vec<Loss>,
    /// Its oldest unfinished message.
    pub pinned: Option<Pinned>,
    /// Each queue, in order.
    pub queues: Vec<QueueStats>,
    /// Each group, by name.
    pub groups: Vec<GroupStats>,
}

/// A topic's oldest unfinished message.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pinned {
    /// The group that has not finished it.
    pub group: String,
    /// Its queue.
    pub queue: QueueId,
    /// Its place there.
    pub offset: Offset,
    /// Its id, unless it cannot be read.
    pub id: Option<MessageId>,
    /// Whether the group has given up on it, and there is no room for its dead letter.
    pub is_dead: bool,
}

impl fmt::Display for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, queue, offset, id, is_dead } = self;
        let verb = if *is_dead { "has no room for the dead letter of" } else { "has not finished" };
        write!(f, "group {group:?} {verb} offset {offset} of queue {queue}")?;
        id.map_or(Ok(()), |id| write!(f, " (message {id})"))
    }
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
