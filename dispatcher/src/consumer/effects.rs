//! What a subscription does with its lock released, besides calls: letters, redrives and hooks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{DeadLetter, Error, Offset, Result, Verdict};
use parking_lot::Mutex;

use crate::delivery::Scope;
use crate::feed::DeadLetters;
use crate::scheduler::{Completion, Effect, FailedCall};
use crate::types::{FailedAttempt, FailureKind, Hooks, Next, RecentFailure, Redrive};

const MAX_RECENT_FAILURES: usize = 16;
const MAX_REASON_CHARS: usize = 1024;

pub(super) struct Effects {
    scope: Arc<Scope>,
    hooks: Hooks,
    recent_failures: Mutex<VecDeque<RecentFailure>>,
}

impl Effects {
    pub fn new(scope: Arc<Scope>, hooks: Hooks) -> Self {
        Self { scope, hooks, recent_failures: Mutex::default() }
    }

    pub fn recent_failures(&self) -> Vec<RecentFailure> {
        self.recent_failures.lock().iter().cloned().collect()
    }

    pub fn run(&self, effect: Effect, letters: &DeadLetters) -> Result<Completion> {
        Ok(match effect {
            Effect::RecordFailure(call) => {
                Completion::Recorded(call.lease, self.record_failure(*call, letters))
            }
            Effect::CompleteLate { lease, place, letter } => {
                letters.complete_late(place, letter)?;
                Completion::Recorded(lease, None)
            }
            Effect::ReportLosses(losses) => {
                losses.iter().for_each(|loss| _ = self.hooks.on_loss.run(loss));
                Completion::LossesReported
            }
            Effect::Redrive(schedule) => Completion::Redriven(self.redrive_due(schedule, letters)),
        })
    }

    /// Reports a failure, after writing its dead letter if it has one. Returns the letter's offset.
    fn record_failure(&self, call: FailedCall, letters: &DeadLetters) -> Option<Offset> {
        let FailedCall { place, message: record, attempt, failure, next, should_log, .. } = call;
        let (is_final, reason) = (failure.kind() == FailureKind::Reject, failure.into_reason());
        let (topic, group, id) = (&self.scope.topic, &self.scope.group, record.id());
        if should_log {
            tracing::warn!(target: "ferrylog::attempt", topic, group, %id, attempt, reason, ?next, "an attempt failed");
        }
        let mut letter = None;
        if let Next::Dead { holds } = next {
            let mut verdict = Verdict::new(attempt, &reason).holding(holds);
            verdict.is_final = is_final;
            match letters.write(place, &record, &verdict) {
                Ok(copy) => letter = Some(copy),
                // The message has been dropped meanwhile, and is reported as lost.
                Err(Error::OffsetNotFound { .. }) => return None,
                Err(error) => {
                    tracing::error!(topic, group, %id, %error, "a dead letter stays in its queue")
                }
            }
            tracing::error!(target: "ferrylog::attempt::dead", topic, group, %id, attempt, reason, holds, "a message is a dead letter");
        }
        let (at, key) = (self.scope.clock.wall(), record.key().map(Into::into));
        let brief = reason.chars().take(MAX_REASON_CHARS).collect();
        self.remember(RecentFailure { at, id, key, attempt, reason: brief, next });
        let failed = FailedAttempt { record, queue: place.queue, attempt, reason, next };
        self.hooks.on_failure.run(&failed);
        if matches!(next, Next::Dead { .. }) {
            self.hooks.on_dead_letter.run(&failed);
        }
        letter
    }

    fn remember(&self, failure: RecentFailure) {
        let mut recent = self.recent_failures.lock();
        recent.push_front(failure);
        recent.truncate(MAX_RECENT_FAILURES);
    }

    /// Redrives the letters whose time has come, and returns how long the next has yet to wait.
    fn redrive_due(&self, schedule: Redrive, letters: &DeadLetters) -> Option<Duration> {
        let Scope { topic, group, clock, .. } = &*self.scope;
        let (mut next, mut retry) = (None::<Duration>, None);
        let is_due = |letter: &DeadLetter| {
            let is_scheduled = !letter.verdict.is_final && letter.rounds < schedule.rounds;
            let Some(copied_at) = letter.copied_at.filter(|_| is_scheduled) else { return false };
            // If the clock has been set back, the letter's age is unknown, so it does not wait.
            let age = clock.wall().duration_since(copied_at).unwrap_or(schedule.after);
            let left = Some(schedule.after.saturating_sub(age)).filter(|left| !left.is_zero());
            next = next.into_iter().chain(left).min();
            left.is_none()
        };
        for redriven in letters.redrive(is_due) {
            match redriven {
                Ok(0) => {}
                Ok(letters) => tracing::info!(topic, group, letters, "redriving dead letters"),
                Err(error) => {
                    tracing::warn!(topic, group, %error, "cannot redrive dead letters for now");
                    retry = Some(schedule.after);
                }
            }
        }
        next.or(retry)
    }
}
