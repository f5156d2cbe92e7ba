//! Choosing the next message to try.

use std::time::Instant;

use ferrylog_storage::{Status, Tries};

use super::keys::Key;
use super::leases::{CallState, Lease};
use super::{Backlog, Call, Outage, Place, Scheduler, Work, is_settled, tries_so_far};
use crate::{Order, Result};

/// Reading past finished and blocked messages yields after this many, so outcomes get through.
const MAX_SKIPS: usize = 1024;

#[derive(Clone, Copy)]
enum Source {
    Timers,
    Ready,
    Unread,
}

const SOURCES: [Source; 3] = [Source::Timers, Source::Ready, Source::Unread];

impl<B: Backlog> Scheduler<B> {
    /// `None` if there is nothing to do before an outcome, an append or [`Self::next_alarm`].
    #[inline]
    pub fn next_work(&mut self) -> Result<Option<Work<B>>> {
        for _ in 0..MAX_SKIPS {
            if self.backlog.may_have_losses() {
                self.follow_losses()?;
            }
            if let Some(chore) = self.chores.pop_front() {
                return Ok(Some(chore));
            }
            let Some(turn) = self.next_turn() else { return Ok(None) };
            self.turn = turn + 1;
            let call = match SOURCES[turn] {
                Source::Timers => self.take_due()?,
                Source::Ready => self.take_ready()?,
                Source::Unread => self.take_unread()?,
            };
            if let Some(call) = call {
                return Ok(Some(Work::Call(call)));
            }
        }
        Ok(Some(Work::Yield))
    }

    /// Whether another worker would find something to do.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.chores.is_empty() || self.next_turn().is_some()
    }

    /// When [`Self::expire`] and [`Self::next_work`] should be called, whatever else happens.
    #[inline]
    pub fn next_alarm(&self) -> Option<Instant> {
        // With no room for a call, the worker that makes room will look at the timers.
        let wake = self
            .has_room()
            .then(|| {
                let due = self.timers.first_key_value().map(|(&(due, _), _)| due);
                let Some(Outage { next_probe, .. }) = self.outage else { return due };
                // The message that began the pause may be lost, and any other will do as the probe.
                if self.fresh_sources() != (false, false) {
                    Some(next_probe)
                } else {
                    due.map(|due| due.max(next_probe))
                }
            })
            .flatten();
        match (wake, self.earliest_deadline) {
            (Some(wake), Some(deadline)) => Some(wake.min(deadline)),
            (wake, deadline) => wake.or(deadline),
        }
    }

    #[inline]
    fn next_turn(&self) -> Option<usize> {
        if !self.has_room() || self.is_paused() {
            return None;
        }
        let (has_ready, has_unread) = self.fresh_sources();
        // Slow failures would otherwise come to fill every worker.
        let may_retry =
            !(has_ready || has_unread) || self.running_retries < (self.policy.workers / 2).max(1);
        let is_due =
            |(&(due, _), _): (&(Instant, Place), &Option<Key>)| due <= self.clock.monotonic();
        (0..SOURCES.len()).map(|step| (self.turn + step) % SOURCES.len()).find(
            |&turn| match SOURCES[turn] {
                Source::Timers => may_retry && self.timers.first_key_value().is_some_and(is_due),
                Source::Ready => has_ready,
                Source::Unread => has_unread,
            },
        )
    }

    /// Whether a ready message may be taken up, and whether an unread one may.
    #[inline]
    fn fresh_sources(&self) -> (bool, bool) {
        // Under a limit, a message on a timer has been taken up already.
        let may_take_new = self.is_below_limit(self.leases.len() + self.timers.len());
        (
            may_take_new && !self.ready.is_empty(),
            may_take_new && self.can_track_more() && self.backlog.has_unread(),
        )
    }

    #[inline]
    fn has_room(&self) -> bool {
        let workers = self.policy.workers;
        !self.stopped
            && self.running < if self.outage.is_some() { 1 } else { workers }
            && self.leases.len() < workers + self.policy.stand_ins.unwrap_or(workers)
            && self.is_below_limit(self.leases.len())
    }

    #[inline]
    fn is_below_limit(&self, taken_up: usize) -> bool {
        self.policy.limit.is_none_or(|limit| self.finished + (taken_up as u64) < limit)
    }

    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.outage.is_some_and(|outage| self.clock.monotonic() < outage.next_probe)
    }

    #[inline]
    pub fn can_track_more(&self) -> bool {
        self.keys.len() + self.timers.len() < self.policy.max_tracked
    }

    fn take_due(&mut self) -> Result<Option<Call<B::Message>>> {
        let Some(((_, place), key)) = self.timers.pop_first() else { return Ok(None) };
        let Some(message) = self.backlog.fetch(place)? else {
            return self.release(key, place.queue).map(|()| None);
        };
        let tries = tries_so_far(self.backlog.status(place)?);
        let call = self.start(place, message, key, tries)?;
        if let Some(lease) = self.leases.get_mut(call.token) {
            lease.is_retry = true;
            self.running_retries += 1;
        }
        Ok(Some(call))
    }

    fn take_ready(&mut self) -> Result<Option<Call<B::Message>>> {
        let Some((place, key)) = self.ready.pop_front() else { return Ok(None) };
        let Some(message) = self.backlog.fetch(place)? else {
            return self.release(Some(key), place.queue).map(|()| None);
        };
        let status = self.backlog.status(place)?;
        self.take_up(place, message, Some(key), status)
    }

    #[inline]
    fn take_unread(&mut self) -> Result<Option<Call<B::Message>>> {
        let Some((place, message)) = self.backlog.next_unread()? else { return Ok(None) };
        let status = self.backlog.status(place)?;
        if is_settled(status) || self.policy.order != Order::Queue {
            self.backlog.read_on(place.queue);
        }
        if is_settled(status) {
            return Ok(None);
        }
        let key = self.keys.of(place.queue, B::key(&message));
        match key {
            Some(key) if !self.keys.acquire(key, place, &mut self.backlog)? => Ok(None),
            _ => self.take_up(place, message, key, status),
        }
    }

    /// Carries on with a message that has its key, from wherever an earlier run left it.
    #[inline]
    fn take_up(
        &mut self,
        place: Place,
        message: B::Message,
        key: Option<Key>,
        status: Status,
    ) -> Result<Option<Call<B::Message>>> {
        match status {
            Status::Retry(_, due) => {
                let due = self.clock.monotonic() + due.remaining(self.clock.wall());
                self.timers.insert((due, place), key);
                Ok(None)
            }
            // It was lost just now.
            Status::Done => self.release(key, place.queue).map(|()| None),
            _ => self.start(place, message, key, tries_so_far(status)).map(Some),
        }
    }

    #[inline]
    fn start(
        &mut self,
        place: Place,
        message: B::Message,
        key: Option<Key>,
        tries: Tries,
    ) -> Result<Call<B::Message>> {
        self.backlog.set_status(place, Status::InFlight(tries))?;
        // Read last, so that waiting for the disk comes out of no handler's time.
        let deadline = self.clock.monotonic() + self.policy.timeout;
        let call = CallState::Running { deadline };
        let lease =
            Lease { is_probe: self.outage.is_some(), ..Lease::new(place, key, tries, call) };
        let attempt = lease.attempt();
        self.running += 1;
        self.earliest_deadline =
            Some(self.earliest_deadline.map_or(deadline, |other| other.min(deadline)));
        Ok(Call {
            token: self.leases.insert(lease),
            queue: place.queue,
            message,
            attempt,
            deadline,
        })
    }
}
