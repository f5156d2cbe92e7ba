//! What the dispatcher needs of a group's progress, and no user does.

use std::ops::Range;
use std::task::Waker;

use super::letters::Filed;
use super::{DeadLetter, LetterChanges, Progress, Verdict};
use crate::{Loss, Offset, Record, Result, Status, Tries};

#[doc(hidden)]
impl Progress {
    /// Marks a message [`Status::InFlight`] and returns true, if its status is [`Status::NEW`].
    /// Whatever that is, it first marks the message `after` [`Status::Done`].
    #[inline]
    pub fn start_if_new(&self, offset: Offset, after: Option<Offset>) -> Result<bool> {
        self.ledger.status.start_if_new(offset, after).or_else(|error| {
            self.retry_with_room(error, &move |index| index.start_if_new(offset, after))
        })
    }

    /// Marks an unfinished message [`Status::InFlight`] and returns true, if that takes no system
    /// call and no wait for a lock.
    pub fn start_at_once(&self, offset: Offset, tries: Tries) -> bool {
        self.ledger.status.start_at_once(offset, tries)
    }

    /// Durably removes the dead letter whose copy is at this offset.
    pub fn dismiss(&self, letter: Offset) -> Result<()> {
        self.ledger.dismiss(letter)
    }

    /// Finishes a message that was handled after all, and removes its dead letter. `letter` is what
    /// [`Self::bury`] returned, or `None` if that failed.
    pub fn pardon(&self, offset: Offset, letter: Option<Offset>) -> Result<()> {
        letter.map_or_else(|| self.ledger.pardon_unburied(offset), |letter| self.dismiss(letter))
    }

    /// Visits once each dead letter and condemned message that holds back those ordered after it.
    pub fn each_holder(&self, visit: impl FnMut(&Record)) -> Result<()> {
        self.ledger.each_holder(visit)
    }

    /// Whether any of these messages is unfinished.
    pub fn needs_any(&self, offsets: Range<Offset>) -> Result<bool> {
        Ok(!self.ledger.status.freeze().unfinished(offsets)?.is_empty())
    }

    /// Returns the group's losses since the last call, or since the store was opened. Arranges to
    /// wake `waker` once, at the next loss, removal of a segment, or [change](LetterChanges) to the
    /// dead letters.
    ///
    /// A [`Reader`](crate::Reader) that is idle should then [seek](crate::Reader::seek), or it
    /// keeps the room of the segment that it is in.
    pub fn watch_removals(&self, waker: &Waker) -> Vec<Loss> {
        // In this order, since a log of letters that is begun in between inherits the watch.
        let mut losses = self.ledger.status.watch_removals(waker);
        let letters = self.ledger.letters_if_any();
        losses.extend(letters.iter().flat_map(|letters| letters.watch_removals(waker)));
        losses
    }

    /// Whether [`Self::watch_removals`] has lost messages to return, which its waker may not have
    /// heard of yet.
    pub fn has_unreported_losses(&self) -> bool {
        self.ledger.indexes().any(|index| index.has_unreported())
    }

    /// The messages that dropped ones had as their [`next`](Status::Waiting), in order. Each is
    /// given once.
    pub fn take_cut_links(&self) -> Vec<Offset> {
        self.ledger.status.take_cut_links()
    }

    /// Withdraws a waker given to [`Self::watch_removals`].
    pub fn unwatch(&self, waker: &Waker) {
        self.ledger.indexes().for_each(|index| index.unwatch(waker));
    }

    /// The dead letters that have been copied, oldest first. Those that are damaged are recorded as
    /// lost, and passed over.
    pub fn dead_letters(&self) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        self.ledger
            .unfinished_letters()
            .filter_map(|filed| filed.map(Filed::into_standing).transpose())
    }

    /// As [`Group::redrive`](crate::Group::redrive), for this queue and the letters that have been
    /// copied.
    pub fn redrive(&self, pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        self.ledger.redrive(pick)
    }

    /// What has been redriven or purged since the last call.
    pub fn take_letter_changes(&self) -> LetterChanges {
        self.ledger.take_changes()
    }

    /// The offsets in the log of dead letters outside which every letter is finished.
    pub fn open_letters(&self) -> Range<Offset> {
        let letters = self.ledger.letters_if_any();
        letters.map(|letters| letters.floor()..letters.log.visible_end()).unwrap_or_default()
    }

    /// The dead letter at this offset, redriven or not, unless it is finished or lost.
    pub fn letter(&self, copy: Offset) -> Result<Option<DeadLetter>> {
        self.ledger.letter(copy)
    }

    /// Its status. It stands unless that is [finished](Status::is_finished) or
    /// [redriven](Status::is_redriven).
    pub fn letter_status(&self, copy: Offset) -> Result<Status> {
        self.ledger.letters()?.get(copy)
    }

    /// Records what has happened to a redriven letter. To finish it, [dismiss](Self::dismiss) it.
    pub fn set_letter_status(&self, copy: Offset, status: Status) -> Result<()> {
        self.queue().store.with_room_on_disk(|| self.ledger.set_letter_status(copy, status))
    }

    /// As [`Self::bury`], for a redriven letter. The new letter replaces it.
    pub fn bury_again(&self, copy: Offset, verdict: &Verdict) -> Result<Offset> {
        self.queue().with_room(|| self.ledger.bury_again(copy, verdict))
    }
}
