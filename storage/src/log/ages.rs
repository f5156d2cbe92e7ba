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

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::view::LogView;
use crate::format::ClockStep;
use crate::segment::Span;
use crate::types::{Clock, Offset, Timestamp, best_effort};

/// A smaller step only makes a segment last that much longer or shorter.
const MAX_SKEW_NANOS: u64 = 60_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct ClockReading {
    /// It is read first, so that a thread that is held up between the two sees no jump.
    monotonic: Instant,
    pub wall: Timestamp,
}

impl ClockReading {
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

/// Tells when the segments of one log were written.
pub(crate) struct SegmentAges {
    log: Arc<LogView>,
    clock: Arc<dyn Clock>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The time and the log's end at the last look.
    last_look: Option<(ClockReading, Offset)>,
    step: Option<ClockStep>,
    saved: Option<ClockStep>,
    /// The last answer of `stamp_before`, which each pass of retention may ask for again.
    last_stamp: Option<(Offset, Timestamp)>,
}

fn is_ahead(time: Timestamp, now: Timestamp) -> bool {
    time.0.saturating_sub(now.0) > MAX_SKEW_NANOS
}

/// Whether the clock had not come back yet when the step was last updated.
fn is_open(step: &ClockStep) -> bool {
    is_ahead(step.reached, step.time)
}

impl SegmentAges {
    pub fn new(log: &Arc<LogView>, clock: &Arc<dyn Clock>) -> Self {
        Self { log: log.clone(), clock: clock.clone(), seen: Mutex::default() }
    }

    /// Notes a step back of the clock, or its return. The owner calls it, on one thread at a time.
    pub fn watch_clock(&self, reading: ClockReading) {
        let (now, last_look) = (reading.wall, self.seen.lock().last_look);
        let has_jumped = last_look.is_some_and(|(last, _)| last.has_jumped_to(now, &*self.clock));
        let (looked, start) =
            last_look.map_or_else(|| self.recall_clock(), |(last, end)| (last.wall, end));
        let oldest = self.log.spans().next().map(|span| self.date(&span, Timestamp(1), now));
        let (reached, end) = (looked.max(oldest.unwrap_or_default()), self.log.end());

        let mut seen = self.seen.lock();
        seen.last_look = Some((reading, end));
        if is_ahead(reached, now) {
            let open = seen.step.filter(is_open);
            let (reached, start) =
                open.map_or((reached, start), |open| (open.reached.max(reached), open.start));
            seen.step = Some(ClockStep { reached, start, end, time: now });
        } else if let Some(step) = seen.step.as_mut().filter(|step| is_open(step))
            // The clock may return in stages, or to a little before where it had been.
            && (has_jumped || now.0 > step.time.0.midpoint(step.reached.0))
        {
            (step.end, step.time) = (end, now);
        }
        // A queue with no messages gets no file until it has some.
        let unsaved = seen.step.filter(|_| seen.step != seen.saved && oldest.is_some());
        drop(seen);
        if let Some(step) = unsaved {
            let saved = step.save(&**self.log.disk(), self.log.path());
            best_effort(saved.map(|()| self.seen.lock().saved = unsaved));
        }
    }

    /// Loads the last step. Returns the last run's latest known time, and the log's end then.
    fn recall_clock(&self) -> (Timestamp, Offset) {
        let step = ClockStep::load(&**self.log.disk(), self.log.path());
        let end = self.log.recovery.end;
        let stamp = step.is_none_or(|step| step.end < end).then(|| self.stamp_before(end));
        let mut seen = self.seen.lock();
        (seen.step, seen.saved) = (step, step);
        (stamp.flatten().max(step.map(|step| step.time)).unwrap_or_default(), end)
    }

    /// Some time at which the segment was written, to tell older segments from newer.
    pub fn rank(&self, span: &Span) -> Timestamp {
        self.written_at(span, Timestamp(1), Timestamp(self.clock.wall_nanos()))
    }

    /// When the segment was last written, or any earlier time that is at least `enough`.
    pub fn written_at(&self, span: &Span, enough: Timestamp, now: Timestamp) -> Timestamp {
        Some(self.date(span, enough, now)).filter(|&date| !is_ahead(date, now)).unwrap_or(now)
    }

    /// As [`Self::written_at`], but in the future if no step accounts for the segment's stamps.
    fn date(&self, span: &Span, enough: Timestamp, now: Timestamp) -> Timestamp {
        let (offsets, step) = (&span.offsets, self.seen.lock().step);
        if span.segment.is_hole() {
            return Timestamp(0);
        }
        // A fault may pass, so a segment counts as young until it can be read.
        let mut stamp = span.newest_time(enough).unwrap_or(now);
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
        if let Some((_, stamp)) = self.seen.lock().last_stamp.filter(|(at, _)| *at == end) {
            return Some(stamp);
        }
        let last = Offset(end.0.checked_sub(1)?);
        let stamp = self.log.get(last).ok().flatten().map(|record| record.stamp());
        self.log.leave_behind(last);
        self.seen.lock().last_stamp = stamp.map(|stamp| (end, stamp));
        stamp
    }
}
