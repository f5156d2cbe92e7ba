//! Redriving and purging dead letters. Each is one word of a letter's status, so a crash leaves a
//! letter changed or not.

use std::mem;
use std::ops::Range;

use super::letters::Filed;
use super::{DeadLetter, Ledger};
use crate::{Offset, Result, Status, Tries};

/// What has been done to the dead letters of one group and queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LetterChanges {
    /// The letters that were redriven lie in this range.
    pub redriven: Option<Range<Offset>>,
    /// Where those that held back other messages, and were purged, had been in their queue.
    pub freed: Vec<Offset>,
}

impl LetterChanges {
    fn note_purged(&mut self, letter: &DeadLetter) {
        self.freed.extend(letter.verdict.holds.then(|| letter.record.offset()));
    }
}

impl Ledger {
    /// Only the letters that have been copied.
    pub fn redrive(&self, pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        self.announcing(|changes| {
            self.change_letters(Status::Redriven(Tries::default()), pick, |copy, _| {
                changes.redriven.get_or_insert(copy..copy).end = copy + 1;
            })
        })
    }

    /// Whether a message that has no letter yet is picked.
    pub fn picks_uncopied(&self, mut pick: impl FnMut(&DeadLetter) -> bool) -> Result<bool> {
        let mut is_picked = false;
        self.each_condemned(Offset(u64::MAX), |letter| {
            is_picked |= pick(letter);
            Ok(())
        })?;
        Ok(is_picked)
    }

    pub fn purge(&self, mut pick: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        // Or power loss could bring back an earlier message of a key, and not the purged one.
        self.sync_marks()?;
        self.announcing(|changes| {
            let mut purged = 0;
            self.each_condemned(Offset(u64::MAX), |letter| {
                if pick(letter) && self.purge_uncopied(letter.record.offset())? {
                    changes.note_purged(letter);
                    purged += 1;
                }
                Ok(())
            })?;
            let note = |_, letter: &DeadLetter| changes.note_purged(letter);
            Ok(purged + self.change_letters(Status::Done, pick, note)?)
        })
    }

    /// Returns false if it has got its letter meanwhile.
    fn purge_uncopied(&self, offset: Offset) -> Result<bool> {
        let _condemned = self.condemned.lock();
        self.complete_burials()?;
        let is_uncopied = matches!(self.status.get(offset)?, Status::Condemned { .. });
        if is_uncopied {
            self.status.set(offset, Status::Dead)?;
            // Its letter needs no room any more.
            self.status.log.home.quota.announce_change();
        }
        Ok(is_uncopied)
    }

    /// Gives `status` to the standing letters that are picked, and returns how many there were.
    fn change_letters(
        &self,
        status: Status,
        mut pick: impl FnMut(&DeadLetter) -> bool,
        mut note: impl FnMut(Offset, &DeadLetter),
    ) -> Result<u64> {
        let Some(index) = self.letters_unless_closed()? else { return Ok(0) };
        // A letter that is redriven here may die again before the last is read.
        let end = index.log.visible_end();
        self.sync_marks()?;
        let (mut letters, mut changed) = (self.unfinished_letters(), 0);
        while let Some(filed) = letters.read_before(end)? {
            let Filed { copy, status: seen, .. } = filed;
            let Some(letter) = filed.into_standing().filter(&mut pick) else { continue };
            // Not held while the caller's code runs.
            let _condemned = self.condemned.lock();
            if index.get(copy)? == seen {
                index.set(copy, status)?;
                note(copy, &letter);
                changed += 1;
            }
        }
        Ok(changed)
    }

    /// Syncs what `change` did, even if it failed half way, and then tells the group's
    /// subscription.
    fn announcing(&self, change: impl FnOnce(&mut LetterChanges) -> Result<u64>) -> Result<u64> {
        let mut new = LetterChanges::default();
        let changed = change(&mut new);
        let synced = self.sync();
        if new != LetterChanges::default() {
            self.announce(new);
        }
        synced.and(changed)
    }

    fn announce(&self, new: LetterChanges) {
        let mut changes = self.changes.lock();
        changes.freed.extend(new.freed);
        let ranges = changes.redriven.take().into_iter().chain(new.redriven);
        changes.redriven =
            ranges.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end));
        drop(changes);
        self.status.take_removal_watchers().wake();
    }

    pub fn take_changes(&self) -> LetterChanges {
        mem::take(&mut self.changes.lock())
    }
}
