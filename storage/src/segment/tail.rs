//! The segment that is being appended to.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crossbeam_channel::Sender;

use super::entry::{Segment, Span};
use super::file::{SegmentFile, SyncTarget, Unsynced};
use super::open::{OpenSegment, SegmentDir};
use super::preallocation::{AppendRequest, HUGE_PAGE_BYTES, Preallocation};
use crate::format::{
    Checksum, Cursor, Draft, FIRST_POSITION, FieldSet, HEAD_BYTES, Header, Index, IndexEntry,
    Indexer, SegmentName,
};
use crate::fs::{GrowingFile, Map, WriteMethod};
use crate::space::{Charges, Footprint};
use crate::types::{Error, LogKind, Result, Timestamp, best_effort};

const MIN_FILE_BYTES: usize = 64 << 10;
/// Small records are gathered into writes of about this size. A larger body is written directly.
const BUFFER_BYTES: usize = 8 << 10;

/// It is never written, so it takes no memory.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; HUGE_PAGE_BYTES]);

thread_local! {
    /// Each thread has one buffer, which stays in the CPU's cache however many queues there are.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Takes the ranges that an appender will soon write, for another thread to fault in.
pub(crate) type Prefaulter = Sender<(Arc<dyn Map>, Range<usize>)>;

pub(crate) struct Tail {
    name: SegmentName,
    end: Cursor,
    file: GrowingFile,
    preallocation: Preallocation,
    indexer: Indexer,
    fields: FieldSet,
    target: Arc<SyncTarget>,
    prefaulter: Prefaulter,
}

impl Tail {
    /// Starts a pending segment for an append. Nothing is synced, so the append does not wait.
    pub fn create(
        dir: &Arc<SegmentDir>,
        charges: &Arc<Charges>,
        prefaulter: &Prefaulter,
        header: Header,
        first: AppendRequest,
    ) -> Result<Self> {
        let name = header.name;
        let first = AppendRequest { len: FIRST_POSITION + first.len, ..first };
        // The room is asked for now, so that a refusal creates no file.
        let footprint = Footprint::of_segment(first.len, first.records);
        charges.request(name.base, 0, footprint, first.overdraws)?;
        let file = SegmentFile::create(dir, name)?;
        let growing = GrowingFile::empty(file.file.clone());
        let open = OpenSegment::new(dir, name, Some(growing.map().clone()), Some(Index::new(name)));
        let segment = Arc::new(Segment::created(dir, &open, first.timestamp));
        let target = SyncTarget { segment, open, charges: charges.clone(), file: file.into() };
        let start = Cursor { offset: name.base, position: 0 };
        let mut tail = Self::new(target, growing, start, prefaulter.clone())?;
        // The header goes in second, or its small page would stand in the way of a huge one.
        tail.prepare(first)?;
        header.write(&*tail.target.file.lock().file)?;
        tail.end = Cursor::start_of(name);
        Ok(tail)
    }

    /// Goes on writing the last segment of a log that was closed.
    pub fn resume(span: &Span, charges: &Arc<Charges>, prefaulter: &Prefaulter) -> Result<Self> {
        let (segment, end) = (span.segment.clone(), span.end());
        let file = SegmentFile::resume(&segment.dir, segment.name, end)?;
        let mut growing = GrowingFile::new(file.file.clone(), end.position, &segment.dir.mappings)?;
        growing.publish(end.position);
        let open = segment.open()?;
        let target = SyncTarget { segment, open, charges: charges.clone(), file: file.into() };
        let tail = Self::new(target, growing, end, prefaulter.clone())?;
        tail.target.open.remap(tail.file.map().clone());
        Ok(tail)
    }

    fn new(
        target: SyncTarget,
        file: GrowingFile,
        end: Cursor,
        prefaulter: Prefaulter,
    ) -> Result<Self> {
        let Index { indexer, fields, .. } = *target.open.index(end.offset)?;
        target.segment.note_fields(fields);
        let (name, target) = (target.open.name, Arc::new(target));
        let preallocation = Preallocation::default();
        Ok(Self { name, end, file, preallocation, indexer, fields, target, prefaulter })
    }

    pub fn segment(&self) -> &Arc<Segment> {
        &self.target.segment
    }

    /// Whether the segment may grow large enough for the append.
    pub fn could_take(&self, request: AppendRequest) -> bool {
        self.end.position + request.len <= request.limit
    }

    /// Whether the append can be stored into the mapping, with nothing to prepare.
    #[inline]
    pub fn is_ready_for(&self, request: AppendRequest) -> bool {
        !request.synced
            && self.end.position + request.len <= self.preallocation.ready_end.min(request.limit)
    }

    /// Whether the file must grow for an append that the tail is not ready for.
    pub fn must_grow_for(&self, request: AppendRequest) -> bool {
        self.preallocation.clone().plan(self.end.position, request).size > self.file.capacity()
    }

    /// Prepares the file for an append, and says how to write it. An error leaves the tail usable.
    pub fn prepare(&mut self, request: AppendRequest) -> Result<WriteMethod> {
        if self.is_ready_for(request) {
            // A transaction prepares all its logs first, so their cache misses overlap.
            self.file.prefetch(self.end.position..self.end.position + request.len);
            return Ok(WriteMethod::Mapped);
        }
        let mut preallocate = |request| {
            self.preallocate(request).inspect_err(|_| self.preallocation = Preallocation::default())
        };
        // With no room for large pages ahead, there may still be some for the append itself.
        match preallocate(request) {
            Err(error) if error.is_lack_of_room() => {
                preallocate(AppendRequest { pace: 0, synced: false, ..request })
                    .map(|_| WriteMethod::Positional)
            }
            method => method,
        }
    }

    fn preallocate(&mut self, request: AppendRequest) -> Result<WriteMethod> {
        let plan = self.preallocation.plan(self.end.position, request);
        if plan.size > self.file.capacity() {
            self.grow(plan.size, request)?;
        }
        if self.file.takes_stores() {
            for position in plan.zero.clone().step_by(ZEROS.len()) {
                let len = (plan.zero.end - position).min(ZEROS.len());
                self.file.write(position, &ZEROS[..len], WriteMethod::Positional)?;
            }
            if !plan.prefault_in_background.is_empty() {
                self.file.map().prefault(plan.prefault_now);
                let _ = self
                    .prefaulter
                    .try_send((self.file.map().clone(), plan.prefault_in_background));
            }
        }
        Ok(plan.method)
    }

    /// Grows the file in place, since each larger segment would cost a rename and a directory sync.
    fn grow(&mut self, needed: usize, request: AppendRequest) -> Result<()> {
        let SyncTarget { segment, open, charges, .. } = &*self.target;
        let (capacity, base, end) = (self.file.capacity(), self.name.base, self.end);
        let footprint = |capacity: usize, filled: usize, records: u64| {
            let could_add = (capacity.saturating_sub(filled) / HEAD_BYTES) as u64;
            Footprint::of_segment(capacity, (end.offset - base) + records + could_add)
        };
        let holds_messages = charges.kind == LogKind::Messages;
        // Dead letters are few, and every group has a log of them for every queue.
        let least = if holds_messages { MIN_FILE_BYTES } else { 0 };
        let limit = if request.overdraws { needed } else { request.limit };
        let ample = needed.next_power_of_two().max(least).min(limit);
        let growth_lock = charges.reserve.lock_growth();
        let grown = self.file.grow(needed, ample, &segment.dir.mappings, |size| {
            let after = footprint(size, end.position + request.len, request.records);
            charges.request(base, capacity, after, request.overdraws)
        });
        grown.inspect_err(|_| charges.set(base, footprint(capacity, end.position, 0)))?;
        if let Some(_lock) = growth_lock {
            best_effort(self.file.occupy());
        }
        if holds_messages {
            charges.reserve.set_disk_is_full(false);
        }
        self.file.publish(end.position);
        open.remap(self.file.map().clone());
        Ok(())
    }

    /// Writes the records into the room that was prepared, and returns their end. Unless the tail
    /// then [advances](Self::advance) it must be retired, and after an unknown outcome the whole log.
    #[inline(always)]
    pub fn write<'a>(
        &mut self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        method: WriteMethod,
    ) -> Result<Cursor> {
        // A thread that is ending may have none left.
        let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
        let end = match self.write_records(drafts, timestamp, method, &mut buffer) {
            Ok(end) => end,
            Err(error) => return Err(self.undo(error)),
        };
        let _ = BUFFER.try_with(|kept| kept.set(buffer));
        Ok(end)
    }

    /// Takes in the records that were last written.
    #[inline(always)]
    pub fn advance(&mut self, end: Cursor) {
        self.file.publish(end.position);
        self.end = end;
    }

    /// A write that stopped short may have left a valid record, if all that it lacks is zeros.
    #[cold]
    fn undo(&mut self, error: Error) -> Error {
        if error.is_failure_to_open() {
            return error;
        }
        let end = self.end.position;
        match self.file.cut_off(end) {
            Ok(()) => error,
            // Cutting a shared block takes room too, but with no head there is no record to cut.
            Err(Error::DiskFull { .. }) if self.file.is_blank(end, HEAD_BYTES) => error,
            Err(failure) => failure.into_unknown(),
        }
    }

    #[inline(always)]
    fn write_records<'a>(
        &mut self,
        mut drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        method: WriteMethod,
        buffer: &mut Vec<u8>,
    ) -> Result<Cursor> {
        let SegmentName { id, base } = self.name;
        let mut cursor = self.end;
        let mut buffer_position = cursor.position;
        while let Some(draft) = drafts.next() {
            if let Some(entry) = self.indexer.note(cursor, timestamp) {
                self.add_to_index(cursor, entry)?;
            }
            if self.fields.with(draft.flags) != self.fields {
                self.add_fields(draft.flags)?;
            }
            let is_last = drafts.len() == 0;
            draft.encode_front((cursor.offset - base) as u32, timestamp, is_last, buffer);
            let (buffered, direct) = if draft.body.len() < BUFFER_BYTES {
                (draft.body, &[][..])
            } else {
                (&[][..], draft.body)
            };
            buffer.extend_from_slice(buffered);
            cursor = cursor.after(draft.encoded_len());

            if is_last || !direct.is_empty() || buffer.len() >= BUFFER_BYTES {
                Checksum::seal_all(id, buffer_position, buffer, direct);
                // The head goes last, so that no record is valid before its last write.
                if !direct.is_empty() {
                    self.file.write(cursor.position - direct.len(), direct, method)?;
                }
                self.file.write(buffer_position, buffer, method)?;
                buffer.clear();
                buffer_position = cursor.position;
            }
        }
        Ok(cursor)
    }

    #[cold]
    fn add_to_index(&self, cursor: Cursor, entry: IndexEntry) -> Result<()> {
        self.target.open.index(cursor.offset)?.push(entry);
        Ok(())
    }

    #[cold]
    fn add_fields(&mut self, flags: u32) -> Result<()> {
        let fields = self.fields.with(flags);
        self.target.open.index(self.end.offset)?.fields = fields;
        self.target.segment.note_fields(fields);
        self.fields = fields;
        Ok(())
    }

    pub fn unused_bytes(&self) -> usize {
        self.file.capacity().saturating_sub(self.end.position)
    }

    /// Brings the segment's record of its end up to date.
    pub fn note_end(&self) {
        self.target.segment.set_end_position(self.end.position);
    }

    pub fn name(&self) -> SegmentName {
        self.name
    }

    pub fn end(&self) -> Cursor {
        self.end
    }

    /// Appends the bytes of the records from `position` on to `out`. They are checked, since the
    /// cache may drop a page whose writeback has failed, and only a sync of this file says so.
    pub fn copy_from(&self, position: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.file.map().copy(position..self.end.position, out)?;
        match Checksum::all_match(self.name.id, position, &out[start..]) {
            true => Ok(()),
            false => Err(Error::damaged(&self.segment().dir.path, "recent records have changed")),
        }
    }

    /// Has the next append plan afresh, since the pace has changed.
    pub fn end_period(&mut self) {
        self.preallocation.ready_end = 0;
        self.file.expect_clone();
        self.note_end();
    }

    /// What a sync needs to make the records so far durable.
    pub fn unsynced(&self) -> Unsynced {
        self.note_end();
        Unsynced { target: self.target.clone(), map: self.file.map().clone(), end: self.end }
    }
}
