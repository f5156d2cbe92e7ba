//! The order in which the queues of a subscription give their messages.

use std::collections::VecDeque;
use std::time::SystemTime;

use ferrylog_storage::QueueId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// The scheduler wants nothing of the queue.
    None,
    /// The queue gets a turn once it grows.
    OnArrival,
    InLine,
}

/// The queues that may give a message and have one. They take turns, unless each comes with the time
/// of its next message, in which case the oldest goes first.
#[derive(Default)]
pub(super) struct Turns(VecDeque<(u64, QueueId)>);

impl Turns {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, queue: QueueId) {
        self.0.push_back((0, queue));
    }

    /// A queue with no time goes first.
    pub fn insert(&mut self, queue: QueueId, time: Option<SystemTime>) {
        let age = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let entry = (age.map_or(0, |age| age.as_nanos() as u64), queue);
        self.0.insert(self.0.partition_point(|other| *other < entry), entry);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<QueueId> {
        self.0.pop_front().map(|(_, queue)| queue)
    }
}
