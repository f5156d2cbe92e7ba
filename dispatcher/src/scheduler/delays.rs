//! Messages that were sent with a delay.
//!
//! Once one is due, it joins its key's order ahead of all that was sent later, and behind all that
//! was sent before. Timestamps decide that, so it is the same place however far behind the group
//! is, and after a restart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::{Offset, QueueId, Result, Status};

use super::backlog::{Backlog, Envelope, Place};
use super::key_hash::Key;
use super::{Scheduler, Turn};
use crate::runtime::FOREVER;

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
pub(super) struct Delays {
    waiting: BinaryHeap<Reverse<Delayed>>,
    /// Those that are due, and wait for the messages sent before that to be read. With each is its
    /// queue's end at the time, in case the clock was set back and no later timestamp comes.
    due: BTreeMap<(QueueId, SystemTime, Offset), (Key, Offset)>,
    /// One moment on both clocks. Reading them anew for each message would shuffle those that are
    /// due together.
    anchor: Option<(SystemTime, Instant)>,
    /// What the clocks said when they were last compared, if any message waits for a time of day.
    last_check: Option<(SystemTime, Instant)>,
    /// Counts the changes to `waiting` other than by time passing and by new messages.
    pub revision: u64,
}

impl Delays {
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

    /// With when each ends.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = (Place, Instant)> {
        self.waiting.iter().map(|Reverse(delayed)| (delayed.place, delayed.ends))
    }

    pub fn due(&self) -> impl Iterator<Item = Place> {
        self.due.keys().map(|&(queue, _, offset)| Place::new(queue, offset))
    }

    /// If the time of day has jumped ahead, brings forward the messages that wait for one.
    pub fn check_clock(&mut self, wall: SystemTime, now: Instant) {
        let Some((wall_then, then)) =
            self.last_check.take_if(|(_, then)| *then + CLOCK_CHECK <= now)
        else {
            return;
        };
        if wall.duration_since(wall_then).is_ok_and(|passed| passed > now - then + MAX_DRIFT) {
            let mut waiting = std::mem::take(&mut self.waiting).into_vec();
            for Reverse(delayed) in
                waiting.iter_mut().filter(|Reverse(delayed)| delayed.is_by_time_of_day)
            {
                delayed.ends = delayed
                    .ends
                    .min(now + delayed.due.duration_since(wall).unwrap_or_default().min(FOREVER));
            }
            (self.waiting, self.revision) = (waiting.into(), self.revision + 1);
        }
        let still_matters = self.waiting.iter().any(|Reverse(delayed)| delayed.is_by_time_of_day);
        self.last_check = still_matters.then_some((wall, now));
    }

    pub fn forget_before(&mut self, floor: Place) {
        self.revision += 1;
        self.waiting
            .retain(|Reverse(Delayed { place, .. })| place.queue != floor.queue || *place >= floor);
    }

    /// `measured`, or the instant close to it that keeps `due` in step with earlier ones.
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

impl<B: Backlog> Scheduler<B> {
    pub(super) fn delay(
        &mut self,
        turn: Turn,
        message: &B::Message,
        due: SystemTime,
        status: Status,
    ) -> Result<()> {
        let (Turn { place, key, .. }, sent) = (turn, message.sent());
        let (wall, now) = (self.clock.wall(), self.clock.monotonic());
        let delayed = Delayed {
            ends: now,
            due,
            place,
            key,
            is_by_time_of_day: message.is_due_by_time_of_day(),
        };
        // Whatever the clock has done since, the wait is no longer than the delay.
        let left = due.duration_since(wall.max(sent)).unwrap_or_default();
        // If it has been set back, an attempt or a later timestamp may show that the time has come.
        let is_later = |first: Offset| first > place.offset;
        if left.is_zero()
            || status != Status::NEW
            || (wall < sent
                && self.backlog.first_sent_since(place.queue, due)?.is_some_and(is_later))
        {
            self.end_delay(delayed);
            return Ok(());
        }
        if delayed.is_by_time_of_day {
            self.delays.last_check.get_or_insert((wall, now));
        }
        let ends = self.delays.steady(due, now + left.min(FOREVER));
        self.delays.waiting.push(Reverse(Delayed { ends, ..delayed }));
        Ok(())
    }

    #[inline(always)]
    pub(super) fn has_delay_to_end(&self) -> bool {
        self.delays.next_end().is_some_and(|end| end <= self.clock.monotonic())
            || self.is_stuck_with_due()
    }

    /// Whether messages that are due wait for a reading that they themselves hold up.
    #[inline]
    pub(super) fn is_stuck_with_due(&self) -> bool {
        self.delays.has_due() && !self.can_track_more()
    }

    pub(super) fn end_next_delay(&mut self) {
        if let Some(&first) = self.delays.due.keys().next().filter(|_| self.is_stuck_with_due()) {
            self.join(first, self.backlog.unread_from(first.0));
        } else if let Some(Reverse(delayed)) = self.delays.waiting.pop() {
            self.end_delay(delayed);
            self.join_due_before(delayed.place.queue, None);
        }
    }

    fn end_delay(&mut self, Delayed { due, place, key, .. }: Delayed) {
        match key {
            Some(key) => {
                let end = self.backlog.end(place.queue);
                self.delays.due.insert((place.queue, due, place.offset), (key, end));
            }
            None => self.ready.push_back(Turn::new(place, None)),
        }
    }

    /// Lets in the messages of `queue` that fell due before `next` was sent, or, without one,
    /// before whatever is unread.
    #[inline]
    pub(super) fn join_due_before(&mut self, queue: QueueId, next: Option<&B::Message>) {
        if self.delays.has_due() {
            self.join_some_before(queue, next);
        }
    }

    fn join_some_before(&mut self, queue: QueueId, next: Option<&B::Message>) {
        loop {
            let offset = next.map_or_else(|| self.backlog.unread_from(queue), Envelope::offset);
            let mut all = self.delays.due.range((queue, SystemTime::UNIX_EPOCH, Offset(0))..);
            let first = all.next().filter(|&(&(due_in, due, _), &(_, end))| {
                due_in == queue && (end <= offset || next.is_some_and(|next| due <= next.sent()))
            });
            let Some((&first, _)) = first else { return };
            self.join(first, offset);
        }
    }

    fn join(&mut self, entry: (QueueId, SystemTime, Offset), next: Offset) {
        let place = Place::new(entry.0, entry.2);
        if let Some((key, _)) = self.delays.due.remove(&entry)
            && self.keys.acquire_before(next, key, place)
        {
            self.ready.push_back(Turn::new(place, Some(key)));
        }
    }
}
