//! A store with one topic in a temporary directory, and ways to watch it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender};
use ferrylog::{
    Clock, Durability, Error, GroupStats, Message, Producer, Queue, Record, Store, StoreOptions,
    Topic, TopicOptions,
};
use ferrylog_storage::Progress;
use tempfile::TempDir;

use crate::files;

/// The name of a fixture's topic.
pub const TOPIC: &str = "orders";
/// The smallest segment, so that tests roll often.
pub const SMALL_SEGMENT: usize = 64 << 10;
/// How many [`numbered`] messages fill one.
pub const PER_SEGMENT: u64 = 60;
/// How long to wait for an event before calling it lost. No passing test comes near it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Options for a topic that is written through its mapping, and synced only when the test or the
/// flusher says so.
pub fn unsynced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Interval)
}

/// A store with one topic.
#[derive(Debug)]
pub struct Fixture {
    /// The store.
    pub store: Store,
    /// Its topic.
    pub topic: Topic,
    options: StoreOptions,
    dir: TempDir,
}

impl Default for Fixture {
    fn default() -> Self {
        Self::new(unsynced())
    }
}

impl Fixture {
    /// With small segments.
    pub fn new(topic: TopicOptions) -> Self {
        Self::with(StoreOptions::new(), topic.segment_bytes(SMALL_SEGMENT))
    }

    /// With small segments and a flusher that never runs, so that files change only when the test
    /// says so.
    pub fn without_flusher() -> Self {
        Self::still(unsynced())
    }

    /// The same, with these options for the topic.
    pub fn still(topic: TopicOptions) -> Self {
        Self::with(
            StoreOptions::new().flush_interval(Duration::MAX),
            topic.segment_bytes(SMALL_SEGMENT),
        )
    }

    /// With exactly these options.
    pub fn with(options: StoreOptions, topic: TopicOptions) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = options.open(&dir).unwrap();
        Self { topic: store.ensure_topic(TOPIC, topic).unwrap(), store, options, dir }
    }

    fn open(options: StoreOptions, dir: TempDir) -> Self {
        let store = options.open(&dir).unwrap();
        Self { topic: store.topic(TOPIC).unwrap(), store, options, dir }
    }

    /// Closes the store and opens it again.
    pub fn reopen(self) -> Self {
        self.reopen_after(|_| {})
    }

    /// Closes the store, lets `meddle` at its directory, and opens it again.
    pub fn reopen_after(self, meddle: impl FnOnce(&Path)) -> Self {
        self.store.close().unwrap();
        meddle(self.dir.path());
        Self::open(self.options, self.dir)
    }

    /// Opens a copy of the files as they are now, which is what a killed process leaves. `harm`
    /// is given the copy's directory first, to do what a power cut or a bad disk might.
    pub fn after_crash(&self, harm: impl FnOnce(&Path)) -> Self {
        let copy = tempfile::tempdir().unwrap();
        files::copy_tree(self.dir.path(), copy.path());
        harm(copy.path());
        Self::open(self.options.clone(), copy)
    }

    /// The store's directory.
    pub fn path(&self) -> PathBuf {
        self.dir.path().to_owned()
    }

    /// The first queue.
    pub fn queue(&self) -> &Queue {
        &self.topic.queues()[0]
    }

    /// Sends each `key:body` or `body`.
    pub fn send(&self, messages: impl IntoIterator<Item = impl AsRef<str>>) {
        let producer = Producer::new(&self.store);
        for message in messages {
            let (key, body) = message.as_ref().split_once(':').unwrap_or(("", message.as_ref()));
            producer.send(TOPIC, Message::new(body).key(key)).unwrap();
        }
    }

    /// A group's progress through the first queue.
    pub fn progress(&self, group: &str) -> Progress {
        self.store.claim_group(TOPIC, group).unwrap().open().unwrap().remove(0)
    }

    /// A group's figures.
    pub fn stats(&self, group: &str) -> GroupStats {
        self.topic.stats().unwrap().groups.into_iter().find(|stats| stats.name == group).unwrap()
    }
}

