//! The sends that could not be finished on their caller's thread.
//!
//! This is a state machine with no threads and no I/O: events and the time go in, and [`Effects`]
//! come out. A send waits for room in the buffer, then for its topic's route, then in its broker's
//! lane, and on a local store perhaps for a sync. Sends are numbered as they are made, and each of
//! those places serves the lowest number first.

mod attempts;
mod buffer;
mod lane;
mod outlet;
mod pending;
mod routes;
mod unseen;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ferrylog_storage::{Error, Result};
use futures_channel::oneshot::{self, Receiver, Sender};

use super::options::ProducerOptions;
use super::stats::ProducerStats;
use crate::broker::BrokerName;
use crate::routing::{Health, Table};
use buffer::{Buffer, Queued, ROOM, SEND_BYTES};
use outlet::Outlet;
pub(crate) use outlet::Step;
use pending::Callback;
pub(crate) use pending::{Outcome, Pending, Reply};
pub(crate) use routes::Fetched;
use unseen::Unseen;

/// What all the topics of a producer share.
pub(crate) struct Common {
    pub options: ProducerOptions,
    /// Whether there is one local store for good, which leaves nothing to refresh and nobody to
    /// bench.
    pub is_sole: bool,
    pub first_turn: u32,
    id: u64,
    calls: AtomicU64,
}

impl Common {
    pub fn new(options: ProducerOptions, is_sole: bool, first_turn: u32) -> Self {
        // Seeded by the system, since producers on different machines must differ.
        let id = RandomState::new().hash_one(());
        Self { options, is_sole, first_turn, id, calls: AtomicU64::new(0) }
    }

    pub fn no_room_in_time(&self) -> Error {
        Error::TimedOut { what: ROOM, after: self.options.timeout }
    }
}

/// Values whose `Drop` may be the user's code, and so must not run under the lock.
pub(super) type Litter = Vec<Box<dyn Send>>;

/// Work that may block.
#[derive(Clone)]
pub(super) enum Job {
    Step(Arc<str>, Step),
    Callbacks,
}

/// What is to be done about the events so far.
#[derive(Default)]
pub(super) struct Effects {
    pub jobs: Vec<Job>,
    pub tables: Vec<(Arc<str>, Option<Arc<Table>>)>,
    pub replies: Vec<(Sender<Outcome>, Outcome)>,
    pub signals: Vec<Sender<()>>,
    pub litter: Litter,
    /// When to call [`Transit::expire`], if that is sooner than was said before.
    pub alarm: Option<Duration>,
    /// No send is left and none can come, so all brokers are to be let go.
    pub is_over: bool,
}

pub(crate) struct Transit {
    common: Arc<Common>,
    next_number: u64,
    outlets: BTreeMap<Arc<str>, Outlet>,
    healths: BTreeMap<BrokerName, Arc<Health>>,
    buffer: Buffer,
    callbacks: BTreeMap<u64, (Callback, Outcome)>,
    /// The lowest number among the callbacks that are being called.
    calling_from: Option<u64>,
    /// Those who wait for the sends below a number.
    idle_waiters: Vec<(u64, Sender<()>)>,
    pub unseen: Unseen,
    alarm: Option<Duration>,
    is_abandoned: bool,
    effects: Effects,
}

impl Transit {
    pub fn new(common: Arc<Common>) -> Self {
        Self {
            buffer: Buffer::new(common.options.buffer_bytes),
            common,
            next_number: 0,
            outlets: BTreeMap::new(),
            healths: BTreeMap::new(),
            callbacks: BTreeMap::new(),
            calling_from: None,
            idle_waiters: Vec::new(),
            unseen: Unseen::default(),
            alarm: None,
            is_abandoned: false,
            effects: Effects::default(),
        }
    }

