//! Control of one running subscription.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use super::{Consumer, wait_for_all};
use crate::scheduler::Patience;
use crate::{Error, Idle, Result};

/// Controls a running subscription. Dropping it changes nothing.
#[derive(Clone)]
pub struct SubscriptionHandle(pub(crate) Arc<Consumer>);

impl SubscriptionHandle {
    /// As [`Dispatcher::wait_idle`](crate::Dispatcher::wait_idle), for this subscription alone.
    pub fn wait_idle(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(slice::from_ref(&self.0), Patience::Idle, timeout)
    }

    /// As [`Dispatcher::wait_drained`](crate::Dispatcher::wait_drained), for this subscription
    /// alone.
    pub fn wait_drained(&self, timeout: Duration) -> Result<Idle> {
        wait_for_all(slice::from_ref(&self.0), Patience::Drained, timeout)
    }

    /// Starts no more calls, and returns at once. The group is free again when the calls that are
    /// running have returned.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Waits until the subscription has stopped and its last call has returned. It stops on
    /// request, at its [`limit`](crate::Subscription::limit), or on an error from the store, which
    /// this returns.
    pub fn wait_stopped(&self, timeout: Duration) -> Result<()> {
        if self.0.wait_ended(timeout) {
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
