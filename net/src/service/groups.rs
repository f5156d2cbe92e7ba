//! The groups that the service delivers for.
//!
//! A group is subscribed at its first receive, and stays so until that is in someone's way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::{Dispatcher, Store, Subscription, check_group_name, check_topic_name};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::leases::Leases;
use super::memory::{Charge, Memory, Share};
use super::pulled::{Attendance, Pulled, Visit};
use super::slot::{Slot, Subscribed, TIME_TO_STOP};
use crate::api::{GroupSettings, LeaseToken, Live, Loss, Receive, Running};
use crate::{Code, Error, Result};

const MAX_GROUPS: usize = 10_000;
const MAX_IN_FLIGHT: usize = 4096;
/// Any more are only in the group's stats.
const MAX_UNTOLD_LOSSES: usize = 1024;
/// What a subscription takes with a few leases, for each queue, and for each byte of its tags.
const BYTES_A_GROUP: usize = 32 << 10;
const BYTES_A_QUEUE: usize = 512;
const BYTES_A_TAG_BYTE: usize = 16;
/// What the store keeps for each queue of a group, even once that is unsubscribed.
const STORE_BYTES_A_QUEUE: usize = 1152;
/// The widest group still fits in this much of the budget, with all its leases.
const LOW_BYTES: usize = 16 << 20;
const SWEEP_EVERY: Duration = Duration::from_millis(250);

pub(super) type Prepare = Arc<dyn Fn(&str, &str, Subscription) -> Subscription + Send + Sync>;

/// A topic, and one of its groups.
type Name = (String, String);

pub(crate) struct Groups {
    store: Store,
    dispatcher: Dispatcher,
    prepare: Option<Prepare>,
    closing: CancellationToken,
    memory: Share,
    store_memory: Share,
    last_sweep: Mutex<Instant>,
    /// Each has its own lock, since subscribing may sync.
    slots: Mutex<BTreeMap<Name, Arc<Mutex<Slot>>>>,
}

impl Groups {
    pub(super) fn new(
        store: &Store,
        prepare: Option<Prepare>,
        closing: CancellationToken,
        memory: &Memory,
    ) -> Self {
        let (dispatcher, slots) = (Dispatcher::new(store), Mutex::default());
        let (memory, store_memory) = (memory.groups.clone(), memory.open_groups.clone());
        let (store, last_sweep) = (store.clone(), Mutex::new(Instant::now()));
        Self { store, dispatcher, prepare, closing, memory, store_memory, last_sweep, slots }
    }

