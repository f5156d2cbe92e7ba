//! A worker's time with one subscription.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrylog_storage::{Progress, Verdict};
use parking_lot::MutexGuard;

use super::feed::Feed;
use super::{Consumer, Handler, State, Stop};
use crate::delivery::Scope;
use crate::pool::Job;
use crate::scheduler::{Call, Scheduler, Setback, Work};
use crate::subscription::{Hook, Hooks};
use crate::{Delivery, Error, FailedAttempt, Failure, Next, Offset, QueueId, Record, Result};

impl Job for Consumer {
    fn run(self: Arc<Self>) {
        let mut state = self.state.lock();
        // Before looking, so that whatever happens after the look wakes it again.
        self.is_woken.store(false, Ordering::SeqCst);
        let Some(active) = &state.active else { return };
        let (handler, hooks) = (active.handler.clone(), active.subscription.hooks.clone());
        state.workers += 1;
        if let Err(error) = self.catch_up(&mut state) {
            state.fail(&self.scope, error);
        }
        self.serve(&mut state, handler, hooks);
        state.workers -= 1;
        self.end_if_stopped(state);
    }
}

impl Consumer {
    /// Deals with whatever the subscription was woken for, other than messages.
    fn catch_up(&self, state: &mut State) -> Result<()> {
        let Some(active) = &mut state.active else { return Ok(()) };
        if state.stop.is_none() {
            active.attach()?;
        }
        let now = active.store.clock().monotonic();
        active.forget_alarm_if_rung(now);
        let Some(scheduler) =
            active.scheduler.as_mut().filter(|scheduler| scheduler.may_have_expired(now))
        else {
            return Ok(());
        };
        let expired = scheduler.expire(now);
        self.scope.set_cancelled(scheduler.cancelled());
        expired
    }

    /// One hold of the lock both records a call's outcome and starts the next call.
    fn serve(&self, state: &mut MutexGuard<'_, State>, handler: Handler, hooks: Hooks) {
        // Lent to each delivery in turn, which saves workers from contending for its count.
        let mut scope = self.scope.clone();
        while let Some(work) = self.next_work(state) {
            match work {
                Work::Call(call) => {
                    let token = call.token;
                    let outcome;
                    (scope, outcome) =
                        MutexGuard::unlocked(state, || run_call(&handler, call, scope));
                    self.tell(state, |scheduler| scheduler.returned(token, outcome));
                }
                Work::File(setback) => {
                    let token = setback.token;
                    let letter = with_progress(state, setback.queue, |progress| {
                        file(&scope, progress, *setback, hooks.on_failure.as_ref())
                    });
                    self.tell(state, |scheduler| scheduler.filed(token, letter.flatten()));
                }
                Work::Pardon { token, place, letter } => {
                    let pardoned = with_progress(state, place.queue, |progress| {
                        progress.pardon(place.offset, letter)
                    });
                    self.tell(state, |scheduler| {
                        pardoned.transpose().and_then(|_| scheduler.filed(token, None))
                    });
                }
                Work::Report(losses) => {
                    MutexGuard::unlocked(state, || {
                        losses
                            .iter()
                            .for_each(|loss| run_hook(&scope, hooks.on_loss.as_ref(), loss))
                    });
                    self.tell(state, |scheduler| {
                        scheduler.reported();
                        Ok(())
                    });
                }
                Work::Yield => MutexGuard::bump(state),
            }
        }
    }

    /// Takes work, and sees to it that nothing else is left waiting while this worker does it.
    #[inline]
    fn next_work(&self, state: &mut State) -> Option<Work<Feed>> {
        let work = self.tell(state, Scheduler::next_work).flatten();
        let active = state.active.as_mut()?;
        active.keep_alarm();
        if work.is_none() {
            active.warn_once_if_at_limit();
        }
        let scheduler = active.scheduler.as_ref()?;
        if !matches!(work, None | Some(Work::Yield)) && scheduler.has_work() {
            self.waker.wake_by_ref();
        }
        if scheduler.has_reached_limit() {
            state.stop(Stop::LimitReached);
        }
        state.answer_waiters();
        work
    }

    /// Calls the scheduler. An error from storage stops the subscription.
    #[inline]
    fn tell<T>(
        &self,
        state: &mut State,
        call: impl FnOnce(&mut Scheduler<Feed>) -> Result<T>,
    ) -> Option<T> {
        let result = call(state.active.as_mut()?.scheduler.as_mut()?);
        result.map_err(|error| state.fail(&self.scope, error)).ok()
    }
}

/// Runs a chore that waits for the disk, with the lock released.
fn with_progress<T>(
    state: &mut MutexGuard<'_, State>,
    queue: QueueId,
    chore: impl FnOnce(&Progress) -> T,
) -> Option<T> {
    let progress = state.active.as_ref()?.scheduler.as_ref()?.backlog().progress(queue).clone();
    Some(MutexGuard::unlocked(state, || chore(&progress)))
}

#[inline]
fn run_call(
    handler: &Handler,
    call: Call<Record>,
    scope: Arc<Scope>,
) -> (Arc<Scope>, Result<(), Failure>) {
    let Call { token, queue, message, attempt, deadline } = call;
    let delivery = Delivery { record: message, queue, attempt, deadline, token, scope };
    let outcome = catch_unwind(AssertUnwindSafe(|| handler(&delivery)))
        .unwrap_or_else(|panic| Err(format_args!("panicked: {}", panic_text(&*panic)).into()));
    (delivery.scope, outcome)
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Writes the dead letter if the setback is one, and reports it. Returns the letter's offset.
fn file(
    scope: &Scope,
    progress: &Progress,
    setback: Setback<Record>,
    hook: Option<&Hook<FailedAttempt>>,
) -> Option<Offset> {
    let Setback { queue, message: record, attempt, reason, next, .. } = setback;
    let (topic, group, id) = (&scope.topic, &scope.group, record.id());
    tracing::warn!(
        target: "ferrylog::attempt",
        topic, group, %id, attempt, reason, ?next,
        "an attempt failed"
    );
    let mut letter = None;
    if let Next::Dead { holds } = next {
        match progress.bury(&record, &Verdict::new(attempt, &reason).holding(holds)) {
            Ok(copy) => letter = Some(copy),
            // It has been dropped meanwhile, and is reported as lost.
            Err(Error::NoSuchOffset { .. }) => return None,
            Err(error) => {
                tracing::error!(topic, group, %id, %error, "a dead letter stays in its queue");
            }
        }
    }
    run_hook(scope, hook, &FailedAttempt { record, queue, attempt, reason, next });
    letter
}

fn run_hook<T>(scope: &Scope, hook: Option<&Hook<T>>, event: &T) {
    if let Some(Err(panic)) = hook.map(|hook| catch_unwind(AssertUnwindSafe(|| hook(event)))) {
        tracing::error!(
            topic = scope.topic,
            group = scope.group,
            panic = panic_text(&*panic),
            "a hook panicked"
        );
    }
}
