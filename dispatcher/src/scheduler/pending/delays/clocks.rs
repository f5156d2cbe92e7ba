//! When a due time, which is a time of day, comes by the clock that never steps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::{Clock, Offset, QueueId, Record, Result};

use crate::runtime::FOREVER;
use crate::scheduler::backlog::{Backlog, Place};

/// The two clocks are taken to have kept step unless they differ by this much.
const MAX_DRIFT: Duration = Duration::from_millis(50);

/// One moment on both clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Anchor {
    time: SystemTime,
    instant: Instant,
}

impl Anchor {
    /// Any time before the anchor's own has come with that.
    pub fn instant_of(self, due: SystemTime) -> Instant {
        self.instant + due.duration_since(self.time).unwrap_or_default().min(FOREVER)
    }

    /// Whether it makes the time of day later than `other` does.
    pub fn is_ahead_of(self, other: Self) -> bool {
        let instant = self.instant.max(other.instant);
        let time_then = |anchor: Self| anchor.time + (instant - anchor.instant);
        time_then(self) > time_then(other) + MAX_DRIFT
    }
}

/// Messages share an anchor for as long as they can, since reading the clocks anew for each would
/// shuffle those that are due together.
#[derive(Default)]
pub(super) struct Anchors {
    current: Option<Anchor>,
    /// These are for the messages up to an offset that were sent before the clock was set back.
    set_back: BTreeMap<QueueId, (Anchor, Offset)>,
}

impl Anchors {
    /// The anchor of the clock as it is set now.
    pub fn current(&mut self, clock: &dyn Clock) -> Anchor {
        self.steady(Anchor { time: clock.wall(), instant: clock.monotonic() })
    }

    /// The anchor by which a message that has just been read is to wait until `due`.
    pub fn of(
        &mut self,
        place: Place,
        (message, due, is_tried): (&Record, SystemTime, bool),
        backlog: &impl Backlog,
        clock: &dyn Clock,
    ) -> Result<Anchor> {
        let now = Anchor { time: clock.wall(), instant: clock.monotonic() };
        let anchor = match message.timestamp() <= now.time {
            true => self.steady(now),
            false => self.before_set_back(place, now.instant, backlog)?,
        };
        // An attempt shows that the time has come, whatever the clock says.
        let is_late = is_tried && anchor.instant_of(due) > now.instant;
        Ok(if is_late { Anchor { time: due, ..now } } else { anchor })
    }

    fn steady(&mut self, now: Anchor) -> Anchor {
        let is_close = |known: &Anchor| !(known.is_ahead_of(now) || now.is_ahead_of(*known));
        *self.current.insert(self.current.filter(is_close).unwrap_or(now))
    }

    /// The newest timestamp from a message on has been reached, so it waits its delay at most.
    fn before_set_back(
        &mut self,
        place: Place,
        instant: Instant,
        backlog: &impl Backlog,
    ) -> Result<Anchor> {
        let known = self.set_back.get(&place.queue);
        if let Some(&(anchor, _)) = known.filter(|(_, last)| place.offset <= *last) {
            return Ok(anchor);
        }
        let (time, last) = backlog.newest_from(place)?;
        let same = known.map(|&(anchor, _)| anchor).filter(|anchor| anchor.time == time);
        let anchor = same.unwrap_or(Anchor { time, instant });
        self.set_back.insert(place.queue, (anchor, last));
        Ok(anchor)
    }
}
