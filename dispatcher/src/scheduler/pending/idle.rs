//! Telling when a subscription has done what it can with the messages sent so far.

use std::time::Instant;

use ferrylog_storage::{Offset, QueueId, Result};

use super::Pending;
use super::gather::Limits;
use crate::scheduler::backlog::{Backlog, Place};
use crate::scheduler::calls::{CallState, Calls, Claim};
use crate::scheduler::outcome::Outcome;
use crate::types::{Idle, Order};

/// What a wait puts up with being left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitUntil {
    /// Messages may be left that are held or on a timer.
    Idle,
    /// Only messages that dead letters hold may be left.
    Drained,
}

/// A wait for the messages that had been sent when it began, and for redriven letters.
#[derive(Debug, Clone)]
pub(crate) struct Wait {
    /// Where each queue ended when the wait began.
    ends: Vec<Offset>,
    pub until: WaitUntil,
    /// A wait is looked at after every step, and must not search a long list each time.
    last_obstacle: Option<Obstacle>,
    /// That holds while the delays have this revision. A lost one may be all that it held up.
    revision: u64,
    /// The slot of the call that it last waited for. Thousands may be awaiting their commit.
    last_slot: usize,
}

/// An awaited message in one of the lists that can be long.
#[derive(Debug, Clone, Copy)]
enum Obstacle {
    /// The message is still ready until so many have been taken.
    Ready(u64),
    Retry(Instant, Place),
    /// The message's delay ends at this time.
    Delay(Instant),
}

impl Wait {
    pub fn new(ends: Vec<Offset>, until: WaitUntil) -> Self {
        Self { ends, until, last_obstacle: None, revision: 0, last_slot: 0 }
    }

    #[inline]
    pub fn covers(&self, place: Place) -> bool {
        place.is_letter || place.offset < self.ends[place.queue.index()]
    }

    /// When to look again, whatever else happens. A delay that ends in a held queue sets no timer.
    pub fn next_look(&self) -> Option<Instant> {
        if let Some(Obstacle::Delay(ends)) = self.last_obstacle { Some(ends) } else { None }
    }

    fn ends(&self) -> impl Iterator<Item = Place> {
        (0..).map(QueueId).zip(&self.ends).map(|(queue, &end)| Place::new(queue, end))
    }

    fn lasts_until(&self, time: Instant, now: Instant) -> bool {
        self.until == WaitUntil::Drained || time <= now
    }

    /// Whether the wait is for this message, or for a delayed one that has fallen due behind it.
    #[inline]
    fn awaits(&self, Claim { place, key, .. }: Claim, of: &Pending<impl Backlog>) -> bool {
        let end = Place::new(place.queue, self.ends[place.queue.index()]);
        self.covers(place)
            || key.is_some_and(|key| of.keys.beside(key).any(|at| self.covers(at)))
            || (of.keys.order() == Order::Queue && of.delays.has_due_before(end))
    }

    #[inline]
    pub fn awaits_call(&mut self, calls: &Calls, of: &Pending<impl Backlog>) -> bool {
        let found = calls.find_slot_from(self.last_slot, |call, lease| {
            let is_overdue = call.state == CallState::Cancelled && !lease.has_effect;
            let keeps_waiting =
                || lease.claim.key.is_some() || matches!(lease.outcome, Outcome::Retry(_));
            self.awaits(lease.claim, of)
                && (!is_overdue || (self.until == WaitUntil::Drained && keeps_waiting()))
        });
        found.inspect(|&slot| self.last_slot = slot).is_some()
    }

    pub fn awaits_start(&mut self, of: &Pending<impl Backlog>, by: Limits, now: Instant) -> bool {
        // The limit on messages may leave room for none but those that are retried.
        let takes_new = self.until == WaitUntil::Drained || of.takes_new(by);
        if self.revision != of.delays.revision() {
            (self.last_obstacle, self.revision) = (None, of.delays.revision());
        }
        self.last_obstacle = self.last_obstacle.filter(|&obstacle| match obstacle {
            Obstacle::Ready(until) => takes_new && of.taken_from_ready <= until,
            Obstacle::Retry(due, place) => of.retries.contains(due, place),
            Obstacle::Delay(ends) => now < ends,
        });
        if self.last_obstacle.is_some()
            || of.batch.leases().any(|lease| self.awaits(lease.claim, of))
            || (takes_new
                && (of.has_letters_to_read(by)
                    || !of.ready_letters.is_empty()
                    || of.has_delay_to_end()
                    || self.awaits_reading(of, by, now)))
        {
            return true;
        }
        let mut ready = of.ready.iter().filter(|_| takes_new);
        self.last_obstacle = match ready.position(|&claim| self.awaits(claim, of)) {
            Some(ahead) => Some(Obstacle::Ready(of.taken_from_ready + ahead as u64)),
            None => self.find_timer(of, now),
        };
        self.last_obstacle.is_some()
    }

    fn awaits_reading(&self, of: &Pending<impl Backlog>, by: Limits, now: Instant) -> bool {
        // At its limit the scheduler reads on only once something that it tracks has cleared.
        let will_read = of.tracked() < by.max_tracked
            || of.is_under_way(by)
            || of.retries.next_due().is_some_and(|time| self.lasts_until(time, now));
        // Delayed messages that have fallen due wait for the reading too.
        let mut unread = self.ends().filter(|&end| {
            of.backlog.unread_from(end.queue) < end.offset || of.delays.has_due_before(end)
        });
        will_read && unread.any(|end| !of.is_blocked(end.queue))
    }

    fn find_timer(&self, of: &Pending<impl Backlog>, now: Instant) -> Option<Obstacle> {
        let mut retries = of.retries.iter().take_while(|&(due, _)| self.lasts_until(due, now));
        if let Some((due, claim)) = retries.find(|&(_, claim)| self.awaits(claim, of)) {
            return Some(Obstacle::Retry(due, claim.place));
        }
        let find_end = || of.delays.find_end(&self.ends, now, &of.backlog);
        (self.until == WaitUntil::Drained).then(find_end)?.map(Obstacle::Delay)
    }

    pub fn what_is_left(&self, calls: &Calls, of: &Pending<impl Backlog>) -> Result<Idle> {
        let pending = self.ends().map(|end| of.backlog.pending_before(end)).sum::<Result<u64>>()?;
        let failed = calls.leases().filter(|(_, lease)| matches!(lease.outcome, Outcome::Retry(_)));
        let behind_calls = failed.filter(|(_, lease)| self.covers(lease.claim.place));
        // There may be many timers, and rarely is one for a later message.
        let has_read_later = self.ends().any(|end| of.backlog.unread_from(end.queue) > end.offset);
        let on_timers = match has_read_later {
            true => of.retries.iter().filter(|(_, claim)| self.covers(claim.place)).count(),
            false => of.retries.len(),
        };
        let retrying = (on_timers + behind_calls.count()) as u64;
        let delayed = of.delays.count_waiting(&self.ends, &of.backlog)?;
        let held = (pending + of.letters.len() as u64).saturating_sub(retrying + delayed);
        Ok(Idle { retrying, delayed, held })
    }
}
