//! Subscribing, and waiting for all of a program's subscriptions.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Result, Store};

use super::handle::SubscriptionHandle;
use super::receiver::Receiver;
use crate::consumer::{Front, Registry, RunningCall, drive, wait_for_all, wait_for_all_async};
use crate::delivery::{Batch, Delivery};
use crate::runtime::off_thread;
use crate::scheduler::WaitUntil;
use crate::types::{Batching, Failure, Idle, Subscription};

#[cfg(doc)]
use ferrylog_storage::Error;

/// Pushes a store's messages to handlers, on a pool of threads.
///
/// Dropping its last clone stops new deliveries, and does not wait for running ones. If the program
/// then ends, that counts as no crash of theirs. The [crate's page](crate) has an example.
#[derive(Clone)]
pub struct Dispatcher(Arc<Running>);

/// The subscriptions stop when this is dropped.
struct Running(Arc<Registry>);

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
        Self(Arc::new(Running(Arc::new(Registry::new(store)))))
    }

    /// Starts calling `handler` for the group's unfinished messages. A missing topic is waited for.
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
        let front = Front::Single(Arc::new(handler));
        self.registry().start(subscription, front).map(SubscriptionHandle)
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
        let front = Front::Batch(Arc::new(handler), batching);
        self.registry().start(subscription, front).map(SubscriptionHandle)
    }

    /// As [`Self::subscribe`], with an async handler. Spawn the future that this returns, on any
    /// runtime: the calls run in it, and a call that times out is dropped.
    ///
    /// The future ends when the subscription stops. Dropping it unsubscribes, and costs no attempt.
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
        let consumer = self.registry().start(subscription.without_threads(), Front::Async)?;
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
        let consumer = self.registry().start(subscription.without_threads(), Front::Pull)?;
        Ok(Receiver::new(consumer, self.clone()))
    }

    fn registry(&self) -> &Arc<Registry> {
        &self.0.0
    }

    /// Waits until each message sent before the call is finished, held, or on a timer, in every
    /// subscription that has not stopped by request or at its limit. Returns how many are left.
    ///
    /// # Errors
    ///
    /// [`Error::TimedOut`]; [`Error::Closed`] if a subscription is told to stop meanwhile; or the
    /// error from the store that stopped one.
    pub fn wait_idle(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(&self.registry().running()?, WaitUntil::Idle, timeout)
    }

    /// As [`Self::wait_idle`], but it waits through retries, delays and pauses too. All that is
    /// left then is held behind dead letters.
    pub fn wait_drained(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(&self.registry().running()?, WaitUntil::Drained, timeout)
    }

    /// As [`Self::wait_idle`], on any async runtime, for as long as it takes.
    pub async fn wait_idle_async(&self) -> Result<Idle> {
        self.wait_async(WaitUntil::Idle).await
    }

    /// As [`Self::wait_drained`], on any async runtime, for as long as it takes.
    pub async fn wait_drained_async(&self) -> Result<Idle> {
        self.wait_async(WaitUntil::Drained).await
    }

    async fn wait_async(&self, until: WaitUntil) -> Result<Idle> {
        // A clone of the dispatcher would keep it running after the program has dropped it.
        let registry = self.registry().clone();
        wait_for_all_async(move || registry.running(), until).await
    }

    /// Starts no more calls, gives running ones `timeout`, cancels the rest, and syncs the store.
    ///
    /// The [sends](Delivery::send) of calls that have returned are committed, whatever the timeout.
    /// A call that is cancelled here costs its message no attempt. Its group stays locked in this
    /// process until it returns. A handler that called this would wait for itself: it can call
    /// [`SubscriptionHandle::unsubscribe`] instead.
    ///
    /// # Errors
    ///
    /// The sync's, or the store's that stopped a subscription. The shutdown is complete even so.
    pub fn shutdown(&self, timeout: Duration) -> Result<Shutdown> {
        Ok(Shutdown { still_running: self.registry().shut_down(timeout)? })
    }

    /// As [`Self::shutdown`], on any async runtime, which async handlers need if blocking would
    /// keep them from being polled. Once polled, it carries on even if it is dropped.
    pub async fn shutdown_async(&self, timeout: Duration) -> Result<Shutdown> {
        self.registry().refuse_calls();
        let dispatcher = self.clone();
        off_thread(move || dispatcher.shutdown(timeout)).await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.detach();
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("store", self.registry().store()).finish_non_exhaustive()
    }
}
