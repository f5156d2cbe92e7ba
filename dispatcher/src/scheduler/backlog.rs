//! All that the scheduler knows of storage.

use std::ops::Range;
use std::time::SystemTime;

use ferrylog_storage::internals::{DelayKind, DelaySurvey, Delayed, GroupEvents};
use ferrylog_storage::{Offset, QueueId, Record, Result, Status, Tries};

/// Where a message is in its topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub queue: QueueId,
    /// The offset is in the group's log of dead letters from that queue.
    pub is_letter: bool,
    pub offset: Offset,
}

impl Place {
    #[inline]
    pub fn new(queue: QueueId, offset: Offset) -> Self {
        Self { queue, is_letter: false, offset }
    }

    pub fn letter(queue: QueueId, offset: Offset) -> Self {
        Self { queue, is_letter: true, offset }
    }
}

/// A topic's queues as one group sees them.
pub(crate) trait Backlog {
    /// The scheduler keeps about this many delayed messages in memory, and asks again for the rest.
    const DELAYS_IN_MEMORY: usize;

    fn accepts(&self, message: &Record) -> bool;

    /// Whether the message is known to pass the filter, without running any of the program's code.
    fn surely_accepts(&self, message: &Record) -> bool;

    /// Lets `queue` give one more message, as soon as it has one, unless it may already.
    fn read_on(&mut self, queue: QueueId);

    /// Has `queue` picked even if it has nothing to read, for a message that fell due at this time.
    fn read_on_for(&mut self, queue: QueueId, due: SystemTime);

    /// Picks a queue that may give a message, which must be read next.
    fn next_queue(&mut self) -> Option<QueueId>;

    /// The next message of `queue`, unless all that it had is lost.
    fn read(&mut self, queue: QueueId) -> Result<Option<Record>>;

    /// Reads the next message of `queue` over `message`, and returns whether there was one.
    fn read_into(&mut self, queue: QueueId, message: &mut Record) -> Result<bool>;

    /// Has `queue` give the message at `next` next.
    fn seek(&mut self, queue: QueueId, next: Offset);

    /// Whether [`Self::next_queue`] is worth calling.
    fn has_unread(&self) -> bool;

    /// The offset of the first message that `queue` has not given.
    fn unread_from(&self, queue: QueueId) -> Offset;

    /// The offset after the last message of `queue`.
    fn end(&self, queue: QueueId) -> Offset;

    /// A high timestamp that is no lower than that of the message at `place`, and the offset of a
    /// message from there on that has it.
    fn newest_from(&self, place: Place) -> Result<(SystemTime, Offset)>;

    /// Where the block starts that has this message.
    fn block_of(&self, place: Place) -> Offset;

    /// Describes the messages from `place` on in its block, if they need not be read for that.
    fn survey(&self, place: Place) -> Result<Option<DelaySurvey>>;

    /// The first unsettled delayed messages at these offsets of one block, from `from` on.
    fn delayed(
        &self,
        queue: QueueId,
        offsets: Range<Offset>,
        kind: DelayKind,
        from: Delayed,
        most: usize,
    ) -> Result<Vec<Delayed>>;

    /// Reads a dead letter, or a message that was given before, unless it has been lost since. A
    /// letter's record has the offset that its message had in the queue.
    fn fetch(&mut self, place: Place) -> Result<Option<Record>>;

    /// A message that is lost reads as [`Status::Done`].
    fn status(&self, place: Place) -> Result<Status>;

    fn set_status(&mut self, place: Place, status: Status) -> Result<()>;

    /// Passes at one go the finished messages from `place` on whose status has been removed.
    fn pass_removed(&self, place: Place) -> Result<Offset>;

    /// Finishes `done`, marks `next` in flight if it is new, and says if so. Neither is a letter.
    fn finish_and_start(&mut self, done: Place, next: Place) -> Result<bool>;

    /// Every message of `queue` before this is finished or lost.
    fn floor(&self, queue: QueueId) -> Offset;

    /// How many messages before `end` are neither done nor dead nor lost.
    fn pending_before(&self, end: Place) -> Result<u64>;

    /// Every dead letter of `queue` outside this range is finished.
    fn open_letters(&self, queue: QueueId) -> Range<Offset>;

    /// Visits the dead messages that hold back those ordered after them.
    fn each_holder(&self, queue: QueueId, visit: impl FnMut(&Record)) -> Result<()>;

    /// Whether [`Self::take_changes`] is worth calling.
    fn may_have_changes(&self) -> bool;

    /// What others have done to some queue since it was last asked, apart from appending.
    fn take_changes(&mut self) -> Option<(QueueId, GroupEvents)>;

    /// Whether there is a loss that [`Self::may_have_changes`] is only about to show.
    fn is_losing(&self) -> bool;

    /// The messages that dropped ones were linked to, in order. Each is given once.
    fn take_cut_links(&mut self, queue: QueueId) -> Vec<Offset>;

    fn set_waiting(&mut self, place: Place, tries: Tries) -> Result<()> {
        let waiting = Status::Waiting { tries, next: None };
        self.set_status(place, if place.is_letter { Status::Redriven(tries) } else { waiting })
    }

    /// Reads a message, unless it is lost or finished, or is a dead letter that stands.
    fn fetch_unsettled(&mut self, place: Place) -> Result<Option<(Record, Status)>> {
        let Some(message) = self.fetch(place)? else { return Ok(None) };
        let status = self.status(place)?;
        let is_unsettled =
            if place.is_letter { status.is_redriven() } else { !status.is_settled() };
        Ok(is_unsettled.then_some((message, status)))
    }
}

/// The tries of a message that no lease of this run is on. If it is in flight, a crash left it so.
#[inline]
pub(super) fn tries_so_far(status: Status) -> Tries {
    let (tries, crashes) = (status.tries(), u8::from(matches!(status, Status::InFlight(_))));
    Tries { interrupted: tries.interrupted.saturating_add(crashes), ..tries }
}
