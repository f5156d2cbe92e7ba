//! A commit log: a directory of segments, of which only the last is written.
//!
//! Locks are taken in the order `dedup`, `turn`, `writer`, `segments`, and then a segment's own.

mod age;
mod append;
mod append_options;
mod backup;
mod clock_step;
mod dedup;
mod dedup_window;
mod examined;
mod extent;
mod index;
mod inspect;
mod layout;
mod losing;
mod losses;
mod names;
mod read;
mod recovery;
mod removal;
mod runway;
mod scan;
mod segment;
mod segment_file;
mod sync;
mod tail;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use parking_lot::{Condvar, Mutex, RwLock};

use crate::context::Context;
use crate::id::SegmentId;
use crate::message::check_size;
use crate::space::{Charge, Quota, Tenant};
use crate::wait::Waiters;
use crate::{Durability, Error, Offset, QueueId, Result, TopicOptions};

pub(crate) use append::Taken;
pub use append_options::AppendOptions;
pub(crate) use append_options::{DISK, Manner};
pub(crate) use backup::LogCopy;
use clock_step::ClockWatch;
pub(crate) use clock_step::Reading;
use dedup_window::Window;
use extent::ExtentFile;
use layout::Cursor;
pub(crate) use layout::FIRST_POSITION;
use losses::Losses;
pub(crate) use losses::{WHOLE_LOG, add as add_loss};
pub(crate) use names::{FileKind, SegmentName};
pub(crate) use read::ReadHead;
pub(crate) use recovery::Findings;
use runway::Pace;
use segment::Segment;
use sync::{Turn, Written};
use tail::Tail;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LogSettings {
    pub durability: Durability,
    pub segment_bytes: usize,
    pub max_append_bytes: usize,
}

impl LogSettings {
    #[inline]
    pub fn check_append(&self, len: usize) -> Result<()> {
        check_size("append, for this topic's cap,", len, self.max_append_bytes)
    }
}

/// Where a log belongs.
#[derive(Clone)]
pub(crate) struct Home {
    pub quota: Arc<Quota>,
    pub queue: QueueId,
    pub tenant: Tenant,
}

/// One segment, and the readable offsets in it so far.
pub(crate) struct Span {
    pub name: SegmentName,
    pub offsets: Range<Offset>,
    pub file_bytes: u64,
}

pub(crate) struct Log {
    this: Weak<Self>,
    pub context: Arc<Context>,
    pub home: Home,
    pub findings: Findings,
    dir: Arc<Path>,
    /// They cover the offsets from `first` on, which changes under the same lock.
    segments: RwLock<Vec<Arc<Segment>>>,
    first: AtomicU64,
    /// Segments before `first` whose files are yet to be deleted.
    removed: Mutex<Vec<Arc<Segment>>>,
    extent: Mutex<ExtentFile>,
    losses: Mutex<Arc<Losses>>,
    clock_watch: Mutex<ClockWatch>,
    dedup: Mutex<Window>,
    writer: Mutex<Writer>,
    turn: Mutex<Turn>,
    turn_over: Condvar,
    /// The end of what readers may see. This and the next two change only under `writer`.
    visible: AtomicU64,
    durable: AtomicU64,
    closed: OnceLock<Error>,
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

