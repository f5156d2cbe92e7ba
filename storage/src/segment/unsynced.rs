//! A segment that has been written in this run, as the thread that syncs it sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::entry::Segment;
use super::file::SegmentFile;
use super::open::OpenSegment;
use crate::format::{Cursor, STRIDE_BYTES, Watermark};
use crate::fs::Map;
use crate::space::{Charges, Footprint};
use crate::types::{Result, best_effort};

/// A crash leaves at most about this much of a segment to be indexed again.
const MAX_UNINDEXED_BYTES: usize = 4 << 20;

/// What the syncs of one segment share. Appends never take its lock.
pub(super) struct SyncTarget {
    pub segment: Arc<Segment>,
    pub open: Arc<OpenSegment>,
    pub charges: Arc<Charges>,
    pub file: Mutex<SegmentFile>,
    /// The saved index reaches this far.
    pub indexed_position: AtomicUsize,
}

/// A segment's records up to some moment.
#[derive(Clone)]
pub(crate) struct Unsynced {
    pub(super) target: Arc<SyncTarget>,
    pub(super) map: Arc<dyn Map>,
    pub(super) sync_len: usize,
    pub end: Cursor,
}

impl Unsynced {
    pub fn sync_records(&self) -> Result<()> {
        self.map.sync(self.sync_len)
    }

    /// See [`SegmentFile::commit_name`].
    pub fn commit_name(&self) -> Result<bool> {
        let SyncTarget { segment, charges, file, .. } = &*self.target;
        file.lock().commit_name(segment.dir(), &charges.reserve)
    }

    /// Records that the records are durable, so that recovery need not check them.
    pub fn mark(&self) {
        best_effort(self.target.file.lock().mark(Watermark { end: self.end, closed_file: None }));
        self.save_index(MAX_UNINDEXED_BYTES);
    }

    /// Tidies a segment that is durable and takes no more records.
    pub fn seal(&self) {
        self.seal_with(&mut self.target.file.lock(), None);
    }

    /// Seals the last segment of a log that is closing, so that the next run may append to it.
    pub fn close(&self) -> Result<()> {
        let mut file = self.target.file.lock();
        let identity = file.file.identity().ok();
        self.seal_with(&mut file, identity);
        file.file.sync()
    }

    fn seal_with(&self, file: &mut SegmentFile, closed_file: Option<u64>) {
        let (SyncTarget { segment, charges, .. }, end) = (&*self.target, self.end);
        let base = segment.name.base;
        best_effort(file.mark(Watermark { end, closed_file }));
        let footprint = Footprint::of_segment(end.position, end.offset - base);
        best_effort(file.trim(end, charges).map(|()| charges.set(base, footprint)));
        self.save_index(STRIDE_BYTES);
    }

    /// Saves the index, if that has fallen `lag` bytes behind.
    fn save_index(&self, lag: usize) {
        let (SyncTarget { open, indexed_position, .. }, end) = (&*self.target, self.end);
        if end.position >= indexed_position.load(Ordering::Relaxed) + lag {
            let saved = open.save_index(end.offset);
            best_effort(saved.map(|()| indexed_position.store(end.position, Ordering::Relaxed)));
        }
    }
}
