//! What the service knows of one group. Its settings are its base, then what its latest consumer
//! asked for, then those that all brokers share, and then the operator's for this one.

use std::sync::Arc;
use std::time::Duration;

use ferrylog::{Subscription, SubscriptionHandle};

use super::memory::Charge;
use super::pulled::Pulled;
use crate::api::GroupSettings;
use crate::{Code, Error, Result};

/// For a dead letter that is being synced, or a hook that is running.
pub(super) const TIME_TO_STOP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Slot {
    pub own: GroupSettings,
    pub shared: GroupSettings,
    pub subscribed: Option<Subscribed>,
    /// The program keeps it for a handler of its own, also between two subscriptions.
    pub is_managed: bool,
    /// It lasts until the group is deleted.
    pub kept_by_store: Option<Charge>,
}

pub(super) struct Subscribed {
    pub handle: SubscriptionHandle,
    pub base: Subscription,
    pub asked: GroupSettings,
    /// `None` if the program pushes to a handler.
    pub pulled: Option<Arc<Pulled>>,
}

impl Slot {
    pub fn pulled(&self) -> Option<&Arc<Pulled>> {
        self.subscribed.as_ref()?.pulled.as_ref()
    }

    /// What wins over the program's and the consumers' settings.
    pub fn overrides(&self) -> GroupSettings {
        self.own.or(&self.shared)
    }

    pub fn set_overrides(&mut self, own: GroupSettings, shared: GroupSettings) -> Result<()> {
        if let Some(subscribed) = &mut self.subscribed {
            subscribed.configure(&subscribed.asked.clone(), &own.or(&shared))?;
        }
        (self.own, self.shared) = (own, shared);
        Ok(())
    }

    pub fn is_blank(&self) -> bool {
        self.subscribed.is_none()
            && self.kept_by_store.is_none()
            && self.overrides() == GroupSettings::default()
    }

    pub fn begin(&mut self, subscribed: Subscribed) -> Result<()> {
        let overrides = self.overrides();
        Ok(self.subscribed.insert(subscribed).follow_pause(&overrides)?)
    }

    /// One that an error has stopped is tried afresh by the next consumer.
    pub fn forget_if_stopped(&mut self) {
        self.subscribed.take_if(|subscribed| subscribed.handle.has_stopped());
    }

    /// Ends a subscription that nobody is receiving from.
    pub fn release(&mut self, group: &str, which: &str) -> Result<()> {
        let in_use = |why: &str| {
            Err(Error::new(Code::GroupInUse, format!("group {group:?} is in use: {why}")))
        };
        if self.is_managed {
            return in_use("the broker pushes it to a handler");
        }
        let Some(pulled) = self.pulled() else { return Ok(()) };
        if pulled.attendance().visits > 0 || pulled.leases.has_any() {
            return in_use(&format!("it has consumers {which}"));
        }
        let handle = pulled.receiver.handle();
        self.subscribed = None;
        handle.unsubscribe();
        Ok(handle.wait_stopped(TIME_TO_STOP)?)
    }
}

impl Subscribed {
    pub fn configure(&mut self, asked: &GroupSettings, overrides: &GroupSettings) -> Result<()> {
        self.handle.reconfigure(|_| overrides.apply_to(asked.apply_to(self.base.clone())))?;
        self.asked = asked.clone();
        Ok(self.follow_pause(overrides)?)
    }

    fn follow_pause(&self, overrides: &GroupSettings) -> ferrylog::Result<()> {
        match (overrides.paused.or(self.asked.paused) == Some(true), &self.pulled) {
            (is_paused, Some(pulled)) => pulled.set_paused(is_paused),
            (true, None) => self.handle.pause()?,
            (false, None) => self.handle.resume()?,
        }
        Ok(())
    }
}
