//! The groups that the service delivers for, and the settings that they run with.
//!
//! A group is subscribed at its first receive, and stays so until that is in someone's way. Its
//! settings are its base, then what its latest consumer asked for, and then the operator's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::{
    Dispatcher, Receiver, Store, Subscription, SubscriptionHandle, check_group_name,
    check_topic_name,
};
use parking_lot::Mutex;

use super::leases::Leases;
use crate::api::{GroupSettings, Live, Loss, Order, Receive, Running};
use crate::{Code, Error, Result};

const MAX_GROUPS: usize = 10_000;
const MAX_IN_FLIGHT: usize = 4096;
/// Any more are only in the group's stats.
const MAX_UNTOLD_LOSSES: usize = 1024;
/// For a dead letter that is being synced, or a hook that is running.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

pub(super) type Prepare = Arc<dyn Fn(&str, &str, Subscription) -> Subscription + Send + Sync>;

/// A topic, and one of its groups.
type Name = (String, String);

pub(super) struct Groups {
    store: Store,
    dispatcher: Dispatcher,
    prepare: Option<Prepare>,
    /// Each has its own lock, since subscribing may sync.
    slots: Mutex<BTreeMap<Name, Arc<Mutex<Slot>>>>,
}

#[derive(Default)]
struct Slot {
    overrides: GroupSettings,
    subscribed: Option<Subscribed>,
}

struct Subscribed {
    handle: SubscriptionHandle,
    base: Subscription,
    asked: GroupSettings,
    /// `None` if the program pushes to a handler.
    pulled: Option<Arc<Pulled>>,
}

/// A group that consumers receive from. Each request for messages holds a reference to it.
pub(super) struct Pulled {
    pub receiver: Receiver,
    pub leases: Arc<Leases>,
    pub untold_losses: Arc<Mutex<Vec<Loss>>>,
    order: Order,
    tags: Option<String>,
}

impl Groups {
    pub fn new(store: &Store, prepare: Option<Prepare>) -> Self {
        let dispatcher = Dispatcher::new(store);
        Self { store: store.clone(), dispatcher, prepare, slots: Mutex::default() }
    }

    /// Subscribes the group as the consumer asks, unless others are using it otherwise.
    pub fn pull(&self, topic: &str, group: &str, request: &Receive) -> Result<Arc<Pulled>> {
        let slot = match self.find(topic, group)? {
            Some(slot) => slot,
            None => self.check_topic(topic).and_then(|()| self.add(topic, group))?,
        };
        let slot = &mut *slot.lock();
        slot.forget_if_stopped();
        if let Some(subscribed) = &mut slot.subscribed
            && let Some(pulled) = subscribed.pulled.clone()
            && (pulled.order, &pulled.tags) == (request.order, &request.tags)
        {
            if subscribed.asked != request.settings {
                subscribed.configure(&request.settings, &slot.overrides)?;
            }
            return Ok(pulled);
        }
        // The dispatcher would wait for a missing topic.
        self.check_topic(topic)?;
        let (untold_losses, base) = self.base(topic, group, request);
        let subscription = slot.overrides.apply_to(request.settings.apply_to(base.clone()));
        subscription.check()?;
        slot.release(group, "with another order or other tags")?;
        let receiver = self.dispatcher.subscribe_pull(subscription)?;
        let (handle, order, tags) = (receiver.handle(), request.order, request.tags.clone());
        let pulled =
            Arc::new(Pulled { receiver, leases: Leases::new(), untold_losses, order, tags });
        slot.begin(handle, base, request.settings.clone(), Some(pulled.clone()))?;
        Ok(pulled)
    }

