//! Deciding what a failed attempt leads to.

use std::time::Duration;

use ferrylog_storage::{Due, Result, Status};

use super::backlog::{Backlog, Envelope};
use super::calls::{Call, CallState, Fate, Lease, LeaseId};
use super::pace::MIN_PAUSE;
use super::{Effect, FailedCall, Scheduler, waiting};
use crate::types::{Failure, FailureKind, Next, OnDead, RetryLimit};

impl<B: Backlog> Scheduler<B> {
    #[cold]
    pub(super) fn fail(&mut self, id: LeaseId, failure: Failure) -> Result<()> {
        self.recall_successor(id)?;
        let Some(lease) = self.calls.lease(id).filter(|lease| !lease.fate.is_detached()) else {
            return Ok(());
        };
        let (place, attempt, unspent, spent) =
            (lease.turn.place, lease.attempt(), lease.unspent(), lease.spent());
        let sets_pace = failure.kind() == FailureKind::Unavailable && failure.is_delay_a_minimum();
        let is_probe = failure.kind() == FailureKind::KeyUnavailable || sets_pace;
        lease.turn.probes = if is_probe { lease.turn.probes.saturating_add(1) } else { 0 };
        let probes = lease.turn.probes;
        let holds = lease.turn.key.is_some() && self.policy.on_dead == OnDead::Hold;
        let Some(message) = self.backlog.fetch(place)? else {
            lease.fate = Fate::Lost;
            return Ok(());
        };
        let (now, wall) = (self.clock.monotonic(), self.clock.wall());
        let mut backoff =
            |failures: u32| failure.wait(|| self.policy.backoff.delay(failures, &mut self.random));
        let is_spent = match self.policy.retry_limit {
            RetryLimit::Attempts(most) => attempt >= most,
            RetryLimit::Age(most) => wall
                .duration_since(message.due().unwrap_or(message.sent()))
                .is_ok_and(|age| age >= most),
            RetryLimit::None => false,
        };
        let is_known = self.pace.outage.is_some_and(|outage| now < outage.next_probe);
        let (next, retry): (Next, Option<(Duration, Status)>) = match failure.kind() {
            FailureKind::Reject => (Next::Dead { holds: false }, None),
            FailureKind::GiveUp => (Next::Dead { holds }, None),
            FailureKind::Error if is_spent => (Next::Dead { holds }, None),
            FailureKind::Error => {
                let delay = backoff(attempt);
                (Next::Retry(delay), Some((delay, Status::Retry(spent, Due::after(wall, delay)))))
            }
            FailureKind::KeyUnavailable => {
                let delay = backoff(probes.into()).max(MIN_PAUSE);
                (
                    Next::PauseKey(delay),
                    Some((delay, Status::Retry(unspent, Due::after(wall, delay)))),
                )
            }
            FailureKind::Unavailable => {
                // The pause is the group's, and is not stored: a restart probes at once.
                let asked = if sets_pace { Some(backoff(probes.into())) } else { failure.delay() };
                let delay = self.prolong_outage(now, asked) - now;
                (Next::Pause(delay), Some((delay, waiting(place, unspent))))
            }
        };
        let mut fate = Fate::Dead { holds: next == Next::Dead { holds: true }, letter: None };
        if let Some((delay, status)) = retry {
            self.backlog.set_status(place, status)?;
            fate = Fate::Retry { due: now + delay };
        }
        let is_final = failure.kind() == FailureKind::Reject;
        let (guard, reason) = (failure.guard(), failure.into_reason());
        let is_news = !(is_known && matches!(next, Next::Pause(_)));
        let setback = FailedCall {
            lease: id,
            place,
            message,
            attempt,
            reason,
            next,
            is_final,
            is_news,
            guard,
        };
        self.file(fate, setback);
        Ok(())
    }

    /// Gives up on a message that the process has died with too often, without calling it again.
    #[cold]
    pub(super) fn condemn_interrupted(&mut self, lease: Lease, message: B::Message) {
        let (place, attempt, now) = (lease.turn.place, lease.attempt(), self.clock.monotonic());
        let holds = lease.turn.key.is_some() && self.policy.on_dead == OnDead::Hold;
        let call = Call {
            state: CallState::Returned,
            started: now,
            deadline: now,
            is_retry: false,
            is_probe: false,
        };
        let lease = LeaseId(self.calls.insert(call, &mut vec![Some(lease)]), 0);
        let (reason, next) = ("interrupted".into(), Next::Dead { holds });
        let (is_final, is_news, guard) = (true, true, None);
        self.file(
            Fate::Dead { holds, letter: None },
            FailedCall { lease, place, message, attempt, reason, next, is_final, is_news, guard },
        );
    }

    fn file(&mut self, fate: Fate, setback: FailedCall<B::Message>) {
        if let Some(lease) = self.calls.lease(setback.lease) {
            (lease.fate, lease.is_being_filed) = (fate, true);
            self.effects.push_back(Effect::RecordFailure(Box::new(setback)));
        }
    }
}
