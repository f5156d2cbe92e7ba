//! Where messages were stored.

use std::ops::Range;
use std::vec;

use super::id::{MessageId, Offset, QueueId};

/// Where a message was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The message's id.
    pub id: MessageId,
    /// Its queue.
    pub queue: QueueId,
    /// Its place in that queue.
    pub offset: Offset,
    /// Whether it repeated a [dedup id](crate::Message::dedup_id). The id and the offset are then
    /// the first message's.
    pub duplicate: bool,
}

impl Appended {
    /// For a broker that has been told this by another process. An id holds its offset.
    #[inline]
    pub fn new(id: MessageId, queue: QueueId, duplicate: bool) -> Self {
        Self { id, queue, offset: id.offset(), duplicate }
    }
}

/// Where each message of a batch was stored, in order.
#[derive(Debug, Clone)]
pub struct AppendedBatch {
    pub(crate) queue: QueueId,
    pub(crate) ids: Ids,
    pub(crate) owes_sync: bool,
}

/// A batch with dedup ids lists each id, and whether its message is a duplicate.
#[derive(Debug, Clone)]
pub(crate) enum Ids {
    Consecutive { first: MessageId, indexes: Range<u64> },
    Listed(vec::IntoIter<(MessageId, bool)>),
}

impl AppendedBatch {
    /// Whether the sync was [left to the caller](crate::internals::AppendOptions::leave_sync). If
    /// so, the messages are not as durable as was asked until [`Queue::sync`](crate::Queue::sync)
    /// returns.
    #[doc(hidden)]
    pub fn owes_sync(&self) -> bool {
        self.owes_sync
    }
}

impl Iterator for Ids {
    type Item = (MessageId, bool);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Consecutive { first, indexes } => {
                Some((first.later_in_batch(indexes.next()?), false))
            }
            Self::Listed(ids) => ids.next(),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        match self {
            Self::Consecutive { indexes, .. } => indexes.size_hint(),
            Self::Listed(ids) => ids.size_hint(),
        }
    }
}

impl Iterator for AppendedBatch {
    type Item = Appended;

    #[inline]
    fn next(&mut self) -> Option<Appended> {
        self.ids.next().map(|(id, duplicate)| Appended::new(id, self.queue, duplicate))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ids.size_hint()
    }
}

impl ExactSizeIterator for AppendedBatch {}
