//! What follows when a call returns or times out.

use std::time::{Duration, Instant};

use ferrylog_storage::{Due, Status};

use super::leases::{CallState, Fate, Lease};
use super::{Backlog, Outage, Scheduler, Setback, Token, Work};
use crate::failure::FailureKind;
use crate::{Failure, Next, Offset, OnDead, Result};

/// Probes cost no attempts, so with no backoff nothing else would bound them.
const MIN_PAUSE: Duration = Duration::from_millis(50);

impl<B: Backlog> Scheduler<B> {
    /// Takes a handler's answer. A stale token, or a second answer, is ignored.
    #[inline]
    pub fn returned(&mut self, token: Token, outcome: Result<(), Failure>) -> Result<()> {
        let Some(lease) = self.leases.get_mut(token) else { return Ok(()) };
        let was_running = match lease.call {
            CallState::Running { .. } => true,
            CallState::Cancelled => false,
            CallState::Succeeded | CallState::Failed => return Ok(()),
        };
        lease.call = if outcome.is_ok() { CallState::Succeeded } else { CallState::Failed };
        // A cancelled call's failure has been dealt with already.
        if was_running {
            self.running -= 1;
            self.running_retries -= usize::from(lease.is_retry);
            let is_unavailable =
                matches!(outcome, Err(Failure { kind: FailureKind::Unavailable, .. }));
            if lease.is_probe && !is_unavailable {
                self.outage = None;
            }
            if let Err(failure) = outcome {
                self.fail(token, failure)?;
            }
        }
        self.end_if_complete(token)
    }

    /// Whether [`Self::expire`] may have something to do.
    pub fn may_have_expired(&self, now: Instant) -> bool {
        self.earliest_deadline.is_some_and(|earliest| earliest <= now)
    }

    /// Counts the calls that are past their deadline as failed, and cancels them.
    pub fn expire(&mut self, now: Instant) -> Result<()> {
        let (late, on_time): (Vec<_>, Vec<_>) =
            self.leases.running().partition(|&(_, deadline)| deadline <= now);
        self.earliest_deadline = on_time.into_iter().map(|(_, deadline)| deadline).min();
        // All are cancelled before any status is written, which can fail.
        late.iter().for_each(|&(token, _)| self.cancel(token));
        let timed_out = Failure::from(format_args!("timed out after {:?}", self.policy.timeout));
        late.into_iter().try_for_each(|(token, _)| self.fail(token, timed_out.clone()))
    }

    /// Cancels the calls that are running, at no cost to their messages.
    pub fn abandon(&mut self) -> Result<()> {
        let running: Vec<Token> = self.leases.running().map(|(token, _)| token).collect();
        running.iter().for_each(|&token| self.cancel(token));
        running.into_iter().try_for_each(|token| {
            let Some(&mut Lease { place, tries, .. }) = self.leases.get_mut(token) else {
                return Ok(());
            };
            self.backlog.set_status(place, Status::Waiting { tries, next: None })
        })
    }

    /// Says that a chore is done, and where the dead letter is if it wrote one.
    pub fn filed(&mut self, token: Token, letter: Option<Offset>) -> Result<()> {
        let Some(lease) = self.leases.get_mut(token).filter(|lease| lease.is_being_filed) else {
            return Ok(());
        };
        lease.is_being_filed = false;
        match lease.fate {
            // With no key to hold, the retry need not wait for a call that hangs.
            Fate::Retry { due } if lease.key.is_none() => {
                self.timers.insert((due, lease.place), None);
            }
            Fate::Dead { holds, .. } => {
                lease.fate = Fate::Dead { holds, letter };
                if letter.is_none() {
                    let status = Status::Condemned { tries: lease.spent(), holds };
                    self.backlog.set_status(lease.place, status)?;
                }
            }
            Fate::Retry { .. } | Fate::Undecided | Fate::Pardoned | Fate::Lost => {}
        }
        self.end_if_complete(token)
    }

    fn cancel(&mut self, token: Token) {
        if let Some(lease) = self.leases.get_mut(token) {
            lease.call = CallState::Cancelled;
            self.running -= 1;
            self.running_retries -= usize::from(lease.is_retry);
        }
    }

