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
    type Loss;

    fn key(message: &Self::Message) -> Option<&str>;

    /// Lets `queue` give one more message, as soon as it has one.
    fn read_on(&mut self, queue: QueueId);

    /// The next message of some queue that may give one.
    fn next_unread(&mut self) -> Result<Option<(Place, Self::Message)>>;

    /// Whether [`Self::next_unread`] is worth calling.
    fn has_unread(&self) -> bool;

    /// The offset of the first message that `queue` has not given.
    fn unread_from(&self, queue: QueueId) -> Offset;

    /// Reads again a message that was given before, unless it has been lost since.
    fn fetch(&mut self, place: Place) -> Result<Option<Self::Message>>;

    /// A message that is lost reads as [`Status::Done`].
    fn status(&self, place: Place) -> Result<Status>;

    fn set_status(&mut self, place: Place, status: Status) -> Result<()>;

    /// Every message of `queue` before this is finished or lost.
    fn floor(&self, queue: QueueId) -> Offset;

    /// How many messages before `end` are neither done nor dead nor lost.
    fn pending_before(&self, end: Place) -> Result<u64>;

    /// Visits the keys of the dead messages that hold back those ordered after them.
    fn each_held_key(&self, queue: QueueId, visit: impl FnMut(Option<&str>)) -> Result<()>;

    /// Whether [`Self::take_losses`] is worth calling.
    fn may_have_losses(&self) -> bool;

    /// What some queue has lost since it was last asked, and where that starts.
    fn take_losses(&mut self) -> Option<(Place, Vec<Self::Loss>)>;

    /// Whether there is a loss that [`Self::may_have_losses`] is only about to show.
    fn is_losing(&self) -> bool;

    /// The messages that dropped ones were linked to, in order. Each is given once.
    fn take_cut_links(&mut self, queue: QueueId) -> Vec<Offset>;
}
