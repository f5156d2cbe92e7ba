//! A producer for one store, whose disk and clock the test controls.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{
    Error, Message, Producer, ProducerOptions, Queue, Store, Topic, TopicOptions, WhenFull,
};
use ferrylog_simulation::{Call, SimulatedDisk, step_background};
use ferrylog_storage::internals::AppendOptions;
use ferrylog_tests::{GROUP, Hold, SMALL_SEGMENT, TOPIC, finish, unsynced};

use crate::{assert_fails, labels, message, options, raised};

/// The label of the messages that only set the scene.
pub const FILLER: &str = "filler";

pub fn capped(when_full: WhenFull) -> TopicOptions {
    unsynced().max_bytes(256 << 10).when_full(when_full)
}

/// Appends to a capped topic until there is no room for another `filler`.
pub fn fill(queue: &Queue, filler: &Message<'_>) {
    let options = AppendOptions::new().max_wait_for_room(Duration::ZERO);
    let appends = iter::repeat_with(|| queue.append_batch_with(&[filler], &options));
    assert_fails!(appends.take(10_000).find(Result::is_err).unwrap(), Error::TopicFull { .. });
}

pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    pub store: Store,
    pub topic: Topic,
    pub producer: Producer,
}

impl Rig {
    pub fn new(topic: TopicOptions) -> Self {
        Self::with(topic, options())
    }

    pub fn with(topic: TopicOptions, options: ProducerOptions) -> Self {
        Self::on(SimulatedDisk::new(0), topic, options)
    }

    /// The route is known, and each queue has a durable segment with room in it.
    pub fn on(disk: SimulatedDisk, topic: TopicOptions, options: ProducerOptions) -> Self {
        static STORES: AtomicU64 = AtomicU64::new(0);
        let (clock, path) = (ManualClock::new(), format!("/{}", STORES.fetch_add(1, Relaxed)));
        let store = disk.options().clock(clock.clone()).open(path).unwrap();
        let topic = store.ensure_topic(TOPIC, topic.segment_bytes(SMALL_SEGMENT)).unwrap();
        for queue in topic.queues() {
            queue.append(raised(FILLER)).unwrap();
        }
        let producer = Producer::with_options(&store, options);
        producer.send(TOPIC, raised(FILLER)).unwrap();
        Self { disk, clock, store, topic, producer }
    }

    pub fn queue(&self) -> &Queue {
        &self.topic.queues()[0]
    }

    /// All that has been written to the first queue, synced or not.
    pub fn stored(&self) -> Vec<String> {
        self.store.flush().unwrap();
        labels(self.queue())
    }

    /// The first queue, as the next owner of the store finds it.
    pub fn recovered(&self) -> Vec<String> {
        let store = self.disk.options().open(self.store.path()).unwrap();
        labels(&store.topic(TOPIC).unwrap().queues()[0])
    }

    pub fn after_power_cut(&self) -> Vec<String> {
        self.disk.cut_power();
        self.recovered()
    }

    /// Counts the disk operations of `work`, from 0.
    pub fn steps(&self, work: impl FnOnce(&Self)) -> Range<u64> {
        let before = self.disk.operations();
        work(self);
        0..self.disk.operations() - before
    }

    /// Counts the syncs of `work`.
    pub fn syncs(&self, work: impl FnOnce()) -> usize {
        self.disk.record_calls();
        work();
        self.disk.take_calls().into_iter().filter(|&call| call == Call::Sync).count()
    }

    /// Holds the append of the next message that is [too large](crate::outgrowing) for its file.
    pub fn hold_write(&self) -> Hold {
        Hold::at(&self.disk, 0)
    }

    /// Holds the commit of the next message that asks for a sync.
    pub fn hold_sync(&self) -> Hold {
        Hold::at(&self.disk, 1)
    }

    /// Leaves no room for a [`message`].
    pub fn fill(&self) {
        fill(self.queue(), &message(FILLER));
    }

    /// Has a group finish all that the first queue holds.
    pub fn consume(&self) {
        let progress = self.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
        finish(&progress, self.queue().first().0..self.queue().end().0);
        step_background(&self.store);
    }
}
