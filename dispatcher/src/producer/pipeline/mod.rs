//! The sends that could not be finished on their caller's thread.
//!
//! This is a state machine with no threads and no I/O: events and the time go in, and [`Actions`]
//! come out. A send waits for room in the buffer, then for its [`topic`]'s [`route`], then in its
//! broker's [`outbox`], and on a local store perhaps for a commit. Sends are numbered as they are
//! made, and each place serves the lowest first. The rules for retries are in [`pending`].
//!
//! [`transactions`] wait for room in the same way, and then for their turn in all their topics.
//! A send that the direct path has [`written`] comes here only to be counted until its commit.

mod actions;
mod completions;
mod context;
mod outbox;
mod pending;
mod route;
mod topic;
mod topics;
mod transactions;
mod written;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, slice};

use ferrylog_storage::internals::Commit;
use ferrylog_storage::{Error, Result};
use futures_channel::oneshot::{self, Receiver, Sender};

use super::options::ProducerOptions;
use super::shared_commit::SharedCommit;
use crate::broker::{BrokerName, LinkedRoute, Origin, Written};
use crate::routing::{BrokerStats, Targets};
pub(super) use actions::{Actions, Job, JobKind, SendOutcome};
use completions::Completions;
pub(super) use completions::Reply;
pub(super) use context::Context;
use context::SEND_BYTES;
pub(crate) use pending::Mode;
pub(super) use pending::PendingSend;
pub(super) use topic::TopicPipeline;
use topics::Topics;
pub(super) use transactions::TransactionCall;
use transactions::Transactions;
use written::WrittenSends;

pub(super) const BUFFER_ROOM: &str = "room in the producer's buffer";

/// What a [`Producer`](crate::Producer) is holding, and what it thinks of its brokers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProducerStats {
    /// The sends that are waiting for a route, a broker, a sync or room in the buffer.
    pub waiting: usize,
    /// How much of the [buffer](crate::ProducerOptions::buffer_bytes) is in use.
    pub buffered_bytes: usize,
    /// Every broker that has been in a route, by name; none for a producer with one store.
    pub brokers: Vec<BrokerStats>,
}

/// What a send is for.
pub(super) enum Destination {
    Topic(Arc<str>),
    Transaction(Targets),
}

impl Destination {
    fn topics(&self) -> &[Arc<str>] {
        match self {
            Self::Topic(name) => slice::from_ref(name),
            Self::Transaction(targets) => targets.topics(),
        }
    }
}

/// A send that waits for room. Each holds a caller's thread or future, which bounds their number.
struct Blocked {
    destination: Destination,
    send: Box<PendingSend>,
    /// A caller that blocks hears here of the send's admission. At a timeout this is dropped unused.
    admitted: Option<Sender<()>>,
}

/// The channel on which a caller must wait for its send to be let into the buffer, if it must.
type Admission = Option<Receiver<()>>;

#[derive(Default)]
pub(super) struct Pipeline {
    cx: Context,
    /// No send passes these, which keeps order and lets no large send starve.
    blocked: BTreeMap<u64, Blocked>,
    topics: Topics,
    transactions: Transactions,
    written: WrittenSends,
    /// Each of these channels is answered once the sends below its number have ended.
    idle_waiters: Vec<(u64, Sender<()>)>,
    next_number: u64,
    is_closed: bool,
}

impl Pipeline {
    pub fn new(options: ProducerOptions, is_single_store: bool, first_position: u32) -> Self {
        let (cx, topics) = (Context::new(options, is_single_store), Topics::new(first_position));
        Self { cx, topics, ..Self::default() }
    }

