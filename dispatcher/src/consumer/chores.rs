//! What a worker does for a subscription besides calls. All of it runs with the lock released.

use std::time::Duration;

use ferrylog_storage::{Progress, Verdict};

use super::feed::Feed;
use super::lock::Locked;
use super::{Consumer, State};
use crate::scheduler::{Chore, Scheduler, Setback};
use crate::subscription::{Hooks, Redrive};
use crate::{Clock, DeadLetter, Error, FailedAttempt, Next, Offset, Record};

/// A thousand async calls that fail together must not start a thousand threads.
const MAX_CHORES_RUNNING: usize = 64;

impl State {
    #[inline]
    pub(super) fn may_do_chore(&self) -> bool {
        self.chores_running < MAX_CHORES_RUNNING
    }
}

impl Consumer {
    /// Returns whether there was one.
    #[inline]
    pub(super) fn do_chore(&self, state: &mut Locked<'_>) -> bool {
        let has_chore = state.scheduler().is_some_and(|scheduler| scheduler.has_chore());
        has_chore
            && state.may_do_chore()
            && self.do_chosen_chore(state, Scheduler::next_chore).is_some()
    }

    #[cold]
    pub(super) fn do_chosen_chore(
        &self,
        state: &mut Locked<'_>,
        choose: impl FnOnce(&mut Scheduler<Feed>) -> Option<Chore<Feed>>,
    ) -> Option<()> {
        let active = state.active.as_mut()?;
        let scheduler = active.scheduler.as_mut()?;
        let chore = choose(scheduler)?;
        let queues = concerned_queues(&chore, scheduler.backlog());
        let (hooks, clock) = (active.subscription.hooks.clone(), active.store.clock());
        active.leave_gate_if_idle();
        state.chores_running += 1;
        self.call_for_help(state);
        match chore {
            Chore::File(mut setback) => {
                let (lease, _guard) = (setback.lease, setback.guard.take());
                let letter = state.unlocked(|| self.file(&queues[0], *setback, &hooks, &*clock));
                self.tell(state, |scheduler| scheduler.filed(lease, letter));
            }
            Chore::Pardon { lease, place, letter } => {
                let letter = letter.or(place.is_letter.then_some(place.offset));
                let pardoned = state.unlocked(|| queues[0].pardon(place.offset, letter));
                self.tell(state, |scheduler| pardoned.and_then(|()| scheduler.filed(lease, None)));
            }
            Chore::Report(losses) => {
                state.unlocked(|| {
                    losses.iter().for_each(|loss| hooks.on_loss.run(loss).unwrap_or(()))
                });
                state.scheduler().into_iter().for_each(|scheduler| scheduler.reported());
            }
            Chore::Sweep(schedule) => {
                let wait = state.unlocked(|| {
                    queues
                        .iter()
                        .filter_map(|progress| self.sweep(progress, schedule, &*clock))
                        .min()
                });
                state.scheduler().into_iter().for_each(|scheduler| scheduler.swept(wait));
            }
        }
        state.chores_running -= 1;
        Some(())
    }

    /// Writes the dead letter if the setback is one, and reports it. Returns the letter's offset.
    fn file(
        &self,
        progress: &Progress,
        setback: Setback<Record>,
        hooks: &Hooks,
        clock: &dyn Clock,
    ) -> Option<Offset> {
        let Setback { place, message: record, attempt, reason, next, is_final, is_news, .. } =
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

fn concerned_queues(chore: &Chore<Feed>, feed: &Feed) -> Vec<Progress> {
    match chore {
        Chore::File(setback) => vec![feed.progress(setback.place.queue).clone()],
        Chore::Pardon { place, .. } => vec![feed.progress(place.queue).clone()],
        Chore::Report(_) => Vec::new(),
        Chore::Sweep(_) => feed.queues().cloned().collect(),
    }
}
