//! A running subscription: its scheduler behind a lock, and the fronts that take calls from it.
//!
//! Whatever may give it work (an append, an alarm, a worker that sees more than it can take) wakes
//! it, which sends it to the pool. A worker then does its effects, and takes one call after another
//! until none is left. Where the program takes the calls itself, the worker starts them for those
//! who wait. Nobody ever holds a message that they are not running, so a slow call keeps nothing
//! waiting.

mod active;
mod effects;
mod ending;
mod futures;
mod gate;
mod handle;
mod lock;
mod mailbox;
mod pull;
mod receiver;
mod standby;
mod stats;
mod waiting;
mod worker;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use ferrylog_storage::{Clock, Error, MessageId, Result, Store};
use parking_lot::Mutex;

use crate::delivery::{Batch, Delivery, Scope};
use crate::feed::Feed;
use crate::runtime::{FOREVER, Pool, Timers};
use crate::scheduler::{Scheduler, Token};
use crate::types::{Batching, Failure, RecentFailure, Subscription};
use active::Active;
pub use ending::RunningCall;
use ending::Stop;
pub(crate) use futures::drive;
pub(crate) use gate::Gate;
pub use handle::SubscriptionHandle;
use lock::Afterwards;
use mailbox::{Mailbox, Note};
pub use receiver::{Lease, LeaseRef, Receiver};
use standby::Starts;
use waiting::Waiter;
pub(crate) use waiting::{wait_for_all, wait_for_all_async};

type Handler<T> = Arc<dyn Fn(&T) -> Result<(), Failure> + Send + Sync>;

/// Who takes a subscription's calls.
#[derive(Clone)]
pub(crate) enum Front {
    Single(Handler<Delivery>),
    Batch(Handler<Batch>, Batching),
    /// The program, whose leases are void once they time out.
    Pull,
    /// A future, which answers for a call only once it has dropped it.
    Async,
}

impl Front {
    fn batching(&self) -> Batching {
        if let Self::Batch(_, batching) = self { *batching } else { Batching::SINGLE }
    }
}

/// What the subscriptions of a dispatcher share. It outlives that until they have ended.
pub(crate) struct Commons {
    pub pool: Pool,
    pub alarms: Timers,
    pub gate: Arc<Gate>,
}

pub(crate) struct Consumer {
    scope: Arc<Scope>,
    waker: Waker,
    commons: Weak<Commons>,
    /// It is in the pool's channel, and no worker has picked it up yet.
    is_woken: AtomicBool,
    state: Mutex<State>,
    mailbox: Arc<Mailbox>,
    clock: Arc<dyn Clock>,
    /// Whether its calls run in a task, which must not wait for `state`.
    is_async: bool,
    has_chosen_timeout: AtomicBool,
    starts: Starts,
    /// Held from reading the settings to replacing them.
    reconfiguring: Mutex<()>,
    recent_failures: Mutex<VecDeque<RecentFailure>>,
}

#[derive(Default)]
struct State {
    /// Taken when the subscription has been stopped and its last call has returned.
    active: Option<Active>,
    workers: usize,
    /// A worker has stepped aside, and will come back if it is needed.
    has_standby: bool,
    effects_running: usize,
    /// A worker is reading past messages, and has only let go of the lock for a moment.
    is_searching: bool,
    mailbox: Arc<Mailbox>,
    waiters: Vec<Waiter>,
    stop: Option<Stop>,
    is_unsubscribed: bool,
    afterwards: Afterwards,
}

struct WakeConsumer(Weak<Consumer>);

impl Wake for WakeConsumer {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(consumer) = self.0.upgrade()
            && !consumer.is_woken.swap(true, Ordering::AcqRel)
            && let Some(commons) = consumer.commons.upgrade()
        {
            commons.pool.submit(consumer);
        }
    }
}

