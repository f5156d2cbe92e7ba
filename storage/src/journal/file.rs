//! One file of the journal.

use std::path::Path;
use std::sync::Arc;

use crate::format::{FIRST_COMMIT, Generation, SlotValue, Slots};
use crate::fs::{Access, Disk, File};
use crate::space::{Priority, Reserve};
use crate::types::{Error, Result, best_effort, if_found};

const MIN_FILE_BYTES: usize = 64 << 10;
/// A file grows by no more than this, since one commit waits for the zeros.
const MAX_GROWTH_BYTES: usize = 1 << 20;

pub(crate) struct JournalFile {
    file: Arc<dyn File>,
    header: Slots,
    size: usize,
    /// Whether it was emptied by cutting off its commits, so that only its size says so.
    is_cut_short: bool,
    /// This is the header that says that it is empty.
    pub(super) ended: SlotValue,
}

impl JournalFile {
    /// Opens the file, or creates it with no header yet.
    pub(super) fn open(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let file =
            if_found(disk.open(path, Access::Write))?.map_or_else(|| disk.create(path), Ok)?;
        file.keep_descriptor()?;
        let header = Slots::read(&*file, 0)?;
        let [number, ..] = header.value().unwrap_or_default();
        let (size, ended) = (file.size()?, Generation::ended(number, 0));
        Ok(Self { header, size, is_cut_short: false, ended, file })
    }

    pub(super) fn generation(&self) -> Option<Generation> {
        self.header.value().and_then(Generation::decode)
    }

    /// Returns the number of the generation that it has, or had last.
    pub(super) fn number(&self) -> Option<u64> {
        self.header.value().map(|[number, ..]| number)
    }

    pub(super) fn write_header(&mut self, value: SlotValue) -> Result<()> {
        self.size = self.size.max(Slots::BYTES);
        self.header.overwrite_both(&*self.file, value)
    }

    /// Durably leaves the file with nothing to replay.
    pub fn empty(&mut self, reserve: &Reserve) -> Result<()> {
        if self.header.value().is_none() {
            reserve.draw(Priority::Progress, || self.write_header(self.ended))?;
        } else if let Err(error) = self.write_header(self.ended) {
            // A full copy-on-write disk has no room for a header, but can cut off the commits.
            let Error::DiskFull { .. } = error else { return Err(error) };
            self.file.truncate(self.size.min(FIRST_COMMIT))?;
            (self.size, self.is_cut_short) = (self.size.min(FIRST_COMMIT), true);
        }
        self.file.sync()
    }

    /// Call this before the file grows, or its old header would pass for one that has lost its commits.
    pub(super) fn reuse(&mut self, reserve: &Reserve) -> Result<()> {
        if self.is_cut_short {
            reserve.draw(Priority::Progress, || self.write_header(self.ended))?;
            self.file.sync()?;
            self.is_cut_short = false;
        }
        Ok(())
    }

    /// Grows the file to reach `end`, and some way beyond. A sync is faster into blocks that have
    /// been written before, since it then has no metadata to write.
    pub(super) fn prepare(&mut self, end: usize, reserve: &Reserve) -> Result<()> {
        if end <= self.size {
            return Ok(());
        }
        self.reuse(reserve)?;
        let size = (end + self.size.min(MAX_GROWTH_BYTES)).next_multiple_of(MIN_FILE_BYTES);
        let _growth_lock = reserve.lock_growth();
        reserve.admit_growth((size - self.size) as u64)?;
        let grow = || match self.file.reserve(size)? {
            true => self.file.write(end, &vec![0; size - end]),
            false => Ok(()),
        };
        // A reservation that fails keeps what it got, which may be all the room that there was.
        grow().inspect_err(|_| best_effort(self.file.truncate(self.size)))?;
        self.size = size;
        Ok(())
    }

    pub(super) fn write(&mut self, position: usize, commit: &[u8]) -> Result<()> {
        self.size = self.size.max(position + commit.len());
        self.file.write(position, commit)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.sync()
    }

    /// Gives back the room beyond `size` bytes of commits. The file has none to replay.
    pub(super) fn shrink(&mut self, size: usize) {
        let size = size.max(if self.is_cut_short { FIRST_COMMIT } else { Slots::BYTES });
        if self.size > size {
            best_effort(self.file.truncate(size).map(|()| self.size = size));
        }
    }
}
