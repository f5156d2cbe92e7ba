//! One run of a consumer.
//!
//! A worker acknowledges one call's messages and takes the next in one request. When there are none,
//! one worker at a time waits at the broker, and the others wait for that one.

use std::iter::repeat_with;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::{Failure, Next};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::held::Held;
use super::{Attempt, Consumer, Ending, Event, Timeout};
use crate::api::{Fail, Leased, MAX_LEASE, Receive, Received};
use crate::{Access, Code, Error, Result};

/// A wait is never broken off, since a message might be on its way and would then cost an attempt.
/// So it is short.
const POLL: Duration = Duration::from_millis(250);
const SHORTEST_BEAT: Duration = Duration::from_millis(5);
const PANICKED: &str = "the handler panicked";

type Handler<'a> = dyn Fn(&[Attempt<'_>]) -> Vec<Result<(), Failure>> + Sync + 'a;

struct Run<'a> {
    consumer: &'a Consumer,
    broker: &'a dyn Access,
    handler: &'a Handler<'a>,
    /// What all its requests for messages have in common.
    request: Receive,
    max_batch: u64,
    held: Held,
    state: Mutex<State>,
    /// A worker may be able to ask for a message.
    may_ask: Condvar,
    /// The leases have become shorter, or the workers have ended.
    beat: Condvar,
}

#[derive(Default)]
struct State {
    ending: Option<Result<Ending>>,
    /// The messages that are being asked for, handled or acknowledged. Each counts against the limit.
    busy: u64,
    has_poller: bool,
    is_in_outage: bool,
    lease: Option<Duration>,
    have_workers_ended: bool,
}

/// What a worker may ask for.
#[derive(Clone, Copy)]
struct Claim {
    count: u64,
    max_retrying: Option<usize>,
}

pub(super) fn run(
    consumer: &Consumer,
    broker: &dyn Access,
    max_batch: u64,
    handler: &Handler<'_>,
) -> Result<Ending> {
    let (state, may_ask, beat) = (Mutex::default(), Condvar::new(), Condvar::new());
    let (request, held) = (consumer.request.clone(), Held::default());
    let mut run = Run { consumer, broker, handler, request, max_batch, held, state, may_ask, beat };
    if consumer.shared.is_stopped.load(SeqCst) {
        return Ok(Ending::Stopped);
    }
    run.join_group()?;
    thread::scope(|scope| {
        let start = |work: fn(&Run<'_>)| {
            let run = &run;
            let started = thread::Builder::new().spawn_scoped(scope, move || work(run));
            let failed =
                |cause| Error::new(Code::Failed, format!("cannot start a thread: {cause}"));
            started.map_err(|cause| run.end(&mut run.state.lock(), Err(failed(cause)))).ok()
        };
        start(|run| run.keep_leases());
        let workers = Vec::from_iter((0..consumer.workers).map_while(|_| start(|run| run.work())));
        workers.into_iter().for_each(|worker| drop(worker.join()));
        run.state.lock().have_workers_ended = true;
        run.beat.notify_all();
    });
    run.state.into_inner().ending.unwrap_or(Ok(Ending::Stopped))
}

