//! Making a message a dead letter: copy it, sync the copy, and only then mark the message.

use std::collections::BTreeMap;

use parking_lot::MutexGuard;

use super::{DeadLetters, Ledger, Verdict, dead_letter};
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::log::{Manner, ReadHead};
use crate::space::{Footprint, Need, Tenant};
use crate::status::Frozen;
use crate::{Error, Offset, Record, Result, Status};

const UNKNOWN_REASON: &str = "the reason could not be stored";

const MAX_UNMARKED: usize = 1024;

/// Keeps any burial from starting.
pub(crate) type NoBurials<'a> = MutexGuard<'a, BTreeMap<Offset, Offset>>;

impl Ledger {
    pub fn bury(&self, record: &Record, verdict: &Verdict) -> Result<Offset> {
        let letter = self.copy(record, verdict, Manner::Deferred)?;
        self.complete_burial(record.offset(), letter).map(|()| letter)
    }

    /// Returns the offset of the copy, which is not synced yet.
    fn copy(&self, record: &Record, verdict: &Verdict, manner: Manner) -> Result<Offset> {
        // Were an earlier message of its key to come back after a power cut, it would wait behind
        // this one.
        self.status.sync()?;
        let (offset, reserve) = (record.offset(), &self.status.log.context.reserve);
        let need = if manner == Manner::Overdrawing { Need::LastLetters } else { Need::DeadLetter };
        let mut unmarked = self.unmarked.lock();
        let letter = match unmarked.get(&offset) {
            Some(&letter) => letter,
            // It has been counted as lost, and must not be counted as dead too.
            None if self.status.get(offset)?.is_finished() => {
                return Err(Error::NoSuchOffset { offset });
            }
            None => reserve
                .draw(need, || dead_letter::append(&*self.letters()?, record, verdict, manner))?,
        };
        unmarked.insert(offset, letter);
        Ok(letter)
    }

    fn mark(&self, offset: Offset, letter: Offset) -> Result<()> {
        self.letters()?.log.sync_to(letter + 1)?;
        self.status.set(offset, Status::Dead)
    }

    fn complete_burial(&self, offset: Offset, letter: Offset) -> Result<()> {
        self.mark(offset, letter)?;
        self.unmarked.lock().remove(&offset);
        Ok(())
    }

    /// Completes the burials that failed after their copy was written.
    pub fn complete_burials(&self) -> Result<()> {
        let unmarked = self.unmarked.lock().clone();
        unmarked.into_iter().try_for_each(|(offset, letter)| self.complete_burial(offset, letter))
    }

    /// Finishes the job of a crash that came between copying a message and marking it.
    pub(super) fn mark_copied_as_dead(&self) -> Result<()> {
        let log = &self.status.log;
        for letter in self.dead_letters() {
            let letter = letter?;
            let offset = letter.original_offset;
            // Power loss may have given the offset to another message.
            if offset < log.visible_end()
                && !self.status.get(offset)?.is_finished()
                && log.get(offset)?.is_some_and(|record| record.id() == letter.record.id())
            {
                self.status.set(offset, Status::Dead)?;
            }
        }
        Ok(())
    }

    /// Buries the messages before `end` that there was no room to copy at the time.
    pub fn bury_condemned(&self, end: Offset, manner: Manner) -> Result<()> {
        let _condemned = self.condemned.lock();
        let copied = self.each_condemned(end, |record, verdict| {
            self.copy(record, verdict, manner)?;
            // So that many share a sync.
            let is_a_batch = self.unmarked.lock().len() >= MAX_UNMARKED;
            if is_a_batch { self.complete_burials() } else { Ok(()) }
        });
        self.complete_burials().and(copied)
    }

    /// The room that the letters of those messages would take.
    pub fn measure_condemned(&self, end: Offset) -> Result<Footprint> {
        let (mut bytes, mut letters) = (0, 0);
        self.each_condemned(end, |record, verdict| {
            bytes += dead_letter::with_draft(record, verdict, |draft| draft.encoded_len() as u64);
            letters += 1;
            Ok(())
        })?;
        let settings = self.status.log.home.quota.options().log_settings(Tenant::DeadLetters);
        Ok(Footprint::of_letters(bytes, letters, settings.segment_bytes))
    }

    /// One that is damaged is recorded as lost instead.
    fn each_condemned(
        &self,
        end: Offset,
        mut visit: impl FnMut(&Record, &Verdict) -> Result<()>,
    ) -> Result<()> {
        let (log, mut head) = (&self.status.log, ReadHead::new(Offset(0)));
        self.status.each_condemned(end, |offset, tries, holds| match head.get(log, offset)? {
            Some(record) => visit(
                &record,
                &Verdict { attempts: tries.failed.into(), reason: UNKNOWN_REASON.into(), holds },
            ),
            None => self.status.record_damage(offset..offset + 1),
        })
    }

    /// Visits the dead messages that hold back those ordered after them.
    pub fn each_holder(&self, mut visit: impl FnMut(&Record)) -> Result<()> {
        let _condemned = self.condemned.lock();
        self.each_condemned(Offset(u64::MAX), |record, verdict| {
            if verdict.holds {
                visit(record);
            }
            Ok(())
        })?;
        self.dead_letters().try_for_each(|letter| {
            letter.map(|letter| {
                if letter.verdict.holds {
                    visit(&letter.record)
                }
            })
        })
    }

    pub fn dismiss(&self, letter: Offset) -> Result<()> {
        // The letter is what would mark its message dead again after a power cut.
        self.status.sync()?;
        let letters = self.letters()?;
        letters.set(letter, Status::Done)?;
        letters.sync()
    }

    /// Finishes a message whose burial failed, however far that has got since.
    pub fn pardon_unburied(&self, offset: Offset) -> Result<()> {
        let _condemned = self.condemned.lock();
        self.complete_burials()?;
        if !self.status.get(offset)?.is_finished() {
            self.status.set(offset, Status::Done)?;
            // Its letter needs no room any more.
            self.status.log.home.quota.announce_change();
            return Ok(());
        }
        // In an earlier run, the offset may have been another message's.
        let letters = self.letters_if_any();
        let first_of_this_run =
            letters.as_ref().map_or(Offset(0), |letters| letters.log.findings.end);
        for letter in DeadLetters::new(letters, first_of_this_run) {
            let letter = letter?;
            if letter.original_offset == offset {
                return self.dismiss(letter.record.offset());
            }
        }
        Ok(())
    }

    /// Stops all changes, with every message that has been copied marked as dead.
    pub fn freeze(&self) -> (NoBurials<'_>, Frozen<'_>) {
        let unmarked = self.unmarked.lock();
        unmarked.iter().for_each(|(&offset, &letter)| best_effort(self.mark(offset, letter)));
        (unmarked, self.status.freeze())
    }
}
