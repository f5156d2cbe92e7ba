//! Copies a ledger that may be in use.
//!
//! It reads the messages' status, then the letters' status, and then the letters. A letter is
//! written before its original is marked, and is finished before what it held back. So the copy has
//! the cause of all that it has marked.
//!
//! It reads again after a seek or a removal of letters, which may take a letter that the copy needs.
//! A letter that is written meanwhile is a transaction, which the copy
//! [catches up](LedgerCopy::catch_up) with like any other.

use std::path::Path;
use std::sync::Arc;

use super::log::LogCopy;
use super::round::Round;
use super::status::StatusCopy;
use crate::format::{DeadLetter, Format, PartName, WHOLE_LOG, read_start, write_start};
use crate::fs::Disk;
use crate::log::LogView;
use crate::status::StatusView;
use crate::types::{Error, LogKind, Offset, Result, Status, if_found, until_steady};

pub(super) struct LedgerCopy {
    of_messages: StatusCopy,
    of_letters: StatusCopy,
    letters: LogCopy,
    start: Offset,
}

impl LedgerCopy {
    /// `name` is that of the ledger's index of messages.
    pub fn new(name: PartName, from_topics: &Path, to_topics: &Path) -> Self {
        let of_letters = PartName { kind: LogKind::DeadLetters, ..name.clone() };
        let [of_messages, of_letters] =
            [name, of_letters].map(|name| StatusCopy::new(name, from_topics, to_topics));
        Self {
            letters: LogCopy::new(of_letters.dir.clone()),
            of_messages,
            of_letters,
            start: Offset(0),
        }
    }

    /// Every message before this is finished in the copy.
    pub fn floor(&self) -> Offset {
        self.of_messages.floor
    }

    /// Brings the copy up to date. `log` is that of the ledger's messages.
    pub fn update(&mut self, log: &LogView, round: &mut Round) -> Result<()> {
        log.disk().create_dir(&self.of_messages.dir)?;
        until_steady(&self.of_messages.source.clone(), || self.try_update(log, round))
    }

    /// Adds what the round's transactions have finished, their letters, and all that was finished
    /// before them. Returns false if some of that is gone.
    pub fn catch_up(&mut self, round: &mut Round) -> Result<bool> {
        let Some(counts) = round.counts_of(&self.of_messages.name) else { return Ok(true) };
        let disk = &*round.journal.store.disk.clone();
        if !self.of_messages.catch_up(disk, round, counts.messages)? {
            return Ok(false);
        }
        let letters = round.journal.log_as_of_now(&self.of_letters.name, self.letters.seen)?;
        Ok(self.of_letters.catch_up(disk, round, counts.letters)?
            && self.copy_letters(&letters, round)?)
    }

    pub fn finish(&self, disk: &dyn Disk) -> Result<()> {
        write_start(disk, &self.of_messages.dir, self.start)?;
        let StatusCopy { name, source, dir, .. } = &self.of_letters;
        if_found(disk.size(dir))?.map_or(Ok(()), |_| self.letters.finish(disk, source, name.queue))
    }

    fn try_update(&mut self, log: &LogView, round: &mut Round) -> Result<bool> {
        let (disk, before) = (&**log.disk(), round.journal.log(&self.of_letters.name)?);
        // It is read first, since a seek lowers it last.
        self.start = read_start(disk, &self.of_messages.source)?;
        if !self.of_messages.update(disk, round)?
            || !self.of_letters.update(disk, round)?
            || self.of_messages.may_be_undone(disk)?
        {
            return Ok(false);
        }
        let letters = before.snapshot_again()?;
        if (letters.first(), letters.packs()) != (before.first(), before.packs()) {
            return Ok(false);
        }
        if letters.end() > Offset(0) {
            disk.create_dir(&self.of_letters.dir)?;
        }
        self.letters.start_as(&letters)?;
        Ok(self.copy_letters(&letters, round)?
            && (round.journal.format != Format::One
                || self.settle_letters(log, &letters, before.end())?))
    }

    fn copy_letters(&mut self, letters: &LogView, round: &Round) -> Result<bool> {
        if letters.end() > Offset(0) {
            letters.disk().create_dir(&self.of_letters.dir)?;
        }
        self.letters.catch_up(letters, &round.journal.store, self.of_letters.floor)
    }

    /// Leaves the original of each letter from `start` on either dead, or alive with no letter.
    /// Returns false if it cannot.
    ///
    /// In format 1 a letter is no transaction, and may be newer than the status around it. One that
    /// holds its key would then hold back earlier messages, which were finished after their status
    /// was read. So in the copy that letter is gone, and its message is yet to die. Reading again
    /// instead would never end for a large index in which messages keep dying.
    fn settle_letters(&self, log: &LogView, letters: &Arc<LogView>, start: Offset) -> Result<bool> {
        let (queue, end) = (log.queue, letters.end());
        if start >= end {
            return Ok(true);
        }
        // The messages may be newer than the caller's snapshot.
        let log = log.snapshot_again()?;
        let mut statuses = StatusView::open(letters, letters.path(), WHOLE_LOG)?;
        for record in letters.records(start..end) {
            let record = match record {
                Err(Error::DamagedRecords { .. }) => return Ok(false),
                record => record?,
            };
            let copy = record.offset();
            let Some(letter) = DeadLetter::decode(record, queue) else { return Ok(false) };
            let offset = letter.record.offset();
            if let Some(replaced) = letter.replaces {
                self.of_letters.amend(letters, replaced, Status::Dead)?;
            } else if !letter.verdict.holds || offset < self.floor() {
                self.of_messages.amend(&log, offset, Status::Dead)?;
            } else if statuses.get(copy)?.is_finished() {
                return Ok(false);
            } else {
                self.of_messages.amend(&log, offset, Status::NEW)?;
                self.of_letters.amend(letters, copy, Status::Dead)?;
            }
        }
        // Those that the owner has removed since were passed over.
        Ok(letters.first() <= start)
    }
}
