//! Control of one running subscription.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result};

use crate::consumer::{Consumer, Lifecycle, wait_for_all, wait_for_all_async};
use crate::scheduler::WaitUntil;
use crate::types::{Idle, Subscription, SubscriptionStats};

/// Controls a running subscription. Dropping it changes nothing, and it does not keep its
/// [`Dispatcher`](crate::Dispatcher) running.
///
/// ```
/// use ferrylog::Subscription;
///
/// # let dir = tempfile::tempdir()?;
/// # let store = ferrylog::Store::open(dir.path())?;
/// # let dispatcher = ferrylog::Dispatcher::new(&store);
/// let handle = dispatcher.subscribe(Subscription::new("orders", "mail"), |_| Ok(()))?;
/// if handle.stats()?.group.pending > 10_000 {
///     handle.reconfigure(|settings| settings.workers(64))?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SubscriptionHandle(pub(crate) Arc<Consumer>);

impl SubscriptionHandle {
    /// The topic that the subscription consumes.
    pub fn topic(&self) -> &str {
        &self.0.scope().topic
    }

    /// The group that the subscription consumes as.
    pub fn group(&self) -> &str {
        &self.0.scope().group
    }

    /// As [`Dispatcher::wait_idle`](crate::Dispatcher::wait_idle), for this subscription alone.
    pub fn wait_idle(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(slice::from_ref(&self.0), WaitUntil::Idle, timeout)
    }

    /// As [`Dispatcher::wait_drained`](crate::Dispatcher::wait_drained), for this one subscription.
    pub fn wait_drained(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(slice::from_ref(&self.0), WaitUntil::Drained, timeout)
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
        let consumer = self.0.clone();
        wait_for_all_async(|| Ok(vec![consumer]), until).await
    }

    /// Changes settings while it runs: `handle.reconfigure(|settings| settings.workers(8))`. Calls
    /// and waits that have begun keep the timeout and the backoff that they got.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`], and then nothing changes. The order, the start, the filters and
    /// the hooks are fixed for as long as the group is subscribed.
    pub fn reconfigure(&self, change: impl FnOnce(Subscription) -> Subscription) -> Result<()> {
        self.0.reconfigure(change)
    }

    /// Starts no more calls until [`Self::resume`]. Those that are running carry on.
    pub fn pause(&self) -> Result<()> {
        self.0.set_paused(true)
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&self) -> Result<()> {
        self.0.set_paused(false)
    }

    /// The subscription's figures. This reads each message's status from the oldest unfinished on.
    pub fn stats(&self) -> Result<SubscriptionStats> {
        self.0.stats()
    }

    /// Starts no more calls, and returns at once. The group is free once running calls return.
    pub fn unsubscribe(&self) {
        self.0.stop();
    }

    /// Whether the subscription starts no more calls, for any reason in [`Self::wait_stopped`].
    pub fn has_stopped(&self) -> bool {
        self.0.lifecycle(Lifecycle::has_stopped)
    }

    /// Waits until the subscription has stopped and its last call has returned. It stops on
    /// request, at its [`limit`](crate::Subscription::limit), or on a store error, returned here.
    pub fn wait_stopped(&self, timeout: Duration) -> Result<()> {
        let timed_out = Error::TimedOut { what: "the subscription to stop", after: timeout };
        block_on(self.0.ended(), timeout).ok_or(timed_out)?;
        self.0.lifecycle(Lifecycle::result)
    }
}

impl fmt::Debug for SubscriptionHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, group) = (&self.topic(), &self.group());
        f.debug_struct("SubscriptionHandle").field("topic", topic).field("group", group).finish()
    }
}
