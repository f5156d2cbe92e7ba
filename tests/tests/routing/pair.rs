//! Two stores on simulated disks as plain brokers, `good` and `bad`, and a record of all that was
//! sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ferrylog::testing::ManualClock;
use ferrylog::{
    BrokerStats, Brokers, Durability, FaultAvoidance, Message, Producer, Receipt, Store,
    TopicOptions,
};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, read_all};
use futures_executor::block_on;

use crate::patient;

#[derive(Debug, Clone, Copy)]
pub enum Form {
    Blocking,
    /// The sends of one call are all under way together.
    Async,
}

pub const CASES: [(Form, Durability); 4] = [
    (Form::Blocking, Durability::Interval),
    (Form::Blocking, Durability::Sync),
    (Form::Async, Durability::Interval),
    (Form::Async, Durability::Sync),
];

pub struct Pair {
    pub producer: Producer,
    pub clock: Arc<ManualClock>,
    pub bad: Store,
    pub bad_disk: SimulatedDisk,
    pub good: Store,
    good_disk: SimulatedDisk,
    /// Each body that was sent, with its receipt.
    sent: Mutex<Vec<(String, Receipt)>>,
}

pub fn topic_options(durability: Durability) -> TopicOptions {
    TopicOptions::new().durability(durability).segment_bytes(SMALL_SEGMENT)
}

impl Pair {
    pub fn new(durability: Durability) -> Self {
        Self::avoiding(durability, FaultAvoidance::default())
    }

    pub fn avoiding(durability: Durability, avoidance: FaultAvoidance) -> Self {
        let (clock, good_disk, bad_disk) =
            (ManualClock::new(), SimulatedDisk::new(1), SimulatedDisk::new(2));
        let [good, bad] = [&good_disk, &bad_disk].map(|disk| {
            let store = disk.options().clock(clock.clone()).open("/store").unwrap();
            store.ensure_topic(TOPIC, topic_options(durability)).unwrap();
            store
        });
        let list = Brokers::new().with("good", good.clone()).unwrap().with("bad", bad.clone());
        let options = patient().clock(clock.clone()).fault_avoidance(avoidance);
        let producer = Producer::with_name_server(list.unwrap(), options);
        Self { producer, clock, bad, bad_disk, good, good_disk, sent: Mutex::default() }
    }

    /// Makes keyless sends of 1 KiB, none of which may fail. Returns how many went to `bad`.
    pub fn send(&self, form: Form, count: usize) -> usize {
        let first = self.sent.lock().unwrap().len();
        let bodies = Vec::from_iter((first..first + count).map(|number| format!("{number:<1000}")));
        let messages = bodies.iter().map(|body| Message::new(body.clone()));
        let sent: Vec<_> = match form {
            Form::Blocking => messages.map(|message| self.producer.send(TOPIC, message)).collect(),
            Form::Async => {
                let start = |message| self.producer.send_async(TOPIC, message);
                Vec::from_iter(messages.map(start)).into_iter().map(block_on).collect()
            }
        };
        let receipts = Vec::from_iter(sent.into_iter().map(Result::unwrap));
        self.sent.lock().unwrap().extend(bodies.into_iter().zip(receipts.iter().copied()));
        receipts.iter().filter(|receipt| receipt.broker == "bad").count()
    }

    pub fn stats(&self, name: &str) -> BrokerStats {
        self.producer.stats().brokers.into_iter().find(|stats| stats.name == name).unwrap()
    }

    /// Cuts the power to both stores, and checks that every message is where its receipt says.
    /// Returns how many other records there are.
    pub fn check_after_power_cut(self) -> usize {
        let mut stored = BTreeMap::new();
        for (name, store, disk) in
            [("good", self.good, self.good_disk), ("bad", self.bad, self.bad_disk)]
        {
            if store.topic(TOPIC).unwrap().options().get_durability() != Durability::Sync {
                store.flush().unwrap();
            }
            disk.cut_power();
            let topic = disk.options().open("/store").unwrap().topic(TOPIC).unwrap();
            for record in read_all(&topic.queues()[0]) {
                stored.insert(
                    (name.to_owned(), record.offset()),
                    (record.id(), record.body().to_vec()),
                );
            }
        }
        for (body, receipt) in self.sent.into_inner().unwrap() {
            let found = stored.remove(&(receipt.broker.to_string(), receipt.offset));
            assert!(found == Some((receipt.id, body.into_bytes())), "{receipt:?} is lost");
        }
        stored.len()
    }
}
