//! Control of one running subscription.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fmt, slice};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Result};

use super::Consumer;
use super::active::Active;
use super::waiting::{wait_for_all, wait_for_all_async};
use crate::scheduler::Patience;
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
    /// The topic that it consumes.
    pub fn topic(&self) -> &str {
        &self.0.scope.topic
    }

    /// The group that it consumes as.
    pub fn group(&self) -> &str {
        &self.0.scope.group
    }

    /// As [`Dispatcher::wait_idle`](crate::Dispatcher::wait_idle), for this subscription alone.
    pub fn wait_idle(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(slice::from_ref(&self.0), Patience::Idle, timeout)
    }

    /// As [`Dispatcher::wait_drained`](crate::Dispatcher::wait_drained), for this subscription
    /// alone.
    pub fn wait_drained(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(slice::from_ref(&self.0), Patience::Drained, timeout)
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
        let consumer = self.0.clone();
        wait_for_all_async(|| Ok(vec![consumer]), patience).await
    }

    /// Changes settings while it runs: `handle.reconfigure(|settings| settings.workers(8))`. Calls
    /// and waits that have begun keep the timeout and the backoff that they got.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`], and then nothing changes. The order, the start, the filters and
    /// the hooks are fixed for as long as the group is subscribed.
    pub fn reconfigure(&self, change: impl FnOnce(Subscription) -> Subscription) -> Result<()> {
        let _reconfiguring = self.0.reconfiguring.lock();
        let old = self.0.lock().running()?.subscription.clone();
        let new = change(old.clone()).succeed(&old)?;
        self.change(|active| {
            active
                .scheduler
                .iter_mut()
                .for_each(|scheduler| scheduler.set_policy(new.policy.clone()));
            active.subscription = new.clone();
        })?;
        self.0.has_chosen_timeout.store(new.has_chosen_timeout, Ordering::Relaxed);
        tracing::info!(topic = new.topic, group = new.group, settings = ?new.policy, "reconfigured");
        Ok(())
    }

    /// Starts no more calls until [`Self::resume`]. Those that are running carry on.
    pub fn pause(&self) -> Result<()> {
        self.change(|active| active.set_paused(true))?;
        self.0.empty_mailbox(&mut self.0.lock(), None);
        self.0.waker.wake_by_ref();
        Ok(())
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&self) -> Result<()> {
        self.change(|active| active.set_paused(false))
    }

    fn change(&self, change: impl FnOnce(&mut Active)) -> Result<()> {
        change(self.0.lock().running()?);
        self.0.waker.wake_by_ref();
        Ok(())
    }

    /// How it is doing. This reads the status of every message from its oldest unfinished one on.
    pub fn stats(&self) -> Result<SubscriptionStats> {
        self.0.stats()
    }

    /// Starts no more calls, and returns at once. The group is free again when the calls that are
    /// running have returned.
    pub fn unsubscribe(&self) {
        self.0.stop();
    }

    /// Whether it starts no more calls, for any of the reasons in [`Self::wait_stopped`].
    pub fn has_stopped(&self) -> bool {
        self.0.lock().running().is_err()
    }

    /// Waits until the subscription has stopped and its last call has returned. It stops on
    /// request, at its [`limit`](crate::Subscription::limit), or on an error from the store, which
    /// this returns.
    pub fn wait_stopped(&self, timeout: Duration) -> Result<()> {
        if block_on(self.0.ended(), timeout).is_some() {
            self.0.result()
        } else {
            Err(Error::TimedOut { what: "the subscription to stop", after: timeout })
        }
    }
}

impl fmt::Debug for SubscriptionHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = &self.0.scope;
        f.debug_struct("SubscriptionHandle")
            .field("topic", &scope.topic)
            .field("group", &scope.group)
            .finish()
    }
}
