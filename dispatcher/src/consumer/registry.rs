//! The subscriptions of one dispatcher, and what is done to several of them at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Durability, Error, Queue, Result, Store};
use parking_lot::Mutex;

use super::active::{Front, Resources};
use super::instance::Consumer;
use super::isolation::Isolation;
use super::lifecycle::{Lifecycle, RunningCall, UNSUBSCRIBED};
use super::state::IdleAnswer;
use crate::delivery::Destinations;
use crate::runtime::{BoundedPool, Timers, may_block, off_thread};
use crate::scheduler::WaitUntil;
use crate::types::{Idle, Subscription};

const SHUT_DOWN: Error = Error::Closed { what: "dispatcher" };

pub(crate) struct Registry {
    store: Store,
    isolation: Arc<Isolation>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// The first subscription starts the threads.
    resources: Option<Resources>,
    /// The consumers are listed by topic and group.
    consumers: BTreeMap<(String, String), Arc<Consumer>>,
    is_shut_down: bool,
}

impl Registry {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), isolation: Arc::default(), entries: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The arguments outlive the lock, since dropping them can run any code.
    pub fn start(&self, settings: Subscription, front: Front) -> Result<Arc<Consumer>> {
        settings.check()?;
        let mut entries = self.entries.lock();
        let resources = match &entries.resources {
            _ if entries.is_shut_down => return Err(SHUT_DOWN),
            Some(resources) => resources.clone(),
            None => Resources {
                pool: BoundedPool::start()?,
                timers: Arc::new(Timers::start(self.store.clock())?),
                isolation: self.isolation.clone(),
                destinations: Arc::new(Destinations::new(&self.store)),
            },
        };
        entries.resources = Some(resources.clone());
        let consumer = Consumer::start(&self.store, resources, settings.clone(), front.clone())?;
        entries.consumers.retain(|_, known| !known.is_over());
        let name = (settings.topic.clone(), settings.group.clone());
        entries.consumers.insert(name, consumer.clone());
        Ok(consumer)
    }

    /// Lists the subscriptions that have not been asked to stop.
    pub fn running(&self) -> Result<Vec<Arc<Consumer>>> {
        let entries = Some(self.entries.lock()).filter(|it| !it.is_shut_down).ok_or(SHUT_DOWN)?;
        let mut consumers = Vec::from_iter(entries.consumers.values().cloned());
        drop(entries);
        consumers.retain(|consumer| !consumer.lifecycle(Lifecycle::is_unsubscribed));
        Ok(consumers)
    }

    /// Starts no more calls. Unlike stopping the subscriptions, this never waits.
    pub fn refuse_calls(&self) {
        self.isolation.close();
    }

    /// Stops every subscription, and returns the calls that have not returned in time.
    pub fn shut_down(&self, timeout: Duration) -> Result<Vec<RunningCall>> {
        let (started, consumers) = (Instant::now(), self.stop());
        may_block();
        for consumer in &consumers {
            block_on(consumer.ended(), timeout.saturating_sub(started.elapsed()));
        }
        consumers.iter().for_each(|consumer| consumer.wait_for_commits());
        let still_running = consumers.iter().flat_map(|consumer| consumer.abandon()).collect();
        self.store.flush()?;
        consumers.iter().try_for_each(|consumer| consumer.lifecycle(Lifecycle::result))?;
        Ok(still_running)
    }

    /// Stops every subscription without waiting for its calls, which the program may now cut short.
    pub fn detach(&self) {
        self.stop().iter().for_each(|consumer| consumer.unmark_running());
    }

    fn stop(&self) -> Vec<Arc<Consumer>> {
        let mut entries = self.entries.lock();
        (entries.is_shut_down, entries.resources) = (true, None);
        let consumers = Vec::from_iter(entries.consumers.values().cloned());
        drop(entries);
        consumers.iter().for_each(|consumer| consumer.stop());
        consumers
    }
}

pub(crate) fn wait_for_all(
    consumers: &[Arc<Consumer>],
    until: WaitUntil,
    timeout: Duration,
) -> Result<Idle> {
    let (started, waits) = (Instant::now(), begin_waits(consumers, until)?);
    let timed_out = Error::TimedOut { what: "messages to be handled", after: timeout };
    block_on(answers(waits), timeout.saturating_sub(started.elapsed())).unwrap_or(Err(timed_out))
}

/// Finding the subscriptions and beginning their waits can block, and so is done on another thread.
pub(crate) async fn wait_for_all_async(
    consumers: impl FnOnce() -> Result<Vec<Arc<Consumer>>> + Send + 'static,
    until: WaitUntil,
) -> Result<Idle> {
    answers(off_thread(move || begin_waits(&consumers()?, until)).await?).await
}

fn begin_waits(consumers: &[Arc<Consumer>], until: WaitUntil) -> Result<Vec<IdleAnswer>> {
    let topics = consumers.iter().filter_map(|consumer| consumer.topic()?.ok());
    // On a `Sync` topic, deferred sends are not readable until they are synced.
    for topic in topics.filter(|topic| topic.options().get_durability() == Durability::Sync) {
        topic.queues().iter().try_for_each(Queue::sync)?;
    }
    Ok(consumers.iter().map(|consumer| consumer.begin_idle_wait(until)).collect())
}

async fn answers(waits: Vec<IdleAnswer>) -> Result<Idle> {
    let mut answers: Vec<Idle> = Vec::new();
    for wait in waits {
        answers.push(wait.await.unwrap_or(Err(UNSUBSCRIBED))?);
    }
    Ok(answers.into_iter().sum())
}