    /// Takes a send in. Returns its number, and if it has to wait for room, what tells when it is
    /// let in.
    pub fn post(
        &mut self,
        topic: &str,
        send: Pending,
        now: Duration,
    ) -> Result<(u64, Option<Receiver<()>>)> {
        let known = self.outlets.get_key_value(topic).map(|(topic, _)| topic.clone());
        let (topic, number) = (known.unwrap_or_else(|| topic.into()), self.next_number);
        self.next_number += 1;
        if self.buffer.try_take(send.bytes) {
            self.with_outlet(&topic, |outlet| outlet.add(number, send, now));
            return Ok((number, None));
        }
        if !send.waits_for_room {
            self.effects.litter.push(Box::new(send));
            return Err(Error::WouldWait { what: ROOM });
        }
        self.with_outlet(&topic, |outlet| outlet.in_line += 1);
        let (let_in, turn) = oneshot::channel();
        self.buffer.line.insert(number, Queued { topic, send, let_in });
        Ok((number, Some(turn)))
    }

    /// Gives a number to a send that has failed at once.
    pub fn refuse(&mut self, error: Error) -> u64 {
        self.unseen.add_awaited(self.next_number, error);
        self.next_number += 1;
        self.next_number - 1
    }

    /// Says that nobody waits for a send any more, which withdraws it if it is still in line.
    /// Returns its failure, if it has one by now.
    pub fn forsake(&mut self, number: u64) -> Option<Error> {
        let withdrawn = self.buffer.line.remove(&number).map(|place| self.turn_away(place));
        let failure =
            withdrawn.map(|()| Error::WouldWait { what: ROOM }).or(self.unseen.remove(number))?;
        self.unseen.add_dropped(failure.clone());
        Some(failure)
    }

    fn turn_away(&mut self, place: Queued) {
        self.with_outlet(&place.topic, |outlet| outlet.in_line -= 1);
        self.effects.litter.push(Box::new(place));
    }

    fn move_line(&mut self, now: Duration) {
        while let Some((number, place, has_room)) = self.buffer.next_out(now) {
            if !has_room {
                self.unseen.add_awaited(number, self.common.no_room_in_time());
                self.turn_away(place);
                continue;
            }
            self.with_outlet(&place.topic, |outlet| {
                outlet.in_line -= 1;
                outlet.add(number, place.send, now);
            });
            self.effects.signals.push(place.let_in);
        }
        self.buffer.next_deadline().into_iter().for_each(|deadline| self.set_alarm(deadline));
    }

    /// Ends the attempts whose time is up.
    pub fn expire(&mut self, now: Duration) {
        self.alarm = None;
        let busy = self.outlets.iter().filter(|(_, outlet)| outlet.next_deadline().is_some());
        for topic in Vec::from_iter(busy.map(|(topic, _)| topic.clone())) {
            self.with_outlet(&topic, |outlet| outlet.expire(now));
        }
    }

    /// `ends_fetch` is false for a route that a sender has found by itself.
    pub fn take_route(
        &mut self,
        topic: &Arc<str>,
        route: Result<Fetched>,
        ends_fetch: bool,
        now: Duration,
    ) {
        let mut healths = mem::take(&mut self.healths);
        self.with_outlet(topic, |outlet| {
            outlet.is_fetching &= !ends_fetch;
            outlet.take_route(route, &mut healths, now);
        });
        self.healths = healths;
        // Or a program that makes and deletes topics would keep them all.
        let obsolete = self.outlets.iter().filter(|(_, outlet)| outlet.is_obsolete());
        for topic in Vec::from_iter(obsolete.map(|(topic, _)| topic.clone())) {
            self.effects.litter.push(Box::new(self.outlets.remove(&topic)));
            self.effects.tables.push((topic, None));
        }
    }

    /// Has the route of one topic, or of each, fetched again if it is in use.
    pub fn outdate(&mut self, only: Option<&str>) {
        let topics = match only {
            Some(topic) => Vec::from_iter(self.outlets.get(topic).map(|one| one.topic.clone())),
            None => self.outlets.keys().cloned().collect(),
        };
        topics.iter().for_each(|topic| self.with_outlet(topic, Outlet::outdate));
    }

