//! A segment as its log lists it. The file is opened only while it is in use.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::open::{OpenSegment, SegmentDir};
use crate::format::{Cursor, FIRST_POSITION, FieldSet, Header, SegmentName};
use crate::fs::{Access, unless_refused};
use crate::types::{Offset, Result, Timestamp, if_found};

/// This bit is no field's flag.
const FIELDS_ARE_KNOWN: u32 = 1;

pub(crate) struct Segment {
    pub name: SegmentName,
    pub(super) dir: Arc<SegmentDir>,
    /// Where its records end, at the most. In the tail it trails the appends.
    end_position: AtomicUsize,
    /// Some timestamp in it, or 0. It saves reading the segment where a lower bound will do.
    seen_time: AtomicU64,
    /// Its highest timestamp, once it has been read after its last append.
    newest_time: OnceLock<Timestamp>,
    /// The fields that its records may have, which outlast its index in memory.
    fields: AtomicU32,
    opened: Mutex<Weak<OpenSegment>>,
}

impl Segment {
    pub fn new(dir: &Arc<SegmentDir>, name: SegmentName, end_position: usize) -> Self {
        let (seen_time, newest_time, fields, opened) = Default::default();
        let (dir, end_position) = (dir.clone(), end_position.into());
        Self { name, dir, end_position, seen_time, newest_time, fields, opened }
    }

    /// Makes the entry for a file that has just been created, for records stamped `time`.
    pub(super) fn created(dir: &Arc<SegmentDir>, open: &Arc<OpenSegment>, time: Timestamp) -> Self {
        let (seen_time, opened) = (time.0.into(), Arc::downgrade(open).into());
        Self { seen_time, opened, ..Self::new(dir, open.name, FIRST_POSITION) }
    }

    pub fn set_end_position(&self, position: usize) {
        self.end_position.store(position, Ordering::Relaxed);
    }

    pub(super) fn note_fields(&self, fields: FieldSet) {
        self.fields.fetch_or(fields.0 | FIELDS_ARE_KNOWN, Ordering::Relaxed);
    }

    pub fn record_bytes(&self) -> usize {
        self.end_position.load(Ordering::Relaxed).saturating_sub(FIRST_POSITION)
    }

    pub fn open(&self) -> Result<Arc<OpenSegment>> {
        let mut opened = self.opened.lock();
        if let Some(open) = opened.upgrade() {
            return Ok(open);
        }
        let (file, _) = self.dir.open(self.name, Access::Read)?;
        // The header is read only to refuse a newer format.
        Header::read(&*file, self.name)?;
        let share = self.dir.mappings.take(file.size()?);
        let map = share.map_or(Ok(None), |share| unless_refused(file.map(share)))?;
        let open = OpenSegment::new(&self.dir, self.name, map, None);
        *opened = Arc::downgrade(&open);
        self.dir.mappings.idle.keep(open.clone());
        Ok(open)
    }

    /// Has its mapping and index last only as long as someone is reading it.
    pub fn close_once_idle(&self) {
        self.dir.mappings.idle.forget(self.opened.lock().as_ptr());
    }
}

/// A segment, and the offsets in it that were readable at some moment.
pub(crate) struct Span {
    pub segment: Arc<Segment>,
    pub offsets: Range<Offset>,
    /// Whether another segment follows at the end of those offsets.
    pub is_sealed: bool,
}

impl Span {
    pub fn name(&self) -> SegmentName {
        self.segment.name
    }

    /// Where its records end, at the most.
    pub fn end(&self) -> Cursor {
        Cursor { offset: self.offsets.end, position: FIRST_POSITION + self.segment.record_bytes() }
    }

    /// The fields that its records may have. The first call may read its index.
    pub fn fields(&self) -> Result<FieldSet> {
        let segment = &self.segment;
        if segment.fields.load(Ordering::Relaxed) & FIELDS_ARE_KNOWN == 0 {
            segment.note_fields(segment.open()?.index(self.offsets.end)?.fields);
            segment.close_once_idle();
        }
        Ok(FieldSet::default().with(segment.fields.load(Ordering::Relaxed)))
    }

    /// Its highest timestamp, or any that is at least `enough`; `None` while it cannot be read.
    pub fn newest_time(&self, enough: Timestamp) -> Option<Timestamp> {
        let segment = &self.segment;
        let seen = Timestamp(segment.seen_time.load(Ordering::Relaxed));
        if let Some(known) = segment.newest_time.get().or((seen >= enough).then_some(&seen)) {
            return Some(*known);
        }
        let read = segment.open().and_then(|open| open.newest_time(self.offsets.end));
        // A segment that is missing has nothing to replay, and counts as old.
        let newest = if_found(read).ok()?.unwrap_or(seen);
        segment.close_once_idle();
        segment.seen_time.fetch_max(newest.0, Ordering::Relaxed);
        if self.is_sealed {
            segment.newest_time.get_or_init(|| newest);
        }
        Some(newest)
    }
}
