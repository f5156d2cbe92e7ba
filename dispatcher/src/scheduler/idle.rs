//! Telling when a subscription has done what it can with the messages sent so far.

use std::iter::Sum;

use super::calls::{CallState, Fate};
use super::{Backlog, Place, Scheduler};
use crate::{Offset, QueueId, Result};

/// What was left when there was nothing more to do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Idle {
    /// Messages that wait for another attempt.
    pub retrying: u64,
    /// Messages that were sent with a delay, and are not due yet.
    pub delayed: u64,
    /// Messages that wait behind a retry, a dead letter or a pause.
    pub held: u64,
}

impl Sum for Idle {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |total, one| Self {
            retrying: total.retrying + one.retrying,
            delayed: total.delayed + one.delayed,
            held: total.held + one.held,
        })
    }
}

/// What a wait puts up with being left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Anything that is held or on a timer.
    Idle,
    /// Only what dead letters hold.
    Drained,
}

/// Whether a wait for the messages before `ends` is for this one.
#[inline]
fn is_awaited(place: Place, ends: &[Offset]) -> bool {
    place.is_letter || place.offset < ends[place.queue.index()]
}

impl<B: Backlog> Scheduler<B> {
    /// What is left, if nothing is to be done for the messages before `ends`, which has an offset
    /// for each queue.
    #[inline]
    pub fn idle(&self, ends: &[Offset], patience: Patience) -> Option<Result<Idle>> {
        let is_busy = self.calls.leases().any(|(call, lease)| {
            let is_parked = call.state == CallState::Cancelled && !lease.is_being_filed;
            // With no key to release, a call that hangs keeps nothing waiting.
            is_awaited(lease.turn.place, ends)
                && !(is_parked && (patience == Patience::Idle || lease.turn.key.is_none()))
        });
        if is_busy || !self.has_nothing_to_start(ends, patience) {
            return None;
        }
        // Asked second: a drop that has changed the counts is known by then.
        Some(self.what_is_left(ends)).filter(|_| !self.backlog.is_losing())
    }

    fn has_nothing_to_start(&self, ends: &[Offset], patience: Patience) -> bool {
        let now = self.clock.monotonic();
        let is_sweep_due =
            self.letters.is_sweeping || self.letters.next_sweep.is_some_and(|at| at <= now);
        if self.reporting.is_some() || self.backlog.may_have_changes() || is_sweep_due {
            return false;
        }
        let is_paused =
            self.pace.is_paused || self.pace.outage.is_some_and(|outage| now < outage.next_probe);
        if is_paused && patience == Patience::Idle {
            return true;
        }
        let is_in_time = |at| patience == Patience::Drained || at <= now;
        let mut retries =
            self.timers.keys().take_while(|(due, _)| is_in_time(*due)).map(|&(_, place)| place);
        let has_delay = self.delays.next_end().is_some_and(is_in_time);
        // At its limit the scheduler reads on only once something that it tracks has cleared.
        let is_stuck = !self.can_track_more()
            && self.calls.len() + self.ready.len() + self.staging.len() == 0
            && retries.clone().next().is_none()
            && !has_delay;
        let has_unread = || {
            let mut queues = (0..).map(QueueId).zip(ends);
            queues.any(|(queue, &end)| {
                self.backlog.unread_from(queue) < end && !self.is_blocked(queue)
            })
        };
        let mut turns = self.staging.turns().chain(self.ready.iter().copied());
        !(turns.any(|turn| is_awaited(turn.place, ends))
            || (!is_stuck && has_unread())
            || retries.any(|place| is_awaited(place, ends))
            || self.has_letters_to_read()
            || self.has_delay_to_end()
            || self
                .delays
                .due()
                .any(|place| is_awaited(place, ends) && !self.is_blocked(place.queue))
            || (patience == Patience::Drained
                && self.delays.waiting().any(|place| is_awaited(place, ends))))
    }

    fn what_is_left(&self, ends: &[Offset]) -> Result<Idle> {
        let end_places =
            || (0..).map(QueueId).zip(ends).map(|(queue, &end)| Place::new(queue, end));
        let pending =
            end_places().map(|end| self.backlog.pending_before(end)).sum::<Result<u64>>()?;
        let leases = self.calls.leases().map(|(_, lease)| lease);
        let awaiting_their_calls: Vec<Place> = leases
            .filter(|lease| lease.turn.key.is_some() && matches!(lease.fate, Fate::Retry { .. }))
            .map(|lease| lease.turn.place)
            .collect();
        // There may be many timers, and rarely is one for a later message.
        let has_read_later =
            end_places().any(|end| self.backlog.unread_from(end.queue) > end.offset);
        let count = |places: &mut dyn ExactSizeIterator<Item = Place>| match has_read_later {
            true => places.filter(|&place| is_awaited(place, ends)).count() as u64,
            false => places.len() as u64,
        };
        let retrying = count(&mut self.timers.keys().map(|&(_, place)| place))
            + count(&mut awaiting_their_calls.into_iter());
        let delayed = count(&mut self.delays.waiting());
        let held = (pending + self.letters.taken.len() as u64).saturating_sub(retrying + delayed);
        Ok(Idle { retrying, delayed, held })
    }
}
