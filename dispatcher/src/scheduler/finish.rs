//! Ending calls: by an answer, by a timeout, or by giving up on them.

use std::time::{Duration, Instant};

use ferrylog_storage::{Due, Result, Status};

use super::Scheduler;
use super::backlog::Backlog;
use super::calls::{Call, CallState, LeaseId, Leased, Token};
use super::commits::Refusal;
use super::effect::{Completion, Effect, FailedCall};
use super::outcome::{Attempt, Outcome, count_probes, dead};
use super::settle::Settlement;
use crate::runtime::FOREVER;
use crate::types::{Failure, FailureKind, Next, OnTimeout, Sends};

impl<B: Backlog> Scheduler<B> {
    /// Takes what a call has sent for each message, by its index, just before its answer.
    #[inline]
    pub fn attach(&mut self, token: Token, sends: Vec<Sends>) {
        if !sends.is_empty() {
            self.calls.attach(token, sends);
        }
    }

    /// Takes a handler's answer for each message of a call, by its index. Returns false if that
    /// counts for nothing, since the token is stale, answered or recalled.
    pub fn returned(
        &mut self,
        token: Token,
        mut answer_for: impl FnMut(usize) -> Result<(), Failure>,
    ) -> Result<bool> {
        let is_void = self.policy.is_pulled && self.settlement().is_answer_void(token)?;
        let Some((call, leases)) = self.calls.set_state(token, CallState::Returned) else {
            return Ok(false);
        };
        let was_running = call.state == CallState::Running;
        let (mut any_succeeded, mut is_unavailable, mut has_sends) = (false, false, false);
        for id in (0..leases).map(|index| LeaseId(token, index)) {
            let Some(lease) = self.calls.lease(id) else { continue };
            let answer = answer_for(id.1);
            lease.has_succeeded = answer.is_ok();
            any_succeeded |= answer.is_ok();
            has_sends |= answer.is_ok() && lease.needs_commit;
            // A cancelled call's failure has been dealt with already.
            let failure = answer.err().filter(|_| was_running);
            // A lease that is still a follower waits for a commit or a late completion before it.
            if lease.is_follower {
                failure.into_iter().for_each(|failure| self.calls.keep_failure(id, failure));
            } else if !(lease.has_succeeded && lease.needs_commit) {
                is_unavailable |= failure.as_ref().is_some_and(is_outage);
                self.conclude(id, failure)?;
            }
        }
        // Successes with sends come last, since they must know their followers' answers.
        for id in (0..leases).take_while(|_| has_sends).map(|index| LeaseId(token, index)) {
            let is_next = |it: &mut Leased| it.has_succeeded && it.needs_commit && !it.is_follower;
            if self.calls.lease(id).is_some_and(is_next) {
                self.settlement().end_if_complete(id)?;
            }
        }
        // The call's timeout was taken for an outage, and the destination was only slow.
        let was_only_late =
            !was_running && any_succeeded && self.policy.on_timeout == OnTimeout::Unavailable;
        // A probe that has sends tells nothing until they are committed.
        if (was_running && call.is_probe && !is_unavailable && !has_sends) || was_only_late {
            self.pace.end_outage(&self.policy);
        }
        if any_succeeded {
            self.timeouts.note_success(&self.policy, call.started, &*self.clock);
        }
        Ok(!is_void)
    }

    /// Goes on with the lease that has its key, now that its answer is known.
    #[inline]
    fn conclude(&mut self, id: LeaseId, failure: Option<Failure>) -> Result<()> {
        let has_followers = self.calls.lease(id).is_some_and(|lease| lease.next.is_some());
        if has_followers && self.settlement().pass_key_on(id)? {
            return Ok(());
        }
        if let Some(failure) = failure {
            self.fail(id, failure)?;
        }
        self.settlement().end_if_complete(id)
    }

