//! A producer with staged brokers, a scripted name server and a stopped clock.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use ferrylog::broker::{Holder, Route};
use ferrylog::testing::ManualClock;
use ferrylog::{BrokerStats, Message, Producer, ProducerOptions, QueueId, Receipt, Result, Target};
use ferrylog_tests::staged::{Act, Staged};
use ferrylog_tests::{TOPIC, unsynced};

use crate::directory::Directory;
use crate::{SECOND, keyed, keyless, outcome, patient, place, until};

/// Its brokers are called `a`, `b` and so on, and `cluster["a"]` is the first.
pub struct Cluster {
    pub producer: Producer,
    pub directory: Arc<Directory>,
    pub clock: Arc<ManualClock>,
    brokers: BTreeMap<&'static str, Arc<Staged>>,
}

impl Cluster {
    /// Brokers that have the topic with these numbers of queues, and are all in its route.
    pub fn new(queues: &[u32]) -> Self {
        Self::with(queues, patient())
    }

    pub fn with(queues: &[u32], options: ProducerOptions) -> Self {
        let (clock, directory) = (ManualClock::new(), Directory::new());
        let brokers = ["a", "b", "c", "d", "e"].into_iter().zip(queues).map(|(name, &queues)| {
            let broker = Staged::new(&clock);
            broker.store.ensure_topic(TOPIC, unsynced().queues(queues)).unwrap();
            (name, broker)
        });
        let brokers = brokers.collect();
        let producer = Producer::with_name_server(directory.clone(), options.clock(clock.clone()));
        let cluster = Self { producer, directory, clock, brokers };
        cluster.route(cluster.brokers.keys().map(|name| cluster.holder(name)));
        cluster
    }

    pub fn holder(&self, name: &str) -> Holder {
        let queues = self[name].store.topic(TOPIC).unwrap().options().get_queues();
        Holder::new(name.parse().unwrap(), self.brokers[name].clone(), queues)
    }

    /// Sets what the name server says from now on.
    pub fn route(&self, holders: impl IntoIterator<Item = Holder>) {
        self.directory.set(Ok(Route::new(holders)));
    }

    /// Lets time pass and sends, until the producer has taken in what the name server now says. It
    /// makes one lookup at a time, so it has once a second one begins.
    pub fn refresh(&self) {
        let lookups = self.directory.lookups();
        until(|| {
            self.clock.advance(30 * SECOND);
            let _whatever = self.send(TOPIC, keyless());
            self.directory.lookups() >= lookups + 2
        });
    }

    #[track_caller]
    pub fn send<'t>(&self, target: impl Into<Target<'t>>, message: Message<'_>) -> Result<Receipt> {
        outcome(&self.producer, self.producer.send_async(target, message))
    }

    /// Sends to the first queue of a broker, which does this with its next call.
    #[track_caller]
    pub fn play(&self, name: &str, act: Act) -> Result<Receipt> {
        self[name].then(act);
        self.send(Target::queue_on(TOPIC, name, QueueId(0)), keyless())
    }

    /// Makes keyless sends, and gives their brokers in the order of the alphabet, as `aabb`.
    #[track_caller]
    pub fn spread(&self, sends: usize) -> String {
        let send = |_| self.send(TOPIC, keyless()).unwrap().broker.to_string();
        let mut brokers = Vec::from_iter((0..sends).map(send));
        brokers.sort();
        brokers.concat()
    }

    /// Sends each of 40 keys, and gives the [`place`] of each that was stored.
    pub fn places_of_keys(&self) -> Vec<Option<String>> {
        (0..40).map(|key| self.send(TOPIC, keyed(key)).ok().map(place)).collect()
    }

    /// Sends until it is the turn of `a`. Each broker must have one queue.
    pub fn turn_to_a(&self) {
        let last = *self.brokers.keys().last().unwrap();
        until(|| self.send(TOPIC, keyless()).unwrap().broker == last);
    }

    pub fn stats(&self, name: &str) -> BrokerStats {
        self.producer.stats().brokers.into_iter().find(|stats| stats.name == name).unwrap()
    }

    pub fn benched_for(&self, name: &str) -> Option<Duration> {
        self.stats(name).benched_for
    }

    /// How many messages each queue of a broker has.
    pub fn stored(&self, name: &str) -> Vec<u64> {
        self[name].store.topic(TOPIC).unwrap().queues().iter().map(|queue| queue.end().0).collect()
    }

    /// How many calls to send each broker has had.
    pub fn calls(&self) -> Vec<usize> {
        self.brokers.values().map(|broker| broker.calls()).collect()
    }

    /// How many calls to send each broker has during `action`.
    pub fn calls_during(&self, action: impl FnOnce()) -> Vec<usize> {
        let before = self.calls();
        action();
        self.calls().iter().zip(before).map(|(after, before)| after - before).collect()
    }
}

impl Index<&str> for Cluster {
    type Output = Staged;

    fn index(&self, name: &str) -> &Staged {
        &self.brokers[name]
    }
}

impl Drop for Cluster {
    /// A call that stayed frozen would keep its store's directory.
    fn drop(&mut self) {
        self.brokers.values().for_each(|broker| broker.set_frozen(false));
    }
}
