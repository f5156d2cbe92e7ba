//! A local store and up to two remote ones, and all that goes wrong with them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ferrylog::{
    Brokers, FaultAvoidance, Producer, QueueId, Record, Store, Target, TopicOptions, WhenFull,
};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::staged::{Act, Staged, unreachable_peer};
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, read_all, unsynced};

use crate::rig::{FILLER, Rig};
use crate::{message, options, sized, synced};
use ferrylog_tests::Hold;

/// Short, so that avoidance and routes run out too. A lookup has a share of it in real time.
const TIMEOUT: Duration = Duration::from_secs(30);
const QUEUES: u32 = 2;
const CAP_BYTES: u64 = 512 << 10;
const NAMES: [&str; 3] = ["local", "remote-1", "remote-2"];

/// The records of each broker's queues.
pub type Logs = BTreeMap<(&'static str, QueueId), Vec<Record>>;

pub struct Cluster {
    random: Rng,
    local: Rig,
    hold: Option<Hold>,
    remotes: Vec<Arc<Staged>>,
    remote_topic: TopicOptions,
    pub producer: Producer,
    /// How often one send can be stored.
    pub max_copies: usize,
}

impl Cluster {
    pub fn new(mut random: Rng) -> Self {
        let topic = if random.bool() { synced() } else { unsynced() }.queues(QUEUES);
        let local = Rig::on(SimulatedDisk::new(random.u64(..)), topic, options());
        let when_full = [WhenFull::Reject, WhenFull::Block(Duration::from_millis(1))];
        let remote_topic = (unsynced().queues(QUEUES).segment_bytes(SMALL_SEGMENT))
            .when_full(random.choice(when_full).unwrap());
        let remotes = random.choice([0, 1, 1, 2, 2]).unwrap();
        let remotes = Vec::from_iter((0..remotes).map(|_| Staged::new(&local.clock)));
        let mut brokers = Brokers::new().with(NAMES[0], local.store.clone()).unwrap();
        for (name, remote) in NAMES[1..].iter().zip(&remotes) {
            // So that the topic is full as soon as it is given its cap.
            let topic = remote.store.ensure_topic(TOPIC, remote_topic).unwrap();
            topic.queues()[0].append(sized(FILLER, CAP_BYTES as usize)).unwrap();
            brokers = brokers.with(name, remote.clone()).unwrap();
        }

        let retries = random.u32(..4);
        let avoidance = if random.bool() { FaultAvoidance::off() } else { Default::default() };
        let options = (options().timeout(TIMEOUT).retries(retries).fault_avoidance(avoidance))
            .buffer_bytes(1 << random.u8(11..18))
            .clock(local.clock.clone());
        let (producer, max_copies) = match remotes.len() {
            0 => (Producer::with_options(&local.store, options), 1),
            _ => (Producer::with_name_server(brokers, options), retries as usize + 1),
        };
        Self { random, local, hold: None, remotes, remote_topic, producer, max_copies }
    }

    pub fn maybe_make_trouble(&mut self) {
        let (random, disk) = (&mut self.random, &self.local.disk);
        match (random.u8(..100), random.choice(&self.remotes)) {
            (0..2, _) => self.hold = Some(Hold::at(disk, random.u64(..10))),
            (2, _) => disk.set_capacity(disk.used()),
            (3..6, _) => self.local.clock.advance(TIMEOUT.mul_f64(random.f64() / 4.0)),
            (6..12, _) => self.heal_one(),
            (12..16, Some(remote)) => _ = remote.then(Act::Refuse(unreachable_peer())),
            (16..20, Some(remote)) => _ = remote.then(Act::LoseReply),
            (20, Some(remote)) => _ = remote.then(Act::Take(TIMEOUT.mul_f64(random.f64()))),
            (21..23, Some(remote)) => remote.set_frozen(true),
            (23, Some(remote)) => remote.set_outage(unreachable_peer()),
            (24, Some(remote)) => {
                remote.store.ensure_topic(TOPIC, self.remote_topic.max_bytes(CAP_BYTES)).unwrap();
            }
            _ => {}
        }
    }

    pub fn let_time_pass(&mut self) {
        self.local.clock.advance(TIMEOUT.mul_f64(self.random.f64() / 2.0));
        if self.random.u8(..3) == 0 {
            self.heal_one();
        }
    }

    fn heal_one(&mut self) {
        let broker = self.random.usize(..=self.remotes.len());
        self.heal_broker(broker);
    }

    pub fn heal(&mut self) {
        (0..=self.remotes.len()).for_each(|broker| self.heal_broker(broker));
    }

    fn heal_broker(&mut self, broker: usize) {
        let Some(remote) = broker.checked_sub(1).map(|index| &self.remotes[index]) else {
            self.hold = None;
            return self.local.disk.set_capacity(1 << 40);
        };
        remote.set_frozen(false);
        remote.set_outage(None);
        remote.store.ensure_topic(TOPIC, self.remote_topic.max_bytes(None)).unwrap();
    }

    /// What the brokers hold once every call to them has returned.
    pub fn logs(&self) -> Logs {
        let remotes = self.remotes.iter().map(|remote| -> &Store { &remote.store });
        let mut logs = Logs::new();
        for (name, store) in NAMES.into_iter().zip([&self.local.store].into_iter().chain(remotes)) {
            // A send ends after the calls before it. It may first meet trouble that is left over.
            let target = || Target::queue_on(TOPIC, name, QueueId(0));
            assert!((0..100).any(|_| self.producer.send(target(), message(FILLER)).is_ok()));
            store.flush().unwrap();
            let topic = store.topic(TOPIC).unwrap();
            logs.extend(topic.queues().iter().map(|queue| ((name, queue.id()), read_all(queue))));
        }
        logs
    }
}