    /// Ends the round that has these leases. [`Self::committed`] must follow for each, in order.
    pub fn end_round(&mut self, leases: impl Iterator<Item = LeaseId>) {
        self.commits.end_round();
        leases.for_each(|id| self.calls.end_commit(id));
    }

    /// Takes the result of a success's commit. Returns what follows, if the attempt fails by it.
    pub fn committed(&mut self, id: LeaseId, result: Result<(), Refusal>) -> Result<Option<Next>> {
        // A follower's lease has ended with the refusal of the one before it.
        let Some(lease) = self.calls.lease(id) else { return Ok(None) };
        (lease.has_succeeded, lease.needs_commit) = (result.is_ok(), false);
        lease.has_effect = false;
        let failure = match (result, lease.outcome) {
            (Ok(()), _) => return self.finish_committed(id).map(|()| None),
            (Err(Refusal::Failed(failure)), Outcome::Undecided) => Some(failure),
            (Err(Refusal::AlreadyFinished), Outcome::Undecided | Outcome::Retry(_)) => {
                lease.outcome = Outcome::Lost;
                None
            }
            // What followed from the attempt's timeout stands, or the subscription has stopped.
            (Err(_), _) => None,
        };
        self.conclude(id, failure)?;
        let recorded = self.effects.back().filter(|effect| effect.is_for(id.0));
        Ok(recorded.and_then(Effect::failed_call).map(|failed| failed.next))
    }

    fn finish_committed(&mut self, id: LeaseId) -> Result<()> {
        if self.pace.is_in_outage() && self.calls.is_probe(id.0) {
            self.pace.end_outage(&self.policy);
        }
        let Some(lease) = self.calls.lease(id) else { return Ok(()) };
        let is_detached = lease.outcome.is_detached();
        lease.outcome = if is_detached { Outcome::Superseded } else { Outcome::Completed };
        let follower = lease.next.map(|index| LeaseId(id.0, index));
        self.conclude(id, None)?;
        let Some(follower) = follower else { return Ok(()) };
        let failure = self.calls.take_failure(follower);
        self.conclude(follower, failure)
    }

    pub fn complete(&mut self, completion: Completion) -> Result<()> {
        let now = self.clock.monotonic();
        match completion {
            Completion::Recorded(id, letter) => {
                if letter.is_some() {
                    self.sweeps.note_letter(&self.policy, now);
                }
                self.settlement().recorded(id, letter)?;
            }
            Completion::LossesReported => self.effects.extend(self.losses.next_report()),
            Completion::Redriven(wait) => self.sweeps.finish(&self.policy, now, wait),
        }
        Ok(())
    }

    /// Moves a running call's deadline to `until`, unless it is later, and returns it.
    pub fn extend(&mut self, token: Token, until: Instant) -> Option<Instant> {
        self.calls.move_deadline(token, |deadline| deadline.max(until))
    }

    /// Moves a running call's deadline to at most `time` from now, and returns it.
    pub fn shorten(&mut self, token: Token, time: Duration) -> Option<Instant> {
        let latest = self.clock.monotonic() + time.min(FOREVER);
        self.calls.move_deadline(token, |deadline| deadline.min(latest))
    }

    /// Cancels one running call, or all, at no cost to their messages.
    pub fn abandon(&mut self, only: Option<Token>) -> Result<()> {
        for (id, _) in self.calls.cancel(|token, _| only.is_none_or(|only| only == token)) {
            self.settlement().recall_successor(id)?;
            if let Some(lease) = self.calls.attached_lease(id) {
                self.pending.backlog.set_waiting(lease.claim.place, lease.tries)?;
            }
        }
        Ok(())
    }

    /// Ends a call that nobody is running, at no cost to its message, which is the next to go.
    pub fn give_back(&mut self, token: Token) -> Result<()> {
        self.abandon(Some(token))?;
        self.returned(token, |_| Err("given back".into())).map(drop)
    }

