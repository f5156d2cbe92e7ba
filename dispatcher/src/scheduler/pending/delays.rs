//! Messages that were sent with a delay.
//!
//! Once one is due, it joins its key's order between what was sent before and after that time.
//! Timestamps decide, so neither a restart nor how far behind the group is changes the place.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::mem;
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::{Clock, Offset, QueueId, Record, Result};

use crate::runtime::FOREVER;
use crate::scheduler::backlog::{Backlog, Place};
use crate::scheduler::calls::Claim;
use crate::scheduler::key::Key;

/// The two clocks are taken to have kept step unless they differ by this much.
const MAX_DRIFT: Duration = Duration::from_millis(50);
/// Nothing tells of a change to the time of day, so it is looked at this often while it matters.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Delayed {
    ends: Instant,
    due: SystemTime,
    place: Place,
    key: Option<Key>,
    is_by_time_of_day: bool,
}

#[derive(Default)]
pub(crate) struct Delays {
    waiting: BinaryHeap<Reverse<Delayed>>,
    /// These messages are due, and wait for those sent before that to be read. With each is its
    /// queue's end at the time, in case the clock was set back and no later timestamp comes.
    due: BTreeMap<(QueueId, SystemTime, Offset), (Key, Offset)>,
    /// This is one moment on both clocks. Reading them anew would shuffle messages due together.
    anchor: Option<(SystemTime, Instant)>,
    /// What the clocks said when they were last compared, if any message waits for a time of day.
    last_check: Option<(SystemTime, Instant)>,
    revision: u64,
}

impl Delays {
    /// Counts the changes to the waiting messages other than by time passing and by new messages.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.waiting.len() + self.due.len()
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    #[inline]
    pub fn next_end(&self) -> Option<Instant> {
        self.waiting.peek().map(|Reverse(first)| first.ends)
    }

    #[inline]
    pub fn next_clock_check(&self) -> Option<Instant> {
        self.last_check.map(|(_, at)| at + CLOCK_CHECK)
    }

    /// The messages that are not due yet, each with the end of its delay.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = (Place, Instant)> {
        self.waiting.iter().map(|Reverse(delayed)| (delayed.place, delayed.ends))
    }

    pub fn due(&self) -> impl Iterator<Item = Place> {
        self.due.keys().map(|&(queue, _, offset)| Place::new(queue, offset))
    }

    /// Has an untried message wait until `due`. Returns false if that time has come.
    pub fn add(
        &mut self,
        Claim { place, key, .. }: Claim,
        message: &Record,
        due: SystemTime,
        backlog: &impl Backlog,
        clock: &dyn Clock,
    ) -> Result<bool> {
        let (sent, wall, now) = (message.timestamp(), clock.wall(), clock.monotonic());
        // Whatever the clock has done since, the wait is no longer than the delay.
        let left = time_until(due, wall.max(sent));
        // If the clock has been set back, a later timestamp may show that the time has come.
        if left.is_zero()
            || (wall < sent && backlog.first_sent_since(place.queue, due)? > Some(place.offset))
        {
            return Ok(false);
        }
        let is_by_time_of_day = message.delay().is_none();
        if is_by_time_of_day {
            self.last_check.get_or_insert((wall, now));
        }
        let ends = self.steady(due, now + left);
        self.waiting.push(Reverse(Delayed { ends, due, place, key, is_by_time_of_day }));
        Ok(true)
    }

    /// Takes the message whose delay ends first, with its due time.
    pub fn pop_waiting(&mut self) -> Option<(Claim, SystemTime)> {
        self.waiting.pop().map(|Reverse(first)| (Claim::new(first.place, first.key), first.due))
    }

    pub fn add_due(&mut self, key: Key, place: Place, due: SystemTime, queue_end: Offset) {
        self.due.insert((place.queue, due, place.offset), (key, queue_end));
    }

    pub fn pop_due(&mut self) -> Option<(Key, Place)> {
        self.due.pop_first().map(|((queue, _, offset), (key, _))| (key, Place::new(queue, offset)))
    }

    /// Takes a message that fell due before the one at `next` was `sent`, or was appended.
    pub fn pop_before(&mut self, next: Place, sent: Option<SystemTime>) -> Option<(Key, Place)> {
        let mut all = self.due.range((next.queue, SystemTime::UNIX_EPOCH, Offset(0))..);
        let (&entry @ (queue, due, offset), &(key, end)) = all.next()?;
        let is_before = queue == next.queue && (end <= next.offset || Some(due) <= sent);
        is_before.then(|| self.due.remove(&entry)).map(|_| (key, Place::new(queue, offset)))
    }

    /// If the time of day has jumped ahead, brings forward the messages that wait for one.
    pub fn check_clock(&mut self, now: Instant, clock: &dyn Clock) {
        let last_check = self.last_check.take_if(|(_, then)| *then + CLOCK_CHECK <= now);
        let Some((wall_then, then)) = last_check else { return };
        let wall = clock.wall();
        if wall.duration_since(wall_then).is_ok_and(|passed| passed > now - then + MAX_DRIFT) {
            let mut waiting = mem::take(&mut self.waiting).into_vec();
            for Reverse(delayed) in waiting.iter_mut().filter(|entry| entry.0.is_by_time_of_day) {
                delayed.ends = delayed.ends.min(now + time_until(delayed.due, wall));
            }
            (self.waiting, self.revision) = (waiting.into(), self.revision + 1);
        }
        let still_matters = self.waiting.iter().any(|Reverse(delayed)| delayed.is_by_time_of_day);
        self.last_check = still_matters.then_some((wall, now));
    }

    pub fn forget_before(&mut self, floor: Place) {
        self.revision += 1;
        self.waiting.retain(|Reverse(it)| it.place.queue != floor.queue || it.place >= floor);
    }

    /// Returns `measured`, or the instant close to it that keeps `due` in step with earlier ones.
    fn steady(&mut self, due: SystemTime, measured: Instant) -> Instant {
        let derived = self.anchor.and_then(|(time, instant)| match due.duration_since(time) {
            Ok(later) => instant.checked_add(later),
            Err(earlier) => instant.checked_sub(earlier.duration()),
        });
        let is_close =
            |derived: &Instant| measured.max(*derived) - measured.min(*derived) < MAX_DRIFT;
        derived.filter(is_close).unwrap_or_else(|| self.anchor.insert((due, measured)).1)
    }
}

fn time_until(due: SystemTime, from: SystemTime) -> Duration {
    due.duration_since(from).unwrap_or_default().min(FOREVER)
}
