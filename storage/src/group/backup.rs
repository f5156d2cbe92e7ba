//! Copies a ledger that may be in use.
//!
//! It reads the messages' status, then the letters' status, and then the letters. A letter is
//! written before its source is marked, and is finished before what it held back. So the copy has
//! the cause of all that it has marked. These make it read all three again:
//!
//! - A seek, which may have removed the letter of a message that the copy has as dead.
//! - The removal of letters, which may stand in the copy.
//! - A new letter that holds its key. In the copy it would hold back earlier messages, which were
//!   finished after their status was read.

use std::path::PathBuf;
use std::sync::Arc;

use super::burial::MAX_UNMARKED;
use super::{DEAD_DIR, DeadLetter, Ledger};
use crate::disk::Disk;
use crate::error::{if_found, until_steady};
use crate::log::{Log, LogCopy};
use crate::{Offset, QueueId, Result, status};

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
        if letters.first() != before.first()
            || !can_join_older_status(&letters, before.visible_end())
        {
            return Ok(false);
        }
        if letters.visible_end() > Offset(0) {
            disk.create_dir(&dir.join(DEAD_DIR))?;
        }
        self.floor = of_messages.floor;
        self.letters.start_as(&letters)?;
        self.letters.catch_up(&letters, of_letters.floor)
    }
}

/// Whether the letters from `start` on are ones that a crash could leave with unmarked sources.
fn can_join_older_status(letters: &Arc<Log>, start: Offset) -> bool {
    let (queue, end) = (letters.home.queue, letters.visible_end());
    end - start <= MAX_UNMARKED as u64
        && letters.records(start..end).all(|record| {
            let letter = record.ok().and_then(|record| DeadLetter::decode(record, queue));
            letter.is_some_and(|letter| !letter.verdict.holds)
        })
}
