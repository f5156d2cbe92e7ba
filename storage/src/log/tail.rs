//! The segment that is being appended to.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::index::{Index, Indexer};
use super::layout::{Cursor, FIRST_POSITION, FileKind, Header, Watermark};
use super::runway::{Demand, HUGE_PAGE_BYTES, Runway};
use super::segment::{Content, Source};
use super::segment_file::SegmentFile;
use super::sync::{Unsynced, Written};
use crate::clock::Timestamp;
use crate::context::Context;
use crate::disk::{Access, GrowingFile, Way};
use crate::record::{Checksum, Draft};
use crate::{Error, Result};

const MIN_FILE_BYTES: usize = 64 << 10;
/// Small records are gathered into writes of about this size. A larger body is written directly.
const BUFFER_BYTES: usize = 8 << 10;

/// Never written, so it takes no memory.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; HUGE_PAGE_BYTES]);

pub(super) struct Tail {
    pub content: Arc<Content>,
    pub end: Cursor,
    file: GrowingFile,
    unsynced: Arc<Mutex<Unsynced>>,
    runway: Runway,
    indexer: Indexer,
    buffer: Vec<u8>,
}

impl Tail {
    /// Starts a pending segment for an append. Nothing is synced, so the append does not wait.
    pub fn create(
        context: &Context,
        dir: &Arc<Path>,
        header: Header,
        first: Demand,
    ) -> Result<Self> {
        let file = context.disk.create(&FileKind::Pending.path(dir, header.base))?;
        let growing = GrowingFile::new(file.clone(), MIN_FILE_BYTES, &context.mappings)?;
        let index = Index::new(header);
        let indexer = index.indexer;
        let content = Content::new(dir, header, Source::Mapped(growing.map()), Some(index));
        let segment_file = SegmentFile::created(file.clone(), header.base);
        let start = Cursor { position: 0, ..header.start() };
        let mut tail = Self::new(content, segment_file, growing, start, indexer);
        // The header goes in second, or its small page would stand in the way of a huge one.
        tail.prepare(context, Demand { len: FIRST_POSITION + first.len, ..first })?;
        header.write(&*file)?;
        tail.end = header.start();
        Ok(tail)
    }

    /// Goes on writing a segment that was closed at `end`.
    pub fn resume(context: &Context, content: Arc<Content>, end: Cursor) -> Result<Self> {
        let file = context.disk.open(&content.path(FileKind::Named), Access::Write)?;
        let indexer = content.index(&*context.disk, end.offset)?.indexer;
        // It must stop counting as closed before a byte beyond `end` can reach the disk.
        let mut segment_file = SegmentFile::closed(file.clone(), content.header.base)?;
        segment_file.mark(Watermark { end, closed_file: None })?;
        file.sync()?;
        let mut growing = GrowingFile::new(file, end.position, &context.mappings)?;
        growing.publish(end.position);
        content.remap(growing.map());
        Ok(Self::new(content, segment_file, growing, end, indexer))
    }

    fn new(
        content: Arc<Content>,
        segment_file: SegmentFile,
        file: GrowingFile,
        end: Cursor,
        indexer: Indexer,
    ) -> Self {
        let unsynced = Arc::new(Mutex::new(Unsynced::new(content.clone(), segment_file)));
        Self {
            content,
            end,
            file,
            unsynced,
            runway: Runway::default(),
            indexer,
            buffer: Vec::new(),
        }
    }

    /// Makes room for an append, and says which way to write it. An error leaves the tail usable.
    #[inline]
    pub fn make_room(&mut self, context: &Context, demand: Demand) -> Result<Way> {
        if !demand.synced && self.end.position + demand.len <= self.runway.cleared_end {
            return Ok(Way::Mapped);
        }
        self.prepare(context, demand).inspect_err(|_| self.runway = Runway::default())
    }

    #[inline(never)]
    fn prepare(&mut self, context: &Context, demand: Demand) -> Result<Way> {
        let plan = self.runway.plan(self.end.position, demand);
        if plan.size > self.file.capacity() {
            self.file.grow(plan.size, demand.limit, &context.mappings)?;
            self.file.publish(self.end.position);
            self.content.remap(self.file.map());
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

    /// Writes the records into the room that was made for them, and publishes them together.
    /// After an error the tail must be retired, and after an unknown outcome the whole log.
    #[inline]
    pub fn write<'a>(
        &mut self,
        context: &Context,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        way: Way,
    ) -> Result<()> {
        let Err(error) = self.write_records(context, drafts, timestamp, way) else { return Ok(()) };
        // A write that stopped short may have left a valid record, if all that it lacks is zeros.
        if !error.is_failure_to_open() {
            self.file
                .cut_off(self.end.position)
                .map_err(|cause| Error::OutcomeUnknown { cause: Box::new(cause) })?;
        }
        Err(error)
    }

    #[inline]
    fn write_records<'a>(
        &mut self,
        context: &Context,
        mut drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        way: Way,
    ) -> Result<()> {
        let Header { id, base, .. } = self.content.header;
        let mut cursor = self.end;
        let mut buffer_position = cursor.position;
        self.buffer.clear();
        while let Some(draft) = drafts.next() {
            if let Some(entry) = self.indexer.note(cursor, timestamp) {
                self.content.index(&*context.disk, cursor.offset)?.entries.push(entry);
            }
            let is_last = drafts.len() == 0;
            let start = self.buffer.len();
            draft.encode_front((cursor.offset - base) as u32, timestamp, is_last, &mut self.buffer);
            let (buffered, direct) = if draft.body.len() < BUFFER_BYTES {
                (draft.body, &[][..])
            } else {
                (&[][..], draft.body)
            };
            self.buffer.extend_from_slice(buffered);
            Checksum::at(id, cursor.position).seal(&mut self.buffer[start..], direct);
            cursor = cursor.after(draft.encoded_len());

            if is_last || !direct.is_empty() || self.buffer.len() >= BUFFER_BYTES {
                // The head goes last, so that no record is valid before its last write.
                if !direct.is_empty() {
                    self.file.write(cursor.position - direct.len(), direct, way)?;
                }
                self.file.write(buffer_position, &self.buffer, way)?;
                self.buffer.clear();
                buffer_position = cursor.position;
            }
        }
        self.file.publish(cursor.position);
        self.end = cursor;
        Ok(())
    }

    /// What a sync needs to make the records so far durable.
    pub fn written(&mut self) -> Written {
        // The pace is about to change, so the next append plans afresh.
        self.runway.cleared_end = 0;
        Written {
            segment: self.unsynced.clone(),
            map: self.file.map(),
            end: self.end,
            sync_len: self.end.position.max(self.runway.filled_end),
        }
    }
}