    /// Passes an event to a topic's outlet, and takes up what comes of it.
    pub fn with_outlet<T>(&mut self, topic: &Arc<str>, event: impl FnOnce(&mut Outlet) -> T) -> T {
        let outlet = (self.outlets.entry(topic.clone()))
            .or_insert_with(|| Outlet::new(topic.clone(), self.common.clone()));
        let result = event(outlet);
        outlet.plan(|effect| self.effects.jobs.push(Job::Step(topic.clone(), effect)));
        self.effects.tables.extend(outlet.take_new_table().map(|table| (topic.clone(), table)));
        self.effects.litter.append(&mut outlet.litter);
        for (number, ended) in outlet.ended.drain(..) {
            match ended.reply {
                Reply::Future(sender) => {
                    self.buffer.give_back(ended.bytes);
                    match &ended.outcome {
                        Ok(_) => {}
                        Err(error) if sender.is_canceled() => {
                            self.unseen.add_dropped(error.clone())
                        }
                        Err(error) => self.unseen.add_awaited(number, error.clone()),
                    }
                    self.effects.replies.push((sender, ended.outcome));
                }
                // It keeps a part of its room, or slow callbacks could pile up without limit.
                Reply::Callback(callback) => {
                    self.buffer.give_back(ended.bytes - SEND_BYTES);
                    self.callbacks.insert(number, (callback, ended.outcome));
                }
            }
        }
        let deadline = outlet.next_deadline();
        if outlet.is_blank() {
            self.outlets.remove(topic);
        }
        deadline.into_iter().for_each(|deadline| self.set_alarm(deadline));
        result
    }

    fn set_alarm(&mut self, time: Duration) {
        if self.alarm.is_none_or(|alarm| time < alarm) {
            (self.alarm, self.effects.alarm) = (Some(time), Some(time));
        }
    }

    /// For [`Job::Callbacks`], which then calls [`Self::end_callbacks`].
    pub fn take_callbacks(&mut self) -> BTreeMap<u64, (Callback, Outcome)> {
        self.calling_from = self.callbacks.keys().next().copied();
        self.buffer.give_back(self.callbacks.len() * SEND_BYTES);
        mem::take(&mut self.callbacks)
    }

    pub fn end_callbacks(&mut self) {
        self.calling_from = None;
    }

    /// `waiter` hears when every send so far has ended, and its callback has returned.
    pub fn watch_idle(&mut self, waiter: Sender<()>) {
        self.idle_waiters.push((self.next_number, waiter));
    }

    /// No new send can come.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    fn oldest(&self) -> Option<u64> {
        let uncalled = [self.calling_from, self.callbacks.keys().next().copied()];
        let sends = self.outlets.values().map(Outlet::oldest);
        sends.chain(uncalled).chain([self.buffer.line.keys().next().copied()]).flatten().min()
    }

    /// Call this after every event.
    pub fn take_effects(&mut self, now: Duration) -> Effects {
        self.move_line(now);
        if let (None, Some(&first)) = (self.calling_from, self.callbacks.keys().next()) {
            self.calling_from = Some(first);
            self.effects.jobs.push(Job::Callbacks);
        }

        if !self.idle_waiters.is_empty() {
            let oldest = self.oldest().unwrap_or(u64::MAX);
            let is_done =
                |(end, waiter): &mut (u64, Sender<()>)| *end <= oldest || waiter.is_canceled();
            let done = self.idle_waiters.extract_if(.., is_done);
            self.effects.signals.extend(done.map(|(_, waiter)| waiter));
        }
        if self.is_abandoned && self.waiting() == 0 {
            self.effects.litter.push(Box::new(mem::take(&mut self.outlets)));
            self.effects.is_over = true;
        }
        mem::take(&mut self.effects)
    }

    fn waiting(&self) -> usize {
        self.outlets.values().map(Outlet::waiting).sum()
    }

    pub fn stats(&self, now: Duration) -> ProducerStats {
        let healths = self.healths.iter().filter(|_| !self.common.is_sole);
        ProducerStats {
            waiting: self.waiting(),
            buffered_bytes: self.buffer.used(),
            brokers: healths.map(|(&name, health)| health.stats(name, now)).collect(),
        }
    }
}
