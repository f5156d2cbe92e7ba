//! One group's progress through one queue.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::claim::GroupClaim;
use super::queue::Queue;
use crate::format::{DeadLetter, Record, Verdict};
use crate::group::Ledger;
use crate::reclaim::Purpose;
use crate::status::StatusIndex;
use crate::types::{Error, Offset, Result, Status};

/// One group's [`Status`] for each message of one queue, and its dead letters from that queue.
///
/// A change survives the death of the process at once, and power loss after the next sync. What
/// power loss undoes is the latest completions, never one before another that it keeps. It may also
/// undo a change to [`Status::InFlight`] or [`Status::Waiting`] that leaves the failed attempts as
/// they were.
///
/// This is a consumer with no dispatcher, which carries on where its last run stopped:
///
/// ```
/// use ferrylog_storage::{Message, Status, Store, TopicOptions};
///
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open(dir.path())?;
/// store.ensure_topic("readings", TopicOptions::new())?.queues()[0].append(Message::new("21.5"))?;
///
/// for progress in store.claim_group("readings", "upload")?.open()? {
///     let mut reader = progress.queue().reader(progress.floor());
///     while let Some(record) = reader.read()? {
///         if !progress.status(record.offset())?.is_finished() {
///             println!("{:?}", record.body());
///             progress.set_status(record.offset(), Status::Done)?;
///         }
///         // All before the floor is finished, and retention may remove it at any time.
///         reader.seek(reader.offset().max(progress.floor()));
///     }
///     assert_eq!(progress.floor(), progress.queue().end());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Progress {
    pub(super) queue: Queue,
    pub(super) ledger: Arc<Ledger>,
    pub(super) claim: GroupClaim,
}

impl Progress {
    /// The queue.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The oldest message that is not finished, or the queue's end.
    pub fn floor(&self) -> Offset {
        self.ledger.status.floor()
    }

    /// How many messages before `end` are neither done nor dead nor lost.
    pub fn pending_before(&self, end: Offset) -> Result<u64> {
        self.ledger.status.pending_before(end)
    }

    /// A message's status. It is [`Status::Done`] if that is lost, or dead and below the floor.
    #[inline]
    pub fn status(&self, offset: Offset) -> Result<Status> {
        let status = self.ledger.status.get(offset);
        status.or_else(|error| self.retry(error, &|index| index.get(offset)))
    }

    /// Records a message's status, unless it is finished already.
    ///
    /// # Errors
    ///
    /// [`Error::OffsetNotFound`] past the end. [`Error::DiskFull`] if even the reserve is spent.
    #[inline]
    pub fn set_status(&self, offset: Offset, status: Status) -> Result<()> {
        let written = self.ledger.status.set(offset, status);
        written.or_else(|error| self.retry(error, &move |index| index.set(offset, status)))
    }

    /// Makes room on the disk if that is why `call` has failed, and tries it again.
    #[cold]
    #[inline(never)]
    pub(super) fn retry<T>(
        &self,
        error: Error,
        call: &dyn Fn(&StatusIndex) -> Result<T>,
    ) -> Result<T> {
        let reclaimer = &self.queue.store.0.owner()?.reclaimer;
        reclaimer.retry(Purpose::Metadata, error, &|| call(&self.ledger.status))
    }

    /// Copies a record of this queue to the dead letters, syncs the copy, and marks the record
    /// [`Status::Dead`]. Returns the offset of the copy.
    ///
    /// If there is no room for the copy, mark the message [`Status::Condemned`]. If it is finished
    /// or lost, the error is [`Error::OffsetNotFound`].
    pub fn bury(&self, record: &Record, verdict: &Verdict) -> Result<Offset> {
        let letter = DeadLetter::uncopied(record.clone(), self.queue.id(), verdict.clone());
        self.queue.with_room(|| self.ledger.dead_lettering.add(&letter))
    }

    /// Durably gives up the messages that [`Error::DamagedRecords`] named. Those that are
    /// unfinished become a [`Loss`](crate::Loss).
    pub fn record_damage(&self, offsets: Range<Offset>) -> Result<()> {
        self.ledger.status.record_damage(offsets)
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (claim, id) = (&self.claim, self.queue.id());
        f.debug_struct("Progress").field("claim", claim).field("queue", &id).finish_non_exhaustive()
    }
}
