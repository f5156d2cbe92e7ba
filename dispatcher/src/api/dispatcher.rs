//! Subscriptions, and the threads that they share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result, Store};
use parking_lot::Mutex;

use crate::consumer::{
    Commons, Consumer, Front, Gate, Receiver, RunningCall, SubscriptionHandle, drive, wait_for_all,
    wait_for_all_async,
};
use crate::delivery::{Batch, Delivery};
use crate::runtime::{Pool, Timers, off_thread};
use crate::scheduler::Patience;
use crate::types::{Batching, Failure, Idle, Subscription};

const SHUT_DOWN: Error = Error::Closed { what: "dispatcher" };

/// Pushes a store's messages to handlers, on a pool of threads.
///
/// Keep it for as long as it is to deliver. Dropping its last clone stops new deliveries, without
/// waiting for those that are running. If the program then ends, that counts as no crash of theirs.
/// The [crate's page](crate) has an example.
#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    store: Store,
    gate: Arc<Gate>,
    registry: Arc<Mutex<Registry>>,
}

#[derive(Default)]
struct Registry {
    /// Started by the first subscription.
    commons: Option<Arc<Commons>>,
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
        Self(Arc::new(Shared {
            store: store.clone(),
            gate: Arc::default(),
            registry: Arc::default(),
        }))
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
        self.start(subscription, Front::Single(Arc::new(handler))).map(SubscriptionHandle)
    }

    /// As [`Self::subscribe`], with several messages to a call. The timeout is for the whole call.
    ///
    /// ```
    /// use ferrylog::{Batching, Failure, Subscription};
    ///
    /// # fn upload(_: Vec<&[u8]>) -> std::io::Result<()> { Ok(()) }
    /// # let dir = tempfile::tempdir()?;
    /// # let store = ferrylog::Store::open(dir.path())?;
    /// # let dispatcher = ferrylog::Dispatcher::new(&store);
    /// let subscription = Subscription::new("readings", "cloud");
    /// dispatcher.subscribe_batch(subscription, Batching::up_to(500), |batch| {
    ///     upload(batch.iter().map(|reading| reading.body()).collect()).map_err(Failure::unavailable)
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn subscribe_batch(
        &self,
        subscription: Subscription,
        batching: Batching,
        handler: impl Fn(&Batch) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Result<SubscriptionHandle> {
        batching.check()?;
        self.start(subscription, Front::Batch(Arc::new(handler), batching)).map(SubscriptionHandle)
    }

    /// As [`Self::subscribe`], with an async handler. Spawn the future that this returns, on any
    /// runtime: the calls run in it, and a call that times out is dropped.
    ///
    /// The future completes once the subscription has stopped. Dropping it unsubscribes, at no cost
    /// in attempts.
    ///
    /// ```
    /// use ferrylog::{Delivery, Subscription};
    ///
    /// # async fn post(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let store = ferrylog::Store::open(dir.path())?;
    /// # let dispatcher = ferrylog::Dispatcher::new(&store);
    /// let handler = |delivery: Delivery| async move { Ok(post(delivery.body()).await?) };
    /// let (handle, calls) = dispatcher.subscribe_async(Subscription::new("events", "hooks"), handler)?;
    /// tokio::spawn(calls);
    /// # Ok(())
    /// # }
    /// ```
    pub fn subscribe_async<H, F>(
        &self,
        subscription: Subscription,
        handler: H,
    ) -> Result<(SubscriptionHandle, impl Future<Output = Result<()>> + use<H, F>)>
    where
        H: FnMut(Delivery) -> F,
        F: Future<Output = Result<(), Failure>>,
    {
        let consumer = self.start(subscription.without_threads(), Front::Async)?;
        Ok((SubscriptionHandle(consumer.clone()), drive(consumer, handler)))
    }

    /// As [`Self::subscribe`], with no handler: the program takes each message when it is ready to.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use ferrylog::Subscription;
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let store = ferrylog::Store::open(dir.path())?;
    /// # let dispatcher = ferrylog::Dispatcher::new(&store);
    /// let receiver = dispatcher.subscribe_pull(Subscription::new("orders", "mail"))?;
    /// while let Some(lease) = receiver.receive(Duration::from_millis(10))? {
    ///     println!("{:?}", lease.key());
    ///     lease.ack()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn subscribe_pull(&self, mut subscription: Subscription) -> Result<Receiver> {
        subscription.policy.is_pulled = true;
        let consumer = self.start(subscription.without_threads(), Front::Pull)?;
        Ok(Receiver::new(consumer, self.clone()))
    }

    /// The arguments outlive the lock, since dropping them can run any code.
    fn start(&self, subscription: Subscription, front: Front) -> Result<Arc<Consumer>> {
        subscription.check()?;
        let mut registry = self.0.registry.lock();
        if registry.is_shut_down {
            return Err(SHUT_DOWN);
        }
        let commons = match &registry.commons {
            Some(commons) => commons.clone(),
            None => Arc::new(Commons {
                pool: Pool::start()?,
                alarms: Timers::start(self.0.store.clock())?,
                gate: self.0.gate.clone(),
            }),
        };
        registry.commons = Some(commons.clone());
        let name = (subscription.topic.clone(), subscription.group.clone());
        let consumer =
            Consumer::start(&self.0.store, commons, subscription.clone(), front.clone())?;
        registry.consumers.retain(|_, known| !known.is_over());
        registry.consumers.insert(name, consumer.clone());
        Ok(consumer)
    }

    /// Waits until each message sent before the call is finished, held, or on a timer, in
    /// every subscription that has not stopped, by request or at its limit.
    /// Returns how many are left that way.
    ///
    /// # Errors
    ///
    /// [`Error::TimedOut`]; [`Error::Closed`] if a subscription is told to stop meanwhile; or the
    /// error from the store that stopped one.
    pub fn wait_idle(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(&running(&self.0.registry)?, Patience::Idle, timeout)
    }

    /// As [`Self::wait_idle`], but it waits through retries, delays and pauses too. All that is
    /// left then is held behind dead letters.
    pub fn wait_drained(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(&running(&self.0.registry)?, Patience::Drained, timeout)
    }

    /// As [`Self::wait_idle`], on any async runtime, for as long as it takes.
    pub async fn wait_idle_async(&self) -> Result<Idle> {
        self.wait_async(Patience::Idle).await
    }

    /// As [`Self::wait_drained`], on any async runtime, for as long as it takes.
    pub async fn wait_drained_async(&self) -> Result<Idle> {
        self.wait_async(Patience::Drained).await
    }

    async fn wait_async(&self, patience: Patience) -> Result<Idle> {
        // Not a clone of the dispatcher, which would keep it running after the program has dropped it.
        let registry = self.0.registry.clone();
        wait_for_all_async(move || running(&registry), patience).await
    }

    /// Starts no more calls, waits up to `timeout` for those that are running, cancels the rest,
    /// and syncs the store.
    ///
    /// A call that is cancelled here costs its message no attempt. Its group stays locked in this
    /// process until it returns. A handler that called this would wait for itself: it can call
    /// [`SubscriptionHandle::unsubscribe`] instead.
    ///
    /// # Errors
    ///
    /// The sync's, or the error from the store that stopped a subscription. The shutdown is
    /// complete all the same.
    pub fn shutdown(&self, timeout: Duration) -> Result<Shutdown> {
        let started = Instant::now();
        let consumers = self.0.stop();
        for consumer in &consumers {
            block_on(consumer.ended(), timeout.saturating_sub(started.elapsed()));
        }
        let still_running = consumers.iter().flat_map(|consumer| consumer.abandon()).collect();
        self.0.store.flush()?;
        consumers.iter().try_for_each(|consumer| consumer.result())?;
        Ok(Shutdown { still_running })
    }

    /// As [`Self::shutdown`], on any async runtime. Async handlers need this form, if blocking
    /// would keep them from being polled. Once it has been polled, it carries on even if it is
    /// dropped.
    pub async fn shutdown_async(&self, timeout: Duration) -> Result<Shutdown> {
        self.0.gate.close();
        let dispatcher = self.clone();
        off_thread("ferrylog-shutdown", move || dispatcher.shutdown(timeout)).await
    }
}

fn running(registry: &Mutex<Registry>) -> Result<Vec<Arc<Consumer>>> {
    let registry = registry.lock();
    if registry.is_shut_down {
        return Err(SHUT_DOWN);
    }
    let mut consumers: Vec<Arc<Consumer>> = registry.consumers.values().cloned().collect();
    drop(registry);
    consumers.retain(|consumer| !consumer.was_asked_to_stop());
    Ok(consumers)
}

impl Shared {
    fn stop(&self) -> Vec<Arc<Consumer>> {
        let mut registry = self.registry.lock();
        (registry.is_shut_down, registry.commons) = (true, None);
        let consumers: Vec<Arc<Consumer>> = registry.consumers.values().cloned().collect();
        drop(registry);
        consumers.iter().for_each(|consumer| consumer.stop());
        consumers
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop().iter().for_each(|consumer| consumer.excuse_calls());
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("store", &self.0.store).finish_non_exhaustive()
    }
}