    /// Runs an event, which calls any of the other methods, and returns its actions.
    pub fn handle<T>(&mut self, now: Duration, event: impl FnOnce(&mut Self) -> T) -> (T, Actions) {
        self.cx.now = now;
        self.written.settle(&mut self.cx);
        let result = event(self);
        self.unblock();
        self.transactions.plan(&mut self.topics, &mut self.cx);
        self.cx.completions.plan(&mut self.cx.actions);
        if !self.idle_waiters.is_empty() {
            let blocked = self.blocked.keys().next().copied();
            let others = [
                self.cx.completions.oldest(),
                self.transactions.oldest(),
                self.written.oldest(),
                blocked,
            ];
            let oldest = self.topics.all().map(|it| it.oldest()).chain(others).flatten().min();
            let done = self.idle_waiters.extract_if(.., |(end, waiter)| {
                oldest.is_none_or(|oldest| *end <= oldest) || waiter.is_canceled()
            });
            self.cx.actions.signals.extend(done.map(|(_, waiter)| waiter));
        }
        let is_awaited = !self.blocked.is_empty() || !self.idle_waiters.is_empty();
        self.written.plan(is_awaited, &mut self.cx);
        // What has been written needs no broker, since a store that closes ends its commits.
        if self.is_closed && self.held_sends() == 0 {
            self.topics.remove_where(|_| true, &mut self.cx);
            self.cx.actions.is_finished = true;
        }
        (result, mem::take(&mut self.cx.actions))
    }

    /// Takes a send in, and returns its number.
    pub fn submit(
        &mut self,
        destination: Destination,
        mut send: Box<PendingSend>,
    ) -> Result<(u64, Admission)> {
        let number = self.take_number();
        send.start(number, &self.cx);
        if self.blocked.is_empty() && self.cx.has_room_for(send.bytes) {
            self.admit(destination, send);
            return Ok((number, None));
        }
        if send.mode == Mode::Try {
            self.cx.actions.drop_later(send);
            return Err(Error::WouldWait { what: BUFFER_ROOM });
        }
        self.count_blocked(destination.topics(), 1);
        let (admitted, admission) = send.mode.blocks().then(oneshot::channel).unzip();
        self.blocked.insert(number, Blocked { destination, send, admitted });
        Ok((number, admission))
    }

    fn admit(&mut self, destination: Destination, send: Box<PendingSend>) {
        match destination {
            Destination::Topic(name) => self.with_topic(&name, |topic, cx| topic.add(send, cx)),
            Destination::Transaction(targets) => {
                self.transactions.add(send, targets, &mut self.topics, &mut self.cx);
            }
        }
    }

    fn count_blocked(&mut self, names: &[Arc<str>], change: isize) {
        self.topics.with_each(names, &mut self.cx, |topic, _| topic.count_blocked(change));
    }

    pub fn start_transaction(&mut self, number: u64) -> Option<TransactionCall> {
        self.transactions.start_call(number)
    }

    pub fn end_transaction(
        &mut self,
        call: &TransactionCall,
        result: Result<(BrokerName, Written)>,
    ) {
        self.transactions.end_call(call, result, &mut self.topics, &mut self.cx);
    }

    pub fn end_commit_of_transaction(&mut self, number: u64) {
        self.transactions.end_commit(number, &mut self.cx);
    }

    pub fn next_origin(&mut self) -> Origin {
        self.cx.next_origin(0)
    }

    /// Whether the buffer would take a send that holds no copy of its messages.
    pub fn has_room(&self) -> bool {
        self.blocked.is_empty() && self.cx.has_room_for(SEND_BYTES)
    }

    /// Takes in a send that only waits for its commit.
    pub fn add_written(&mut self, commit: Commit) -> Arc<SharedCommit> {
        let number = self.take_number();
        self.written.add(number, commit, &mut self.cx)
    }

    /// As [`Self::add_written`], if the last such send has just started to wait for the same commit.
    /// It needs no [event](Self::handle), which would cost more than the send's write.
    #[inline]
    pub fn join_written(&mut self, now: Duration, commit: &Commit) -> Option<Arc<SharedCommit>> {
        self.cx.now = now;
        self.written.join(commit, &mut self.cx)
    }

    /// Notes the dropped future of such a send.
    pub fn abandon_written(&mut self, shared: &SharedCommit) {
        self.written.abandon(shared, &mut self.cx);
    }

    /// Ends a send that has failed before it could be submitted, and returns its number.
    pub fn reject(&mut self, reply: Reply, error: Error) -> u64 {
        let number = self.take_number();
        self.cx.completions.add(number, reply, Err(error), &mut self.cx.actions);
        number
    }

    fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    /// Notes a dropped future, which fails a send that waits for room.
    pub fn abandon(&mut self, number: u64) {
        let withdrawn = self.blocked.remove(&number).map(|blocked| {
            self.count_blocked(blocked.destination.topics(), -1);
            self.cx.actions.drop_later(blocked);
            Error::WouldWait { what: BUFFER_ROOM }
        });
        if let Some(failure) = withdrawn.or(self.cx.completions.take_failure(number)) {
            self.cx.completions.add_dropped(1, failure.clone());
            self.cx.actions.unheard.push(failure);
        }
    }

    /// Admits the blocked sends that there is room for, and fails those whose time is up.
    fn unblock(&mut self) {
        while let Some(first) = self.blocked.first_entry() {
            let deadline = first.get().send.attempt().deadline;
            let is_in_time = self.cx.now < deadline;
            if is_in_time && !self.cx.has_room_for(first.get().send.bytes) {
                // All sends have the same timeout, so no other blocked send is due sooner.
                return self.cx.actions.expire_by(Some(deadline));
            }
            let Blocked { destination, send, admitted } = first.remove();
            let topics = destination.topics().to_vec();
            if is_in_time {
                self.admit(destination, send);
                self.cx.actions.signals.extend(admitted);
            } else if admitted.is_some() {
                self.cx.actions.drop_later((destination, send, admitted));
            } else {
                let after = self.cx.options.timeout;
                send.end(Err(Error::TimedOut { what: BUFFER_ROOM, after }), &mut self.cx);
                self.cx.actions.drop_later(destination);
            }
            // This comes last, or the direct path would open for a moment ahead of the send.
            self.count_blocked(&topics, -1);
        }
    }

    /// Ends the attempts whose time is up, and reports the next deadline of all.
    pub fn expire(&mut self) {
        self.transactions.expire(&mut self.topics, &mut self.cx);
        let names = self.topics.names_where(|topic| topic.next_deadline().is_some());
        self.topics.with_each(&names, &mut self.cx, TopicPipeline::expire);
    }

    /// `ends_fetch` is false for a route that a sender has found by itself.
    pub fn set_route(&mut self, name: &Arc<str>, route: Result<LinkedRoute>, ends_fetch: bool) {
        self.with_topic(name, |topic, cx| {
            if ends_fetch {
                topic.route.end_fetch();
            }
            topic.set_route(route, cx);
        });
        // A program that creates and deletes topics would otherwise keep them all.
        self.topics.remove_where(TopicPipeline::is_obsolete, &mut self.cx);
    }

    /// Has the route of one topic, or with `None` of every topic, fetched again if it is in use.
    pub fn invalidate(&mut self, only: Option<&str>) {
        let names = match only {
            Some(name) => Vec::from_iter(self.topics.get(name).map(|_| name.into())),
            None => self.topics.names_where(|_| true),
        };
        self.topics.with_each(&names, &mut self.cx, |topic, _| topic.route.invalidate());
    }

    pub fn with_topic<T>(
        &mut self,
        name: &Arc<str>,
        event: impl FnOnce(&mut TopicPipeline, &mut Context) -> T,
    ) -> T {
        self.topics.with(name, &mut self.cx, event)
    }

    pub fn completions(&mut self) -> &mut Completions {
        &mut self.cx.completions
    }

    /// `waiter` hears when every send so far has ended, and its callback has returned.
    pub fn notify_when_idle(&mut self, waiter: Sender<()>) {
        self.idle_waiters.push((self.next_number, waiter));
    }

    /// Says that no new send can come, so that all brokers are dropped once the last has ended.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    fn held_sends(&self) -> usize {
        let in_topics: usize = self.topics.all().map(|topic| topic.waiting()).sum();
        in_topics + self.transactions.len() + self.blocked.len()
    }

    pub fn stats(&self) -> ProducerStats {
        let buffered_bytes = self.cx.buffered_bytes();
        let waiting = self.held_sends() + self.written.waiting();
        ProducerStats { waiting, buffered_bytes, brokers: self.cx.broker_stats() }
    }
}
