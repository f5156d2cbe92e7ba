//! Telling when a subscription has done what it can with the messages sent so far.

use std::time::Instant;

use ferrylog_storage::{Offset, QueueId, Result};

use super::Scheduler;
use super::backlog::{Backlog, Place};
use super::calls::{CallState, Fate};
use super::key_hash::Key;
use crate::types::Idle;

/// What a wait puts up with being left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Anything that is held or on a timer.
    Idle,
    /// Only what dead letters hold.
    Drained,
}

/// A wait for the messages that had been sent when it began, and for redriven letters.
#[derive(Debug, Clone)]
pub(crate) struct Wait {
    /// Each queue's end at that time.
    ends: Vec<Offset>,
    patience: Patience,
    /// It is looked at after every step, and must not search a long list each time.
    last_obstacle: Option<Obstacle>,
}

/// An awaited message in one of the lists that can be long.
#[derive(Debug, Clone, Copy)]
enum Obstacle {
    /// It is still ready until so many have been taken.
    Ready(u64),
    Retry(Instant, Place),
    Delay {
        ends: Instant,
        revision: u64,
    },
}

impl Wait {
    pub fn new(ends: Vec<Offset>, patience: Patience) -> Self {
        Self { ends, patience, last_obstacle: None }
    }

    #[inline]
    pub fn covers(&self, place: Place) -> bool {
        place.is_letter || place.offset < self.ends[place.queue.index()]
    }

    fn ends(&self) -> impl Iterator<Item = Place> {
        (0..).map(QueueId).zip(&self.ends).map(|(queue, &end)| Place::new(queue, end))
    }

    fn lasts_until(&self, time: Instant, now: Instant) -> bool {
        self.patience == Patience::Drained || time <= now
    }
}

impl<B: Backlog> Scheduler<B> {
    /// What is left, if the wait is over.
    #[inline]
    pub fn idle(&self, wait: &mut Wait) -> Option<Result<Idle>> {
        if self.has_awaited_call(wait) || self.has_more_to_start(wait) {
            return None;
        }
        // Asked second: a drop that has changed the counts is known by then.
        Some(self.what_is_left(wait)).filter(|_| !self.backlog.is_losing())
    }

    /// Whether the wait is for this message, or for a delayed one that has fallen due behind it.
    #[inline]
    fn is_awaited(&self, wait: &Wait, place: Place, key: Option<Key>) -> bool {
        wait.covers(place)
            || key.is_some_and(|key| self.keys.beside(key).any(|other| wait.covers(other)))
    }

    #[inline]
    fn has_awaited_call(&self, wait: &Wait) -> bool {
        self.calls.leases().any(|(call, lease)| {
            let is_overdue = call.state == CallState::Cancelled && !lease.is_being_filed;
            let keeps_waiting =
                || lease.turn.key.is_some() || matches!(lease.fate, Fate::Retry { .. });
            self.is_awaited(wait, lease.turn.place, lease.turn.key)
                && (!is_overdue || (wait.patience == Patience::Drained && keeps_waiting()))
        })
    }

    fn has_more_to_start(&self, wait: &mut Wait) -> bool {
        let now = self.clock.monotonic();
        let is_sweep_due =
            self.letters.is_sweeping || self.letters.next_sweep.is_some_and(|at| at <= now);
        if self.reporting.is_some() || self.backlog.may_have_changes() || is_sweep_due {
            return true;
        }
        let is_paused =
            self.pace.is_paused || self.pace.outage.is_some_and(|outage| now < outage.next_probe);
        if is_paused && wait.patience == Patience::Idle {
            return false;
        }
        // The limit on messages may leave room for none but those that are retried.
        let takes_new =
            wait.patience == Patience::Drained || self.is_below_limit(self.timers.len());
        wait.last_obstacle =
            wait.last_obstacle.filter(|&obstacle| self.is_still_there(obstacle, takes_new, now));
        if wait.last_obstacle.is_some()
            || self.staging.turns().any(|turn| self.is_awaited(wait, turn.place, turn.key))
            || (takes_new
                && (self.has_letters_to_read()
                    || !self.letters.ready.is_empty()
                    || self.has_delay_to_end()
                    || self.has_to_read_for(wait, now)))
        {
            return true;
        }
        wait.last_obstacle = self.find_obstacle(wait, takes_new, now);
        wait.last_obstacle.is_some()
    }

    fn has_to_read_for(&self, wait: &Wait, now: Instant) -> bool {
        let next_timers = [self.timers.keys().next().map(|&(due, _)| due), self.delays.next_end()];
        // At its limit the scheduler reads on only once something that it tracks has cleared.
        let will_read = self.can_track_more()
            || self.calls.len() + self.ready.len() + self.staging.len() > 0
            || next_timers.into_iter().flatten().any(|time| wait.lasts_until(time, now));
        let unread = wait.ends().filter(|end| self.backlog.unread_from(end.queue) < end.offset);
        // Those that have fallen due wait for the reading too.
        let mut places = unread.chain(self.delays.due().filter(|&place| wait.covers(place)));
        will_read && places.any(|place| !self.is_blocked(place.queue))
    }

    fn find_obstacle(&self, wait: &Wait, takes_new: bool, now: Instant) -> Option<Obstacle> {
        let mut ready = self.ready.iter().filter(|_| takes_new);
        if let Some(ahead) = ready.position(|turn| self.is_awaited(wait, turn.place, turn.key)) {
            return Some(Obstacle::Ready(self.taken_from_ready + ahead as u64));
        }
        let mut retries =
            self.timers.iter().take_while(|((due, _), _)| wait.lasts_until(*due, now));
        if let Some((&(due, place), _)) =
            retries.find(|((_, place), (key, _))| self.is_awaited(wait, *place, *key))
        {
            return Some(Obstacle::Retry(due, place));
        }
        let mut delays = (wait.patience == Patience::Drained).then(|| self.delays.waiting())?;
        let (_, ends) = delays.find(|&(place, _)| wait.covers(place))?;
        Some(Obstacle::Delay { ends, revision: self.delays.revision })
    }

    fn is_still_there(&self, obstacle: Obstacle, takes_new: bool, now: Instant) -> bool {
        match obstacle {
            Obstacle::Ready(until) => takes_new && self.taken_from_ready <= until,
            Obstacle::Retry(due, place) => self.timers.contains_key(&(due, place)),
            Obstacle::Delay { ends, revision } => now < ends && revision == self.delays.revision,
        }
    }

    fn what_is_left(&self, wait: &Wait) -> Result<Idle> {
        let pending =
            wait.ends().map(|end| self.backlog.pending_before(end)).sum::<Result<u64>>()?;
        let leases = self.calls.leases().map(|(_, lease)| lease);
        let behind_calls = leases.filter(|lease| {
            matches!(lease.fate, Fate::Retry { .. }) && wait.covers(lease.turn.place)
        });
        // There may be many timers, and rarely is one for a later message.
        let has_read_later =
            wait.ends().any(|end| self.backlog.unread_from(end.queue) > end.offset);
        let count = |places: &mut dyn ExactSizeIterator<Item = Place>| match has_read_later {
            true => places.filter(|&place| wait.covers(place)).count() as u64,
            false => places.len() as u64,
        };
        let retrying =
            count(&mut self.timers.keys().map(|&(_, place)| place)) + behind_calls.count() as u64;
        let delayed = count(&mut self.delays.waiting().map(|(place, _)| place));
        let held = (pending + self.letters.taken.len() as u64).saturating_sub(retrying + delayed);
        Ok(Idle { retrying, delayed, held })
    }
}
