//! One run of a consumer.
//!
//! A worker acknowledges one message and takes the next in a single request. When there is none,
//! one worker at a time waits at the broker, and the others wait for that one.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::Failure;
use parking_lot::{Condvar, Mutex};

use super::{Attempt, Consumer, Ending, Event};
use crate::api::{Fail, LeaseToken, Leased, Next, Receive, Received};
use crate::{Access, Code, Error, Result};

/// A wait is never broken off, since a message might be on its way and would then cost an attempt.
/// So it is short.
const POLL: Duration = Duration::from_millis(250);
const SHORTEST_BEAT: Duration = Duration::from_millis(5);

type Handler<'a> = dyn Fn(&Attempt<'_>) -> Result<(), Failure> + Sync + 'a;

struct Run<'a> {
    consumer: &'a Consumer,
    broker: &'a dyn Access,
    handler: &'a Handler<'a>,
    state: Mutex<State>,
    /// A worker may be able to ask for a message.
    may_ask: Condvar,
    /// The leases have become shorter, or the workers have ended.
    beat: Condvar,
}

#[derive(Default)]
struct State {
    ending: Option<Result<Ending>>,
    /// The workers that have a message, or are asking for one. Each counts against the limit.
    busy: u64,
    has_poller: bool,
    is_in_outage: bool,
    /// The deadline of each call that is running.
    calls: HashMap<LeaseToken, Instant>,
    lease: Option<Duration>,
    have_workers_ended: bool,
}