/// Messages whose bodies are these numbers, padded so that each record takes 1 KiB.
pub fn numbered(numbers: Range<u64>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("{number:<1000}"))
}

/// Appends [`numbered`] messages.
pub fn append_numbered(queue: &Queue, numbers: Range<u64>) {
    for body in numbered(numbers) {
        queue.append(Message::new(body)).unwrap();
    }
}

/// The offsets that a queue gives, and the ranges that it names as damaged.
pub fn read_past_damage(queue: &Queue) -> (Vec<u64>, Vec<Range<u64>>) {
    let (mut reader, mut read, mut damaged) = (queue.reader(queue.first()), Vec::new(), Vec::new());
    loop {
        match reader.read() {
            Err(Error::DamagedRecords { offsets, .. }) => {
                damaged.push(offsets.start.0..offsets.end.0);
                reader.seek(offsets.end);
            }
            Err(Error::Removed { .. }) => {}
            record => match record.unwrap() {
                Some(record) => read.push(record.offset().0),
                None => return (read, damaged),
            },
        }
    }
}

/// All the records of a queue, but for those that retention removes meanwhile.
pub fn read_all(queue: &Queue) -> Vec<Record> {
    let mut reader = queue.reader(queue.first());
    let reads = std::iter::from_fn(|| reader.read().transpose());
    reads.filter(|read| !matches!(read, Err(Error::Removed { .. }))).map(Result::unwrap).collect()
}

/// All the bodies of a queue.
pub fn texts(queue: &Queue) -> Vec<String> {
    read_all(queue)
        .iter()
        .map(|record| String::from_utf8(record.body().to_vec()).unwrap())
        .collect()
}

/// Waits for something that gives no event, as in another process.
#[track_caller]
pub fn until(mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < PATIENCE, "it did not happen");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Passes events from handlers to the test, or the other way.
#[derive(Debug)]
pub struct Inbox<T>(Sender<T>, Receiver<T>);

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self(sender, receiver)
    }
}

impl<T> Clone for Inbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> Inbox<T> {
    /// Adds an event.
    pub fn put(&self, event: T) {
        self.0.send(event).unwrap();
    }

    /// Waits for the next event.
    #[track_caller]
    pub fn take(&self) -> T {
        self.1.recv_timeout(PATIENCE).unwrap()
    }

    /// The events so far.
    pub fn drain(&self) -> Vec<T> {
        self.1.try_iter().collect()
    }
}

/// A clock whose time of day the test sets.
#[derive(Debug, Default)]
pub struct SetClock(Mutex<Readings>);

#[derive(Debug, Default)]
struct Readings {
    since_1970: Duration,
    /// How far the monotonic clock is ahead of the system's.
    skipped: Duration,
}

impl SetClock {
    /// A clock at 1970, and store options that use it.
    pub fn with_options() -> (Arc<Self>, StoreOptions) {
        let clock = Arc::new(Self::default());
        (clock.clone(), StoreOptions::new().clock(clock))
    }

    /// Sets the clock to this many seconds after 1970, and returns that time.
    pub fn set(&self, seconds: u64) -> SystemTime {
        self.0.lock().unwrap().since_1970 = Duration::from_secs(seconds);
        self.wall()
    }

    /// Lets time pass until then. Unlike [`Self::set`], this moves the monotonic clock too.
    pub fn run_until(&self, seconds: u64) {
        let (mut readings, then) = (self.0.lock().unwrap(), Duration::from_secs(seconds));
        let passed = then - readings.since_1970;
        *readings = Readings { since_1970: then, skipped: readings.skipped + passed };
    }
}

impl Clock for SetClock {
    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.0.lock().unwrap().since_1970
    }

    fn monotonic(&self) -> Instant {
        Instant::now() + self.0.lock().unwrap().skipped
    }
}
