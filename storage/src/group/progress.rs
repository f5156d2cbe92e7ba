//! One group's progress through one queue.

use std::fmt;
use std::sync::Arc;

use super::{DeadLetters, GroupClaim, Ledger, Verdict};
use crate::flusher::Flush;
use crate::{Offset, Queue, Record, Result, Status};

/// The [`Status`] of each message of one queue with one group, and the group's dead letters from
/// that queue.
///
/// A change survives the death of the process at once, and power loss after the next sync. What
/// power loss undoes is the latest completions, never one before another that it keeps.
#[derive(Clone)]
pub struct Progress {
    queue: Queue,
    ledger: Arc<Ledger>,
    claim: GroupClaim,
}

impl Progress {
    pub(super) fn new(claim: GroupClaim, queue: Queue, ledger: Arc<Ledger>) -> Self {
        Self { queue, ledger, claim }
    }

    /// The queue.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The oldest message that is not finished, or the queue's end.
    pub fn floor(&self) -> Offset {
        self.ledger.status.floor()
    }

    /// How many messages after the floor are finished.
    pub fn finished_from_floor(&self) -> u64 {
        self.ledger.status.finished_from_floor()
    }

    /// A message's status. Below the floor, dead messages too read as [`Status::Done`].
    #[inline]
    pub fn status(&self, offset: Offset) -> Result<Status> {
        self.ledger.status.get(offset)
    }

    /// Records a message's status, unless it is finished already.
    #[inline]
    pub fn set_status(&self, offset: Offset, status: Status) -> Result<()> {
        self.ledger.status.set(offset, status)
    }

    /// Copies a record of this queue to the dead letters, syncs the copy, and marks the record
    /// [`Status::Dead`]. Returns the offset of the copy.
    pub fn bury(&self, record: &Record, verdict: &Verdict) -> Result<Offset> {
        self.ledger.bury(record, verdict)
    }

    /// Durably removes the dead letter whose copy is at this offset.
    pub fn dismiss(&self, letter: Offset) -> Result<()> {
        // The letter is what would mark its message dead again after a power cut.
        self.ledger.status.sync()?;
        let letters = self.ledger.letters()?;
        letters.set(letter, Status::Done)?;
        letters.sync()
    }

    /// Finishes a message that was handled after all, and removes its dead letter. `letter` is what
    /// [`Self::bury`] returned, or `None` if that failed.
    pub fn pardon(&self, offset: Offset, letter: Option<Offset>) -> Result<()> {
        match letter.or(self.ledger.recover_letter(offset)?) {
            Some(letter) => self.dismiss(letter),
            None => self.set_status(offset, Status::Done),
        }
    }

    /// The dead letters, oldest first.
    pub fn dead_letters(&self) -> DeadLetters {
        self.ledger.dead_letters()
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress")
            .field("claim", &self.claim)
            .field("queue", &self.queue.id())
            .finish_non_exhaustive()
    }
}
