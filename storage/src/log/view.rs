//! What readers see of a log: its segments, where it starts and ends, and what it has lost.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard, RwLock};
use rangemap::RangeSet;

use crate::format::{Cursor, Extent, Losses, Pack, SegmentName, TableKind};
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
    /// A snapshot checks and takes in each of the owner's changes under this, or an older one could win.
    following: Mutex<()>,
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
            following: Mutex::default(),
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
        self.spans_in(self.first()..Offset::ALL.end)
    }

    /// The segments that have any of these offsets, oldest first.
    pub fn spans_in(&self, offsets: Range<Offset>) -> impl Iterator<Item = Span> {
        // The log's start may move meanwhile.
        let from = move |start: Offset| {
            let start = start.max(self.first());
            (start < offsets.end)
                .then(|| self.span(start).or_else(|| self.span(self.first())))?
                .filter(|span| span.offsets.end > start)
        };
        iter::successors(from(offsets.start), move |span| from(span.offsets.end))
    }

    pub fn packs(&self) -> Vec<Pack> {
        self.segments.read().iter().filter_map(|segment| segment.pack).collect()
    }

    /// No offset from this one on has been removed.
    pub fn thinned_end(&self) -> Offset {
        let segments = self.segments.read();
        let last = segments.iter().rev().find_map(|it| it.pack.filter(|pack| pack.is_thinned()));
        last.map_or(Offset(0), |last| last.end)
    }

    /// The offsets that `group` need not read, and has no status for.
    pub fn gaps(&self, group: &str) -> RangeSet<Offset> {
        let mut gaps = self.losses().gaps(group);
        gaps.extend(self.packs().into_iter().filter(|pack| pack.is_hole()).map(Pack::offsets));
        gaps
    }

    /// Says that a reader has finished with the segment at `offset` for good.
    pub fn leave_behind(&self, offset: Offset) {
        if let Some(span) = self.span(offset) {
            span.segment.close_once_idle();
        }
    }

    /// Has a snapshot take note of the segments that the owner has removed or rewritten since.
    pub fn follow_owner(&self) -> Result<()> {
        if !self.is_snapshot {
            return Ok(());
        }
        let (disk, dir) = (&**self.disk(), self.path());
        for pack in Pack::among(&disk.list_beside_owner(dir)?) {
            let _following = self.following.lock();
            let is_older = |span: Span| match span.segment.pack {
                Some(known) => pack.supersedes(known),
                None => span.name() == pack.name || pack.is_hole(),
            };
            if self
                .span(pack.name.base.max(self.first()))
                .is_some_and(|it| it.offsets.start < pack.end && is_older(it))
            {
                self.replace_with(Arc::new(Segment::packed(&self.dir, pack)), pack.end);
            }
        }
        // With no directory, the whole topic has been deleted.
        let extent = if_found(Extent::beside_owner(disk, dir))?;
        let first = extent.map_or(self.end(), |extent| extent.unwrap_or_default().first);
        let is_news = || first.min(self.end()) > self.first();
        if !is_news() {
            return Ok(());
        }
        let losses = if_found(if_intact(Losses::load(disk, dir, self.queue)))?.flatten();
        let _following = self.following.lock();
        if is_news() {
            losses.into_iter().for_each(|losses| *self.losses.lock() = Arc::new(losses));
            let kept_from = self.span(first).map_or(self.end(), |span| span.offsets.start);
            self.detach_before(first.min(self.end()), kept_from);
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
        let last = segments.last().filter(|last| last.name == name && last.pack.is_none());
        last.inspect(|last| last.set_end_position(end.position));
        self.publish(end.offset);
    }

    /// Moves the start to `first`, and returns the segments that start before `kept_from`.
    pub(super) fn detach_before(&self, first: Offset, kept_from: Offset) -> Vec<Arc<Segment>> {
        let mut segments = self.segments.write();
        self.first.fetch_max(first.0, Ordering::Release);
        let count = segments.partition_point(|segment| segment.name.base < kept_from);
        segments.drain(..count).inspect(|segment| segment.mark_gone()).collect()
    }

    /// Puts a rewrite in place of the segments from its start up to `end`, and returns those.
    pub(super) fn replace_with(&self, new: Arc<Segment>, end: Offset) -> Vec<Arc<Segment>> {
        let mut segments = self.segments.write();
        let index = |offset| segments.partition_point(|segment| segment.name.base < offset);
        let replaced = index(new.name.base)..index(end);
        segments.splice(replaced, [new]).inspect(|segment| segment.mark_gone()).collect()
    }
}
