//! Telling when a subscription has done what it can with the messages sent so far.

use super::leases::{CallState, Fate};
use super::{Backlog, Place, Scheduler};
use crate::{Offset, QueueId, Result};

/// What was left when there was nothing more to do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Idle {
    /// Messages that wait for another attempt.
    pub retrying: u64,
    /// Messages that wait behind a retry, a dead letter or a pause.
    pub held: u64,
}

/// What a wait puts up with being left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Anything that is held or on a timer.
    Idle,
    /// Only what dead letters hold.
    Drained,
}

impl<B: Backlog> Scheduler<B> {
    /// What is left, if nothing is to be done for the messages before `ends`, which has an offset
    /// for each queue.
    #[inline]
    pub fn idle(&self, ends: &[Offset], patience: Patience) -> Option<Result<Idle>> {
        if self.reporting.is_some() || self.backlog.may_have_losses() {
            return None;
        }
        let counts = |place: &Place| place.offset < ends[place.queue.index()];
        let unread = || {
            let queues = (0..).map(QueueId).zip(ends);
            queues.map(|(queue, &end)| (queue, end - self.backlog.unread_from(queue)))
        };
        let is_busy = self.leases.iter().any(|(_, lease)| {
            let is_parked = lease.call == CallState::Cancelled && !lease.is_being_filed;
            // With no key to release, a call that hangs keeps nothing waiting.
            counts(&lease.place)
                && !(is_parked && (patience == Patience::Idle || lease.key.is_none()))
        });
        if is_busy {
            return None;
        }
        if !(patience == Patience::Idle && self.is_paused()) {
            let now = self.clock.monotonic();
            let mut awaited_timers = self
                .timers
                .keys()
                .take_while(|(due, _)| patience == Patience::Drained || *due <= now);
            // At its limit the scheduler reads on only once something that it tracks has cleared.
            let is_stuck = !self.can_track_more()
                && self.leases.len() + self.ready.len() == 0
                && awaited_timers.clone().next().is_none();
            if self.ready.iter().any(|(place, _)| counts(place))
                || awaited_timers.any(|(_, place)| counts(place))
                || (!is_stuck && unread().any(|(queue, left)| left > 0 && !self.keys.blocks(queue)))
            {
                return None;
            }
        }
        // Asked second: a drop that has changed the counts is known by then.
        Some(self.what_is_left(ends)).filter(|_| !self.backlog.is_losing())
    }

    fn what_is_left(&self, ends: &[Offset]) -> Result<Idle> {
        let ends = || (0..).map(QueueId).zip(ends).map(|(queue, &offset)| Place { queue, offset });
        let pending = ends().map(|end| self.backlog.pending_before(end)).sum::<Result<u64>>()?;
        let awaits_its_call = || {
            let leases = self.leases.iter().map(|(_, lease)| lease);
            leases
                .filter(|lease| lease.key.is_some() && matches!(lease.fate, Fate::Retry { .. }))
                .map(|lease| lease.place)
        };
        let mut retrying = (self.timers.len() + awaits_its_call().count()) as u64;
        // There may be many timers, and rarely is one for a later message.
        if ends().any(|end| self.backlog.unread_from(end.queue) > end.offset) {
            let ends: Vec<Place> = ends().collect();
            let places = self.timers.keys().map(|&(_, place)| place).chain(awaits_its_call());
            retrying -= places.filter(|place| *place >= ends[place.queue.index()]).count() as u64;
        }
        Ok(Idle { retrying, held: pending.saturating_sub(retrying) })
    }
}
