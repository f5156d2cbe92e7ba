//! Makes sure that a sync hears of every write that the kernel has failed to put on the disk.
//!
//! Linux tells of such a failure through each opening of the file that is older than the failure.
//! A later opening may hear nothing. An opening lasts as long as its descriptor or a mapping made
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

/// What one file needs asked. Its openings are numbered in order.
#[derive(Default)]
pub(super) struct Watch {
    opening: u64,
    /// The writable mapping that was the newest at the last sync, or else the first.
    oldest: Option<(u64, Arc<Region>)>,
    newest: Option<(u64, Arc<Region>)>,
    /// When it was last written through the present opening, if no sync has followed.
    written: Option<u64>,
    /// The same, for openings that are gone without a mapping to stand in for them.
    unwatched: Option<u64>,
}

/// What a sync has to ask, besides the opening that it goes through.
pub(super) struct Doubts {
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

    pub fn note_written(&mut self, moment: u64) {
        self.written = Some(moment);
    }

    pub fn note_reopened(&mut self) {
        self.opening += 1;
        if !self.is_mapped() {
            self.unwatched = self.unwatched.max(self.written.take());
        }
    }

    /// `region` was mapped from the present opening.
    pub fn note_mapped(&mut self, region: Arc<Region>) {
        self.newest = Some((self.opening, region));
        if self.oldest.as_ref().is_none_or(|(opening, _)| *opening == self.opening) {
            self.oldest.clone_from(&self.newest);
        }
    }

    pub fn forget_writes(&mut self) {
        (self.written, self.unwatched) = (None, None);
    }

    /// For a sync that is about to go through `opening`.
    pub fn take_doubts(&mut self, opening: u64) -> Doubts {
        let oldest = mem::replace(&mut self.oldest, self.newest.clone());
        let mapping = oldest.filter(|(its, _)| *its < opening).map(|(_, region)| region);
        self.written = None;
        Doubts { mapping, unwatched: self.unwatched.take() }
    }
}

/// Asks a file system for the failures of all its files. That syncs them all, so one check serves
/// every write that came before it.
#[derive(Default)]
pub(super) struct FileSystemErrors {
    checks_begun: AtomicU64,
    /// The kernel reports a failure once, and not whose it was, so it is kept for every file.
    failure: Mutex<Option<Arc<io::Error>>>,
}

impl FileSystemErrors {
    pub fn moment(&self) -> u64 {
        self.checks_begun.load(SeqCst)
    }

    /// `dir` must have been open since before the writes.
    pub fn check(&self, dir: &fs::File, moment: u64) -> io::Result<()> {
        let mut failure = self.failure.lock();
        if failure.is_none() && self.moment() <= moment {
            self.checks_begun.fetch_add(1, SeqCst);
            *failure = platform::sync_file_system(dir).err().map(Arc::new);
        }
        failure.clone().map_or(Ok(()), |cause| Err(io::Error::new(cause.kind(), cause)))
    }
}
