//! One run of a consumer.
//!
//! A worker acknowledges one message and takes the next in a single request. When there is none,
//! one worker at a time waits at the broker, and the others wait for that one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::Failure;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::held::Held;
use super::{Attempt, Consumer, Ending, Event};
use crate::api::{Fail, Leased, MAX_LEASE, Next, Receive, Received};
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

pub(super) fn run(
    consumer: &Consumer,
    broker: &dyn Access,
    handler: &Handler<'_>,
) -> Result<Ending> {
    let (state, may_ask, beat) = (Mutex::default(), Condvar::new(), Condvar::new());
    let run = Run { consumer, broker, handler, held: Held::default(), state, may_ask, beat };
    if consumer.shared.is_stopped.load(SeqCst) {
        return Ok(Ending::Stopped);
    }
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
            let (is_poller, room) = (done.is_none(), self.claim(done.is_none()));
            if is_poller && room == 0 {
                return;
            }
            let received = self.ask(done.as_ref(), room);
            let is_confirmed = received.as_ref().is_ok_and(|received| received.expired.is_empty());
            if let (Some(message), false) = (&done, is_confirmed) {
                self.consumer.tell(Event::TooLate { message });
            }
            let mut state = self.state.lock();
            if is_poller {
                state.has_poller = false;
            } else {
                self.end_turn(&mut state, is_confirmed);
            }
            let message = match received {
                Ok(received) => self.note(&mut state, received),
                Err(error) => {
                    self.end(&mut state, Err(error));
                    None
                }
            };
            state.busy -= u64::from(room > 0 && message.is_none());
            // A poller that got nothing asks again by itself.
            if is_poller == message.is_some() {
                self.may_ask.notify_one();
            }
            drop(state);
            done = message.and_then(|(message, deadline)| self.call(message, deadline));
        }
    }

    fn end_turn(&self, state: &mut State, is_finished: bool) {
        state.busy -= 1;
        self.consumer.shared.finished.fetch_add(is_finished.into(), SeqCst);
    }

    /// How many more messages the limit has room for, if this worker may ask for one of them, or
    /// else 0. The poller waits until it may, or the run ends.
    fn claim(&self, as_poller: bool) -> u64 {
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
                (state.busy, state.has_poller) = (state.busy + 1, state.has_poller || as_poller);
                return room;
            }
            if !as_poller || state.ending.is_some() {
                return 0;
            }
            self.may_ask.wait(&mut state);
        }
    }

    /// Acknowledges `done`, or else waits a little for a message.
    fn ask(&self, done: Option<&Leased>, room: u64) -> Result<Received> {
        let (base, failed) = (&self.consumer.request, self.consumer.shared.failed.lock().len());
        let request = || Receive {
            max: Some((room > 0).into()),
            max_retrying: usize::try_from(room).ok().filter(|&room| (1..=failed).contains(&room)),
            wait_ms: if done.is_none() { POLL.as_millis() as u64 } else { 0 },
            ack: Vec::from_iter(done.map(|done| done.lease)),
            drain: base.drain && done.is_none(),
            ..base.clone()
        };
        self.through_outages(|| self.receive(request()))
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
            let is_only_busy = outage.is_some_and(|error| error.code() == Code::Busy);
            let waits = (self.consumer.reconnects || is_only_busy)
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
        let (message, lease) =
            (received.messages.pop()?, Duration::from_millis(received.lease_ms).min(MAX_LEASE));
        if state.lease.replace(lease).is_none_or(|known| lease < known / 10 * 9) {
            self.beat.notify_one();
        }
        let now = Instant::now();
        let deadline = now + self.consumer.timeout;
        self.consumer.shared.failed.lock().remove(&message.record.id());
        self.held.add(&message, deadline, now + lease);
        Some((message, deadline))
    }

    /// Returns the message if it is done, and so is yet to be acknowledged.
    fn call(&self, message: Leased, deadline: Instant) -> Option<Leased> {
        let attempt =
            Attempt { topic: &self.consumer.topic, message: &message, deadline, held: &self.held };
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.handler)(&attempt)));
        let outcome = outcome.unwrap_or_else(|_| Err("the handler panicked".into()));
        let is_dead = outcome.err().map(|failure| self.fail(&message, &failure));
        self.held.remove(&[message.lease]);
        let Some(is_dead) = is_dead else { return Some(message) };
        if !is_dead && self.consumer.limit < u64::MAX {
            self.consumer.shared.failed.lock().insert(message.record.id());
        }
        self.end_turn(&mut self.state.lock(), is_dead);
        None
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
