//! Making a message a dead letter, so that a crash leaves it in one place.
//!
//! 1. The group's status is synced. Otherwise a power cut could bring back an earlier message of
//!    the same key, which would then wait behind this one.
//! 2. The message is copied to the group's log of dead letters.
//! 3. The copy is synced.
//! 4. The original is marked dead, which the next sync of the status makes durable.
//!
//! A crash before step 3 ends may lose the copy, and the message is then tried again. A crash after
//! it leaves a letter whose original is not marked, and opening the group takes step 4. So the
//! marks must be durable before any letter is finished. After an error in steps 3 or 4, the next
//! try goes on from there, and makes no second copy.
//!
//! A reader looks at the originals first and the letters second. So it never misses a message that
//! is on its way, but may meet one twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::letters::{LetterLog, StoredLetter};
use crate::commit::Durable;
use crate::format::{DeadLetter, Verdict};
use crate::status::StatusIndex;
use crate::types::{Error, Offset, Result, Status, SyncMode, best_effort};

/// A crash leaves at most this many originals unmarked, since step 1 syncs the marks before it.
pub(super) const MAX_UNMARKED: usize = 1024;

/// What a dead letter is a copy of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Original {
    Message(Offset),
    /// A letter that was redriven, and has failed again.
    Letter(Offset),
}

/// What becomes of an unfinished message that has a dead letter, when its group is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfCopied {
    /// A crash came between copying it and marking it.
    MarkDead,
    /// The group has been moved back before it.
    RemoveLetter,
}

pub(crate) struct DeadLettering {
    messages: Arc<StatusIndex>,
    letters: Arc<LetterLog>,
    /// The originals that are copied but not yet marked, with the offsets of their copies.
    unmarked: Mutex<BTreeMap<Original, Offset>>,
}

impl DeadLettering {
    pub(super) fn new(messages: Arc<StatusIndex>, letters: Arc<LetterLog>) -> Self {
        Self { messages, letters, unmarked: Mutex::default() }
    }

    /// Takes all four steps, and returns the offset of the copy.
    pub fn add(&self, letter: &DeadLetter) -> Result<Offset> {
        let (original, copy) = self.copy(letter, SyncMode::Deferred)?;
        self.complete(original, copy).map(|()| copy)
    }

    /// Replaces a redriven letter with one that has this verdict.
    pub fn add_again(&self, copy: Offset, verdict: &Verdict) -> Result<Offset> {
        let old = self.letters.get(copy)?.ok_or(Error::OffsetNotFound { offset: copy })?;
        let rounds = old.rounds.saturating_add(1);
        self.add(&DeadLetter { verdict: verdict.clone(), rounds, replaces: Some(copy), ..old })
    }

    /// Leaves the last two steps to [`Self::complete_all`], so that many letters share a sync.
    pub(super) fn begin(&self, letter: &DeadLetter, mode: SyncMode) -> Result<()> {
        self.copy(letter, mode)?;
        let is_a_batch = self.unmarked.lock().len() >= MAX_UNMARKED;
        if is_a_batch { self.complete_all() } else { Ok(()) }
    }

    fn copy(&self, letter: &DeadLetter, mode: SyncMode) -> Result<(Original, Offset)> {
        self.messages.sync()?;
        let original =
            letter.replaces.map_or(Original::Message(letter.record.offset()), Original::Letter);
        let mut unmarked = self.unmarked.lock();
        if let Some(&copy) = unmarked.get(&original) {
            return Ok((original, copy));
        }
        // One that is finished has been counted as lost or has its letter, and must count once.
        let (index, offset) = self.place_of(original)?;
        if index.get(offset)?.is_finished() {
            return Err(Error::OffsetNotFound { offset });
        }
        let copy = self.letters.append(letter, mode)?;
        unmarked.insert(original, copy);
        Ok((original, copy))
    }

    fn place_of(&self, original: Original) -> Result<(Arc<StatusIndex>, Offset)> {
        match original {
            Original::Message(offset) => Ok((self.messages.clone(), offset)),
            Original::Letter(offset) => Ok((self.letters.open()?, offset)),
        }
    }

    fn sync_and_mark(&self, original: Original, copy: Offset) -> Result<()> {
        self.letters.open()?.log.sync_to(copy.0 + 1)?;
        let (index, offset) = self.place_of(original)?;
        index.set(offset, Status::Dead)
    }

    fn complete(&self, original: Original, copy: Offset) -> Result<()> {
        self.sync_and_mark(original, copy)?;
        self.unmarked.lock().remove(&original);
        Ok(())
    }

    /// Takes the last two steps for every letter that has been copied.
    pub fn complete_all(&self) -> Result<()> {
        let unmarked = self.unmarked.lock().clone();
        unmarked.into_iter().try_for_each(|(original, copy)| self.complete(original, copy))
    }

    /// Marks every original that has been copied. No other is copied while the result is held.
    pub fn pause(&self) -> MutexGuard<'_, BTreeMap<Original, Offset>> {
        let unmarked = self.unmarked.lock();
        for (&original, &copy) in unmarked.iter() {
            best_effort(self.sync_and_mark(original, copy));
        }
        unmarked
    }

    /// Leaves each message that has a letter in one state, as the group is opened.
    pub(super) fn recover(&self, if_copied: IfCopied) -> Result<()> {
        let (log, letters) = (&self.messages.log, self.letters.open()?);
        for stored in self.letters.unfinished(Offset::ALL) {
            let StoredLetter { copy, letter, .. } = stored?;
            letter.replaces.map_or(Ok(()), |replaced| letters.set(replaced, Status::Dead))?;
            let offset = letter.record.offset();
            // Power loss may have given the offset to another message.
            if offset < log.end()
                && !self.messages.get(offset)?.is_finished()
                && log.get(offset)?.is_some_and(|record| record.id() == letter.record.id())
            {
                match if_copied {
                    IfCopied::MarkDead => self.messages.set(offset, Status::Dead)?,
                    IfCopied::RemoveLetter => letters.set(copy, Status::Done)?,
                }
            }
        }
        self.sync_status()
    }

    pub(super) fn sync_status(&self) -> Result<()> {
        self.messages.sync()?;
        self.letters.if_open().map_or(Ok(()), |letters| letters.sync())
    }

    /// Durably marks the original of every letter. Call this before finishing a letter.
    pub(super) fn sync_marks(&self) -> Result<()> {
        self.complete_all().and_then(|()| self.sync_status())
    }

    /// Durably finishes the letter at `copy`.
    pub fn remove(&self, copy: Offset) -> Result<()> {
        self.sync_marks()?;
        let letters = self.letters.open()?;
        letters.set(copy, Status::Done)?;
        letters.sync()
    }

    pub fn set_status(&self, copy: Offset, status: Status) -> Result<()> {
        // Replacing it may have failed after the copy, and the two must not both stand.
        if self.unmarked.lock().contains_key(&Original::Letter(copy)) {
            best_effort(self.complete_all());
        }
        self.letters.open()?.set(copy, status)
    }
}
