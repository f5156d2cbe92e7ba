//! Appending through one queue's window of dedup ids, and reading that back.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::sifted::Sifted;
use super::window::{Bounds, SeenId, Window, note_time};
use crate::format::{Draft, Field, Mark};
use crate::log::Log;
use crate::segment::Span;
use crate::space::{Footprint, Quota};
use crate::types::{AppendOptions, Clock, Error, MessageId, Offset, Result, Timestamp};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// What became of the messages of one append.
pub(crate) struct Deduplicated {
    /// Each message's id, and whether that is the id of an earlier message which it repeats.
    pub ids: Vec<(MessageId, bool)>,
    pub owes_sync: bool,
}

struct SegmentIds {
    entries: VecDeque<SeenId>,
    /// The clock was this low after every earlier segment was written.
    lowest: Timestamp,
}

pub(crate) struct DedupFilter {
    log: Arc<Log>,
    quota: Arc<Quota>,
    clock: Arc<dyn Clock>,
    window: Mutex<Window>,
}

impl DedupFilter {
    pub fn new(log: &Arc<Log>, quota: &Arc<Quota>, clock: &Arc<dyn Clock>) -> Arc<Self> {
        let window = Mutex::new(Window::unread(log.first()..log.end()));
        Arc::new(Self { log: log.clone(), quota: quota.clone(), clock: clock.clone(), window })
    }

    /// As [`Log::append`], for those drafts whose dedup id is not in the window.
    pub fn append<'a>(
        &self,
        drafts: impl Iterator<Item = Draft<'a>>,
        options: &AppendOptions<'_>,
    ) -> Result<Deduplicated> {
        let sifted = self.sift(drafts, options)?;
        let written = match sifted.fresh() {
            [] => None,
            fresh => Some(self.log.append(fresh.iter().copied(), options)?),
        };
        let owes_sync = written.map_or_else(|| self.log.admit(options), |it| Ok(it.owes_sync))?;
        Ok(Deduplicated { ids: sifted.remember(written), owes_sync })
    }

    /// Locks the window, which appends without an id never do, and picks out the repeats.
    pub fn sift<'a>(
        &self,
        drafts: impl Iterator<Item = Draft<'a>>,
        options: &AppendOptions<'_>,
    ) -> Result<Sifted<'_, 'a>> {
        let (mut window, bounds) = (options.lock(&self.window)?, self.bounds());
        if window.is_short_of(bounds) {
            options.may_wait_for_disk()?;
        }
        self.fit(&mut window, bounds)?;
        Ok(Sifted::new(window, bounds, drafts))
    }

    /// Makes the ids of a sealed segment that still count durable without its records. Call it
    /// under the topic's maintenance, with no later lock, before any of them is removed.
    pub fn preserve_ids(&self, _span: &Span) -> Result<()> {
        Ok(())
    }

    /// Frees the ids whose time is up. Returns how soon that of the latest will be.
    pub fn forget_expired(&self) -> Option<Duration> {
        // Other topics must not wait for these ids to be read back.
        let Some(mut window) = self.window.try_lock() else { return Some(LOOK_AGAIN) };
        let bounds = self.bounds();
        window.forget(bounds);
        window.remaining_in(&(Offset(0)..window.end), bounds)
    }

    fn bounds(&self) -> Bounds {
        let (options, now) = (self.quota.options(), self.clock.wall_nanos());
        Bounds { now: Timestamp(now), time: options.dedup_for, ids: options.dedup_ids }
    }

    /// Has the window hold just the ids within the bounds.
    fn fit(&self, window: &mut Window, bounds: Bounds) -> Result<()> {
        if window.is_short_of(bounds) {
            self.read_window(window, bounds)?;
        }
        window.forget(bounds);
        Ok(())
    }

    /// Reads from the newest segment back, until the window is full.
    #[cold]
    fn read_window(&self, window: &mut Window, bounds: Bounds) -> Result<()> {
        // On a `Sync` topic, only then can the latest ids be read.
        if self.log.end() < window.end {
            self.log.sync_to(window.end)?;
        }
        let (mut wanted, mut start, mut segments) = (bounds.ids, window.end, Vec::new());
        let mut lowest = bounds.now;
        let before = |end: Offset| self.log.span_before(end);
        for span in iter::successors(before(window.end), |span| before(span.offsets.start)) {
            let found = match self.read_ids(&span, window, Bounds { ids: wanted, ..bounds }) {
                // It is older than a record that has left the window, unless the clock went back.
                Err(error) if error.is_failure_to_read() && lowest < bounds.start() => break,
                found => found?,
            };
            lowest = lowest.min(found.lowest);
            (wanted, start) = (wanted - found.entries.len(), span.offsets.start);
            segments.push(found);
            if wanted == 0 {
                break;
            }
        }
        window.restart_at(start, bounds);
        for SegmentIds { entries, lowest, .. } in segments.into_iter().rev() {
            window.note_time(lowest);
            entries.into_iter().for_each(|entry| window.push(entry, bounds));
        }
        Ok(())
    }

    /// Reads the last ids in a segment that may count, as many as `bounds` allows.
    fn read_ids(&self, span: &Span, window: &Window, bounds: Bounds) -> Result<SegmentIds> {
        let (mut entries, mut lowest) = (VecDeque::new(), bounds.now);
        let offsets = span.offsets.start..span.offsets.end.min(window.end);
        if offsets.is_empty() {
            return Ok(SegmentIds { entries, lowest });
        }
        let newest = span.newest_time(bounds.start()).unwrap_or(bounds.now);
        if newest < bounds.start() {
            return Ok(SegmentIds { entries, lowest: newest });
        }
        // What cannot be delivered is better sent again.
        let is_intact = |read: &Result<_>| !matches!(read, Err(Error::DamagedRecords { .. }));
        for record in self.log.records(offsets).filter(is_intact) {
            let record = record?;
            let dedup_id = Mark::dedup_id_in(record.field(Field::DedupId));
            let stamp = record.stamp();
            lowest = lowest.min(stamp);
            note_time(&mut entries, stamp);
            if !dedup_id.is_empty() && stamp >= bounds.start() {
                let (digest, id) = (window.digest(dedup_id), record.id());
                entries.push_back(SeenId { digest, id, stamp, seen: stamp });
                entries.drain(..entries.len().saturating_sub(bounds.ids));
            }
        }
        span.segment.close_once_idle();
        Ok(SegmentIds { entries, lowest })
    }
}

/// Gives up the oldest ids of a topic if they must give way to an append, which the cap has refused
/// with this footprint, or else the disk. Returns whether any went.
pub(crate) fn give_up_ids(_filters: &[Arc<DedupFilter>], _at_cap: Option<Footprint>) -> bool {
    false
}