pub(super) fn run(
    consumer: &Consumer,
    broker: &dyn Access,
    handler: &Handler<'_>,
) -> Result<Ending> {
    let (state, may_ask, beat) = (Mutex::default(), Condvar::new(), Condvar::new());
    let run = Run { consumer, broker, handler, state, may_ask, beat };
    // It takes nothing, but creates the group and has any refusal come before a thread starts.
    run.receive(Receive { max: Some(0), ..consumer.request.clone() })?;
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
    fn work(&self) {
        let mut done: Option<Leased> = None;
        loop {
            let (is_poller, takes_one) = (done.is_none(), self.claim(done.is_none()));
            if is_poller && !takes_one {
                return;
            }
            let received = self.ask(done.as_ref(), takes_one);
            let mut state = self.state.lock();
            if is_poller {
                state.has_poller = false;
            }
            let message = match received {
                Ok(received) => self.note(&mut state, received),
                Err(error) => {
                    self.end(&mut state, Err(error));
                    None
                }
            };
            state.busy -= u64::from(takes_one && message.is_none());
            // A poller that got nothing asks again by itself.
            if is_poller == message.is_some() {
                self.may_ask.notify_one();
            }
            drop(state);
            done = message.and_then(|(message, deadline)| self.call(message, deadline));
        }
    }

    /// Whether this worker may ask for a message. The poller waits until it may, or the run ends.
    fn claim(&self, as_poller: bool) -> bool {
        let (Consumer { limit, shared, .. }, mut state) = (self.consumer, self.state.lock());
        loop {
            let finished = shared.finished.load(SeqCst);
            if shared.is_stopped.load(SeqCst) {
                self.end(&mut state, Ok(Ending::Stopped));
            } else if finished >= *limit {
                self.end(&mut state, Ok(Ending::LimitReached));
            }
            let has_room = state.ending.is_none() && finished + state.busy < *limit;
            if has_room && !(as_poller && state.has_poller) {
                (state.busy, state.has_poller) = (state.busy + 1, state.has_poller || as_poller);
                return true;
            }
            if !as_poller || state.ending.is_some() {
                return false;
            }
            self.may_ask.wait(&mut state);
        }
    }

    /// Acknowledges `done`, or else waits a little for a message.
    fn ask(&self, done: Option<&Leased>, takes_one: bool) -> Result<Received> {
        let base = &self.consumer.request;
        let request = || Receive {
            max: Some(takes_one.into()),
            wait_ms: if done.is_none() { POLL.as_millis() as u64 } else { 0 },
            ack: Vec::from_iter(done.map(|done| done.lease)),
            drain: base.drain && done.is_none(),
            ..base.clone()
        };
        let received = self.through_outages(|| self.receive(request()))?;
        if let (Some(message), [_, ..]) = (done, &received.expired[..]) {
            self.consumer.tell(Event::TooLate { message });
        }
        Ok(received)
    }

    fn receive(&self, request: Receive) -> Result<Received> {
        let received = self.broker.receive(&self.consumer.topic, &self.consumer.group, &request)?;
        received.losses.iter().for_each(|&loss| self.consumer.tell(Event::Lost(loss)));
        Ok(received)
    }

    fn through_outages<T>(&self, request: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let result = request();
            let outage = result.as_ref().err().filter(|error| error.is_outage());
            let mut state = self.state.lock();
            let was_in_outage = std::mem::replace(&mut state.is_in_outage, outage.is_some());
            let waits = self.consumer.reconnects
                && state.ending.is_none()
                && !self.consumer.shared.is_stopped.load(SeqCst);
            drop(state);
            let Some(outage) = outage.filter(|_| waits) else { return result };
            if !was_in_outage {
                self.consumer.tell(Event::Outage(outage));
            }
            thread::sleep(POLL);
        }
    }

    /// Returns the message, if there is one, and the deadline of its call.
    fn note(&self, state: &mut State, mut received: Received) -> Option<(Leased, Instant)> {
        if let Some(drained) = received.drained {
            self.end(state, Ok(Ending::Drained { held: drained.held }));
        }
        let (message, lease) = (received.messages.pop()?, Duration::from_millis(received.lease_ms));
        if state.lease.replace(lease).is_none_or(|known| lease < known / 10 * 9) {
            self.beat.notify_one();
        }
        let deadline = Instant::now() + self.consumer.timeout;
        state.calls.insert(message.lease, deadline);
        Some((message, deadline))
    }

    /// Returns the message if it is done, and so is yet to be acknowledged.
    fn call(&self, message: Leased, deadline: Instant) -> Option<Leased> {
        let attempt = Attempt { topic: &self.consumer.topic, message: &message, deadline };
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.handler)(&attempt)));
        let outcome = outcome.unwrap_or_else(|_| Err("the handler panicked".into()));
        let is_finished =
            outcome.as_ref().map_or_else(|failure| self.fail(&message, failure), |()| true);
        let mut state = self.state.lock();
        state.calls.remove(&message.lease);
        state.busy -= 1;
        self.consumer.shared.finished.fetch_add(is_finished.into(), SeqCst);
        outcome.is_ok().then_some(message)
    }

    /// Returns whether the message is a dead letter now.
    fn fail(&self, message: &Leased, failure: &Failure) -> bool {
        let (Consumer { topic, group, .. }, fail) =
            (self.consumer, Fail::new(vec![message.lease], failure));
        let answered = self.through_outages(|| self.broker.fail(topic, group, &fail));
        let answered = answered.map_err(|error| self.end(&mut self.state.lock(), Err(error)));
        let fate = answered.ok().and_then(|mut answered| answered.fates.pop());
        self.consumer.tell(Event::Failed { message, reason: failure.reason(), fate });
        fate.is_some_and(|fate| matches!(fate.next, Next::Dead | Next::DeadAndHolding))
    }

    /// Extends the leases of all calls that are in time, three times in the life of one.
    fn keep_leases(&self) {
        let (Consumer { topic, group, .. }, mut state) = (self.consumer, self.state.lock());
        while !state.have_workers_ended {
            let rest = state.lease.map_or(Duration::MAX, |lease| (lease / 3).max(SHORTEST_BEAT));
            self.beat.wait_for(&mut state, rest);
            let (now, lease) = (Instant::now(), state.lease.unwrap_or_default());
            let in_time = state.calls.iter().filter(|&(_, &deadline)| now < deadline);
            let leases = Vec::from_iter(in_time.map(|(&token, _)| token));
            if !leases.is_empty() {
                // Whatever is wrong, the worker hears of it when it answers.
                let extend = || drop(self.broker.extend(topic, group, &leases, lease));
                parking_lot::MutexGuard::unlocked(&mut state, extend);
            }
        }
    }

    /// The first ending stands, unless a refusal follows it. An outage does not spoil a stop.
    fn end(&self, state: &mut State, ending: Result<Ending>) {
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
