//! A producer for one broker that it reaches only by calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ferrylog::broker::{Answer, Broker, Lookup, Request};
use ferrylog::testing::ManualClock;
use ferrylog::{Brokers, Producer, ProducerOptions, Queue, Result, Sending, Store};
use ferrylog_tests::staged::Staged;
use ferrylog_tests::{TOPIC, unsynced};

use crate::rig::FILLER;
use crate::{labels, message, options};

pub struct Remote {
    pub clock: Arc<ManualClock>,
    pub broker: Arc<Staged>,
    pub producer: Producer,
}

impl Remote {
    pub fn new() -> Self {
        Self::with(options())
    }

    pub fn with(options: ProducerOptions) -> Self {
        Self::scripted(options, |_, remote, request| remote.send(request))
    }

    /// `script` stands between the producer and the broker, and is told the call's number, from 1.
    pub fn scripted(
        options: ProducerOptions,
        script: impl Fn(usize, &Staged, &Request) -> Result<Vec<Answer>> + Send + Sync + 'static,
    ) -> Self {
        let clock = ManualClock::new();
        let broker = Staged::new(&clock);
        broker.store.ensure_topic(TOPIC, unsynced()).unwrap();
        let scripted = Scripted { broker: broker.clone(), calls: AtomicUsize::new(0), script };
        let brokers = Brokers::new().with("remote", scripted).unwrap();
        let producer = Producer::with_name_server(brokers, options.clock(clock.clone()));
        Self { clock, broker, producer }
    }

    /// Freezes the broker in a call with this one message, so that later sends wait behind it.
    pub fn freeze_on(&self, label: &str) -> Sending {
        let calls = self.broker.calls();
        self.broker.set_frozen(true);
        let sending = self.producer.send_async(TOPIC, message(label));
        self.broker.await_calls(calls + 1);
        sending
    }

    pub fn thaw(&self) {
        self.broker.set_frozen(false);
    }

    pub fn queue(&self) -> Queue {
        self.broker.store.topic(TOPIC).unwrap().queues()[0].clone()
    }

    /// What the broker holds once all earlier calls have returned, whoever still waited for them.
    pub fn stored(&self) -> Vec<String> {
        self.producer.send(TOPIC, message(FILLER)).unwrap();
        labels(&self.queue())
    }
}

struct Scripted<F> {
    broker: Arc<Staged>,
    calls: AtomicUsize,
    script: F,
}

impl<F: Fn(usize, &Staged, &Request) -> Result<Vec<Answer>> + Send + Sync> Broker for Scripted<F> {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        self.broker.queue_count(lookup)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        (self.script)(self.calls.fetch_add(1, SeqCst) + 1, &self.broker, request)
    }
}

/// Hides that a broker is a store of this process.
pub struct ByCalls(pub Store);

impl Broker for ByCalls {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        self.0.queue_count(lookup)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        self.0.send(request)
    }
}
