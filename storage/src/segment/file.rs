//! What is done to a segment's file once its records are synced: name it, mark it, trim it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::entry::Segment;
use super::open::{OpenSegment, SegmentDir};
use crate::format::{
    Cursor, FIRST_POSITION, FileKind, STRIDE_BYTES, SegmentName, Slots, WATERMARK_POSITION,
    Watermark,
};
use crate::fs::{Access, File, Map};
use crate::space::{Charges, Footprint, Priority, Reserve};
use crate::types::{Result, best_effort};

/// A crash leaves at most about this much of a segment to be indexed again.
const MAX_UNINDEXED_BYTES: usize = 4 << 20;

pub(super) struct SegmentFile {
    pub file: Arc<dyn File>,
    pub kind: FileKind,
    name: SegmentName,
    has_durable_name: bool,
    watermark: Slots,
    /// The index that this run has saved reaches this far.
    indexed: usize,
}

impl SegmentFile {
    pub fn create(dir: &SegmentDir, name: SegmentName) -> Result<Self> {
        let (kind, watermark) = (FileKind::Pending, Slots::empty(WATERMARK_POSITION));
        let file = dir.disk.create(&dir.file(name, kind))?;
        Ok(Self { file, kind, name, has_durable_name: false, watermark, indexed: FIRST_POSITION })
    }

    pub fn open(dir: &SegmentDir, name: SegmentName, access: Access) -> Result<Self> {
        let (file, kind) = dir.open(name, access)?;
        let watermark = Slots::read(&*file, WATERMARK_POSITION)?;
        Ok(Self { file, kind, name, has_durable_name: false, watermark, indexed: FIRST_POSITION })
    }

    /// Takes up a segment that was closed at `end`, and so has a durable name.
    pub fn resume(dir: &SegmentDir, name: SegmentName, end: Cursor) -> Result<Self> {
        let mut closed = Self { has_durable_name: true, ..Self::open(dir, name, Access::Write)? };
        // It must stop counting as closed before a byte beyond `end` can reach the disk.
        closed.mark(end, None)?;
        closed.file.sync().map(|()| closed)
    }

    pub fn watermark(&self) -> Option<Watermark> {
        self.watermark.value().and_then(Watermark::decode)
    }

    /// Durably gives the segment its lasting name, and returns whether that was yet to be done.
    /// Its header, its first append and all earlier segments must be durable.
    pub fn commit_name(&mut self, dir: &SegmentDir, reserve: &Reserve) -> Result<bool> {
        if self.has_durable_name {
            return Ok(false);
        }
        if self.kind == FileKind::Pending {
            let path = dir.file(self.name, FileKind::Named);
            reserve.draw(Priority::Progress, || self.file.rename(&path))?;
            self.kind = FileKind::Named;
        }
        dir.disk.sync_dir(&dir.path)?;
        self.has_durable_name = true;
        Ok(true)
    }

    pub fn mark(&mut self, end: Cursor, closed_file: Option<u64>) -> Result<()> {
        self.watermark.write(&*self.file, Watermark { end, closed_file }.encode())
    }

    /// Gives back the space beyond the last record. Under a cap that is synced, or power loss could
    /// return it to this file after another has taken its place.
    pub fn trim(&self, end: Cursor, charges: &Charges) -> Result<()> {
        if self.file.size()? <= end.position {
            return Ok(());
        }
        self.file.truncate(end.position)?;
        charges.reserve.note_freed();
        if charges.quota.options().max_bytes.is_some() { self.file.sync() } else { Ok(()) }
    }

    /// Saves the index, if that has fallen `lag` bytes behind.
    fn save_index(&mut self, open: &Arc<OpenSegment>, end: Cursor, lag: usize) {
        if end.position >= self.indexed + lag {
            best_effort(open.save_index(end.offset).map(|()| self.indexed = end.position));
        }
    }
}

/// What a tail shares with the thread that syncs it. Appends to it never take its lock.
pub(super) struct SyncTarget {
    pub segment: Arc<Segment>,
    pub open: Arc<OpenSegment>,
    pub charges: Arc<Charges>,
    pub file: Mutex<SegmentFile>,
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

    pub fn commit_name(&self) -> Result<bool> {
        let SyncTarget { segment, charges, file, .. } = &*self.target;
        file.lock().commit_name(&segment.dir, &charges.reserve)
    }

    /// Records that the records are durable, so that recovery need not check them.
    pub fn mark(&self) {
        let mut file = self.target.file.lock();
        best_effort(file.mark(self.end, None));
        file.save_index(&self.target.open, self.end, MAX_UNINDEXED_BYTES);
    }

    /// Tidies a durable segment that takes no more records. Only a closing log gives `closed_file`.
    pub fn seal(&self, closed_file: Option<u64>) {
        let SyncTarget { open, charges, file, .. } = &*self.target;
        let (mut file, base, end) = (file.lock(), open.name.base, self.end);
        best_effort(file.mark(end, closed_file));
        let footprint = Footprint::of_segment(end.position, end.offset - base);
        best_effort(file.trim(end, charges).map(|()| charges.set(base, footprint)));
        // The space that was trimmed off may be all that a waiting sender needs.
        charges.quota.announce_change();
        file.save_index(open, end, STRIDE_BYTES);
    }

    /// Seals the last segment of a log that is closing, so that the next run may append to it.
    pub fn close(&self) -> Result<()> {
        let file = self.target.file.lock().file.clone();
        self.seal(file.identity().ok());
        file.sync()
    }
}
