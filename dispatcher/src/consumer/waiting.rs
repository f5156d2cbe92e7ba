//! Waiting for subscriptions to catch up with what has been sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Durability, Error, Queue, Result, Topic};
use futures_channel::oneshot::{self, Sender};

use super::ending::{Stop, UNSUBSCRIBED};
use super::lock::Afterwards;
use super::{Consumer, State};
use crate::runtime::off_thread;
use crate::scheduler::{Patience, Place, Wait};
use crate::types::Idle;

type Answer = oneshot::Receiver<Result<Idle>>;

/// It is checked on after each step, so that it needs no polling.
pub(super) struct Waiter {
    wait: Wait,
    reply: Sender<Result<Idle>>,
}

impl Waiter {
    fn answer(self, answer: Result<Idle>, afterwards: &mut Afterwards) {
        afterwards.push(|| drop(self.reply.send(answer)));
    }
}

pub(crate) fn wait_for_all(
    consumers: &[Arc<Consumer>],
    patience: Patience,
    timeout: Duration,
) -> Result<Idle> {
    let (started, waits) = (Instant::now(), begin_waits(consumers, patience)?);
    let timed_out = Error::TimedOut { what: "messages to be handled", after: timeout };
    block_on(answers(waits), timeout.saturating_sub(started.elapsed())).unwrap_or(Err(timed_out))
}

/// Finding the subscriptions and beginning their waits can block, and so is done on another thread.
pub(crate) async fn wait_for_all_async(
    consumers: impl FnOnce() -> Result<Vec<Arc<Consumer>>> + Send + 'static,
    patience: Patience,
) -> Result<Idle> {
    answers(off_thread("ferrylog-wait", move || begin_waits(&consumers()?, patience)).await?).await
}

fn begin_waits(consumers: &[Arc<Consumer>], patience: Patience) -> Result<Vec<Answer>> {
    for topic in consumers.iter().filter_map(|consumer| consumer.topic_if_synced()) {
        topic.queues().iter().try_for_each(Queue::sync)?;
    }
    Ok(consumers.iter().map(|consumer| consumer.begin_wait(patience)).collect())
}

async fn answers(waits: Vec<Answer>) -> Result<Idle> {
    let mut answers: Vec<Idle> = Vec::new();
    for wait in waits {
        answers.push(wait.await.unwrap_or(Err(UNSUBSCRIBED))?);
    }
    Ok(answers.into_iter().sum())
}

impl Consumer {
    /// On a `Sync` topic, deferred sends are not readable until they are synced.
    fn topic_if_synced(&self) -> Option<Topic> {
        let store = self.lock().active.as_ref()?.store.clone();
        let topic = store.topic(&self.scope.topic).ok()?;
        (topic.options().get_durability() == Durability::Sync).then_some(topic)
    }

    fn begin_wait(&self, patience: Patience) -> Answer {
        let ((reply, answer), mut state) = (oneshot::channel(), self.lock());
        self.attach(&mut state);
        let ends =
            state.scheduler().map(|scheduler| scheduler.backlog().ends()).unwrap_or_default();
        state.waiters.push(Waiter { wait: Wait::new(ends, patience), reply });
        state.answer_waiters_if_stopped();
        state.answer_waiters();
        self.end_if_stopped(state);
        answer
    }
}

impl State {
    /// Whether no wait can end while this message is with a handler.
    #[inline]
    pub(super) fn all_wait_for(&self, place: Place) -> bool {
        self.waiters.iter().all(|waiter| waiter.wait.covers(place))
    }

    #[inline]
    pub(super) fn answer_waiters(&mut self) {
        let Some(active) = &self.active else { return };
        let mut index = 0;
        while let Some(Waiter { wait, reply }) = self.waiters.get_mut(index) {
            let answer = match &active.scheduler {
                Some(scheduler) if !reply.is_canceled() => scheduler.idle(wait),
                _ => Some(Ok(Idle::default())),
            };
            match answer {
                Some(answer) => {
                    self.waiters.swap_remove(index).answer(answer, &mut self.afterwards)
                }
                None => index += 1,
            }
        }
    }

    pub(super) fn answer_waiters_if_stopped(&mut self) {
        let answer = match &self.stop {
            None => return,
            Some(Stop::Requested) => Err(UNSUBSCRIBED),
            Some(Stop::LimitReached) => Ok(Idle::default()),
            Some(Stop::Failed(error)) => Err(error.clone()),
        };
        self.waiters
            .drain(..)
            .for_each(|waiter| waiter.answer(answer.clone(), &mut self.afterwards));
    }
}
