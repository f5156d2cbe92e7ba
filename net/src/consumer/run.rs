//! A run of a consumer that calls a handler.
//!
//! A worker acknowledges one call's messages and takes the next in one request. When there are none,
//! one worker at a time waits at the broker, and the others wait for that one.

use std::iter::repeat_with;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use ferrylog::{Failure, Next};
use parking_lot::{Condvar, Mutex};

use super::forwarding::{self, Handled};
use super::link::{Link, no_thread};
use super::settings::{POLL, Settings, Timeout};
use super::{Attempt, Ending, Event};
use crate::api::{Fail, Fate, Leased, Receive, Received};
use crate::{Error, Result};

const PANICKED: &str = "the handler panicked";

type Handler<'a> = dyn Fn(&[Attempt<'_>]) -> Vec<Result<(), Failure>> + Sync + 'a;

struct Run<'a> {
    consumer: &'a Settings,
    link: &'a Link<'a>,
    handler: &'a Handler<'a>,
    max_batch: u64,
    state: Mutex<State>,
    /// A worker may be able to ask for a message.
    may_ask: Condvar,
}

#[derive(Default)]
struct State {
    ending: Option<Result<Ending>>,
    /// The messages that are being asked for, handled or acknowledged. Each counts against the limit.
    busy: u64,
    has_poller: bool,
}

/// What a worker may ask for.
#[derive(Clone, Copy)]
struct Claim {
    count: u64,
    max_retrying: Option<usize>,
}

pub(super) fn run(link: &Link<'_>, max_batch: u64, handler: &Handler<'_>) -> Result<Ending> {
    let (consumer, state, may_ask) = (link.consumer, Mutex::default(), Condvar::new());
    let run = Run { consumer, link, handler, max_batch, state, may_ask };
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, || run.work()).map(drop);
        if let Err(cause) = (0..consumer.workers).try_for_each(start) {
            run.end(&mut run.state.lock(), Err(no_thread(cause)));
        }
    });
    run.state.into_inner().ending.unwrap_or(Ok(Ending::Stopped))
}