    pace: Pace,
    flush_is_scheduled: bool,
    watchers: Waiters,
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
    pub fn open(home: Home, dir: &Path) -> Result<Arc<Self>> {
        let (context, dir) = (home.quota.context.clone(), Arc::from(dir));
        let found = recovery::recover(&home, &dir)?;
        let end = found.findings.end;
        let ends = found.segments.iter().skip(1).map(|next| next.name.base).chain([end]);
        let segments: Vec<(Arc<Segment>, Cursor)> = (found.segments.iter().zip(ends))
            .map(|(found, offset)| {
                let segment = Segment::new(found.name, Charge::new(&home.quota, home.tenant));
                let end = Cursor { offset, position: found.end_position };
                segment.record_final_size(end, found.file_bytes);
                (segment, end)
            })
            .collect();
        let writer = Writer {
            settings: home.quota.options().log_settings(home.tenant),
            refusal: context.read_only.then_some(Error::ReadOnly),
            end,
            last_segment: segments.last().map(|(last, _)| last.name.id).unwrap_or_default(),
            tail: None,
            resumable: segments.last().filter(|_| found.resumable).cloned(),
            retired: Vec::new(),
            pace: Pace::default(),
            flush_is_scheduled: false,
            watchers: Waiters::default(),
        };
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            context,
            home,
            findings: found.findings,
            dir,
            segments: RwLock::new(segments.into_iter().map(|(segment, _)| segment).collect()),
            first: AtomicU64::new(found.first.0),
            removed: Mutex::default(),
            extent: Mutex::new(found.extent),
            losses: Mutex::new(Arc::new(found.losses)),
            clock_watch: Mutex::default(),
            dedup: Mutex::new(Window::unread(found.first..end)),
            writer: Mutex::new(writer),
            turn: Mutex::default(),
            turn_over: Condvar::new(),
            visible: AtomicU64::new(end.0),
            durable: AtomicU64::new(end.0),
            closed: OnceLock::new(),
        }))
    }

    /// Opens a log as it is now, read-only, whoever else has it open.
    pub fn snapshot(
        context: &Context,
        dir: &Path,
        queue: QueueId,
        tenant: Tenant,
    ) -> Result<Arc<Self>> {
        let quota = Quota::new(&context.to_read_only(), "", TopicOptions::new());
        Self::open(Home { quota, queue, tenant }, dir)
    }

    /// Takes up the topic's current settings.
    pub fn configure(&self) {
        let settings = self.home.quota.options().log_settings(self.home.tenant);
        self.writer.lock().settings = settings;
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn first(&self) -> Offset {
        Offset(self.first.load(Ordering::Acquire))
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
        self.closed.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Arranges to wake `waker` once, when the log grows or closes. Returns false, and arranges
    /// nothing, if `offset` is readable or the log closed already.
    #[inline]
    pub fn watch(&self, offset: Offset, waker: &Waker) -> bool {
        self.visible_end() <= offset && self.watch_under_lock(offset, waker)
    }

    fn watch_under_lock(&self, offset: Offset, waker: &Waker) -> bool {
        let mut writer = self.writer.lock();
        let must_wait = self.visible_end() <= offset && self.check_open().is_ok();
        if must_wait {
            writer.watchers.add(waker);
        }
        must_wait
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
    pub fn span(&self, offset: Offset) -> Option<Span> {
        let (segment, end) = self.readable_segment(offset)?;
        let file_bytes = segment.charge.lock().bytes();
        Some(Span { name: segment.name, offsets: segment.name.base..end, file_bytes })
    }

    /// Its segments, oldest first.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        std::iter::successors(self.span(self.first()), |span| self.span(span.offsets.end))
    }

    /// Says that a reader has finished with the segment at `offset` for good.
    pub fn leave_behind(&self, offset: Offset) {
        self.readable_segment(offset)
            .iter()
            .for_each(|(segment, _)| segment.close_once_idle(&self.context));
    }

    /// The bytes that the records take.
    pub fn record_bytes(&self) -> u64 {
        self.writer.lock().tail.iter().for_each(Tail::note_end);
        self.segments.read().iter().map(|segment| segment.record_bytes()).sum()
    }

    /// The room in the last segment that is charged for already. `None` if an append is held up.
    pub fn unused_bytes(&self) -> Option<usize> {
        let writer = AppendOptions::new().at_once().lock(&self.writer).ok()?;
        Some(writer.tail.as_ref().map_or(0, Tail::unused_bytes))
    }

    /// The segment with a readable record at `offset`, and where its readable records end.
    fn readable_segment(&self, offset: Offset) -> Option<(Arc<Segment>, Offset)> {
        // Read first, so that any segment that it reaches into is in the list.
        let visible_end = Some(self.visible_end()).filter(|&end| offset < end)?;
        let segments = self.segments.read();
        let (upto, later) =
            segments.split_at(segments.partition_point(|segment| segment.name.base <= offset));
        Some((
            upto.last()?.clone(),
            later.first().map_or(visible_end, |next| next.name.base.min(visible_end)),
        ))
    }

    #[inline]
    fn schedule_flush(&self, writer: &mut Writer) {
        if !writer.flush_is_scheduled {
            writer.flush_is_scheduled = true;
            self.context.flusher.schedule(self.this.clone());
        }
    }
}
