//! A commit log: a directory of segments, of which only the last is written.
//!
//! Locks are taken in the order `turn`, `writer`, `segments`, and then a segment's own.

mod append;
mod index;
mod layout;
mod read;
mod recovery;
mod runway;
mod scan;
mod segment;
mod segment_file;
mod sync;
mod tail;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::{Condvar, Mutex, RwLock};

use crate::context::Context;
use crate::disk::Access;
use crate::id::SegmentId;
use crate::watchers::Watchers;
use crate::{Durability, Error, Offset, Result};
pub(crate) use append::Wait;
use layout::{Cursor, FIRST_POSITION, open_segment};
pub(crate) use read::ReadHead;
use runway::Pace;

use segment::Segment;
use sync::{Turn, Written};
use tail::Tail;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LogSettings {
    pub durability: Durability,
    pub segment_bytes: usize,
}

/// The offsets in one segment so far.
pub(crate) struct Span {
    pub segment: SegmentId,
    pub offsets: Range<Offset>,
}

pub(crate) struct Log {
    this: Weak<Self>,
    pub context: Arc<Context>,
    dir: Arc<Path>,
    first: Offset,
    /// Where the segments start that were examined at open, or written since.
    first_recent: Offset,
    segments: RwLock<Vec<Arc<Segment>>>,
    writer: Mutex<Writer>,
    turn: Mutex<Turn>,
    turn_over: Condvar,
    /// The end of what readers may see. This and the next two change only under `writer`.
    visible: AtomicU64,
    durable: AtomicU64,
    closed: AtomicBool,
}

struct Writer {
    settings: LogSettings,
    /// Why there will be no more appends.
    refusal: Option<Error>,
    end: Offset,
    last_segment: SegmentId,
    /// `None` until an append needs one, so that an idle queue costs nothing.
    tail: Option<Tail>,
    /// The last segment, if it was closed cleanly and has not been written since.
    resumable: Option<(Arc<Segment>, Cursor)>,
    /// Earlier tails that are yet to be synced, oldest first.
    retired: Vec<Written>,
    /// The bytes of the records from `first_recent` on.
    recent_bytes: u64,
    pace: Pace,
    flush_is_scheduled: bool,
    watchers: Watchers,
}

impl Writer {
    fn check_no_sync_failed(&self) -> Result<()> {
        match &self.refusal {
            Some(failure @ Error::SyncFailed { .. }) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    fn retire_tail(&mut self) {
        self.retired.extend(self.tail.take().map(|mut tail| tail.written()));
    }
}

impl Log {
    pub fn open(context: &Arc<Context>, dir: &Path, settings: LogSettings) -> Result<Arc<Self>> {
        let dir = Arc::from(dir);
        let found = recovery::recover(context, &dir)?;
        let segments: Vec<Arc<Segment>> =
            found.bases.iter().copied().map(Segment::on_disk).collect();
        let end = Cursor { offset: found.end, position: found.end_position };
        let writer = Writer {
            settings,
            refusal: context.read_only.then_some(Error::ReadOnly),
            end: found.end,
            last_segment: found.last_segment,
            tail: None,
            resumable: segments.last().filter(|_| found.resumable).map(|last| (last.clone(), end)),
            retired: Vec::new(),
            recent_bytes: found.examined_bytes,
            pace: Pace::default(),
            flush_is_scheduled: false,
            watchers: Watchers::default(),
        };
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            context: context.clone(),
            dir,
            first: found.bases.first().copied().unwrap_or_default(),
            first_recent: found.first_examined,
            segments: RwLock::new(segments),
            writer: Mutex::new(writer),
            turn: Mutex::default(),
            turn_over: Condvar::new(),
            visible: AtomicU64::new(found.end.0),
            durable: AtomicU64::new(found.end.0),
            closed: AtomicBool::new(false),
        }))
    }

    pub fn configure(&self, settings: LogSettings) {
        self.writer.lock().settings = settings;
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn first(&self) -> Offset {
        self.first
    }

    #[inline]
    pub fn visible_end(&self) -> Offset {
        Offset(self.visible.load(Ordering::Acquire))
    }

    pub fn durable_end(&self) -> Offset {
        Offset(self.durable.load(Ordering::Acquire))
    }

    fn appended_end(&self) -> Offset {
        self.writer.lock().end
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Acquire) { Err(Error::STORE_CLOSED) } else { Ok(()) }
    }

    /// Arranges to wake `waker` once, when the log grows or closes. Returns false, and arranges
    /// nothing, if `offset` is readable or the log closed already.
    pub fn watch(&self, offset: Offset, waker: &Waker) -> bool {
        let must_wait = || self.visible_end() <= offset && self.check_open().is_ok();
        must_wait() && {
            let mut writer = self.writer.lock();
            must_wait() && {
                writer.watchers.add(waker);
                true
            }
        }
    }

    /// Tells the watchers that the log is closed. It is a step apart from closing, so that the
    /// store can let go of its locks first.
    pub fn dismiss_watchers(&self) {
        let watchers = std::mem::take(&mut self.writer.lock().watchers);
        watchers.wake();
    }

    pub fn unwatch(&self, waker: &Waker) {
        self.writer.lock().watchers.remove(waker);
    }

    /// The segment that holds the readable record at `offset`.
    pub fn span(&self, offset: Offset) -> Result<Span> {
        // Read first, so that any segment that it reaches into is in the list.
        let visible_end = self.visible_end();
        if offset >= visible_end {
            return Err(Error::NoSuchOffset { offset });
        }
        let (segment, end) = self.segment_at(offset)?;
        let id = segment.content(&self.context, &self.dir)?.header.id;
        Ok(Span { segment: id, offsets: segment.base..end.unwrap_or(visible_end) })
    }

    /// The bytes that the records take.
    pub fn record_bytes(&self) -> Result<u64> {
        let writer = self.writer.lock();
        let (segments, recent_bytes) = (self.segments.read().clone(), writer.recent_bytes);
        drop(writer);
        // A file's size counts its spare room too, so it serves only for segments long finished.
        let old = segments.iter().take_while(|segment| segment.base < self.first_recent);
        old.map(|segment| {
            open_segment(&*self.context.disk, &self.dir, segment.base, Access::Read)?.0.size()
        })
        .try_fold(recent_bytes, |sum, size| Ok(sum + size?.saturating_sub(FIRST_POSITION) as u64))
    }

    /// The segment that `offset` falls in, and where the next one starts.
    fn segment_at(&self, offset: Offset) -> Result<(Arc<Segment>, Option<Offset>)> {
        let segments = self.segments.read();
        let (upto, later) =
            segments.split_at(segments.partition_point(|segment| segment.base <= offset));
        let segment = upto.last().ok_or(Error::NoSuchOffset { offset })?;
        Ok((segment.clone(), later.first().map(|next| next.base)))
    }

    #[inline]
    fn schedule_flush(&self, writer: &mut Writer) {
        if !writer.flush_is_scheduled {
            writer.flush_is_scheduled = true;
            self.context.flusher.schedule(self.this.clone());
        }
    }
}
