//! A sync must report every write that the kernel has failed to put on the disk.
//!
//! Linux reports such a failure through each opening of the file that is older than the failure. A
//! later opening may report nothing. An opening lasts as long as its descriptor or a mapping made
//! from it, and a store has few descriptors. So a sync also asks whatever was open before it:
//!
//! | Since the last sync, the file | The sync also asks |
//! |---|---|
//! | has had one descriptor, or one mapping | nothing |
//! | was opened again, and has a mapping from before | that mapping, which is kept until then |
//! | was written with no mapping, and lost its descriptor | the whole file system |
//!
//! A backup's files are outside the store, and have [their own watch](super::Disk::watch_writes).

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, io, mem};

use parking_lot::Mutex;

use super::mapping::Region;
use super::platform;

/// A watch tracks what one file's next sync must ask. The file's openings are numbered in order.
#[derive(Default)]
pub(super) struct Watch {
    opening: u64,
    /// This is the writable mapping that was the newest at the last sync, or else the first.
    oldest: Option<Arc<Region>>,
    newest: Option<Arc<Region>>,
    /// The file was last written through the present opening in this epoch, and no sync has
    /// followed.
    written: Option<u64>,
    /// This is the last epoch with an unsynced write through an opening that is closed and left no
    /// mapping.
    unwatched: Option<u64>,
}

/// A sync has to ask these, besides the opening that it goes through.
pub(super) struct ExtraChecks {
    pub mapping: Option<Arc<Region>>,
    pub unwatched: Option<u64>,
}

impl Watch {
    pub fn opening(&self) -> u64 {
        self.opening
    }

    pub fn is_mapped(&self) -> bool {
        self.newest.is_some()
    }

    pub fn note_written(&mut self, epoch: u64) {
        self.written = Some(epoch);
    }

    pub fn note_reopened(&mut self) {
        self.opening += 1;
        if !self.is_mapped() {
            self.unwatched = self.unwatched.max(self.written.take());
        }
    }

    /// `region` was mapped from the present opening.
    pub fn note_mapped(&mut self, region: Arc<Region>) {
        self.newest = Some(region);
        if self.oldest.as_ref().is_none_or(|oldest| oldest.opening == self.opening) {
            self.oldest.clone_from(&self.newest);
        }
    }

    pub fn forget_writes(&mut self) {
        (self.written, self.unwatched) = (None, None);
    }

    /// Returns what else must be asked by a sync that is about to go through `opening`.
    pub fn take_extra_checks(&mut self, opening: u64) -> ExtraChecks {
        let oldest = mem::replace(&mut self.oldest, self.newest.clone());
        let mapping = oldest.filter(|oldest| oldest.opening < opening);
        self.written = None;
        ExtraChecks { mapping, unwatched: self.unwatched.take() }
    }
}

/// This asks a file system for the failures of all its files. That syncs them all, so one check
/// serves every write that came before it. Each check begins a new epoch.
#[derive(Default)]
pub(super) struct FileSystemErrors {
    checks_begun: AtomicU64,
    /// The kernel reports a failure once, and not whose it was, so it is kept for every file.
    failure: Mutex<Option<Arc<io::Error>>>,
}

impl FileSystemErrors {
    pub fn epoch(&self) -> u64 {
        self.checks_begun.load(SeqCst)
    }

    /// Fails if a write in `epoch` or earlier may be lost. `dir` must have been open since before
    /// the writes.
    pub fn check(&self, dir: &fs::File, epoch: u64) -> io::Result<()> {
        let mut failure = self.failure.lock();
        if failure.is_none() && self.epoch() <= epoch {
            self.checks_begun.fetch_add(1, SeqCst);
            *failure = platform::sync_file_system(dir).err().map(Arc::new);
        }
        failure.clone().map_or(Ok(()), |cause| Err(io::Error::new(cause.kind(), cause)))
    }
}