    /// Takes back the marks of the running calls, so that the end of the process is not held
    /// against their messages. Their answers still count.
    pub fn unmark_running(&mut self) -> Result<()> {
        for (call, lease) in self.calls.leases() {
            if call.state == CallState::Running && !lease.outcome.is_detached() {
                self.pending.backlog.set_waiting(lease.claim.place, lease.tries)?;
            }
        }
        Ok(())
    }

    /// Cancels and fails the calls that are past their deadline. Returns whether there were any.
    pub(super) fn time_out(&mut self, now: Instant) -> Result<bool> {
        let overdue = self.calls.cancel_overdue(now);
        for &(id, call) in &overdue {
            let reason = format!("timed out after {:?}", call.deadline - call.started);
            match (self.calls.lease(id), self.policy.on_timeout) {
                // A follower that was left in flight would count as having crashed.
                (Some(lease), _) if lease.is_follower => {
                    self.pending.backlog.set_waiting(lease.claim.place, lease.unspent())?
                }
                (_, OnTimeout::Fail) => self.fail(id, Failure::new(reason))?,
                (_, OnTimeout::Unavailable) => self.fail(id, Failure::unavailable(reason))?,
            }
        }
        Ok(!overdue.is_empty())
    }

    #[cold]
    fn fail(&mut self, id: LeaseId, failure: Failure) -> Result<()> {
        self.settlement().recall_successor(id)?;
        let Some(lease) = self.calls.attached_lease(id) else { return Ok(()) };
        let probes = count_probes(&failure, lease.claim.probes);
        lease.claim.probes = probes;
        let Some(message) = self.pending.backlog.fetch(lease.claim.place)? else {
            lease.outcome = Outcome::Lost;
            return Ok(());
        };
        let (now, wall) = (self.clock.monotonic(), self.clock.wall());
        let age = wall.duration_since(message.due().unwrap_or(message.timestamp())).ok();
        let (number, has_key) = (lease.attempt(), lease.claim.key.is_some());
        let attempt = Attempt { number, probes, has_key, age, outage: self.pace.outage_at(now) };
        let next = attempt.next_after(&failure, &self.policy, &mut self.random);
        let mut failed = FailedCall::new(id, lease, message, failure, next);
        let (backlog, place) = (&mut self.pending.backlog, failed.place);
        let retry = |tries, wait| Status::Retry(tries, Due::after(wall, wait));
        match next {
            Next::Retry(wait) => backlog.set_status(place, retry(lease.spent(), wait))?,
            Next::PauseKey(wait) => backlog.set_status(place, retry(lease.unspent(), wait))?,
            // The pause is the group's, and is not stored: a restart probes at once.
            Next::Pause(wait) => {
                failed.should_log = self.pace.prolong_outage(&self.policy, now, wait);
                backlog.set_waiting(place, lease.unspent())?;
            }
            Next::Dead { .. } => {}
        }
        self.settlement().record(failed, now);
        Ok(())
    }

    /// Makes a dead letter, without another call, of a message that was in too many crashes.
    #[inline]
    pub(super) fn give_up_on_poison(&mut self) {
        let Some(poison) = self.pending.poison.take() else { return };
        let ((lease, message), now) = (*poison, self.clock.monotonic());
        // The call is never made, since its lease only has a failure to record.
        let state = CallState::Returned;
        let call = Call { state, started: now, deadline: now, is_retry: false, is_probe: false };
        let id = LeaseId(self.calls.insert(call, &mut vec![Some(lease)]), 0);
        let next = dead(&self.policy, lease.claim.key.is_some());
        let failed = FailedCall::new(id, &lease, message, Failure::reject("interrupted"), next);
        self.settlement().record(failed, now);
    }

    #[inline]
    fn settlement(&mut self) -> Settlement<'_, B> {
        let Self { calls, commits, successors, pending, effects, .. } = self;
        Settlement { calls, commits, successors, pending, effects }
    }
}

fn is_outage(failure: &Failure) -> bool {
    failure.kind() == FailureKind::Unavailable
}
