//! A store on the simulated disk, where nothing happens and no time passes unless the test says so.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use ferrylog::testing::ManualClock;
use ferrylog::{Appended, Message, Queue, Store, StoreOptions, Topic, TopicOptions};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{GROUP, SMALL_SEGMENT, TOPIC, finish, read_all, unsynced};

/// The default.
pub const WINDOW: Duration = Duration::from_secs(600);
pub const INSTANT: Duration = Duration::from_nanos(1);
/// A body of this size has a segment to itself.
pub const LARGE: usize = 40_000;

#[derive(Clone)]
pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    pub store: Store,
    pub topic: Topic,
    /// The store has a reserve of this size from when it is next opened.
    pub reserve_bytes: u64,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(unsynced())
    }

    /// With small segments.
    pub fn with(topic: TopicOptions) -> Self {
        Self::seeded(0, topic)
    }

    pub fn seeded(seed: u64, topic: TopicOptions) -> Self {
        // Groups are claimed by the store's path, for the whole process.
        static STORES: AtomicU64 = AtomicU64::new(0);
        let (disk, clock) = (SimulatedDisk::new(seed), ManualClock::new());
        clock.set_wall(time(Duration::ZERO));
        let store = options(&disk, &clock).open(format!("/{}", STORES.fetch_add(1, Relaxed)));
        let store = store.unwrap();
        let topic = store.ensure_topic(TOPIC, topic.segment_bytes(SMALL_SEGMENT)).unwrap();
        Self { disk, clock, store, topic, reserve_bytes: 0 }
    }

    pub fn options(&self) -> StoreOptions {
        options(&self.disk, &self.clock).reserve_bytes(self.reserve_bytes)
    }

    fn open(&self) -> Self {
        self.open_at(self.store.path())
    }

    pub fn open_at(&self, path: &Path) -> Self {
        let store = self.options().open(path).unwrap();
        Self { topic: store.topic(TOPIC).unwrap(), store, ..self.clone() }
    }

    pub fn reopen(&self) -> Self {
        self.reopen_after(|| {})
    }

    pub fn reopen_after(&self, meddle: impl FnOnce()) -> Self {
        self.store.close().unwrap();
        meddle();
        self.open()
    }

    pub fn after_kill(&self) -> Self {
        self.disk.kill();
        self.open()
    }

    pub fn after_power_cut(&self) -> Self {
        self.disk.cut_power();
        self.open()
    }

    /// Sets the clock to this long after the start.
    pub fn at(&self, elapsed: Duration) -> &Self {
        self.clock.set_wall(time(elapsed));
        self
    }

    pub fn configure(&self, change: impl FnOnce(TopicOptions) -> TopicOptions) {
        self.store.ensure_topic(TOPIC, change(self.topic.options())).unwrap();
    }

    pub fn queue(&self) -> &Queue {
        &self.topic.queues()[0]
    }

    #[track_caller]
    pub fn send(&self, id: &str) -> Appended {
        self.queue().append(message(id)).unwrap()
    }

    /// Sends each id in turn, and returns those that were duplicates. Both have spaces between.
    #[track_caller]
    pub fn repeats(&self, ids: &str) -> String {
        Vec::from_iter(ids.split(' ').filter(|id| self.send(id).duplicate)).join(" ")
    }

    /// Gives each of these ids a segment. `-` is a message without one.
    pub fn send_large(&self, ids: &str) {
        for id in ids.split(' ') {
            assert!(!self.queue().append(large(id.trim_matches('-'))).unwrap().duplicate);
        }
    }

    /// The ids in the first queue, with `-` for a message without one.
    pub fn stored(&self) -> String {
        let records = read_all(self.queue());
        Vec::from_iter(records.iter().map(|record| record.dedup_id().unwrap_or("-"))).join(" ")
    }

    /// Has a group finish all that is in the first queue.
    pub fn finish_all(&self) {
        let progress = self.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
        finish(&progress, progress.floor().0..self.queue().end().0);
    }

    /// As [`Self::stored`], once retention has had its way.
    pub fn kept(&self) -> String {
        self.store.reclaim().unwrap();
        self.stored()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.files("log")
    }

    /// The tables of ids, oldest first.
    pub fn tables(&self) -> Vec<PathBuf> {
        self.files("ids")
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = self.disk.files().into_iter().map(|(path, _)| path);
        let paths = paths.filter(|path| path.starts_with(self.store.path()));
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
    }

    /// Sends these numbers as ids, in batches, and returns how many were duplicates.
    #[track_caller]
    pub fn send_numbers(&self, numbers: Range<u32>) -> usize {
        let ids = Vec::from_iter(numbers.map(|number| number.to_string()));
        let send = |ids: &[String]| {
            let batch = Vec::from_iter(ids.iter().map(|id| message(id)));
            self.queue().append_batch(&batch).unwrap().filter(|sent| sent.duplicate).count()
        };
        ids.chunks(1000).map(send).sum()
    }

    /// Has every message finished and removed.
    #[track_caller]
    pub fn drain(&self) {
        self.finish_all();
        assert_eq!(self.kept(), "");
    }
}

pub fn keeping_nothing() -> TopicOptions {
    unsynced().keep_for(Duration::ZERO)
}

fn options(disk: &SimulatedDisk, clock: &Arc<ManualClock>) -> StoreOptions {
    disk.options().reserve_bytes(0).clock(clock.clone())
}

fn time(elapsed: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + elapsed
}

/// Its body is its dedup id.
pub fn message(id: &str) -> Message<'_> {
    Message::new(id).dedup_id(id)
}

pub fn large(id: &str) -> Message<'_> {
    Message::new(vec![7; LARGE]).dedup_id(id)
}

/// What a repeat of this message gets.
pub fn repeat_of(first: Appended) -> Appended {
    Appended::new(first.id, first.queue, true)
}

/// Runs a test with nothing between its two halves, then a close, and then a kill.
pub fn with_and_without_restart(test: impl Fn(fn(&Rig) -> Rig)) {
    for restart in [Rig::clone, Rig::reopen, Rig::after_kill] {
        test(restart);
    }
}
