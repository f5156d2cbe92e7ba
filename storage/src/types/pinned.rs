//! Why a topic cannot give back room.

use std::fmt;

use super::id::{MessageId, Offset, QueueId};

/// The unfinished message that keeps a topic's oldest segment.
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
        let state =
            if *is_dead { "has no room for the dead letter of" } else { "has not finished" };
        write!(f, "group {group:?} {state} offset {offset} of queue {queue}")?;
        id.map_or(Ok(()), |id| write!(f, " (message {id})"))
    }
}
