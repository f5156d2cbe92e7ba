//! Copies a ledger that may be in use.
//!
//! It reads the messages' status, then the letters' status, and then the letters. A letter is
//! written before its original is marked, and is finished before what it held back. So the copy has
//! the cause of all that it has marked.
//!
//! A letter that is written meanwhile may be newer than the status around it. One that holds its
//! key would then hold back earlier messages, which were finished after their status was read. So
//! in the copy that letter is gone, and its message is yet to die. Reading again instead would never
//! end for a large index in which messages keep dying. It does read again if such a letter is
//! finished already, so that its key has gone on, and after a seek or a removal of letters, which
//! may take a letter that the copy needs.

use std::path::PathBuf;
use std::sync::Arc;

use super::log::LogCopy;
use super::status::{amend_copy, copy_status};
use crate::engine::StoreDir;
use crate::format::{DEAD_DIR, DeadLetter, WHOLE_LOG};
use crate::fs::Disk;
use crate::group::LedgerView;
use crate::log::LogView;
use crate::status::StatusView;
use crate::types::{Error, Offset, QueueId, Result, Status, if_found, until_steady};

pub(super) struct LedgerCopy {
    source: PathBuf,
    dir: PathBuf,
    letters: LogCopy,
    /// Every message before this is finished in the copy.
    pub floor: Offset,
}

impl LedgerCopy {
    pub fn new(source: PathBuf, dir: PathBuf) -> Self {
        Self { source, letters: LogCopy::new(dir.join(DEAD_DIR)), dir, floor: Offset(0) }
    }

    /// Brings the copy up to date. `log` is that of the ledger's messages.
    pub fn update(&mut self, log: &Arc<LogView>, store: &StoreDir) -> Result<()> {
        log.disk().create_dir(&self.dir)?;
        until_steady(&self.source.clone(), || self.try_update(log, store))
    }

    pub fn finish(&self, disk: &dyn Disk, queue: QueueId) -> Result<()> {
        if_found(disk.size(&self.dir.join(DEAD_DIR)))?
            .map_or(Ok(()), |_| self.letters.finish(disk, &self.source.join(DEAD_DIR), queue))
    }

    fn try_update(&mut self, log: &Arc<LogView>, store: &StoreDir) -> Result<bool> {
        let (disk, source, dir) = (&**log.disk(), &self.source, &self.dir);
        let before = LedgerView::new(log, source.clone(), WHOLE_LOG).letter_log()?;
        let Some(of_messages) = copy_status(disk, source, dir)? else { return Ok(false) };
        let of_letters = copy_status(disk, &source.join(DEAD_DIR), &dir.join(DEAD_DIR))?;
        let Some(of_letters) = of_letters else { return Ok(false) };
        if of_messages.may_be_undone(disk, source)? {
            return Ok(false);
        }
        let letters = before.snapshot_again()?;
        if letters.first() != before.first() {
            return Ok(false);
        }
        if letters.end() > Offset(0) {
            disk.create_dir(&dir.join(DEAD_DIR))?;
        }
        self.floor = of_messages.floor;
        self.letters.start_as(&letters)?;
        Ok(self.letters.catch_up(&letters, store, of_letters.floor)?
            && self.settle_letters(log, &letters, before.end())?)
    }

    /// Leaves the original of each letter from `start` on either dead, or alive with no letter.
    /// Returns false if it cannot.
    fn settle_letters(&self, log: &LogView, letters: &Arc<LogView>, start: Offset) -> Result<bool> {
        let (queue, end, letters_dir) = (log.queue, letters.end(), self.dir.join(DEAD_DIR));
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
                amend_copy(letters, &letters_dir, replaced, Status::Dead)?;
            } else if !letter.verdict.holds || offset < self.floor {
                amend_copy(&log, &self.dir, offset, Status::Dead)?;
            } else if statuses.get(copy)?.is_finished() {
                return Ok(false);
            } else {
                amend_copy(&log, &self.dir, offset, Status::NEW)?;
                amend_copy(letters, &letters_dir, copy, Status::Dead)?;
            }
        }
        // Those that the owner has removed since were passed over.
        Ok(letters.first() <= start)
    }
}