impl Run<'_> {
    /// Takes nothing, but creates the group and has any refusal come before a thread starts.
    fn join_group(&mut self) -> Result<()> {
        match self.receive(Receive { limit: Some(0), ..self.request.clone() }) {
            // A broker of release 0.1 refuses the field. Its leases are short by default.
            Err(error) if error.code() == Code::Invalid && self.request.heartbeat_ms.is_some() => {
                self.request.heartbeat_ms = None;
                self.join_group()
            }
            joined => joined.map(drop),
        }
    }

    fn work(&self) {
        let mut done: Vec<Leased> = Vec::new();
        loop {
            let (is_poller, claim) = (done.is_empty(), self.claim(done.is_empty()));
            if is_poller && claim.count == 0 {
                return;
            }
            let received = self.ask(&done, claim);
            let is_late = |message: &&Leased| {
                received.as_ref().ok().is_none_or(|got| got.expired.contains(&message.lease))
            };
            let late = Vec::from_iter(done.iter().filter(is_late));
            late.iter().for_each(|message| self.consumer.tell(Event::TooLate { message }));
            let mut state = self.state.lock();
            state.has_poller &= !is_poller;
            self.end_turns(&mut state, done.len(), done.len() - late.len());
            let call = match received {
                Ok(received) => self.note(&mut state, received, claim),
                Err(error) => {
                    self.end(&mut state, Err(error));
                    None
                }
            };
            state.busy -= claim.count - call.as_ref().map_or(0, |(batch, _)| batch.len() as u64);
            // A poller that got nothing asks again by itself.
            if is_poller == call.is_some() {
                self.may_ask.notify_one();
            }
            drop(state);
            done = call.map(|(batch, timeout)| self.call(batch, timeout)).unwrap_or_default();
        }
    }

    fn end_turns(&self, state: &mut State, turns: usize, finished: usize) {
        state.busy -= turns as u64;
        self.consumer.shared.finished.fetch_add(finished as u64, SeqCst);
    }

    /// The poller waits until it may ask for a message, or the run ends.
    fn claim(&self, as_poller: bool) -> Claim {
        let (Consumer { limit, shared, .. }, mut state) = (self.consumer, self.state.lock());
        loop {
            let finished = shared.finished.load(SeqCst);
            if shared.is_stopped.load(SeqCst) {
                self.end(&mut state, Ok(Ending::Stopped));
            } else if finished >= *limit {
                self.end(&mut state, Ok(Ending::LimitReached));
            }
            let room = limit.saturating_sub(finished + state.busy);
            if room > 0 && state.ending.is_none() && !(as_poller && state.has_poller) {
                // The limit keeps room for those that have failed, and are to come again.
                let failed = shared.failed.lock().len() as u64;
                let count = room.saturating_sub(failed).clamp(1, self.max_batch);
                (state.busy, state.has_poller) =
                    (state.busy + count, state.has_poller || as_poller);
                return Claim { count, max_retrying: (room <= failed).then_some(room as usize) };
            }
            if !as_poller || state.ending.is_some() {
                return Claim { count: 0, max_retrying: None };
            }
            self.may_ask.wait(&mut state);
        }
    }

    /// Acknowledges `done`, or else waits a little for a message.
    fn ask(&self, done: &[Leased], claim: Claim) -> Result<Received> {
        let base = &self.request;
        let request = || Receive {
            limit: Some(claim.count as usize),
            max_retrying: claim.max_retrying,
            wait_ms: if done.is_empty() { POLL.as_millis() as u64 } else { 0 },
            ack: done.iter().map(|done| done.lease).collect(),
            drain: base.drain && done.is_empty(),
            ..base.clone()
        };
        self.through_outages(|| self.receive(request()))
    }

    fn receive(&self, request: Receive) -> Result<Received> {
        let received = self.broker.receive(&self.consumer.topic, &self.consumer.group, &request)?;
        received.losses.iter().for_each(|&loss| self.consumer.tell(Event::Lost { loss }));
        Ok(received)
    }

    fn through_outages<T>(&self, request: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let result = request();
            let outage = result.as_ref().err().filter(|error| error.is_outage());
            let mut state = self.state.lock();
            let was_in_outage = std::mem::replace(&mut state.is_in_outage, outage.is_some());
            let is_only_busy = outage.is_some_and(|error| error.code() == Code::Busy);
            let waits = (self.consumer.reconnects || is_only_busy)
                && state.ending.is_none()
                && !self.consumer.shared.is_stopped.load(SeqCst);
            drop(state);
            let Some(outage) = outage.filter(|_| waits) else { return result };
            if !was_in_outage {
                self.consumer.tell(Event::Outage { error: outage });
            }
            thread::sleep(POLL);
        }
    }

    /// Returns the messages, if there are any, and the timeout of their call.
    fn note(
        &self,
        state: &mut State,
        Received { mut messages, lease_ms, timeout_ms, drained, .. }: Received,
        claim: Claim,
    ) -> Option<(Vec<Leased>, Timeout)> {
        if let Some(drained) = drained {
            self.end(state, Ok(Ending::Drained { held: drained.held }));
        }
        messages.truncate(claim.count as usize);
        messages.first()?;
        let lease = Duration::from_millis(lease_ms).min(MAX_LEASE);
        if state.lease.replace(lease).is_none_or(|known| lease < known / 10 * 9) {
            self.beat.notify_one();
        }
        let (now, mut failed) = (Instant::now(), self.consumer.shared.failed.lock());
        let timeout =
            self.consumer.timeout_from(now, Duration::from_millis(timeout_ms).min(MAX_LEASE));
        for message in &messages {
            failed.remove(&message.record.id());
        }
        self.held.add(&messages, timeout.deadline, now + lease);
        Some((messages, timeout))
    }

    /// Returns the messages that are done, and so are yet to be acknowledged.
    fn call(&self, messages: Vec<Leased>, timeout: Timeout) -> Vec<Leased> {
        let (consumer, held, broker) = (self.consumer, &self.held, self.broker);
        let attempts =
            messages.iter().map(|message| Attempt { consumer, message, timeout, held, broker });
        let outcomes = catch_unwind(AssertUnwindSafe(|| (self.handler)(&Vec::from_iter(attempts))));
        let lack = if outcomes.is_ok() { "the handler gave it no result" } else { PANICKED };
        // The failures outlive their report, since a webhook tells by a guard that one is on its way.
        let outcomes = outcomes.iter().flatten().cloned().chain(repeat_with(|| Err(lack.into())));
        let leases = Vec::from_iter(messages.iter().map(|message| message.lease));
        let (mut done, mut failed) = (Vec::new(), Vec::new());
        for (message, outcome) in messages.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => done.push(message),
                Err(failure) => failed.push((message, Fail::new(Vec::new(), &failure))),
            }
        }
        let dead = failed.chunk_by(|(_, one), (_, other)| one == other).map(|all| self.fail(all));
        let dead: usize = dead.sum();
        self.held.remove(&leases);
        if !failed.is_empty() {
            self.end_turns(&mut self.state.lock(), failed.len(), dead);
        }
        done
    }

    /// Of messages that have failed in the same way. Returns how many are dead letters now.
    fn fail(&self, failed: &[(Leased, Fail)]) -> usize {
        let (Consumer { topic, group, limit, shared, .. }, [(_, how), ..]) =
            (self.consumer, failed)
        else {
            return 0;
        };
        let fail =
            Fail { leases: failed.iter().map(|(one, _)| one.lease).collect(), ..how.clone() };
        let answered = self.through_outages(|| self.broker.fail(topic, group, &fail));
        let answered = answered.map_err(|error| self.end(&mut self.state.lock(), Err(error)));
        let (fates, mut dead) = (answered.unwrap_or_default().fates, 0);
        for (message, _) in failed {
            let fate = fates.iter().find(|fate| fate.lease == message.lease);
            let next = fate.and_then(|fate| fate.decided());
            self.consumer.tell(Event::Failed { message, reason: &fail.reason, next });
            if matches!(next, Some(Next::Dead { .. })) {
                dead += 1;
            } else if *limit < u64::MAX {
                shared.failed.lock().insert(message.record.id());
            }
        }
        dead
    }

    /// Extends the leases of all calls that are in time, three times in the life of one.
    fn keep_leases(&self) {
        let (mut state, mut has_failed) = (self.state.lock(), false);
        while !state.have_workers_ended {
            let rest = state.lease.map_or(Duration::MAX, |lease| (lease / 3).max(SHORTEST_BEAT));
            self.beat.wait_for(&mut state, if has_failed { rest.min(POLL) } else { rest });
            let lease = state.lease.unwrap_or_default();
            has_failed = MutexGuard::unlocked(&mut state, || self.extend(lease).is_err());
        }
    }

    fn extend(&self, time: Duration) -> Result<()> {
        let Consumer { topic, group, reconnects, .. } = self.consumer;
        let (leases, asked) = (self.held.worth_extending(), Instant::now());
        if leases.is_empty() {
            return Ok(());
        }
        let answered = self.broker.extend(topic, group, &leases, time).inspect_err(|error| {
            if error.code() == Code::Unreachable && !reconnects {
                self.held.clear();
            }
        })?;
        self.held.remove(&answered.expired);
        self.held.extend(&leases, asked + time);
        Ok(())
    }

    /// The first ending stands, unless a refusal follows it. An outage does not spoil a stop.
    fn end(&self, state: &mut State, ending: Result<Ending>) {
        if ending.as_ref().is_err_and(Error::is_unanswered) && !self.consumer.reconnects {
            self.held.clear();
        }
        let is_stopped = self.consumer.shared.is_stopped.load(SeqCst);
        state.ending = Some(match (state.ending.take(), ending) {
            (Some(Ok(_)), Err(refusal)) if !refusal.is_outage() => Err(refusal),
            (Some(first), _) => first,
            (None, Err(outage)) if is_stopped && outage.is_outage() => Ok(Ending::Stopped),
            (None, ending) => ending,
        });
        self.may_ask.notify_all();
    }
}
