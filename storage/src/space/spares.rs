//! Empty files that hold inodes for the reserve. Where those run out, free bytes make no file.

use std::path::{Path, PathBuf};

use crate::fs::Disk;
use crate::types::{Result, best_effort, if_found};

const SPARES_DIR: &str = "ferrylog-spares";
/// Enough to open a new group on about a dozen queues.
pub(crate) const SPARES: u64 = 64;

/// They are named by number from 0, and come and go at the high end.
#[derive(Default)]
pub(crate) struct Spares {
    dir: PathBuf,
    held: u64,
    wanted: u64,
}

impl Spares {
    pub fn open(disk: &dyn Disk, store: &Path, are_wanted: bool) -> Result<Self> {
        if !(are_wanted && disk.counts_files(store)) {
            return Ok(Self::default());
        }
        let dir = store.join(SPARES_DIR);
        let names = if_found(disk.list(&dir))?.unwrap_or_default();
        let held = (0..SPARES).take_while(|number| names.contains(&number.to_string())).count();
        Ok(Self { dir, held: held as u64, wanted: SPARES })
    }

    pub fn are_lacking(&self) -> bool {
        self.held < self.wanted
    }

    pub fn refill(&mut self, disk: &dyn Disk) -> Result<()> {
        if self.are_lacking() {
            disk.create_dir(&self.dir)?;
        }
        while self.are_lacking() {
            disk.create(&self.path(self.held))?;
            self.held += 1;
        }
        Ok(())
    }

    /// Removes up to `count` of them, but leaves `untouchable`. Returns whether any went.
    pub fn give_up(&mut self, disk: &dyn Disk, count: u64, untouchable: u64) -> bool {
        let (before, left) = (self.held, self.held.saturating_sub(count).max(untouchable));
        while self.held > left && disk.remove(&self.path(self.held - 1)).is_ok() {
            self.held -= 1;
        }
        if self.held < before {
            // Some file systems reuse an inode only once its release is durable.
            best_effort(disk.sync_dir(&self.dir));
        }
        self.held < before
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(number.to_string())
    }
}
