//! A running subscription: its scheduler behind a lock, and the workers that serve it.
//!
//! Whatever may give it work (an append, an alarm, a worker that sees more than it can take) wakes
//! it, which sends it to the pool. A worker then takes one lease after another until none is left.
//! No worker ever holds a message that it is not running, so a slow call keeps nothing waiting.

mod active;
mod feed;
mod handle;
mod inbox;
mod waiting;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::alarms::Alarms;
use crate::delivery::Scope;
use crate::pool::Pool;
use crate::{Delivery, Error, Failure, Offset, QueueId, Result, Store, Subscription};
use active::Active;
pub use handle::SubscriptionHandle;
use waiting::Waiter;
pub(crate) use waiting::wait_for_all;

pub(crate) type Handler = Arc<dyn Fn(&Delivery) -> Result<(), Failure> + Send + Sync>;

/// The threads of a dispatcher. They outlive it until its subscriptions have ended.
pub(crate) struct Threads {
    pub pool: Pool,
    pub alarms: Alarms,
}

/// A call of a handler, or of a hook, that had not returned when a shutdown stopped
/// waiting.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunningCall {
    /// The message's topic.
    pub topic: String,
    /// The group, which cannot be subscribed again in this process until the call returns.
    pub group: String,
    /// The message's queue.
    pub queue: QueueId,
    /// Its place there.
    pub offset: Offset,
}

pub(crate) struct Consumer {
    scope: Arc<Scope>,
    waker: Waker,
    threads: Weak<Threads>,
    /// It is in the pool's channel, and no worker has picked it up yet.
    is_woken: AtomicBool,
    state: Mutex<State>,
    has_ended: Condvar,
}

struct State {
    /// Taken when the subscription has been stopped and its last worker has left.
    active: Option<Active>,
    workers: usize,
    stop: Option<Stop>,
    /// All that `active` held has been let go of.
    ended: bool,
    waiters: Vec<Waiter>,
}

/// Why a subscription starts no more calls.
enum Stop {
    Requested,
    LimitReached,
    Failed(Error),
}

struct WakeConsumer(Weak<Consumer>);

impl Wake for WakeConsumer {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(consumer) = self.0.upgrade()
            && !consumer.is_woken.swap(true, Ordering::SeqCst)
            && let Some(threads) = consumer.threads.upgrade()
        {
            threads.pool.submit(consumer);
        }
    }
}

impl Consumer {
    pub fn start(
        store: &Store,
        threads: Arc<Threads>,
        subscription: Subscription,
        handler: Handler,
    ) -> Result<Arc<Self>> {
        let scope = Arc::new(Scope::new(subscription.topic.clone(), subscription.group.clone()));
        let state =
            State { active: None, workers: 0, stop: None, ended: false, waiters: Vec::new() };
        let consumer = Arc::new_cyclic(|this| Self {
            scope,
            waker: Arc::new(WakeConsumer(this.clone())).into(),
            threads: Arc::downgrade(&threads),
            is_woken: AtomicBool::new(false),
            state: Mutex::new(state),
            has_ended: Condvar::new(),
        });
        // Here rather than on a worker, so that a group that cannot be opened is the caller's
        // error.
        let mut active =
            Active::new(store, threads, subscription, handler, consumer.waker.clone())?;
        active.attach()?;
        consumer.state.lock().active = Some(active);
        consumer.waker.wake_by_ref();
        Ok(consumer)
    }

    /// Starts no more calls.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stop(Stop::Requested);
        self.end_if_stopped(state);
    }

    pub fn was_asked_to_stop(&self) -> bool {
        matches!(self.state.lock().stop, Some(Stop::Requested))
    }

    /// Waits until the subscription has ended, and says whether it has.
    pub fn wait_ended(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.has_ended.wait_while_for(&mut state, |state| !state.ended, timeout);
        state.ended
    }

    /// The error that stopped the subscription, if one did.
    pub fn result(&self) -> Result<()> {
        self.state.lock().result()
    }

    /// Cancels the calls that are still running, and lists them.
    pub fn abandon(&self) -> Vec<RunningCall> {
        let mut state = self.state.lock();
        let Some(scheduler) = state.active.as_mut().and_then(|active| active.scheduler.as_mut())
        else {
            return Vec::new();
        };
        let abandoned = scheduler.abandon();
        self.scope.set_cancelled(scheduler.cancelled());
        let calls = scheduler.leased().map(|place| RunningCall {
            topic: self.scope.topic.clone(),
            group: self.scope.group.clone(),
            queue: place.queue,
            offset: place.offset,
        });
        let calls = calls.collect();
        if let Err(error) = abandoned {
            state.fail(&self.scope, error);
        }
        calls
    }

    fn end_if_stopped(&self, mut state: MutexGuard<'_, State>) {
        let is_over = state.stop.is_some() && state.workers == 0;
        let Some(active) = state.active.take_if(|_| is_over) else { return };
        // Unlocked, since the handler may own anything, even this subscription's dispatcher.
        let _ =
            MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(|| drop(active))));
        state.ended = true;
        state.answer_waiters_if_stopped();
        self.has_ended.notify_all();
    }
}

impl State {
    /// The first reason stands, unless an error follows it.
    fn stop(&mut self, reason: Stop) {
        if self.stop.is_none() || matches!(reason, Stop::Failed(_)) {
            self.stop = Some(reason);
        }
        if let Some(scheduler) = self.active.as_mut().and_then(|active| active.scheduler.as_mut()) {
            scheduler.stop();
        }
        self.answer_waiters_if_stopped();
    }

    #[cold]
    fn fail(&mut self, scope: &Scope, error: Error) {
        if self.result().is_ok() {
            tracing::error!(
                target: "ferrylog::stopped",
                topic = scope.topic, group = scope.group, %error,
                "the subscription has stopped"
            );
            self.stop(Stop::Failed(error));
        }
    }

    fn result(&self) -> Result<()> {
        match &self.stop {
            Some(Stop::Failed(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }
}
