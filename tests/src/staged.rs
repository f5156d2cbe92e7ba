//! A broker that behaves as a test tells it to.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use ferrylog::broker::{Answer, Broker, Lookup, Parcel, Request};
use ferrylog::testing::{ManualClock, TempStore};
use ferrylog::{Error, Result};
use ferrylog_storage::internals::AppendOptions;

use crate::PATIENCE;

/// What a [`Staged`] broker does with one call to send.
#[derive(Debug, Clone)]
pub enum Act {
    /// Stores the parcels, while this much time passes on the clock.
    Take(Duration),
    /// Stores nothing.
    Refuse(Error),
    /// Stores the parcels, and says that the outcome is unknown.
    LoseReply,
}

/// A real store that a producer reaches only by calls, as it would one in another process.
#[derive(Debug)]
pub struct Staged {
    /// What holds its messages.
    pub store: TempStore,
    clock: Arc<ManualClock>,
    script: Mutex<Script>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Script {
    next: VecDeque<Act>,
    outage: Option<Error>,
    is_frozen: bool,
    calls: usize,
    timeouts: Vec<Duration>,
}

/// The error of a peer that cannot be reached.
pub fn unreachable_peer() -> Error {
    Error::Unavailable { what: "the peer".into(), detail: "connection refused".into() }
}

impl Staged {
    /// One that stores all that it is sent, in no time. `clock` is the producer's.
    pub fn new(clock: &Arc<ManualClock>) -> Arc<Self> {
        let (store, clock) = (TempStore::new().unwrap(), clock.clone());
        Arc::new(Self { store, clock, script: Mutex::default(), changed: Condvar::new() })
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Adds to what it does with its next calls.
    pub fn then(&self, act: Act) -> &Self {
        self.script().next.push_back(act);
        self
    }

    /// Has it answer every call and lookup with this error, or with `None` no longer.
    pub fn set_outage(&self, error: impl Into<Option<Error>>) {
        self.script().outage = error.into();
    }

    /// While it is frozen, a call to send neither stores nor returns.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.script().is_frozen = is_frozen;
        self.changed.notify_all();
    }

    /// How many calls to send have begun.
    pub fn calls(&self) -> usize {
        self.script().calls
    }

    /// Waits until that many have.
    pub fn await_calls(&self, calls: usize) {
        let is_early = |script: &mut Script| script.calls < calls;
        let waited = self.changed.wait_timeout_while(self.script(), PATIENCE, is_early).unwrap().1;
        assert!(!waited.timed_out(), "call {calls} never came");
    }

    /// The time that each of those calls was given.
    pub fn timeouts(&self) -> Vec<Duration> {
        self.script().timeouts.clone()
    }

    /// Unlike a store of this process, it stores even what the producer has given up on.
    fn store_all(&self, request: &Request) -> Result<Vec<Answer>> {
        let topic = self.store.topic(request.topic())?;
        if topic.options().get_queues() != request.queues() {
            return self.store.send(request);
        }
        let store = |parcel: &Parcel| -> Answer {
            let options = AppendOptions::new().max_wait_for_room(parcel.max_wait_for_room());
            let options = if parcel.is_deferred() { options.deferred() } else { options };
            Ok(topic
                .queue(parcel.queue())?
                .append_batch_with(parcel.messages(), &options)?
                .collect())
        };
        let mut answers = Vec::new();
        for parcel in request.parcels() {
            answers.push(store(parcel));
            if answers.last().is_some_and(Result::is_err) {
                break;
            }
        }
        Ok(answers)
    }
}

impl Broker for Staged {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        let outage = self.script().outage.clone();
        outage.map_or_else(|| self.store.queue_count(lookup), Err)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        let mut script = self.script();
        script.calls += 1;
        script.timeouts.push(request.timeout());
        self.changed.notify_all();
        let mut script = self.changed.wait_while(script, |script| script.is_frozen).unwrap();
        let act = script.outage.clone().map(Act::Refuse).or_else(|| script.next.pop_front());
        drop(script);
        match act {
            None => self.store_all(request),
            Some(Act::Take(time)) => self.store_all(request).inspect(|_| self.clock.advance(time)),
            Some(Act::Refuse(error)) => Err(error),
            Some(Act::LoseReply) => (self.store_all(request))
                .and(Err(Error::OutcomeUnknown { cause: Box::new(unreachable_peer()) })),
        }
    }
}
