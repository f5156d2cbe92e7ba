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
use crate::types::{Offset, Result, best_effort};

/// A crash leaves at most about this much of a segment to be indexed again.
const MAX_UNINDEXED_BYTES: usize = 4 << 20;

pub(super) struct SegmentFile {
    pub file: Arc<dyn File>,
    pub kind: FileKind,
    name: SegmentName,
    has_durable_name: bool,
    watermark: Slots,
    /// The last sync in this run covered the records before this offset, and then this watermark.
    synced: (Offset, Offset),
    /// The index that this run has saved reaches this far.
    indexed: usize,
}

impl SegmentFile {
    fn new(file: Arc<dyn File>, kind: FileKind, name: SegmentName, watermark: Slots) -> Self {
        let (synced, indexed) = ((name.base, name.base), FIRST_POSITION);
        Self { file, kind, name, has_durable_name: false, watermark, synced, indexed }
    }

    pub fn create(dir: &SegmentDir, name: SegmentName) -> Result<Self> {
        let (kind, watermark) = (FileKind::Pending, Slots::empty(WATERMARK_POSITION));
        let file = dir.disk.create(&dir.file(name, kind))?;
        Ok(Self::new(file, kind, name, watermark))
    }

    pub fn open(dir: &SegmentDir, name: SegmentName, access: Access) -> Result<Self> {
        let (file, kind) = dir.open(name, access)?;
        let watermark = Slots::read(&*file, WATERMARK_POSITION)?;
        Ok(Self::new(file, kind, name, watermark))
    }

    /// Takes up a segment that was closed at `end`, and so has a durable name.
    pub fn resume(dir: &SegmentDir, name: SegmentName, end: Cursor) -> Result<Self> {
        let mut closed = Self { has_durable_name: true, ..Self::open(dir, name, Access::Write)? };
        // It must stop counting as closed before a byte beyond `end` can reach the disk.
        closed.mark(end, None)?;
        closed.file.sync().map(|()| closed)
    }

    /// Durably keeps any later run from appending to a segment, which a close may have allowed.
    pub fn forbid_resuming(dir: &SegmentDir, name: SegmentName) -> Result<()> {
        match Self::open(dir, name, Access::Read)?.watermark() {
            Some(Watermark { end, closed_file: Some(_) }) => Self::resume(dir, name, end).map(drop),
            _ => Ok(()),
        }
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

    fn marked(&self) -> Offset {
        self.watermark().map_or(self.name.base, |mark| mark.end.offset)
    }

    /// Raises the watermark. One that transactions depend on gets both slots, and room if need be.
    pub fn raise(&mut self, end: Cursor, reserve: &Reserve, is_needed: bool) -> Result<()> {
        if end.offset <= self.marked() {
            Ok(())
        } else if is_needed {
            let value = Watermark { end, closed_file: None }.encode();
            reserve.draw(Priority::Removal, || self.watermark.write_both(&*self.file, value))
        } else {
            best_effort(self.mark(end, None));
            Ok(())
        }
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
            best_effort(open.save_index(end.offset, 0).map(|()| self.indexed = end.position));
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
    pub end: Cursor,
}

impl Unsynced {
    pub fn name(&self) -> SegmentName {
        self.target.open.name
    }

    /// Returns the part of its end that lies before `limit`, which is a place in the log.
    pub fn end_before(&self, limit: Cursor) -> Option<Cursor> {
        let end = if self.end.offset <= limit.offset { self.end } else { limit };
        (end.offset > self.name().base).then_some(end)
    }

    /// Raises the watermark to what is durable in the journal or the file, with no sync.
    pub fn raise_watermark(&self, durable: Cursor, has_transactions: bool) -> Result<()> {
        let SyncTarget { charges, file, .. } = &*self.target;
        let raise = |end| file.lock().raise(end, &charges.reserve, has_transactions);
        self.end_before(durable).map_or(Ok(()), raise)
    }

    /// Syncs the records and the watermark, unless both have been.
    pub fn sync(&self) -> Result<()> {
        let file = self.target.file.lock();
        let (synced, wanted) = (file.synced, (self.end.offset, file.marked()));
        drop(file);
        if synced != wanted {
            self.map.sync(self.end.position)?;
            self.target.file.lock().synced = wanted;
        }
        Ok(())
    }

    pub fn commit_name(&self) -> Result<bool> {
        let SyncTarget { segment, charges, file, .. } = &*self.target;
        file.lock().commit_name(&segment.dir, &charges.reserve)
    }

    /// Records that the records before `end` are durable, so that recovery need not check them.
    pub fn mark(&self, end: Cursor) {
        let SyncTarget { open, charges, file, .. } = &*self.target;
        let mut file = file.lock();
        best_effort(file.raise(end, &charges.reserve, false));
        file.save_index(open, end, MAX_UNINDEXED_BYTES);
    }

    /// Tidies a durable segment that takes no more records. Only a closing log gives `closed_file`.
    pub fn seal(&self, closed_file: Option<u64>) {
        let SyncTarget { open, charges, file, .. } = &*self.target;
        let (mut file, base, end) = (file.lock(), open.name.base, self.end);
        best_effort(file.mark(end, closed_file));
        let footprint = Footprint::of_segment(end.position, end.offset - base);
        let charged = charges.file_bytes(base);
        best_effort(file.trim(end, charges).map(|()| charges.set(base, footprint)));
        // The space that was trimmed off may be all that a waiting sender needs. After a failed
        // sync the segment is sealed again, and false news would have the sender try for ever.
        if charges.file_bytes(base) < charged {
            charges.quota.announce_change();
        }
        file.save_index(open, end, STRIDE_BYTES);
    }

    /// Seals the last segment of a log that is closing, so that the next run may append to it.
    pub fn close(&self) -> Result<()> {
        let file = self.target.file.lock().file.clone();
        self.seal(file.identity().ok());
        file.sync()
    }
}