    #[cold]
    fn fail(&mut self, token: Token, failure: Failure) -> Result<()> {
        let Some(lease) = self.leases.get_mut(token) else { return Ok(()) };
        let (place, attempt, unspent, spent) =
            (lease.place, lease.attempt(), lease.tries, lease.spent());
        let now = self.clock.monotonic();
        let (status, delay, next) = match failure.kind {
            FailureKind::Error if attempt < self.policy.max_attempts => {
                let delay = self.policy.backoff.delay(attempt, &mut self.random);
                let due = Due::after(self.clock.wall(), delay);
                (Status::Retry(spent, due), delay, Next::Retry(delay))
            }
            FailureKind::Error => {
                let holds = lease.key.is_some() && self.policy.on_dead == OnDead::Hold;
                return self.condemn(token, failure.reason, holds);
            }
            FailureKind::Rejected => return self.condemn(token, failure.reason, false),
            FailureKind::Unavailable => {
                // The pause is the group's, and is not stored: a restart probes at once.
                let delay = self.prolong_outage(now) - now;
                (Status::Waiting { tries: unspent, next: None }, delay, Next::Pause(delay))
            }
        };
        self.backlog.set_status(place, status)?;
        self.decide(token, Fate::Retry { due: now + delay }, failure.reason, next)
    }

    /// Returns when the next probe is due.
    fn prolong_outage(&mut self, now: Instant) -> Instant {
        // Calls that were running together report one and the same outage.
        if let Some(outage) = self.outage.filter(|outage| now < outage.next_probe) {
            return outage.next_probe;
        }
        let probes = self.outage.map_or(1, |outage| outage.probes.saturating_add(1));
        let next_probe = now + self.policy.backoff.delay(probes, &mut self.random).max(MIN_PAUSE);
        self.outage.insert(Outage { probes, next_probe }).next_probe
    }

    fn condemn(&mut self, token: Token, reason: String, holds: bool) -> Result<()> {
        self.decide(token, Fate::Dead { holds, letter: None }, reason, Next::Dead { holds })
    }

    fn decide(&mut self, token: Token, fate: Fate, reason: String, next: Next) -> Result<()> {
        let Some(lease) = self.leases.get_mut(token) else { return Ok(()) };
        let Some(message) = self.backlog.fetch(lease.place)? else {
            lease.fate = Fate::Lost;
            return Ok(());
        };
        (lease.fate, lease.is_being_filed) = (fate, true);
        let (queue, attempt) = (lease.place.queue, lease.attempt());
        let setback = Setback { token, queue, message, attempt, reason, next };
        self.chores.push_back(Work::File(Box::new(setback)));
        Ok(())
    }

    /// Ends the lease once its call has returned and its chores are done.
    #[inline]
    fn end_if_complete(&mut self, token: Token) -> Result<()> {
        let Some(lease) = self.leases.get_mut(token) else { return Ok(()) };
        if lease.is_being_filed || lease.call == CallState::Cancelled {
            return Ok(());
        }
        if let (CallState::Succeeded, Fate::Dead { letter, .. }) = (lease.call, lease.fate) {
            (lease.fate, lease.is_being_filed) = (Fate::Pardoned, true);
            self.chores.push_back(Work::Pardon { token, place: lease.place, letter });
            return Ok(());
        }
        let Some(Lease { place, key, call, fate, .. }) = self.leases.remove(token) else {
            return Ok(());
        };
        let succeeded = call == CallState::Succeeded;
        match fate {
            // A late success is void if its timer is gone: another attempt has started.
            Fate::Retry { due }
                if key.is_none() && !(succeeded && self.timers.remove(&(due, place)).is_some()) =>
            {
                return Ok(());
            }
            Fate::Pardoned => {}
            _ if succeeded => self.backlog.set_status(place, Status::Done)?,
            Fate::Retry { due } if !self.backlog.status(place)?.is_finished() => {
                self.timers.insert((due, place), key);
                return Ok(());
            }
            Fate::Retry { .. } | Fate::Lost => return self.release(key, place.queue),
            Fate::Dead { holds: true, letter } => {
                self.finished += 1;
                key.into_iter().for_each(|key| self.keys.hold(key, place.queue));
                let may_be_lost = letter.is_none() && self.backlog.status(place)?.is_finished();
                return if may_be_lost { self.release_lost_holds(place.queue) } else { Ok(()) };
            }
            Fate::Dead { holds: false, .. } => {}
            // Abandoned by a shutdown.
            Fate::Undecided => return Ok(()),
        }
        self.finished += 1;
        self.release(key, place.queue)
    }
}
