//! All that one group records about one queue, as the store's owner has it.
//!
//! A dead message that there was no room to copy to the dead letters is *uncopied*. It stays in its
//! queue as [`Status::Condemned`] until it is copied, purged, or handled after all.

use std::collections::HashSet;
use std::iter;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::dead_lettering::{DeadLettering, IfCopied, MAX_UNMARKED};
use super::letters::{LetterLog, StoredLetter};
use crate::format::{DEAD_DIR, DeadLetter, Record, move_start, start_among};
use crate::log::{Log, ReadHead, StoreContext};
use crate::space::{Footprint, Priority, Quota};
use crate::status::{EventQueue, StatusIndex};
use crate::types::{Error, LogKind, Offset, Result, Status, SyncMode, best_effort};

pub(crate) struct Ledger {
    pub status: Arc<StatusIndex>,
    pub letters: Arc<LetterLog>,
    pub dead_lettering: DeadLettering,
    /// The group began here, and has never been moved further back.
    pub start: Offset,
    quota: Arc<Quota>,
    /// It is held to copy or to finish an uncopied message, so that only one change wins.
    uncopied: Mutex<()>,
}

impl Ledger {
    /// Opens the ledger of `log` that `group` has in `dir`, and recovers it.
    pub fn open(
        context: &Arc<StoreContext>,
        quota: Arc<Quota>,
        log: &Arc<Log>,
        (dir, group): (&Path, &str),
        if_copied: IfCopied,
    ) -> Result<Arc<Self>> {
        let status = StatusIndex::open(context, &quota, log, (dir, group), Arc::default())?;
        let letters = LetterLog::new(context, &quota, &status, dir.join(DEAD_DIR));
        let entries = context.disk.list(dir)?;
        let has_letters = entries.iter().any(|name| name == DEAD_DIR);
        let dead_lettering = DeadLettering::new(status.clone(), letters.clone(), context.clone());
        let (began, uncopied) = (start_among(&entries), Mutex::default());
        // The start follows a floor that a seek has lowered. If it went first, a crash could give
        // up messages that nobody has had.
        let start = began.min(status.floor());
        if start < began {
            let lower = || move_start(&*context.disk, dir, began, start);
            context.reserve.draw(Priority::Progress, lower)?;
        }
        let ledger = Self { status, letters, dead_lettering, start, quota, uncopied };
        if has_letters {
            // The flusher may have given it to the journal, which would keep it open.
            let close = |error: &Error| best_effort(ledger.close(error));
            ledger.dead_lettering.recover(if_copied).inspect_err(close)?;
        }
        Ok(Arc::new(ledger))
    }

    /// Its indexes: that of the messages, and that of any dead letters.
    pub fn indexes(&self) -> impl Iterator<Item = Arc<StatusIndex>> + use<> {
        iter::once(self.status.clone()).chain(self.letters.if_open())
    }

    /// Its events. A drop shows in the log before it is posted, so this waits for one under way.
    pub fn events(&self) -> &EventQueue {
        self.status.floor();
        &self.status.events
    }

    /// Visits the uncopied messages before `end`, oldest first, and records damaged ones as lost.
    pub fn each_uncopied(
        &self,
        end: Offset,
        mut visit: impl FnMut(&DeadLetter) -> Result<()>,
    ) -> Result<()> {
        let (log, mut head) = (&self.status.log, ReadHead::new(Offset(0)));
        self.status.each_uncopied(end, |offset, verdict| match head.get(log, offset)? {
            Some(record) => visit(&DeadLetter::uncopied(record, log.queue, verdict)),
            None => self.status.record_damage(offset..offset + 1),
        })
    }

    /// Visits as [`Self::each_uncopied`] does, for a caller that cannot fail.
    pub fn inspect_uncopied(&self, end: Offset, mut visit: impl FnMut(&DeadLetter)) -> Result<()> {
        self.each_uncopied(end, |letter| {
            visit(letter);
            Ok(())
        })
    }

    pub fn copy_uncopied(&self, end: Offset, mode: SyncMode) -> Result<()> {
        let _uncopied = self.uncopied.lock();
        self.dead_lettering.await_marks()?;
        let mut count = 0;
        let begun = self.each_uncopied(end, |letter| {
            match self.dead_lettering.begin(letter, mode) {
                // A late success has finished it meanwhile.
                Err(Error::OffsetNotFound { .. }) => return Ok(()),
                begun => drop(begun?),
            }
            count += 1;
            if count % MAX_UNMARKED == 0 { self.dead_lettering.await_marks() } else { Ok(()) }
        });
        self.dead_lettering.await_marks().and(begun)
    }

    /// The room that the letters of the uncopied messages before `end` would take.
    pub fn measure_uncopied(&self, end: Offset) -> Result<Footprint> {
        let (mut bytes, mut letters) = (0, 0);
        self.inspect_uncopied(end, |letter| {
            bytes += letter.with_draft(|draft| draft.encoded_len() as u64);
            letters += 1;
        })?;
        let segment_limit = self.quota.options().segment_limit_of(LogKind::DeadLetters);
        Ok(Footprint::of_letters(bytes, letters, segment_limit))
    }

    /// Finishes a message and returns true, unless it has a letter or its status fails `test`.
    pub(super) fn finish(&self, at: Offset, new: Status, test: fn(Status) -> bool) -> Result<bool> {
        let uncopied = self.uncopied.lock();
        self.dead_lettering.await_marks()?;
        let is_finished = self.status.set_if(at, new, test)?;
        drop(uncopied);
        if is_finished {
            // Its letter needs no room any more.
            self.quota.announce_change();
        }
        Ok(is_finished)
    }

    /// Visits once each dead message that holds back others, as a redriven one does until finished.
    pub fn each_holder(&self, mut visit: impl FnMut(&Record)) -> Result<()> {
        let mut visited = HashSet::new();
        let mut visit_if_holder = |letter: &DeadLetter, holds: bool| {
            if holds && visited.insert(letter.record.id()) {
                visit(&letter.record);
            }
        };
        self.inspect_uncopied(Offset::ALL.end, |it| visit_if_holder(it, it.verdict.holds))?;
        for stored in self.letters.unfinished(Offset::ALL) {
            let StoredLetter { letter, status, .. } = stored?;
            match status {
                Status::Condemned { holds, .. } => visit_if_holder(&letter, holds),
                _ => visit_if_holder(&letter, letter.verdict.holds),
            }
        }
        Ok(())
    }

    /// Finishes a message that was handled after all, however far its dead letter has got since.
    pub fn complete_late(&self, offset: Offset) -> Result<()> {
        if self.finish(offset, Status::Done, |old| !old.is_finished())? {
            return Ok(());
        }
        // In an earlier run, the offset may have been another message's.
        let this_run = self.letters.if_open().map_or(Offset(0), |index| index.log.recovery.end);
        for stored in self.letters.unfinished(this_run..Offset::ALL.end) {
            let StoredLetter { copy, letter, .. } = stored?;
            if letter.record.offset() == offset {
                return self.dead_lettering.remove(copy);
            }
        }
        Ok(())
    }

    /// Syncs for the last time, and refuses all that follows with `reason`.
    pub fn close(&self, reason: &Error) -> Result<()> {
        let letters = self.letters.if_open();
        let closed = self.close_keeping_room(reason);
        if let Some(letters) = letters {
            letters.log.manifest.release();
        }
        closed
    }

    /// Closes it, but its dead letters count toward the cap for as long as their log is held.
    pub fn close_keeping_room(&self, reason: &Error) -> Result<()> {
        self.letters.close(reason).and(self.status.close(reason))
    }
}
