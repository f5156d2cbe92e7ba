//! How a subscription stops, and then ends once its last call has returned.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use ferrylog_storage::{Error, Offset, QueueId, Result};
use futures_channel::oneshot;

use super::active::Active;
use super::lock::Locked;
use super::{Consumer, State};
use crate::delivery::Scope;
use crate::runtime::caught;
use crate::scheduler::Scheduler;

pub(crate) const UNSUBSCRIBED: Error = Error::Closed { what: "subscription" };

/// A call of a handler, or of a hook, that had not returned when a shutdown stopped waiting.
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

/// Why a subscription starts no more calls.
pub(super) enum Stop {
    Requested,
    LimitReached,
    Failed(Error),
}

struct OnClose(Weak<Consumer>);

impl Wake for OnClose {
    fn wake(self: Arc<Self>) {
        let Some(consumer) = self.0.upgrade() else { return };
        let mut state = consumer.lock();
        consumer.empty_mailbox(&mut state, None);
        consumer.tell(&mut state, Scheduler::unmark_running);
        if state.stop.is_none() {
            state.fail(&consumer.scope, Error::Closed { what: "store" });
        }
        // A worker ends it, since the handler's destructor may use the store.
        consumer.waker.wake_by_ref();
    }
}

impl Consumer {
    /// What the store is to wake as it closes.
    pub(super) fn on_close(self: &Arc<Self>) -> Waker {
        Arc::new(OnClose(Arc::downgrade(self))).into()
    }

    /// Says that the program may end before the running calls do, which is no crash.
    pub fn excuse_calls(&self) {
        // A store that has closed has done this already.
        let _ = self.lock().scheduler().map(Scheduler::unmark_running);
    }

    /// Starts no more calls.
    pub fn stop(&self) {
        let mut state = self.lock();
        state.is_unsubscribed = true;
        state.stop(Stop::Requested);
        state.active.iter_mut().for_each(Active::leave_gate_if_idle);
        self.end_if_stopped(state);
    }

    pub fn was_asked_to_stop(&self) -> bool {
        self.lock().is_unsubscribed
    }

    /// Whether it is known to have ended, with no error left to report.
    pub fn is_over(&self) -> bool {
        self.mailbox.has_ended()
            && self.state.try_lock().is_some_and(|state| state.result().is_ok())
    }

    /// Completes once the subscription has ended.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let (watcher, dropped) = oneshot::channel();
        self.mailbox.watch_end(watcher);
        async { dropped.await.unwrap_or_default() }
    }

    /// The error that stopped the subscription, if one did.
    pub fn result(&self) -> Result<()> {
        self.lock().result()
    }

    /// Cancels the calls that are still running, and lists them.
    pub fn abandon(&self) -> Vec<RunningCall> {
        let mut state = self.lock();
        self.empty_mailbox(&mut state, None);
        self.tell(&mut state, |scheduler| scheduler.abandon(None));
        let Scope { topic, group, .. } = &*self.scope;
        let places = state.scheduler().into_iter().flat_map(|scheduler| scheduler.leased());
        let calls = places.map(|place| RunningCall {
            topic: topic.clone(),
            group: group.clone(),
            queue: place.queue,
            offset: place.offset,
        });
        let calls = calls.collect();
        self.signal_cancelled(&mut state);
        self.end_if_stopped(state);
        calls
    }

    pub(super) fn end_if_stopped(&self, mut state: Locked<'_>) {
        if state.stop.is_some() {
            self.empty_mailbox(&mut state, None);
            self.after_change(&mut state);
        }
        let is_over = state.stop.is_some()
            && state.workers + state.effects_running == 0
            && state.scheduler().is_none_or(|scheduler| scheduler.is_quiet());
        // A loss that a taker has come upon is still to be reported, which a worker does.
        if is_over
            && state.result().is_ok()
            && state.scheduler().is_some_and(|scheduler| scheduler.has_new_loss())
        {
            return self.waker.wake_by_ref();
        }
        let Some(active) = state.active.take_if(|_| is_over) else { return };
        // Unlocked, since the handler may own anything, even this subscription's dispatcher.
        let _ = state.unlocked(|| caught(|| drop(active)));
        tracing::info!(topic = self.scope.topic, group = self.scope.group, "unsubscribed");
        state.answer_waiters_if_stopped();
        let watchers = self.mailbox.end();
        state.afterwards.push(|| drop(watchers));
    }
}

impl State {
    /// The first reason stands, unless an error follows it.
    pub(super) fn stop(&mut self, reason: Stop) {
        if self.stop.is_none() || matches!(reason, Stop::Failed(_)) {
            self.stop = Some(reason);
        }
        self.scheduler().into_iter().for_each(|scheduler| scheduler.stop());
        self.answer_waiters_if_stopped();
        let takers = self.mailbox.close(self.result().err().unwrap_or(UNSUBSCRIBED));
        self.afterwards.push(|| takers.into_iter().for_each(Waker::wake));
    }

    #[cold]
    pub(super) fn fail(&mut self, scope: &Scope, error: Error) {
        if self.result().is_ok() {
            tracing::error!(
                target: "ferrylog::stopped",
                topic = scope.topic, group = scope.group, %error,
                "the subscription has stopped"
            );
            self.stop(Stop::Failed(error));
        }
    }

    pub(super) fn result(&self) -> Result<()> {
        match &self.stop {
            Some(Stop::Failed(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The subscription, unless it has stopped.
    pub(super) fn running(&mut self) -> Result<&mut Active> {
        self.result()?;
        self.active.as_mut().filter(|_| self.stop.is_none()).ok_or(UNSUBSCRIBED)
    }
}
