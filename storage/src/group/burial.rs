//! Making a message a dead letter: copy it, sync the copy, and only then mark the message.

use std::collections::{BTreeMap, HashSet};
use std::iter;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::letters::{Filed, Letters};
use super::{DeadLetter, Ledger, Verdict};
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::log::Manner;
use crate::log::ReadHead;
use crate::space::{Footprint, Need, Tenant};
use crate::status::{Frozen, StatusIndex};
use crate::{Error, Offset, Record, Result, Status};

/// The most letters whose sources a crash can leave unmarked, since each burial syncs the marks of
/// those before it.
pub(super) const MAX_UNMARKED: usize = 1024;

/// What a dead letter is a copy of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Message(Offset),
    /// A letter that was redriven.
    Letter(Offset),
}

/// What becomes of an unfinished message that has a dead letter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfCopied {
    /// A crash came between copying it and marking it.
    MarkDead,
    /// The group has been moved back before it.
    DismissLetter,
}

/// Keeps any burial from starting.
pub(crate) type NoBurials<'a> = MutexGuard<'a, BTreeMap<Source, Offset>>;

impl Ledger {
    pub fn bury(&self, record: &Record, verdict: &Verdict) -> Result<Offset> {
        self.bury_as(&DeadLetter::uncopied(record.clone(), self.queue(), verdict.clone()))
    }

    /// Replaces a redriven letter with one that has this verdict.
    pub fn bury_again(&self, copy: Offset, verdict: &Verdict) -> Result<Offset> {
        let old = self.letter(copy)?.ok_or(Error::OffsetNotFound { offset: copy })?;
        let rounds = old.rounds.saturating_add(1);
        self.bury_as(&DeadLetter { verdict: verdict.clone(), rounds, replaces: Some(copy), ..old })
    }

    fn bury_as(&self, letter: &DeadLetter) -> Result<Offset> {
        let (source, copy) = self.copy(letter, Manner::Deferred)?;
        self.complete_burial(source, copy).map(|()| copy)
    }

    /// The copy is not synced yet.
    fn copy(&self, letter: &DeadLetter, manner: Manner) -> Result<(Source, Offset)> {
        // Were an earlier message of its key to come back after a power cut, it would wait behind
        // this one.
        self.status.sync()?;
        let source =
            letter.replaces.map_or(Source::Message(letter.record.offset()), Source::Letter);
        let need = if manner == Manner::Overdrawing { Need::LastLetters } else { Need::DeadLetter };
        let mut unmarked = self.unmarked.lock();
        let copy = match unmarked.get(&source) {
            Some(&copy) => copy,
            None => {
                // It has been counted as lost or has its letter, and must not be counted twice.
                let (index, offset) = self.place_of(source)?;
                if index.get(offset)?.is_finished() {
                    return Err(Error::OffsetNotFound { offset });
                }
                self.status.log.context.reserve.draw(need, || {
                    let log = &self.letters()?.log;
                    letter.with_draft(|draft| {
                        Ok(log.append(iter::once(draft), &manner.into())?.id.offset())
                    })
                })?
            }
        };
        unmarked.insert(source, copy);
        Ok((source, copy))
    }

    fn place_of(&self, source: Source) -> Result<(Arc<StatusIndex>, Offset)> {
        match source {
            Source::Message(offset) => Ok((self.status.clone(), offset)),
            Source::Letter(offset) => Ok((self.letters()?, offset)),
        }
    }

    fn mark(&self, source: Source, copy: Offset) -> Result<()> {
        self.letters()?.log.sync_to(copy + 1)?;
        let (index, offset) = self.place_of(source)?;
        index.set(offset, Status::Dead)
    }

    fn complete_burial(&self, source: Source, copy: Offset) -> Result<()> {
        self.mark(source, copy)?;
        self.unmarked.lock().remove(&source);
        Ok(())
    }

    /// Completes the burials that failed after their copy was written.
    pub fn complete_burials(&self) -> Result<()> {
        let unmarked = self.unmarked.lock().clone();
        unmarked.into_iter().try_for_each(|(source, copy)| self.complete_burial(source, copy))
    }

    /// Leaves each message that has a letter in one state.
    pub(super) fn reconcile(&self, if_copied: IfCopied) -> Result<()> {
        let (log, letters) = (&self.status.log, self.letters()?);
        for filed in self.unfinished_letters() {
            let Filed { copy, letter, .. } = filed?;
            letter.replaces.map_or(Ok(()), |replaced| letters.set(replaced, Status::Dead))?;
            let offset = letter.record.offset();
            // Power loss may have given the offset to another message.
            if offset < log.visible_end()
                && !self.status.get(offset)?.is_finished()
                && log.get(offset)?.is_some_and(|record| record.id() == letter.record.id())
            {
                match if_copied {
                    IfCopied::MarkDead => self.status.set(offset, Status::Dead)?,
                    IfCopied::DismissLetter => letters.set(copy, Status::Done)?,
                }
            }
        }
        self.sync()
    }