    fn base(
        &self,
        topic: &str,
        group: &str,
        request: &Receive,
    ) -> (Arc<Mutex<Vec<Loss>>>, Subscription) {
        let untold_losses: Arc<Mutex<Vec<Loss>>> = Arc::default();
        let losses = untold_losses.clone();
        let base = Subscription::new(topic, group)
            .order(request.order.into())
            .tags(request.tags.as_deref().unwrap_or("*"))
            .start_at(request.from)
            .workers(MAX_IN_FLIGHT)
            .oldest_first(true)
            .out_of_process(true)
            .on_loss(move |loss| {
                let mut losses = losses.lock();
                losses.push(loss.into());
                losses.truncate(MAX_UNTOLD_LOSSES);
            });
        let prepare = |base, prepare: &Prepare| prepare(topic, group, base);
        (untold_losses, self.prepare.iter().fold(base, prepare))
    }

    pub fn push(
        &self,
        topic: &str,
        group: &str,
        base: Subscription,
        subscribe: impl FnOnce(Subscription) -> ferrylog::Result<SubscriptionHandle>,
    ) -> Result<SubscriptionHandle> {
        let slot = self.add(topic, group)?;
        let mut slot = slot.lock();
        slot.release(group, "that receive from it")?;
        let handle = subscribe(slot.overrides.apply_to(base.clone()))?;
        slot.begin(handle.clone(), base, GroupSettings::default(), None)?;
        Ok(handle)
    }

    /// A group that nobody receives from has none, so that any token is too late.
    pub fn leases(&self, topic: &str, group: &str) -> Result<Arc<Leases>> {
        let pulled = self.find(topic, group)?.and_then(|slot| slot.lock().pulled().cloned());
        match pulled {
            Some(pulled) => Ok(pulled.leases.clone()),
            None => self.check_topic(topic).map(|()| Leases::new()),
        }
    }

    pub fn live(&self, topic: &str, group: &str) -> Result<Live> {
        let slot = self.find(topic, group)?.unwrap_or_default();
        self.check_topic(topic)?;
        let slot = slot.lock();
        let waiting = slot.pulled().map(|pulled| Arc::strong_count(pulled) as u64 - 1);
        let handle = slot.subscribed.as_ref().map(|subscribed| subscribed.handle.clone());
        let settings = slot.overrides.clone();
        drop(slot);
        let running = match handle.map(|handle| handle.stats()) {
            None | Some(Err(ferrylog::Error::Closed { .. })) => None,
            Some(stats) => Some(Running {
                pushed: waiting.is_none(),
                waiting_consumers: waiting.unwrap_or(0),
                ..stats?.into()
            }),
        };
        Ok(Live { settings, running })
    }

    pub fn override_settings(&self, topic: &str, group: &str, new: &GroupSettings) -> Result<()> {
        new.apply_to(Subscription::new(topic, group)).check()?;
        self.check_topic(topic)?;
        let slot = self.add(topic, group)?;
        let mut slot = slot.lock();
        slot.forget_if_stopped();
        if let Some(subscribed) = &mut slot.subscribed {
            subscribed.configure(&subscribed.asked.clone(), new)?;
        }
        slot.overrides = new.clone();
        Ok(())
    }

    /// Consumers that come meanwhile wait for `work`.
    pub fn while_unsubscribed(
        &self,
        topic: &str,
        group: &str,
        work: impl FnOnce() -> ferrylog::Result<()>,
    ) -> Result<()> {
        let slot = self.add(topic, group)?;
        let mut slot = slot.lock();
        slot.release(group, "that must stop first")?;
        Ok(work()?)
    }

    /// Deletes one group of the topic, or the topic with all of them.
    pub fn delete(
        &self,
        topic: &str,
        only: Option<&str>,
        delete: impl FnOnce() -> ferrylog::Result<()>,
    ) -> Result<()> {
        let mut slots = self.all();
        slots.retain(|((of, group), _)| of == topic && only.is_none_or(|only| only == group));
        // Always in the order of their names.
        let mut locked =
            Vec::from_iter(slots.iter().map(|((_, group), slot)| (group, slot.lock())));
        for (group, slot) in &mut locked {
            slot.release(group, "that must stop first")?;
        }
        delete()?;
        locked.iter_mut().for_each(|(_, slot)| **slot = Slot::default());
        Ok(())
    }

