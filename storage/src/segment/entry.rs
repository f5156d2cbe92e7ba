//! A segment as its log lists it. The file is opened only while it is in use.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::file::SegmentFile;
use super::open::{OpenSegment, SegmentDir, index_path, open_records, records_path};
use super::scan::Scan;
use crate::format::{Cursor, FIRST_POSITION, FieldSet, Header, Pack, SegmentName};
use crate::fs::{File, unless_refused};
use crate::types::{Offset, Result, Timestamp, if_found, push_run};

/// This bit is no field's flag.
const FIELDS_ARE_KNOWN: u32 = 1;

pub(crate) struct Segment {
    pub name: SegmentName,
    /// It has been rewritten into this, if into any.
    pub pack: Option<Pack>,
    pub(super) dir: Arc<SegmentDir>,
    /// Its log has removed it, or has a rewrite in its place.
    is_gone: AtomicBool,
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
        let (pack, is_gone, seen_time, newest_time, fields, opened) = Default::default();
        let (dir, end_position) = (dir.clone(), end_position.into());
        Self { name, pack, dir, is_gone, end_position, seen_time, newest_time, fields, opened }
    }

    pub fn packed(dir: &Arc<SegmentDir>, pack: Pack) -> Self {
        Self { pack: Some(pack), ..Self::new(dir, pack.name, pack.end_position()) }
    }

    pub fn is_hole(&self) -> bool {
        self.pack.is_some_and(Pack::is_hole)
    }

    pub fn is_thinned(&self) -> bool {
        self.pack.is_some_and(Pack::is_thinned)
    }

    #[inline]
    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Ordering::Relaxed)
    }

    pub fn mark_gone(&self) {
        self.is_gone.store(true, Ordering::Relaxed);
    }

    /// The lasting path of its records.
    pub fn path(&self) -> PathBuf {
        records_path(&self.dir.path, self.name, self.pack)
    }

    pub fn index_path(&self) -> PathBuf {
        index_path(&self.dir.path, self.name, self.pack)
    }

    pub fn open_file(&self) -> Result<Arc<dyn File>> {
        open_records(&*self.dir.disk, &self.dir.path, self.name, self.pack)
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
        let (file, dir) = (self.open_file()?, &self.dir);
        let share =
            Some(file.size()?).filter(|&size| size > 0).and_then(|it| dir.mappings.take(it));
        let map = share.map_or(Ok(None), |share| unless_refused(file.clone().map(share)))?;
        let open = match self.pack {
            Some(pack) => OpenSegment::of_pack(dir, pack, &*file, map)?,
            // The header is read only to refuse a newer format.
            None => Header::read(&*file, self.name)
                .map(|_| OpenSegment::new(dir, self.name, map, None))?,
        };
        *opened = Arc::downgrade(&open);
        self.dir.mappings.idle.keep(open.clone());
        Ok(open)
    }

    /// Durably keeps any later run from appending to it. Its log has sealed it.
    pub fn forbid_resuming(&self) -> Result<()> {
        if self.pack.is_some() {
            Ok(())
        } else {
            SegmentFile::forbid_resuming(&self.dir, self.name)
        }
    }

    /// Has its mapping and index last only as long as someone is reading it.
    pub fn close_once_idle(&self) {
        self.dir.mappings.idle.forget(self.opened.lock().as_ptr());
    }
}

/// A segment, and the offsets in it that were readable at some moment. The log may start among them.
#[derive(Clone)]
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

    /// How many records it has, damaged ones included.
    pub fn records(&self) -> u64 {
        let offsets = self.offsets.end - self.offsets.start;
        self.segment.pack.map_or(offsets, |pack| pack.records.min(offsets))
    }

    /// The part of `bytes` that falls to this many of its records, were they all of one size.
    pub fn share_of(&self, bytes: u64, records: u64) -> u64 {
        let share = (u128::from(bytes) * u128::from(records)).checked_div(self.records().into());
        share.map_or(0, |share| share.min(bytes.into()) as u64)
    }

    /// The offsets that have not been removed, in runs. A thinned segment is read to find them, and
    /// around damage in one it cannot be told which were.
    pub fn kept(&self) -> Result<Vec<Range<Offset>>> {
        if !self.segment.is_thinned() {
            return Ok(vec![self.offsets.clone()]);
        }
        let (mut kept, end) = (Vec::new(), self.offsets.end);
        let mut scan = Scan::new(self.segment.open()?, Cursor::start_of(self.name()));
        while let start = scan.pass_removed()?
            && start < end
        {
            let Some((at, _)) = scan.next_intact(end)? else {
                push_run(&mut kept, start..end);
                break;
            };
            push_run(&mut kept, start..at.offset + 1);
        }
        Ok(kept)
    }

    /// The fields that its records may have. The first call may read its index.
    pub fn fields(&self) -> Result<FieldSet> {
        let segment = &self.segment;
        if segment.fields.load(Ordering::Relaxed) & FIELDS_ARE_KNOWN == 0 && !segment.is_hole() {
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
