//! Subscriptions, and the threads that they share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::alarms::Alarms;
use crate::consumer::{Consumer, Threads, wait_for_all};
use crate::pool::Pool;
use crate::scheduler::Patience;
use crate::{
    Delivery, Error, Failure, Idle, Result, RunningCall, Store, Subscription, SubscriptionHandle,
};

const SHUT_DOWN: Error = Error::Closed { what: "dispatcher" };

/// Pushes a store's messages to handlers, on a pool of threads.
///
/// Dropping its last clone stops new deliveries without waiting for those that are running.
#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    store: Store,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    /// Started by the first subscription.
    threads: Option<Arc<Threads>>,
    /// By topic and group.
    consumers: BTreeMap<(String, String), Arc<Consumer>>,
    is_shut_down: bool,
}

/// How a shutdown went.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shutdown {
    /// The calls that had not returned in time.
    pub still_running: Vec<RunningCall>,
}

impl Dispatcher {
    /// A dispatcher for `store`, with no subscriptions yet.
    pub fn new(store: &Store) -> Self {
        Self(Arc::new(Shared { store: store.clone(), registry: Mutex::default() }))
    }

    /// Starts calling `handler` for each message that the group has not finished. A topic that does
    /// not exist is waited for.
    ///
    /// A handler that returns an error, panics or times out has failed, and the message is tried
    /// again. A crash can repeat a call that succeeded, so handlers should be idempotent.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] or [`Error::InvalidSetting`] for a bad subscription, and
    /// [`Error::GroupInUse`] if the group has another in this process.
    pub fn subscribe(
        &self,
        subscription: Subscription,
        handler: impl Fn(&Delivery) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Result<SubscriptionHandle> {
        subscription.check()?;
        // Kept until the lock is released, since dropping them can run any code.
        let handler = Arc::new(handler);
        let mut registry = self.0.registry.lock();
        if registry.is_shut_down {
            return Err(SHUT_DOWN);
        }
        let threads = match &registry.threads {
            Some(threads) => threads.clone(),
            None => Arc::new(Threads {
                pool: Pool::start()?,
                alarms: Alarms::start(self.0.store.clock())?,
            }),
        };
        registry.threads = Some(threads.clone());
        let name = (subscription.topic.clone(), subscription.group.clone());
        let consumer =
            Consumer::start(&self.0.store, threads, subscription.clone(), handler.clone())?;
        registry.consumers.insert(name, consumer.clone());
        Ok(SubscriptionHandle(consumer))
    }

    /// Waits until each message sent before the call is finished, held, or waiting for a retry, in
    /// every subscription that has not stopped, by request or at its limit.
    /// Returns how many are left that way.
    ///
    /// # Errors
    ///
    /// [`Error::TimedOut`]; [`Error::Closed`] if a subscription is told to stop meanwhile; or the
    /// error from the store that stopped one.
    pub fn wait_idle(&self, timeout: Duration) -> Result<Idle> {
        self.wait(Patience::Idle, timeout)
    }

    /// As [`Self::wait_idle`], but it waits through retries too. All that is left then is held
    /// behind dead letters.
    pub fn wait_drained(&self, timeout: Duration) -> Result<Idle> {
        self.wait(Patience::Drained, timeout)
    }

    fn wait(&self, patience: Patience, timeout: Duration) -> Result<Idle> {
        let registry = self.0.registry.lock();
        if registry.is_shut_down {
            return Err(SHUT_DOWN);
        }
        let mut consumers: Vec<Arc<Consumer>> = registry.consumers.values().cloned().collect();
        drop(registry);
        consumers.retain(|consumer| !consumer.was_asked_to_stop());
        wait_for_all(&consumers, patience, timeout)
    }

    /// Starts no more calls, waits up to `timeout` for those that are running, cancels the rest,
    /// and syncs the store.
    ///
    /// A call that is cancelled here costs its message no attempt. Its group stays locked in this
    /// process until it returns. A handler that called this would wait for itself: it can call
    /// [`SubscriptionHandle::stop`] instead.
    ///
    /// # Errors
    ///
    /// The sync's, or the error from the store that stopped a subscription. The shutdown is
    /// complete all the same.
    pub fn shutdown(&self, timeout: Duration) -> Result<Shutdown> {
        let started = Instant::now();
        let consumers = self.0.stop();
        for consumer in &consumers {
            consumer.wait_ended(timeout.saturating_sub(started.elapsed()));
        }
        let still_running = consumers.iter().flat_map(|consumer| consumer.abandon()).collect();
        self.0.store.flush()?;
        consumers.iter().try_for_each(|consumer| consumer.result())?;
        Ok(Shutdown { still_running })
    }
}

impl Shared {
    fn stop(&self) -> Vec<Arc<Consumer>> {
        let mut registry = self.registry.lock();
        (registry.is_shut_down, registry.threads) = (true, None);
        let consumers: Vec<Arc<Consumer>> = registry.consumers.values().cloned().collect();
        drop(registry);
        consumers.iter().for_each(|consumer| consumer.stop());
        consumers
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("store", &self.0.store).finish_non_exhaustive()
    }
}