    /// No receive starts any more.
    pub fn shut_down(&self, timeout: Duration) -> Result<()> {
        let until = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        let pulled = self.all().into_iter().filter_map(|(_, slot)| slot.lock().pulled().cloned());
        let pulled: Vec<Arc<Pulled>> = pulled.collect();
        // Stopped first, so that a receive which is under way adds no lease after the wait.
        pulled.iter().for_each(|pulled| pulled.receiver.handle().unsubscribe());
        for Pulled { leases, .. } in pulled.iter().map(Arc::as_ref) {
            leases.wait_until_none(until);
            drop(leases.take_if(|_| true));
        }
        Ok(self.dispatcher.shutdown(TIME_TO_STOP).map(drop)?)
    }

    fn all(&self) -> Vec<(Name, Arc<Mutex<Slot>>)> {
        self.slots.lock().iter().map(|(name, slot)| (name.clone(), slot.clone())).collect()
    }

    fn check_topic(&self, topic: &str) -> Result<()> {
        Ok(self.store.topic(topic).map(drop)?)
    }

    fn find(&self, topic: &str, group: &str) -> Result<Option<Arc<Mutex<Slot>>>> {
        check_topic_name(topic).and(check_group_name(group))?;
        Ok(self.slots.lock().get(&(topic.to_owned(), group.to_owned())).cloned())
    }

    fn add(&self, topic: &str, group: &str) -> Result<Arc<Mutex<Slot>>> {
        check_topic_name(topic).and(check_group_name(group))?;
        let (name, mut slots) = ((topic.to_owned(), group.to_owned()), self.slots.lock());
        if slots.len() >= MAX_GROUPS && !slots.contains_key(&name) {
            // Nobody else has one with a single reference, and so nobody holds its lock.
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || !slot.lock().is_blank());
            if slots.len() >= MAX_GROUPS {
                let limit = "a broker delivers for at most 10,000 groups; delete some";
                return Err(Error::new(Code::Conflict, limit));
            }
        }
        Ok(slots.entry(name).or_default().clone())
    }
}

impl Slot {
    fn pulled(&self) -> Option<&Arc<Pulled>> {
        self.subscribed.as_ref()?.pulled.as_ref()
    }

    fn is_blank(&self) -> bool {
        self.subscribed.is_none() && self.overrides == GroupSettings::default()
    }

    fn begin(
        &mut self,
        handle: SubscriptionHandle,
        base: Subscription,
        asked: GroupSettings,
        pulled: Option<Arc<Pulled>>,
    ) -> Result<()> {
        let subscribed = self.subscribed.insert(Subscribed { handle, base, asked, pulled });
        Ok(subscribed.follow_pause(&self.overrides)?)
    }

    /// One that an error has stopped is tried afresh by the next consumer.
    fn forget_if_stopped(&mut self) {
        self.subscribed.take_if(|subscribed| subscribed.handle.has_stopped());
    }

    /// Ends a subscription that nobody is receiving from. One that is pushed to is not ours to end,
    /// and the store refuses whatever it is in the way of.
    fn release(&mut self, group: &str, which: &str) -> Result<()> {
        let Some(pulled) = self.pulled() else { return Ok(()) };
        if Arc::strong_count(pulled) > 1 || pulled.leases.has_any() {
            let refusal = format!("group {group:?} is in use: it has consumers {which}");
            return Err(Error::new(Code::GroupInUse, refusal));
        }
        let handle = pulled.receiver.handle();
        self.subscribed = None;
        Ok(handle.wait_stopped(TIME_TO_STOP)?)
    }
}

impl Subscribed {
    fn configure(&mut self, asked: &GroupSettings, overrides: &GroupSettings) -> Result<()> {
        self.handle.reconfigure(|_| overrides.apply_to(asked.apply_to(self.base.clone())))?;
        self.asked = asked.clone();
        Ok(self.follow_pause(overrides)?)
    }

    fn follow_pause(&self, overrides: &GroupSettings) -> ferrylog::Result<()> {
        match overrides.paused.or(self.asked.paused) {
            Some(true) => self.handle.pause(),
            _ => self.handle.resume(),
        }
    }
}