    /// Locks a slot in order to subscribe or to change it. A shutdown stops every subscription, and
    /// their leases must not be forgotten with them.
    pub(super) fn enter<'a>(&self, slot: &'a Mutex<Slot>) -> Result<MutexGuard<'a, Slot>> {
        let mut slot = slot.lock();
        if self.closing.is_cancelled() {
            return Err(shutting_down());
        }
        slot.forget_if_stopped();
        Ok(slot)
    }

    /// Subscribes the group as the consumer asks, unless others are using it otherwise.
    pub(super) fn pull(&self, topic: &str, group: &str, request: &Receive) -> Result<Visit> {
        if self.memory.free() < LOW_BYTES {
            self.unsubscribe_idle();
        }
        let slot = match self.find(topic, group)? {
            Some(slot) => slot,
            None => self.check_topic(topic).and_then(|()| self.add(topic, group))?,
        };
        let slot = &mut *self.enter(&slot)?;
        let overrides = slot.overrides();
        if let Some(subscribed) = &mut slot.subscribed
            && let Some(pulled) = subscribed.pulled.clone().filter(|pulled| pulled.suits(request))
        {
            if subscribed.asked != request.settings {
                subscribed.configure(&request.settings, &overrides)?;
            }
            return Ok(pulled.visit());
        }
        // The dispatcher would wait for a missing topic.
        self.check_topic(topic)?;
        let (untold_losses, base) = self.base(topic, group, request);
        let subscription = overrides.apply_to(request.settings.apply_to(base.clone()));
        subscription.check()?;
        slot.release(group, "with another order or other tags")?;
        let charge = self.charge_for(slot, topic, request)?;
        let receiver = self.dispatcher.subscribe_pull(subscription)?;
        let (handle, asked) = (receiver.handle(), request.settings.clone());
        let pulled = Pulled::new(receiver, request, Leases::new(charge), untold_losses);
        let visit = pulled.visit();
        slot.begin(Subscribed { handle, base, asked, pulled: Some(pulled) })?;
        Ok(visit)
    }

    fn charge_for(&self, slot: &mut Slot, topic: &str, request: &Receive) -> Result<Charge> {
        let (queues, mut charge) = (self.store.topic(topic)?.queues().len(), self.memory.charge());
        let tags = request.tags.as_ref().map_or(0, String::len);
        charge.set(BYTES_A_GROUP + queues * BYTES_A_QUEUE + tags * BYTES_A_TAG_BYTE)?;
        if slot.kept_by_store.is_none() {
            let limit = "a broker's groups have at most about 110,000 queues in all; delete some";
            let mut kept = self.store_memory.charge();
            kept.set(queues * STORE_BYTES_A_QUEUE)
                .map_err(|_| Error::new(Code::Conflict, limit))?;
            slot.kept_by_store = Some(kept);
        }
        Ok(charge)
    }

    /// Frees the memory of the groups that have gone longest without a request. The next subscribes
    /// such a group again.
    fn unsubscribe_idle(&self) {
        let due = self.last_sweep.try_lock().filter(|at| at.elapsed() >= SWEEP_EVERY);
        let Some(mut last_sweep) = due else { return };
        let idle_since = |slot: &Slot| slot.pulled()?.idle_since();
        let mut slots = self.all();
        slots.sort_by_cached_key(|(_, slot)| idle_since(&*slot.try_lock()?));
        for ((_, group), slot) in slots.iter().take_while(|_| self.memory.free() < 2 * LOW_BYTES) {
            let idle = slot.try_lock().filter(|slot| idle_since(slot).is_some());
            // One that has leases out refuses.
            let _ = idle.map(|mut slot| slot.release(group, ""));
        }
        *last_sweep = Instant::now();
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

    /// A group that nobody receives from has none, so that any token is too late.
    pub(super) fn leases(&self, topic: &str, group: &str) -> Result<Arc<Leases>> {
        let pulled = self.find(topic, group)?.and_then(|slot| slot.lock().pulled().cloned());
        match pulled {
            Some(pulled) => Ok(pulled.leases.clone()),
            None => self.check_topic(topic).map(|()| Leases::new(self.memory.charge())),
        }
    }

    /// Releases leases whose messages could not be put in a reply. It costs them no attempt.
    pub fn give_back(&self, topic: &str, group: &str, leases: &[LeaseToken]) {
        // The last that is released is the next to go. An error means that they are gone already.
        let reversed = Vec::from_iter(leases.iter().rev().copied());
        let _ = self.leases(topic, group).and_then(|out| out.fail(&reversed, None));
    }

    pub fn live(&self, topic: &str, group: &str) -> Result<Live> {
        let slot = self.find(topic, group)?.unwrap_or_default();
        self.check_topic(topic)?;
        let slot = slot.lock();
        let attendance = slot.pulled().map(|pulled| pulled.attendance());
        let handle = slot.subscribed.as_ref().map(|subscribed| subscribed.handle.clone());
        let (settings, shared_settings) = (slot.own.clone(), slot.shared.clone());
        drop(slot);
        let running = match handle.map(|handle| handle.stats()) {
            None | Some(Err(ferrylog::Error::Closed { .. })) => None,
            Some(stats) => Some(Running::of(stats?)),
        };
        let running = running.map(|running| match attendance {
            Some(Attendance { visits, is_paused, .. }) => {
                Running { pushed: false, waiting_consumers: visits, paused: is_paused, ..running }
            }
            None => running,
        });
        Ok(Live { settings, shared_settings, running })
    }

    pub fn override_settings(&self, topic: &str, group: &str, new: &GroupSettings) -> Result<()> {
        new.apply_to(Subscription::new(topic, group)).check()?;
        self.check_topic(topic)?;
        let slot = self.add(topic, group)?;
        let mut slot = self.enter(&slot)?;
        let shared = slot.shared.clone();
        slot.set_overrides(new.clone(), shared)
    }

    /// These are for a group of any broker, so neither it nor its topic need exist here.
    #[cfg(feature = "etcd")]
    pub fn share_settings(&self, topic: &str, group: &str, new: GroupSettings) -> Result<()> {
        new.apply_to(Subscription::new(topic, group)).check()?;
        let slot = self.add(topic, group)?;
        let mut slot = self.enter(&slot)?;
        let own = slot.own.clone();
        slot.set_overrides(own, new)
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
        for (_, slot) in &mut locked {
            **slot = Slot { shared: slot.shared.clone(), ..Slot::default() };
        }
        Ok(())
    }

    /// No subscription starts any more.
    pub fn shut_down(&self, timeout: Duration) -> Result<()> {
        let until = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        // Stopped first, so that a receive which is under way adds no lease after the wait.
        let stop = |(_, slot): (Name, Arc<Mutex<Slot>>)| {
            let slot = slot.lock();
            let Subscribed { handle, pulled, .. } = slot.subscribed.as_ref()?;
            handle.unsubscribe();
            Some((handle.clone(), pulled.as_ref().map(|pulled| pulled.leases.clone())))
        };
        for (handle, leases) in Vec::from_iter(self.all().into_iter().filter_map(stop)) {
            match leases {
                Some(leases) => {
                    leases.wait_until_none(until);
                    drop(leases.take_if(|_| true));
                }
                // How it has ended is for the program's own dispatcher to say.
                None => drop(handle.wait_stopped(until.saturating_duration_since(Instant::now()))),
            }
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

    pub(super) fn add(&self, topic: &str, group: &str) -> Result<Arc<Mutex<Slot>>> {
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

pub(super) fn shutting_down() -> Error {
    Error::new(Code::Closed, "the broker is shutting down")
}