impl Consumer {
    pub fn start(
        store: &Store,
        commons: Arc<Commons>,
        subscription: Subscription,
        front: Front,
    ) -> Result<Arc<Self>> {
        let (topic, group) = (subscription.topic.clone(), subscription.group.clone());
        let mailbox = Arc::<Mailbox>::default();
        let consumer = Arc::new_cyclic(|this| Self {
            scope: Arc::new(Scope { topic, group, consumer: Some(this.clone()) }),
            waker: Arc::new(WakeConsumer(this.clone())).into(),
            commons: Arc::downgrade(&commons),
            is_woken: AtomicBool::new(false),
            state: Mutex::new(State { mailbox: mailbox.clone(), ..State::default() }),
            mailbox,
            clock: store.clock(),
            is_async: matches!(front, Front::Async),
            has_chosen_timeout: subscription.has_chosen_timeout.into(),
            starts: Starts::default(),
            reconfiguring: Mutex::default(),
            recent_failures: Mutex::default(),
        });
        // Here rather than on a worker, so that a group that cannot be opened is the caller's
        // error.
        let mut active = Active::new(store, commons, subscription, front, &consumer)?;
        active.attach()?;
        consumer.lock().active = Some(active);
        consumer.waker.wake_by_ref();
        tracing::info!(topic = consumer.scope.topic, group = consumer.scope.group, "subscribed");
        Ok(consumer)
    }

    pub fn now(&self) -> Instant {
        self.clock.monotonic()
    }

    /// Whether the message is among the group's dead letters that can be read.
    pub fn has_letter(&self, id: MessageId) -> Result<bool> {
        let store = self.lock().active.as_ref().map(|active| active.store.clone());
        let topic = store.ok_or(Error::LeaseExpired)?.topic(&self.scope.topic)?;
        let found = topic.group(&self.scope.group)?.dead_letters().find(|letter| match letter {
            Ok(letter) => letter.record.id() == id,
            Err(error) => !matches!(error, Error::DamagedRecords { .. }),
        });
        Ok(found.transpose()?.is_some())
    }

    /// Returns a time until which the call may go on, unless it is known to have ended.
    pub fn extend(&self, token: Token, time: Duration) -> Option<Instant> {
        let until = self.clock.monotonic() + time.min(FOREVER);
        if !self.is_async {
            return self.lock().scheduler()?.extend(token, until);
        }
        // A worker reads it before it looks for timeouts.
        self.mailbox.post(Note::Extend(token, until));
        self.waker.wake_by_ref();
        Some(until)
    }

    /// Runs a step of the subscription, unless it has ended. An error from storage stops it.
    #[inline(always)]
    fn step<T>(&self, state: &mut State, step: impl FnOnce(&mut Active) -> Result<T>) -> Option<T> {
        step(state.active.as_mut()?).map_err(|error| state.fail(&self.scope, error)).ok()
    }

    /// The same for a step of its scheduler.
    #[inline(always)]
    fn tell<T>(
        &self,
        state: &mut State,
        step: impl FnOnce(&mut Scheduler<Feed>) -> Result<T>,
    ) -> Option<T> {
        step(state.scheduler()?).map_err(|error| state.fail(&self.scope, error)).ok()
    }

    /// Opens the group if its topic has come to exist, which no worker may have noticed yet.
    fn attach(&self, state: &mut State) {
        if state.stop.is_none() {
            self.step(state, Active::attach);
        }
    }

    /// Deals with whatever the subscription may have been woken for, other than messages.
    fn catch_up(&self, state: &mut State) {
        self.attach(state);
        let Some(active) = &mut state.active else { return };
        let now = active.store.clock().monotonic();
        active.forget_alarm_if_rung(now);
        self.empty_mailbox(state, Some(now));
        if self.tell(state, |scheduler| scheduler.fire_timers(now)) != Some(false) {
            self.signal_cancelled(state);
        }
    }

    fn signal_cancelled(&self, state: &mut State) {
        let controls = state.active.as_ref().map(Active::cancelled).unwrap_or_default();
        // At once, so that no worker takes one on to its next call.
        controls.iter().for_each(|control| control.cancel());
        state.afterwards.push(move || controls.iter().for_each(|control| control.wake()));
        self.step(state, Active::void_expired_leases);
    }

    /// Sees to it that nothing waits unnoticed. It follows every change to the scheduler.
    #[inline]
    fn after_change(&self, state: &mut State) {
        let may_do_effect = state.may_do_effect();
        let Some(active) = &mut state.active else { return };
        active.keep_alarm();
        if let Some(scheduler) = &active.scheduler {
            if may_do_effect && scheduler.has_effect() {
                self.waker.wake_by_ref();
            }
            if scheduler.has_reached_limit() {
                state.stop(Stop::LimitReached);
            }
        }
        state.answer_waiters();
    }
}

impl State {
    #[inline]
    fn scheduler(&mut self) -> Option<&mut Scheduler<Feed>> {
        self.active.as_mut()?.scheduler.as_mut()
    }
}
