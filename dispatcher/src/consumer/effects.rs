//! What a worker does for a subscription besides calls. All of it runs with the lock released.

use std::time::Duration;

use ferrylog_storage::{Clock, DeadLetter, Error, Offset, Progress, Record, Verdict};

use super::lock::Locked;
use super::{Consumer, State};
use crate::feed::Feed;
use crate::scheduler::{Effect, FailedCall, Scheduler};
use crate::types::{FailedAttempt, Hooks, Next, Redrive};

/// A thousand async calls that fail together must not start a thousand threads.
const MAX_EFFECTS_RUNNING: usize = 64;

impl State {
    #[inline]
    pub(super) fn may_do_effect(&self) -> bool {
        self.effects_running < MAX_EFFECTS_RUNNING
    }
}

impl Consumer {
    /// Returns whether there was one.
    #[inline]
    pub(super) fn do_effect(&self, state: &mut Locked<'_>) -> bool {
        let has_effect = state.scheduler().is_some_and(|scheduler| scheduler.has_effect());
        has_effect
            && state.may_do_effect()
            && self.do_chosen_effect(state, Scheduler::next_effect).is_some()
    }

    #[cold]
    pub(super) fn do_chosen_effect(
        &self,
        state: &mut Locked<'_>,
        choose: impl FnOnce(&mut Scheduler<Feed>) -> Option<Effect<Feed>>,
    ) -> Option<()> {
        let active = state.active.as_mut()?;
        let scheduler = active.scheduler.as_mut()?;
        let effect = choose(scheduler)?;
        let queues = concerned_queues(&effect, scheduler.backlog());
        let (hooks, clock) = (active.subscription.hooks.clone(), active.store.clock());
        active.leave_gate_if_idle();
        state.effects_running += 1;
        self.call_for_help(state);
        match effect {
            Effect::RecordFailure(mut setback) => {
                let (lease, _guard) = (setback.lease, setback.guard.take());
                let letter = state.unlocked(|| self.file(&queues[0], *setback, &hooks, &*clock));
                self.tell(state, |scheduler| scheduler.failure_recorded(lease, letter));
            }
            Effect::CompleteLate { lease, place, letter } => {
                let letter = letter.or(place.is_letter.then_some(place.offset));
                let pardoned = state.unlocked(|| queues[0].pardon(place.offset, letter));
                self.tell(state, |scheduler| {
                    pardoned.and_then(|()| scheduler.failure_recorded(lease, None))
                });
            }
            Effect::ReportLosses(losses) => {
                state.unlocked(|| {
                    losses.iter().for_each(|loss| hooks.on_loss.run(loss).unwrap_or(()))
                });
                state.scheduler().into_iter().for_each(|scheduler| scheduler.losses_reported());
            }
            Effect::Redrive(schedule) => {
                let wait = state.unlocked(|| {
                    queues
                        .iter()
                        .filter_map(|progress| self.sweep(progress, schedule, &*clock))
                        .min()
                });
                state.scheduler().into_iter().for_each(|scheduler| scheduler.redriven(wait));
            }
        }
        state.effects_running -= 1;
        Some(())
    }

    /// Writes the dead letter if the setback is one, and reports it. Returns the letter's offset.
    fn file(
        &self,
        progress: &Progress,
        setback: FailedCall<Record>,
        hooks: &Hooks,
        clock: &dyn Clock,
    ) -> Option<Offset> {
        let FailedCall { place, message: record, attempt, reason, next, is_final, is_news, .. } =
            setback;
        let (topic, group, id) = (&self.scope.topic, &self.scope.group, record.id());
        if is_news {
            tracing::warn!(target: "ferrylog::attempt", topic, group, %id, attempt, reason, ?next, "an attempt failed");
        }
        let mut letter = None;
        if let Next::Dead { holds } = next {
            let mut verdict = Verdict::new(attempt, &reason).holding(holds);
            verdict.is_final = is_final;
            let buried = match place.is_letter {
                true => progress.bury_again(place.offset, &verdict),
                false => progress.bury(&record, &verdict),
            };
            match buried {
                Ok(copy) => letter = Some(copy),
                // It has been dropped meanwhile, and is reported as lost.
                Err(Error::OffsetNotFound { .. }) => return None,
                Err(error) => {
                    tracing::error!(topic, group, %id, %error, "a dead letter stays in its queue")
                }
            }
            tracing::error!(target: "ferrylog::attempt::dead", topic, group, %id, attempt, reason, holds, "a message is a dead letter");
        }
        let failed = FailedAttempt { record, queue: place.queue, attempt, reason, next };
        self.remember(&failed, clock.wall());
        hooks.on_failure.run(&failed);
        if matches!(next, Next::Dead { .. }) {
            hooks.on_dead_letter.run(&failed);
        }
        letter
    }

    /// Redrives the letters whose time has come, and returns how long the next has yet to wait.
    fn sweep(&self, progress: &Progress, schedule: Redrive, clock: &dyn Clock) -> Option<Duration> {
        let mut next: Option<Duration> = None;
        let redriven = progress.redrive(|letter: &DeadLetter| {
            let is_scheduled = !letter.verdict.is_final && letter.rounds < schedule.rounds;
            let Some(copied_at) = letter.copied_at.filter(|_| is_scheduled) else { return false };
            // If the clock has been set back, its age is unknown, and it is not kept waiting.
            let age = clock.wall().duration_since(copied_at).unwrap_or(schedule.after);
            let left = Some(schedule.after.saturating_sub(age)).filter(|left| !left.is_zero());
            next = next.into_iter().chain(left).min();
            left.is_none()
        });
        let (topic, group) = (&self.scope.topic, &self.scope.group);
        match redriven {
            Ok(0) => {}
            Ok(letters) => tracing::info!(topic, group, letters, "redriving dead letters"),
            Err(error) => {
                tracing::warn!(topic, group, %error, "cannot redrive dead letters for now");
                return Some(schedule.after);
            }
        }
        next
    }
}

fn concerned_queues(effect: &Effect<Feed>, feed: &Feed) -> Vec<Progress> {
    match effect {
        Effect::RecordFailure(setback) => vec![feed.progress(setback.place.queue).clone()],
        Effect::CompleteLate { place, .. } => vec![feed.progress(place.queue).clone()],
        Effect::ReportLosses(_) => Vec::new(),
        Effect::Redrive(_) => feed.queues().cloned().collect(),
    }
}