    /// Buries the messages before `end` that there was no room to copy at the time.
    pub fn bury_condemned(&self, end: Offset, manner: Manner) -> Result<()> {
        let _condemned = self.condemned.lock();
        let copied = self.each_condemned(end, |letter| {
            self.copy(letter, manner)?;
            // So that many share a sync.
            let is_a_batch = self.unmarked.lock().len() >= MAX_UNMARKED;
            if is_a_batch { self.complete_burials() } else { Ok(()) }
        });
        self.complete_burials().and(copied)
    }

    /// The room that the letters of those messages would take.
    pub fn measure_condemned(&self, end: Offset) -> Result<Footprint> {
        let (mut bytes, mut letters) = (0, 0);
        self.each_condemned(end, |letter| {
            bytes += letter.with_draft(|draft| draft.encoded_len() as u64);
            letters += 1;
            Ok(())
        })?;
        let settings = self.status.log.home.quota.options().log_settings(Tenant::DeadLetters);
        Ok(Footprint::of_letters(bytes, letters, settings.segment_bytes))
    }

    /// One that is damaged is recorded as lost instead.
    pub(super) fn each_condemned(
        &self,
        end: Offset,
        mut visit: impl FnMut(&DeadLetter) -> Result<()>,
    ) -> Result<()> {
        let (log, mut head) = (&self.status.log, ReadHead::new(Offset(0)));
        self.status.each_condemned(end, |offset, tries, holds| match head.get(log, offset)? {
            Some(record) => visit(&DeadLetter::uncopied(
                record,
                self.queue(),
                Verdict::of_condemned(tries, holds),
            )),
            None => self.status.record_damage(offset..offset + 1),
        })
    }

    /// Visits once each dead message that holds back those ordered after it. One that is redriven
    /// holds until it is finished.
    ///
    /// A burial copies before it marks, and this reads in the same direction. So a message that
    /// moves meanwhile is never missed, but may be met twice.
    pub fn each_holder(&self, mut visit: impl FnMut(&Record)) -> Result<()> {
        let mut visited = HashSet::new();
        let mut visit_if_holder = |record: &Record, holds: bool| {
            if holds && visited.insert(record.id()) {
                visit(record);
            }
        };
        self.each_condemned(Offset(u64::MAX), |letter| {
            visit_if_holder(&letter.record, letter.verdict.holds);
            Ok(())
        })?;
        for filed in self.unfinished_letters() {
            let Filed { letter, status, .. } = filed?;
            let holds = match status {
                Status::Condemned { holds, .. } => holds,
                _ => letter.verdict.holds,
            };
            visit_if_holder(&letter.record, holds);
        }
        Ok(())
    }

    /// Durably marks the source of every letter. Call this before finishing a letter, for it is
    /// what would mark its source again after a power cut.
    pub(super) fn sync_marks(&self) -> Result<()> {
        self.complete_burials().and_then(|()| self.sync())
    }

    pub fn dismiss(&self, copy: Offset) -> Result<()> {
        self.sync_marks()?;
        let letters = self.letters()?;
        letters.set(copy, Status::Done)?;
        letters.sync()
    }

    pub fn set_letter_status(&self, copy: Offset, status: Status) -> Result<()> {
        // Burying it again failed after the copy, and the two must not both stand.
        if self.unmarked.lock().contains_key(&Source::Letter(copy)) {
            best_effort(self.complete_burials());
        }
        self.letters()?.set(copy, status)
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
        let first_of_this_run =
            self.letters_if_any().map_or(Offset(0), |letters| letters.log.findings.end);
        for filed in Letters::new(self, first_of_this_run) {
            let Filed { copy, letter, .. } = filed?;
            if letter.record.offset() == offset {
                return self.dismiss(copy);
            }
        }
        Ok(())
    }

    /// Stops all changes, with every message that has been copied marked as dead.
    pub fn freeze(&self) -> (NoBurials<'_>, Frozen<'_>) {
        let unmarked = self.unmarked.lock();
        unmarked.iter().for_each(|(&source, &copy)| best_effort(self.mark(source, copy)));
        (unmarked, self.status.freeze())
    }
}
