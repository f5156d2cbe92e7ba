//! What readers see of a log: its segments, where it starts and ends, and what it has lost.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::format::{Cursor, Extent, Losses, SegmentName, TableKind};
use crate::fs::Disk;
use crate::runtime::Waiters;
use crate::segment::{Segment, SegmentDir, Span};
use crate::types::{Error, LogKind, LossCause, Offset, QueueId, Result, if_found, if_intact};

/// A log ends, or has ended, at this place in this segment.
pub(crate) type LogEnd = (SegmentName, Cursor);

/// What recovery found, and did, in one log.
#[derive(Debug, Clone, Default)]
pub(crate) struct LogRecovery {
    pub end: Offset,
    /// How many records beyond the watermark proved whole.
    pub salvaged: u64,
    pub torn: bool,
    pub discarded_segments: u64,
    pub damage: Vec<Error>,
}

/// The table entries of some of a segment's records, in the order of their offsets.
pub(crate) struct RecentEntries {
    pub segment: SegmentName,
    pub offsets: Range<Offset>,
    pub words: Vec<u64>,
}

pub(crate) struct LogView {
    pub queue: QueueId,
    pub kind: LogKind,
    pub recovery: LogRecovery,
    /// Whether the last segment had been closed cleanly, so that appends may go on in it.
    pub(super) is_resumable: bool,
    /// A snapshot has the transactions before this, whatever the watermark says.
    pub(super) committed: Option<LogEnd>,
    dir: Arc<SegmentDir>,
    /// Whether it shows a moment of the past, while the owner may go on changing the files.
    is_snapshot: bool,
    /// They cover the offsets from `first` on, which changes under the same lock.
    segments: RwLock<Vec<Arc<Segment>>>,
    first: AtomicU64,
    end: AtomicU64,
    losses: Mutex<Arc<Losses>>,
    closed: OnceLock<Error>,
    /// A snapshot never grows, so its readers wait only for it to close.
    pub snapshot_readers: Mutex<Waiters>,
    /// Lookups keep here what they have read beyond the last segment's tables.
    pub recent_entries: Mutex<BTreeMap<TableKind, RecentEntries>>,
}

impl LogView {
    /// Makes an empty view, for recovery to fill.
    pub(super) fn new(dir: Arc<SegmentDir>, queue: QueueId, kind: LogKind, snapshot: bool) -> Self {
        Self {
            queue,
            kind,
            recovery: LogRecovery::default(),
            is_resumable: false,
            committed: None,
            dir,
            is_snapshot: snapshot,
            segments: RwLock::default(),
            first: 0.into(),
            end: 0.into(),
            losses: Mutex::default(),
            closed: OnceLock::new(),
            snapshot_readers: Mutex::default(),
            recent_entries: Mutex::default(),
        }
    }

    pub fn dir(&self) -> &Arc<SegmentDir> {
        &self.dir
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.dir.disk
    }

    pub fn path(&self) -> &Path {
        &self.dir.path
    }

    pub fn is_snapshot(&self) -> bool {
        self.is_snapshot
    }

    pub fn first(&self) -> Offset {
        Offset(self.first.load(Ordering::Acquire))
    }

    /// The offset after the last readable record.
    #[inline]
    pub fn end(&self) -> Offset {
        Offset(self.end.load(Ordering::Acquire))
    }

    pub fn losses(&self) -> Arc<Losses> {
        self.losses.lock().clone()
    }

    pub fn damage_cause(&self) -> LossCause {
        match self.kind {
            LogKind::Messages => LossCause::Damaged,
            LogKind::DeadLetters => LossCause::DamagedDeadLetters,
        }
    }

    pub fn check_open(&self) -> Result<()> {
        self.closed.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Has all reading that starts from now on fail with `reason`.
    pub fn stop_reads(&self, reason: &Error) {
        let _ = self.closed.set(reason.clone());
    }

    /// The segment that holds the readable record at `offset`.
    pub fn span(&self, offset: Offset) -> Option<Span> {
        // The end is read first, so that any segment that it reaches into is in the list.
        let end = Some(self.end()).filter(|&end| offset < end)?;
        let segments = self.segments.read();
        let after = segments.partition_point(|it| it.name.base <= offset);
        let segment = segments[..after].last()?.clone();
        let next = segments.get(after).map(|next| next.name.base).filter(|&next| next <= end);
        let offsets = segment.name.base..next.unwrap_or(end);
        Some(Span { segment, offsets, is_sealed: next.is_some() })
    }

    pub fn span_before(&self, end: Offset) -> Option<Span> {
        self.span(Offset(end.0.checked_sub(1)?))
    }

    pub fn span_of(&self, name: SegmentName) -> Option<Span> {
        self.span(name.base).filter(|span| span.name() == name)
    }

    /// Where its last readable record ends.
    pub fn last_end(&self) -> Option<LogEnd> {
        self.span_before(self.end()).map(|last| (last.name(), last.end()))
    }

    /// Its segments, oldest first.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        iter::successors(self.span(self.first()), |span| self.span(span.offsets.end))
    }

    /// Says that a reader has finished with the segment at `offset` for good.
    pub fn leave_behind(&self, offset: Offset) {
        if let Some(span) = self.span(offset) {
            span.segment.close_once_idle();
        }
    }

    /// The bytes that the records take, as of the last time that the tail noted its end.
    pub fn record_bytes(&self) -> u64 {
        self.segments.read().iter().map(|segment| segment.record_bytes() as u64).sum()
    }

    /// Has a snapshot take note of the segments that the owner has removed since.
    pub fn follow_owner(&self) -> Result<()> {
        if !self.is_snapshot {
            return Ok(());
        }
        let (disk, dir) = (&**self.disk(), self.path());
        // With no directory, the whole topic has been deleted.
        let extent = if_found(Extent::beside_owner(disk, dir))?;
        let first = extent.map_or(self.end(), |extent| extent.unwrap_or_default().first);
        if first > self.first() {
            if let Some(Some(losses)) = if_found(if_intact(Losses::load(disk, dir, self.queue)))? {
                *self.losses.lock() = Arc::new(losses);
            }
            self.detach_before(first.min(self.end()));
        }
        Ok(())
    }

    pub(super) fn has_segment_at(&self, base: Offset) -> bool {
        self.segments.read().binary_search_by_key(&base, |segment| segment.name.base).is_ok()
    }

    pub(super) fn push(&self, segment: Arc<Segment>) {
        self.segments.write().push(segment);
    }

    /// Makes the records before `end` readable. The caller holds the log's writer.
    #[inline]
    pub(super) fn publish(&self, end: Offset) {
        self.end.store(end.0, Ordering::Release);
    }

    pub(super) fn lock_losses(&self) -> MutexGuard<'_, Arc<Losses>> {
        self.losses.lock()
    }

    /// Has a snapshot end at this place, before anybody reads it.
    pub(super) fn truncate(&self, (name, end): LogEnd) {
        let mut segments = self.segments.write();
        segments.retain(|segment| segment.name.base < end.offset);
        let last = segments.last().filter(|last| last.name == name);
        last.inspect(|last| last.set_end_position(end.position));
        self.publish(end.offset);
    }

    /// Moves the start to `first`, and returns the segments before that.
    pub(super) fn detach_before(&self, first: Offset) -> Vec<Arc<Segment>> {
        let mut segments = self.segments.write();
        self.first.fetch_max(first.0, Ordering::Release);
        let kept_from = segments.partition_point(|segment| segment.name.base < first);
        segments.drain(..kept_from).collect()
    }
}