impl Run<'_> {
    fn work(&self) {
        let mut done: Vec<Leased> = Vec::new();
        loop {
            let (is_poller, claim) = (done.is_empty(), self.claim(done.is_empty()));
            if is_poller && claim.count == 0 {
                return;
            }
            let (received, confirmed) = self.link.receive(&done, self.request(is_poller, claim));
            let mut state = self.state.lock();
            state.has_poller &= !is_poller;
            self.end_calls(&mut state, done.len(), confirmed);
            let call = match received {
                Ok((received, timeout)) => self.note(&mut state, received).zip(Some(timeout)),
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

    fn end_calls(&self, state: &mut State, calls: usize, finished: usize) {
        state.busy -= calls as u64;
        self.consumer.shared.finished.fetch_add(finished as u64, SeqCst);
    }

    /// The poller waits until it may ask for a message, or the run ends.
    fn claim(&self, as_poller: bool) -> Claim {
        let (Settings { limit, shared, .. }, mut state) = (self.consumer, self.state.lock());
        loop {
            let finished = shared.finished.load(SeqCst);
            if self.consumer.is_stopped() {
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

    /// Only the poller waits for a message.
    fn request(&self, is_poller: bool, claim: Claim) -> Receive {
        let base = &self.consumer.request;
        Receive {
            limit: Some(claim.count as usize),
            max_retrying: claim.max_retrying,
            wait_ms: if is_poller { POLL.as_millis() as u64 } else { 0 },
            drain: base.drain && is_poller,
            ..base.clone()
        }
    }

    /// Returns the messages, if there are any.
    fn note(
        &self,
        state: &mut State,
        Received { messages, drained, .. }: Received,
    ) -> Option<Vec<Leased>> {
        if let Some(drained) = drained {
            self.end(state, Ok(Ending::Drained { held: drained.held }));
        }
        messages.first()?;
        let mut failed = self.consumer.shared.failed.lock();
        for message in &messages {
            failed.remove(&message.record.id());
        }
        Some(messages)
    }

    /// Returns the messages that are done and have no sends, and so are yet to be acknowledged.
    fn call(&self, messages: Vec<Leased>, timeout: Timeout) -> Vec<Leased> {
        let attempts = messages.iter().map(|message| self.link.attempt(message, timeout));
        let attempts = Vec::from_iter(attempts);
        let outcomes = catch_unwind(AssertUnwindSafe(|| (self.handler)(&attempts)));
        let sends = Vec::from_iter(attempts.into_iter().map(|attempt| attempt.sends.into_inner()));
        let lack = if outcomes.is_ok() { "the handler gave it no result" } else { PANICKED };
        // The failures outlive their report, since a webhook tells by a guard that one is on its way.
        let outcomes = outcomes.iter().flatten().cloned().chain(repeat_with(|| Err(lack.into())));
        let leases = Vec::from_iter(messages.iter().map(|message| message.lease));
        let (mut done, mut forwarded, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for ((message, sends), outcome) in messages.into_iter().zip(sends).zip(outcomes) {
            match outcome {
                Ok(()) if sends.is_empty() => done.push(message),
                Ok(()) => forwarded.push((message, sends)),
                Err(failure) => failed.push((message, Fail::new(Vec::new(), &failure))),
            }
        }
        let dead = failed.chunk_by(|(_, one), (_, other)| one == other).map(|all| self.fail(all));
        let finished = dead.sum::<usize>() + self.forward(&forwarded);
        self.link.keeper.held.remove(&leases);
        if let answered @ 1.. = failed.len() + forwarded.len() {
            self.end_calls(&mut self.state.lock(), answered, finished);
        }
        done
    }

    /// Acknowledges successes that have sends. Returns how many are done, or dead by a refusal.
    fn forward(&self, handled: &[Handled]) -> usize {
        if handled.is_empty() {
            return 0;
        }
        let answered = forwarding::ack(self.link, handled);
        let answered = answered.map_err(|error| self.end(&mut self.state.lock(), Err(error))).ok();
        let is_finished = |(message, _): &&Handled| {
            let in_time = answered.as_ref().filter(|it| !it.expired.contains(&message.lease));
            let Some(answered) = in_time else {
                self.consumer.tell(Event::TooLate { message });
                return false;
            };
            let refused = answered.refused.iter().find(|refused| refused.lease == message.lease);
            refused.is_none_or(|it| self.report(message, &forwarding::reason(it), &answered.fates))
        };
        handled.iter().filter(is_finished).count()
    }

    /// Of messages that have failed in the same way. Returns how many are dead letters now.
    fn fail(&self, failed: &[(Leased, Fail)]) -> usize {
        let [(_, how), ..] = failed else { return 0 };
        let fail =
            Fail { leases: failed.iter().map(|(one, _)| one.lease).collect(), ..how.clone() };
        let answered = self.link.fail(&fail);
        let answered = answered.map_err(|error| self.end(&mut self.state.lock(), Err(error)));
        let fates = answered.unwrap_or_default().fates;
        failed.iter().filter(|(message, _)| self.report(message, &fail.reason, &fates)).count()
    }

    /// Tells the program of a failed attempt. Returns whether its message is a dead letter now.
    fn report(&self, message: &Leased, reason: &str, fates: &[Fate]) -> bool {
        let fate = fates.iter().find(|fate| fate.lease == message.lease);
        let next = fate.and_then(|fate| fate.decided());
        self.consumer.tell(Event::Failed { message, reason, next });
        let is_dead = matches!(next, Some(Next::Dead { .. }));
        if !is_dead && self.consumer.limit < u64::MAX {
            self.consumer.shared.failed.lock().insert(message.record.id());
        }
        is_dead
    }

    /// The first ending stands, unless a refusal follows it. An outage does not spoil a stop.
    fn end(&self, state: &mut State, ending: Result<Ending>) {
        if ending.as_ref().is_err_and(Error::is_unanswered) && !self.consumer.reconnects {
            self.link.keeper.held.clear();
        }
        self.link.begin_ending();
        let is_stopped = self.consumer.is_stopped();
        state.ending = Some(match (state.ending.take(), ending) {
            (Some(Ok(_)), Err(refusal)) if !refusal.is_outage() => Err(refusal),
            (Some(first), _) => first,
            (None, Err(outage)) if is_stopped && outage.is_outage() => Ok(Ending::Stopped),
            (None, ending) => ending,
        });
        self.may_ask.notify_all();
    }
}
