//! How a subscription stops, and then ends once its last call has returned.

use std::mem;

use futures_channel::oneshot;
use parking_lot::MutexGuard;

use super::{Active, Consumer, State};
use crate::delivery::Scope;
use crate::subscription::caught;
use crate::{Error, Offset, QueueId, Result};

pub(super) const UNSUBSCRIBED: Error = Error::Closed { what: "subscription" };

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

impl Consumer {
    /// Starts no more calls.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stop(Stop::Requested);
        state.active.iter_mut().for_each(Active::leave_gate_if_idle);
        self.end_if_stopped(state);
    }

    pub fn was_asked_to_stop(&self) -> bool {
        matches!(self.state.lock().stop, Some(Stop::Requested))
    }

    /// Completes once the subscription has ended.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let ((watcher, dropped), mut state) = (oneshot::channel(), self.state.lock());
        if !state.has_ended {
            state.end_watchers.retain(|watcher| !watcher.is_canceled());
            state.end_watchers.push(watcher);
        }
        async { dropped.await.unwrap_or_default() }
    }

    /// The error that stopped the subscription, if one did.
    pub fn result(&self) -> Result<()> {
        self.state.lock().result()
    }

    /// Cancels the calls that are still running, and lists them.
    pub fn abandon(&self) -> Vec<RunningCall> {
        let mut state = self.state.lock();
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
        self.step(&mut state, Active::signal_cancelled);
        self.end_if_stopped(state);
        calls
    }

    pub(super) fn end_if_stopped(&self, mut state: MutexGuard<'_, State>) {
        let is_over = state.stop.is_some()
            && state.workers == 0
            && state.scheduler().is_none_or(|scheduler| scheduler.is_quiet());
        let Some(active) = state.active.take_if(|_| is_over) else { return };
        // Unlocked, since the handler may own anything, even this subscription's dispatcher.
        let _ = MutexGuard::unlocked(&mut state, || caught(|| drop(active)));
        tracing::info!(topic = self.scope.topic, group = self.scope.group, "unsubscribed");
        state.has_ended = true;
        state.answer_waiters_if_stopped();
        let watchers = mem::take(&mut state.end_watchers);
        drop((state, watchers));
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
        self.takers.wake_all();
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
