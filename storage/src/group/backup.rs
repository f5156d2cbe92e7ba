//! Copies a ledger that may be in use.
//!
//! It reads the messages' status, then the letters' status, and then the letters. A letter is
//! written before its source is marked, and is finished before what it held back. So the copy has
//! the cause of all that it has marked.
//!
//! A letter that is written meanwhile may be newer than the status around it. One that holds its
//! key would then hold back earlier messages, which were finished after their status was read. So
//! in the copy that letter is gone, and its message is yet to die. Reading again instead would never
//! end for a large index in which messages keep dying.
//!
//! It does read again after a seek or a removal of letters, which may take a letter that the copy
//! needs, and if such a new letter is finished already, so that its key has gone on.

use std::path::PathBuf;
use std::sync::Arc;

use super::{DEAD_DIR, DeadLetter, Ledger};
use crate::disk::Disk;
use crate::error::{if_found, until_steady};
use crate::log::{Log, LogCopy, WHOLE_LOG};
use crate::status::{self, Peek};
use crate::{Error, Offset, QueueId, Result, Status};

pub(crate) struct LedgerCopy {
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
    pub fn update(&mut self, log: &Log) -> Result<()> {
        log.context.disk.create_dir(&self.dir)?;
        until_steady(&self.source.clone(), || self.try_update(log))
    }

    pub fn finish(&self, disk: &dyn Disk, queue: QueueId) -> Result<()> {
        if_found(disk.size(&self.dir.join(DEAD_DIR)))?
            .map_or(Ok(()), |_| self.letters.finish(disk, &self.source.join(DEAD_DIR), queue))
    }

    fn try_update(&mut self, log: &Log) -> Result<bool> {
        let (disk, source, dir) = (&*log.context.disk, &self.source, &self.dir);
        let before = Ledger::snapshot_letters(log, source)?;
        let Some(of_messages) = status::back_up(disk, source, dir)? else { return Ok(false) };
        let of_letters = status::back_up(disk, &source.join(DEAD_DIR), &dir.join(DEAD_DIR))?;
        let Some(of_letters) = of_letters else { return Ok(false) };
        if of_messages.may_be_undone(disk, source)? {
            return Ok(false);
        }
        let letters = Ledger::snapshot_letters(log, source)?;
        if letters.first() != before.first() {
            return Ok(false);
        }
        if letters.visible_end() > Offset(0) {
            disk.create_dir(&dir.join(DEAD_DIR))?;
        }
        self.floor = of_messages.floor;
        self.letters.start_as(&letters)?;
        Ok(self.letters.catch_up(&letters, of_letters.floor)?
            && self.settle_new_letters(log, &letters, before.visible_end())?)
    }

    /// Leaves the source of each letter from `start` on either dead, or alive with no letter.
    /// Returns false if it cannot.
    fn settle_new_letters(&self, log: &Log, letters: &Arc<Log>, start: Offset) -> Result<bool> {
        let (queue, end, letters_dir) =
            (log.home.queue, letters.visible_end(), self.dir.join(DEAD_DIR));
        if start >= end {
            return Ok(true);
        }
        // The messages may be newer than the caller's snapshot.
        let log = Log::snapshot(&log.context, log.dir(), queue, log.home.tenant)?;
        let mut statuses = Peek::new(letters, letters.dir().to_owned(), WHOLE_LOG)?;
        for record in letters.records(start..end) {
            let record = match record {
                Err(Error::DamagedRecords { .. }) => return Ok(false),
                record => record?,
            };
            let copy = record.offset();
            let Some(letter) = DeadLetter::decode(record, queue) else { return Ok(false) };
            let offset = letter.record.offset();
            if let Some(replaced) = letter.replaces {
                status::amend_copy(letters, &letters_dir, replaced, Status::Dead)?;
            } else if !letter.verdict.holds || offset < self.floor {
                status::amend_copy(&log, &self.dir, offset, Status::Dead)?;
            } else if statuses.get(copy)?.is_finished() {
                return Ok(false);
            } else {
                status::amend_copy(&log, &self.dir, offset, Status::NEW)?;
                status::amend_copy(letters, &letters_dir, copy, Status::Dead)?;
            }
        }
        // Those that the owner has removed since were passed over.
        Ok(letters.first() <= start)
    }
}
