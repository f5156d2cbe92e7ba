//! The segment that is being appended to.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::Log;
use super::index::{Entry, Index, Indexer};
use super::layout::{Cursor, FIRST_POSITION, Header, Watermark};
use super::names::{FileKind, SegmentName};
use super::runway::{Demand, HUGE_PAGE_BYTES, Runway};
use super::segment::{Content, Segment, Source};
use super::segment_file::SegmentFile;
use super::sync::{Unsynced, Written};
use crate::clock::Timestamp;
use crate::context::Context;
use crate::disk::{Access, GrowingFile, Way};
use crate::error::best_effort;
use crate::record::{Checksum, Draft, HEAD_BYTES};
use crate::space::{Charge, Footprint, Tenant};
use crate::{Error, Result};

const MIN_FILE_BYTES: usize = 64 << 10;
/// Small records are gathered into writes of about this size. A larger body is written directly.
const BUFFER_BYTES: usize = 8 << 10;

/// Never written, so it takes no memory.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; HUGE_PAGE_BYTES]);

thread_local! {
    /// A thread's, not a queue's, so that it stays in the CPU's cache however many queues there are.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(super) struct Tail {
    name: SegmentName,
    pub segment: Arc<Segment>,
    content: Arc<Content>,
    pub end: Cursor,
    file: GrowingFile,
    unsynced: Arc<Mutex<Unsynced>>,
    runway: Runway,
    indexer: Indexer,
    min_file_bytes: usize,
}

impl Tail {
    /// Starts a pending segment for an append. Nothing is synced, so the append does not wait.
    pub fn create(log: &Log, header: Header, first: Demand) -> Result<Self> {
        let name = header.name;
        let first = Demand { len: FIRST_POSITION + first.len, ..first };
        let mut charge = Charge::new(&log.home.quota, log.home.tenant);
        // Asked now, so that a refusal creates no file.
        charge.request(0, Footprint::of_segment(first.len, first.records), first.overdraws)?;
        let file = log.context.disk.create(&name.path(&log.dir, FileKind::Pending))?;
        let growing = GrowingFile::empty(file.clone());
        let content =
            Content::new(&log.dir, name, Source::Mapped(growing.map()), Some(Index::new(name)));
        let segment = Segment::new(name, charge);
        segment.set_content(&content);
        let start = Cursor { offset: name.base, position: 0 };
        let mut tail =
            Self::new(log, segment, SegmentFile::created(file.clone(), name), growing, start)?;
        // The header goes in second, or its small page would stand in the way of a huge one.
        tail.make_room(&log.context, first)?;
        header.write(&*file)?;
        tail.end = Cursor::start_of(name);
        Ok(tail)
    }

    /// Goes on writing a segment that was closed at `end`.
    pub fn resume(log: &Log, segment: Arc<Segment>, end: Cursor) -> Result<Self> {
        let file =
            log.context.disk.open(&segment.name.path(&log.dir, FileKind::Named), Access::Write)?;
        // It must stop counting as closed before a byte beyond `end` can reach the disk.
        let mut segment_file = SegmentFile::closed(file.clone(), segment.name)?;
        segment_file.mark(Watermark { end, closed_file: None })?;
        file.sync()?;
        let mut growing = GrowingFile::new(file, end.position, &log.context.mappings)?;
        growing.publish(end.position);
        let tail = Self::new(log, segment, segment_file, growing, end)?;
        tail.content.remap(tail.file.map());
        Ok(tail)
    }

    fn new(
        log: &Log,
        segment: Arc<Segment>,
        segment_file: SegmentFile,
        file: GrowingFile,
        end: Cursor,
    ) -> Result<Self> {
        let content = segment.content(&log.context, &log.dir)?;
        let indexer = content.index(&*log.context.disk, end.offset)?.indexer;
        let unsynced = Unsynced::new(segment.clone(), content.clone(), segment_file);
        Ok(Self {
            name: segment.name,
            segment,
            content,
            end,
            file,
            unsynced: Arc::new(Mutex::new(unsynced)),
            runway: Runway::default(),
            indexer,
            // Dead letters are few, and every group has a log of them for every queue.
            min_file_bytes: if log.home.tenant == Tenant::Messages { MIN_FILE_BYTES } else { 0 },
        })
    }

    /// Whether it can be stored into the mapping, with no room to make.
    #[inline]
    pub fn is_cleared_for(&self, demand: Demand) -> bool {
        !demand.synced
            && self.end.position + demand.len <= self.runway.cleared_end.min(demand.limit)
    }

    pub fn must_grow_for(&self, demand: Demand) -> bool {
        !self.is_cleared_for(demand)
            && self.runway.clone().plan(self.end.position, demand).size > self.file.capacity()
    }

