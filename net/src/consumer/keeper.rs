//! Keeps a consumer's leases, from before their reply has arrived until their call has returned.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Event;
use super::held::Held;
use super::settings::{HEARTBEAT_MS, POLL, Settings, Timeout};
use crate::api::{LeaseToken, MAX_LEASE, Receive, Received};
use crate::{Access, Code, Result};

const SHORTEST_BEAT: Duration = Duration::from_millis(5);
/// A process that was suspended must not take that for the speed of its link.
const MAX_LAG: Duration = Duration::from_secs(30);
/// Each try waits about three times as long as the last.
const TRIES_TO_CONFIRM: usize = 4;

pub(super) struct Keeper<'a> {
    consumer: &'a Settings,
    broker: &'a dyn Access,
    pub held: Held,
    state: Mutex<State>,
    /// The leases have become shorter, or the run has ended.
    changed: Condvar,
}

struct State {
    /// How long the latest leases last.
    lease: Option<Duration>,
    /// How long the answer to an extension takes, if that is long. On a slow link it waits behind
    /// the replies to other workers.
    lag: Duration,
    /// By alias, when each request that awaits its reply was made.
    awaited: HashMap<LeaseToken, Instant>,
    /// Its upper half is random, so that no other consumer has the same.
    last_alias: u128,
    is_stopped: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(consumer: &'a Settings, broker: &'a dyn Access) -> Self {
        let last_alias = u128::from(RandomState::new().hash_one(())) << 64;
        let (lag, awaited) = (Duration::ZERO, HashMap::new());
        let state = State { lease: None, lag, awaited, last_alias, is_stopped: false };
        Self {
            consumer,
            broker,
            held: Held::default(),
            state: state.into(),
            changed: Condvar::new(),
        }
    }

    /// Makes the request. The reply has only messages whose leases are known to last, and those are
    /// [held](Self::held). The timeout is that of a call for them.
    pub fn receive(&self, request: Receive) -> Result<(Received, Timeout)> {
        let (Settings { topic, group, .. }, limit) = (self.consumer, request.limit.unwrap_or(1));
        let (asked, mut state) = (Instant::now(), self.state.lock());
        state.last_alias += 1;
        let alias = LeaseToken(state.last_alias);
        state.awaited.insert(alias, asked);
        let request = Receive { alias: Some(alias), ..request };
        let received =
            MutexGuard::unlocked(&mut state, || self.broker.receive(topic, group, &request));
        state.awaited.remove(&alias);
        let mut received = received?;
        received.messages.truncate(limit);
        let [lease, of_group] = [received.lease_ms, received.timeout_ms]
            .map(|millis| Duration::from_millis(millis).min(MAX_LEASE));
        let timeout_from_now = || self.consumer.timeout_from(Instant::now(), of_group);
        if received.messages.is_empty() {
            return Ok((received, timeout_from_now()));
        }
        if state.lease.replace(lease).is_none_or(|known| lease < known / 10 * 9) {
            self.changed.notify_one();
        }
        drop(state);
        // The leases began no earlier than the request did.
        self.held.add(&received.messages, asked + lease);
        if asked.elapsed() > lease / 2 {
            self.confirm(&mut received, lease);
        }
        let timeout = timeout_from_now();
        self.held.set_deadline(&received.messages, timeout.deadline);
        Ok((received, timeout))
    }

    /// Extends the leases of a reply that was slow, and takes out the messages of those that are over.
    fn confirm(&self, received: &mut Received, lease: Duration) {
        let leases = Vec::from_iter(received.messages.iter().map(|message| message.lease));
        // A very short lease would be over again before the answer is here.
        let extend = || self.extend(&leases, lease.max(POLL)).map_err(|error| error.code());
        for _ in 0..TRIES_TO_CONFIRM {
            if extend() != Err(Code::OutcomeUnknown) || self.consumer.is_stopped() {
                break;
            }
        }
        for message in received.messages.extract_if(.., |message| !self.held.has(message.lease)) {
            self.held.remove(&[message.lease]);
            received.more = true;
            let reason = "it arrived too late";
            self.consumer.tell(Event::Failed { message: &message, reason, next: None });
        }
    }

    /// Extends leases three times in the life of one, until it is [stopped](Self::stop).
    pub fn run(&self) {
        let (mut state, mut has_failed) = (self.state.lock(), false);
        while !state.is_stopped {
            let rest = state.lease.map_or(POLL, |lease| (lease / 3).max(SHORTEST_BEAT));
            self.changed.wait_for(&mut state, if has_failed { rest.min(POLL) } else { rest });
            // A request that has only waited for a message has been answered by then.
            let overdue = state.awaited.iter().filter(|(_, at)| at.elapsed() > rest.min(2 * POLL));
            let mut leases = Vec::from_iter(overdue.map(|(&alias, _)| alias));
            leases.extend(self.held.worth_extending());
            let time = state.lease.unwrap_or(Duration::from_millis(HEARTBEAT_MS));
            has_failed = !leases.is_empty()
                && MutexGuard::unlocked(&mut state, || self.extend(&leases, time).is_err());
        }
    }

    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.changed.notify_all();
    }

    /// Asks for enough more than `lease` that they still last when the answer is here.
    fn extend(&self, leases: &[LeaseToken], lease: Duration) -> Result<()> {
        let Settings { topic, group, reconnects, .. } = self.consumer;
        let (asked, time) = (Instant::now(), lease + 4 * self.state.lock().lag);
        let answered = self.broker.extend(topic, group, leases, time);
        let lag = Some(asked.elapsed()).filter(|&took| took > (lease / 4).max(POLL));
        self.state.lock().lag = lag.unwrap_or_default().min(MAX_LAG);
        let answered = answered.inspect_err(|error| {
            if error.code() == Code::Unreachable && !reconnects {
                self.held.clear();
            }
        })?;
        self.held.remove(&answered.expired);
        self.held.extend(leases, asked + time);
        Ok(())
    }
}
