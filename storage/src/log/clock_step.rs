//! Dates segments for retention when the time of day has stepped back.
//!
//! Either the clock was ahead and is right now, or it was right and is behind now. Nothing tells
//! the two apart, so a log notes the step and follows two rules, of which neither removes early:
//!
//! - Records that are stamped in the future count as written when the step was seen.
//! - If the clock then jumps ahead before it is back where it had been, those records and the ones
//!   that were written meanwhile count as written at the jump.
//!
//! The monotonic clock tells a jump from time that has passed, but only within one run. So coming
//! half of the way back counts as a jump too, however long it took.
//!
//! The latest step is kept in a file, or a program that restarts often would date them anew at
//! each start. Without the file, the next step is taken to be when a future stamp is next seen.

use std::path::Path;
use std::time::Instant;

use super::{Log, Span};
use crate::block::Magic;
use crate::clock::Timestamp;
use crate::disk::Disk;
use crate::error::best_effort;
use crate::{Clock, Offset, Result};

const FILE_NAME: &str = "clock";
const MAGIC: Magic = Magic(b"ferryclk");
/// A smaller step only makes a segment last that much longer or shorter.
const MAX_SKEW_NANOS: u64 = 60_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Step {
    /// How far the clock had got before it stepped back.
    reached: Timestamp,
    /// The records from here on may have been written after the step.
    start: Offset,
    /// All before `end` had been written by `time`.
    end: Offset,
    time: Timestamp,
}

impl Step {
    /// `None` if there has been no step, or its file cannot be read.
    pub fn load(disk: &dyn Disk, dir: &Path) -> Option<Self> {
        let path = dir.join(FILE_NAME);
        let [reached, start, end, time] =
            MAGIC.decode_array(&disk.read_file(&path).ok()?, &path).ok()?;
        let (start, end) = (Offset::stored(start)?, Offset::stored(end)?);
        Some(Self { reached: Timestamp(reached), start, end, time: Timestamp(time) })
    }

    pub fn save(self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let words = [self.reached.0, self.start.0, self.end.0, self.time.0];
        disk.swap_in(&dir.join(FILE_NAME), &MAGIC.encode(&words))
    }

    /// Whether the clock had not come back yet at `time`.
    fn is_open(&self) -> bool {
        is_ahead(self.reached, self.time)
    }

    /// Half of the way counts, since the clock may return in stages, or to a little before where it
    /// had been.
    fn is_undone_at(&self, now: Timestamp) -> bool {
        now.0 > self.time.0.midpoint(self.reached.0)
    }
}

/// A reading of both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    /// It is read first, so that a thread that is held up between the two sees no jump.
    monotonic: Instant,
    pub wall: Timestamp,
}

impl Reading {
    pub fn of(clock: &dyn Clock) -> Self {
        Self { monotonic: clock.monotonic(), wall: Timestamp(clock.wall_nanos()) }
    }

    /// Whether `now` is later than the time that has passed since this reading can explain.
    fn has_jumped_to(self, now: Timestamp, clock: &dyn Clock) -> bool {
        let passed = clock.monotonic().saturating_duration_since(self.monotonic);
        let passed = u64::try_from(passed.as_nanos()).unwrap_or(u64::MAX);
        is_ahead(now, Timestamp(self.wall.0.saturating_add(passed)))
    }
}

/// What a log has seen of the clock.
#[derive(Default)]
pub(super) struct ClockWatch {
    /// The time and the log's end at the last look.
    last_look: Option<(Reading, Offset)>,
    step: Option<Step>,
    saved: Option<Step>,
    /// The last answer of [`Log::stamp_before`], which each pass of retention may ask for again.
    last_stamp: Option<(Offset, Timestamp)>,
}

fn is_ahead(time: Timestamp, now: Timestamp) -> bool {
    time.0.saturating_sub(now.0) > MAX_SKEW_NANOS
}

impl Log {
    /// Notes whether the clock has stepped back, or returned. Call this under the upkeep lock.
    pub fn watch_clock(&self, reading: Reading) {
        let (now, last_look) = (reading.wall, self.clock_watch.lock().last_look);
        let has_jumped =
            last_look.is_some_and(|(last, _)| last.has_jumped_to(now, &*self.context.clock));
        let (looked, start) =
            last_look.map_or_else(|| self.recall_clock(), |(last, end)| (last.wall, end));
        let oldest = self.spans().next().map(|span| self.date(&span, Timestamp(1), now));
        let (reached, end) = (looked.max(oldest.unwrap_or_default()), self.visible_end());

        let mut watch = self.clock_watch.lock();
        watch.last_look = Some((reading, end));
        if is_ahead(reached, now) {
            let open = watch.step.filter(Step::is_open);
            let (reached, start) =
                open.map_or((reached, start), |open| (open.reached.max(reached), open.start));
            watch.step = Some(Step { reached, start, end, time: now });
        } else if let Some(step) = watch.step.as_mut().filter(|step| step.is_open())
            && (has_jumped || step.is_undone_at(now))
        {
            (step.end, step.time) = (end, now);
        }
        // A queue with no messages gets no file until it has some.
        let unsaved = watch.step.filter(|_| watch.step != watch.saved && oldest.is_some());
        drop(watch);
        if let Some(step) = unsaved {
            let saved = step.save(&*self.context.disk, &self.dir);
            best_effort(saved.map(|()| self.clock_watch.lock().saved = unsaved));
        }
    }

    /// Loads the last step, and returns the latest time that the last run is known to have seen,
    /// with the log's end then.
    fn recall_clock(&self) -> (Timestamp, Offset) {
        let (step, end) = (Step::load(&*self.context.disk, &self.dir), self.findings.end);
        let stamp = step.is_none_or(|step| step.end < end).then(|| self.stamp_before(end));
        let mut watch = self.clock_watch.lock();
        (watch.step, watch.saved) = (step, step);
        (stamp.flatten().max(step.map(|step| step.time)).unwrap_or_default(), end)
    }

    /// When the segment was last written, or any earlier time that is at least `enough`.
    pub fn written_at(&self, span: &Span, enough: Timestamp, now: Timestamp) -> Timestamp {
        Some(self.date(span, enough, now)).filter(|&date| !is_ahead(date, now)).unwrap_or(now)
    }

    /// As [`Self::written_at`], but in the future if no step accounts for the segment's stamps.
    fn date(&self, span: &Span, enough: Timestamp, now: Timestamp) -> Timestamp {
        let (offsets, step) = (&span.offsets, self.clock_watch.lock().step);
        let mut stamp = self.newest_time(span, enough);
        if is_ahead(stamp, now) {
            if let Some(step) = step.filter(|step| offsets.end <= step.end) {
                return step.time;
            }
            stamp = self.stamp_before(offsets.end).unwrap_or(stamp);
        }
        let within = step.filter(|step| step.start < offsets.end && offsets.start < step.end);
        within.map_or(stamp, |step| stamp.max(step.time))
    }

    /// The timestamp of the record just before `end`, if that can be read.
    fn stamp_before(&self, end: Offset) -> Option<Timestamp> {
        if let Some((_, stamp)) = self.clock_watch.lock().last_stamp.filter(|(at, _)| *at == end) {
            return Some(stamp);
        }
        let last = Offset(end.0.checked_sub(1)?);
        let stamp = self.get(last).ok().flatten().map(|record| record.stamp());
        self.leave_behind(last);
        self.clock_watch.lock().last_stamp = stamp.map(|stamp| (end, stamp));
        stamp
    }
}
