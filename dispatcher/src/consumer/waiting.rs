//! Waiting for subscriptions to catch up with what has been sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::{Active, Consumer, State, Stop};
use crate::scheduler::Patience;
use crate::{Durability, Error, Idle, Offset, Queue, Result};

/// Workers check on it after each step, so that it needs no polling.
pub(super) struct Waiter {
    /// Each queue's end when the wait began.
    ends: Vec<Offset>,
    patience: Patience,
    reply: Sender<Result<Idle>>,
}

pub(crate) fn wait_for_all(
    consumers: &[Arc<Consumer>],
    patience: Patience,
    timeout: Duration,
) -> Result<Idle> {
    let started = Instant::now();
    consumers.iter().try_for_each(|consumer| consumer.sync_deferred_sends())?;
    let waits: Vec<Wait<'_>> =
        consumers.iter().map(|consumer| consumer.begin_wait(patience)).collect();
    waits.iter().try_fold(Idle::default(), |total, wait| {
        let answer = wait.answer.recv_timeout(timeout.saturating_sub(started.elapsed()));
        let idle = answer
            .map_err(|_| Error::TimedOut { what: "messages to be handled", after: timeout })??;
        Ok(Idle { retrying: total.retrying + idle.retrying, held: total.held + idle.held })
    })
}

/// Withdraws its waiter when dropped.
struct Wait<'a> {
    consumer: &'a Consumer,
    reply: Sender<Result<Idle>>,
    answer: Receiver<Result<Idle>>,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.consumer.state.lock().waiters.retain(|waiter| !waiter.reply.same_channel(&self.reply));
    }
}

impl Consumer {
    /// On a `Sync` topic they are not readable until they are synced, and that can fail.
    fn sync_deferred_sends(&self) -> Result<()> {
        let store = self.state.lock().active.as_ref().map(|active| active.store.clone());
        let Some(Ok(topic)) = store.map(|store| store.topic(&self.scope.topic)) else {
            return Ok(());
        };
        if topic.options().get_durability() == Durability::Sync {
            topic.queues().iter().try_for_each(Queue::sync)
        } else {
            Ok(())
        }
    }

    fn begin_wait(&self, patience: Patience) -> Wait<'_> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        let mut state = self.state.lock();
        // The topic may have been created so lately that no worker has noticed.
        let is_running = state.stop.is_none();
        if let Some(Err(error)) = state.active.as_mut().filter(|_| is_running).map(Active::attach) {
            state.fail(&self.scope, error);
        }
        let scheduler = state.active.as_ref().and_then(|active| active.scheduler.as_ref());
        let ends = scheduler.map(|scheduler| scheduler.backlog().ends()).unwrap_or_default();
        state.waiters.push(Waiter { ends, patience, reply: reply.clone() });
        state.answer_waiters_if_stopped();
        state.answer_waiters();
        self.end_if_stopped(state);
        Wait { consumer: self, reply, answer }
    }
}

impl State {
    #[inline]
    pub(super) fn answer_waiters(&mut self) {
        let Some(active) = &self.active else { return };
        self.waiters.retain(|waiter| {
            let idle = match &active.scheduler {
                Some(scheduler) => scheduler.idle(&waiter.ends, waiter.patience),
                None => Some(Ok(Idle::default())),
            };
            idle.map(|idle| waiter.reply.try_send(idle)).is_none()
        });
    }

    pub(super) fn answer_waiters_if_stopped(&mut self) {
        let answer = match &self.stop {
            None => return,
            Some(Stop::Requested) => Err(Error::Closed { what: "subscription" }),
            Some(Stop::LimitReached) => Ok(Idle::default()),
            Some(Stop::Failed(error)) => Err(error.clone()),
        };
        for waiter in self.waiters.drain(..) {
            let _ = waiter.reply.try_send(answer.clone());
        }
    }
}
