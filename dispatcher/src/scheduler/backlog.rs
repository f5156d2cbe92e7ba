//! All that the scheduler knows of storage.

use ferrylog_storage::Status;

use crate::{Offset, QueueId, Result};

/// Where a message is in its topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub queue: QueueId,
    pub offset: Offset,
}

/// A topic's queues as one group sees them.
pub(crate) trait Backlog {
    type Message;

    fn key(message: &Self::Message) -> Option<&str>;

    /// Lets `queue` give one more message, as soon as it has one.
    fn read_on(&mut self, queue: QueueId);

    /// The next message of some queue that may give one.
    fn next_unread(&mut self) -> Result<Option<(Place, Self::Message)>>;

    /// Whether [`Self::next_unread`] is worth calling.
    fn has_unread(&self) -> bool;

    /// The offset of the first message that `queue` has not given.
    fn unread_from(&self, queue: QueueId) -> Offset;

    /// Reads again a message that was given before.
    fn fetch(&mut self, place: Place) -> Result<Self::Message>;

    fn status(&self, place: Place) -> Result<Status>;

    fn set_status(&mut self, place: Place, status: Status) -> Result<()>;
}
