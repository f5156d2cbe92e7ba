//! A group that the program pushes to a handler of its own.

use std::fmt;
use std::sync::Arc;

use ferrylog::{Subscription, SubscriptionHandle};
use parking_lot::Mutex;

use super::shared::Core;
use super::slot::{Slot, Subscribed};
use crate::Result;

/// Keeps a group for your own subscriptions, so that no caller can receive from it, move it or
/// delete it. Operators can watch those, and change their settings. Dropping it unsubscribes.
#[must_use = "dropping it gives the group up"]
pub struct Managed {
    core: Arc<Core>,
    slot: Arc<Mutex<Slot>>,
}

impl Managed {
    pub(super) fn new(core: Arc<Core>, topic: &str, group: &str) -> Result<Self> {
        let slot = core.groups.add(topic, group)?;
        let mut locked = core.groups.enter(&slot)?;
        locked.release(group, "that receive from it")?;
        locked.is_managed = true;
        drop(locked);
        Ok(Self { core, slot })
    }

    /// Gives `subscribe` the subscription, with any settings of the operator's. It must be for this
    /// group, and any earlier one must have stopped.
    ///
    /// Set all else on `subscription`, hooks included: each change of the operator's starts from that.
    pub fn start(
        &self,
        subscription: Subscription,
        subscribe: impl FnOnce(Subscription) -> ferrylog::Result<SubscriptionHandle>,
    ) -> Result<SubscriptionHandle> {
        let mut slot = self.core.groups.enter(&self.slot)?;
        let handle = subscribe(slot.overrides().apply_to(subscription.clone()))?;
        let (base, asked) = (subscription, Default::default());
        slot.begin(Subscribed { handle: handle.clone(), base, asked, pulled: None })?;
        Ok(handle)
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        let mut slot = self.slot.lock();
        slot.is_managed = false;
        slot.subscribed.iter().for_each(|subscribed| subscribed.handle.unsubscribe());
    }
}

impl fmt::Debug for Managed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Managed").finish_non_exhaustive()
    }
}