    /// Makes room for an append, and says which way to write it. An error leaves the tail usable.
    pub fn make_room(&mut self, context: &Context, demand: Demand) -> Result<Way> {
        if self.is_cleared_for(demand) {
            return Ok(Way::Mapped);
        }
        let mut prepare =
            |demand| self.prepare(context, demand).inspect_err(|_| self.runway = Runway::default());
        // With no room for a long runway there may be some for a short one.
        match prepare(demand) {
            Err(error) if error.is_lack_of_room() => {
                prepare(Demand { pace: 0, synced: false, ..demand }).map(|_| Way::Positional)
            }
            way => way,
        }
    }

    fn prepare(&mut self, context: &Context, demand: Demand) -> Result<Way> {
        let plan = self.runway.plan(self.end.position, demand);
        if plan.size > self.file.capacity() {
            self.grow(context, plan.size, demand)?;
        }
        if self.file.takes_stores() {
            for position in plan.zero.clone().step_by(ZEROS.len()) {
                let len = (plan.zero.end - position).min(ZEROS.len());
                self.file.write(position, &ZEROS[..len], Way::Positional)?;
            }
            if !plan.prefault_in_background.is_empty() {
                self.file.map().prefault(plan.prefault_now);
                let _ = context.prefaulter.try_send((self.file.map(), plan.prefault_in_background));
            }
        }
        Ok(plan.way)
    }

    fn grow(&mut self, context: &Context, needed: usize, demand: Demand) -> Result<()> {
        let (capacity, records) = (self.file.capacity(), self.end.offset - self.name.base);
        let footprint = |capacity: usize, filled: usize, records: u64| {
            Footprint::of_segment(
                capacity,
                records + (capacity.saturating_sub(filled) / HEAD_BYTES) as u64,
            )
        };
        let limit = if demand.overdraws { needed } else { demand.limit };
        let ample = needed.next_power_of_two().max(self.min_file_bytes).min(limit);
        let turn = context.reserve.turn_to_grow();
        let grown = self.file.grow(needed, ample, &context.mappings, |size| {
            let after = footprint(size, self.end.position + demand.len, records + demand.records);
            self.segment.charge.lock().request(capacity, after, demand.overdraws)
        });
        if let Err(error) = grown {
            self.segment.charge.lock().set(footprint(capacity, self.end.position, records));
            return Err(error);
        }
        if let Some(_turn) = turn {
            best_effort(self.file.occupy());
        }
        self.segment.charge.lock().confirm();
        self.file.publish(self.end.position);
        self.content.remap(self.file.map());
        Ok(())
    }

    /// Writes the records into the room that was made for them, and publishes them together.
    /// After an error the tail must be retired, and after an unknown outcome the whole log.
    #[inline(always)]
    pub fn write<'a>(
        &mut self,
        context: &Context,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        way: Way,
    ) -> Result<()> {
        // A thread that is ending may have none left.
        let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
        if let Err(error) = self.write_records(context, drafts, timestamp, way, &mut buffer) {
            return Err(self.undo(error));
        }
        let _ = BUFFER.try_with(|kept| kept.set(buffer));
        Ok(())
    }

    /// A write that stopped short may have left a valid record, if all that it lacks is zeros.
    #[cold]
    fn undo(&mut self, error: Error) -> Error {
        if error.is_failure_to_open() {
            return error;
        }
        match self.file.cut_off(self.end.position) {
            Ok(()) => error,
            // Cutting a shared block takes room too, but with no head there is no record to cut.
            Err(Error::DiskFull { .. }) if self.file.is_blank(self.end.position, HEAD_BYTES) => {
                error
            }
            Err(failure) => failure.into_unknown(),
        }
    }

    #[inline(always)]
    fn write_records<'a>(
        &mut self,
        context: &Context,
        mut drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        way: Way,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        let SegmentName { id, base } = self.name;
        let mut cursor = self.end;
        let mut buffer_position = cursor.position;
        while let Some(draft) = drafts.next() {
            if let Some(entry) = self.indexer.note(cursor, timestamp) {
                self.add_to_index(context, cursor, entry)?;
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
                    self.file.write(cursor.position - direct.len(), direct, way)?;
                }
                self.file.write(buffer_position, buffer, way)?;
                buffer.clear();
                buffer_position = cursor.position;
            }
        }
        self.file.publish(cursor.position);
        self.end = cursor;
        Ok(())
    }

    #[cold]
    fn add_to_index(&self, context: &Context, cursor: Cursor, entry: Entry) -> Result<()> {
        self.content.index(&*context.disk, cursor.offset)?.push(entry);
        Ok(())
    }

    pub fn unused_bytes(&self) -> usize {
        self.file.capacity().saturating_sub(self.end.position)
    }

    pub fn note_end(&self) {
        self.segment.end_position.store(self.end.position, Ordering::Relaxed);
    }

    /// What a sync needs to make the records so far durable.
    pub fn written(&mut self) -> Written {
        // The pace is about to change, so the next append plans afresh.
        self.runway.cleared_end = 0;
        self.note_end();
        Written {
            segment: self.unsynced.clone(),
            map: self.file.map(),
            end: self.end,
            sync_len: self.end.position.max(self.runway.filled_end),
        }
    }
}
