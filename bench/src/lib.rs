//! ferrylog's side of each benchmark: the public API with default settings, on a fresh store.
//!
//! Each function returns the time that the measured part took, having checked that its messages
//! really arrived.

pub mod table;

use std::future::ready;
use std::hint::black_box;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrylog::{
    Delivery, Dispatcher, Durability, Message, Offset, Producer, Store, Subscription, Topic,
    TopicOptions,
};
use futures_executor::block_on;
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

/// The name of a store's one topic.
pub const TOPIC: &str = "bench";
/// The body of a message, unless a workload says otherwise.
pub const BODY: [u8; 100] = [7; 100];

/// A fresh directory on the checkout's disk. The system's temporary one may be in memory.
pub fn scratch_dir() -> Result<TempDir> {
    let parent = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/bench-data");
    std::fs::create_dir_all(&parent)?;
    Ok(tempfile::tempdir_in(parent)?)
}

/// A store with one topic.
#[derive(Debug)]
pub struct Bench {
    /// The store.
    pub store: Store,
    /// Its topic.
    pub topic: Topic,
    _dir: TempDir,
}

impl Bench {
    /// A topic with this many queues.
    pub fn new(queues: u32, durability: Durability) -> Result<Self> {
        let dir = scratch_dir()?;
        let store = Store::open(dir.path())?;
        let topic =
            store.ensure_topic(TOPIC, TopicOptions::new().queues(queues).durability(durability))?;
        Ok(Self { store, topic, _dir: dir })
    }

    fn stored(&self) -> u64 {
        self.topic.queues().iter().map(|queue| queue.end().0).sum()
    }

    fn time_appends(
        &self,
        messages: u64,
        appends: impl FnOnce() -> Result<()>,
    ) -> Result<Duration> {
        let (before, started) = (self.stored(), Instant::now());
        appends()?;
        let elapsed = started.elapsed();
        ensure!(self.stored() == before + messages, "messages went missing");
        Ok(elapsed)
    }

    /// Appends one message a call, to the queues in turn.
    pub fn append(&self, messages: u64, body: &[u8]) -> Result<Duration> {
        self.time_appends(messages, || self.append_untimed(messages, body))
    }

    fn append_untimed(&self, messages: u64, body: &[u8]) -> Result<()> {
        for (queue, _) in self.topic.queues().iter().cycle().zip(0..messages) {
            queue.append(Message::new(black_box(body)))?;
        }
        Ok(())
    }

    /// As [`Self::append`], from several threads at once, with `each` messages from each.
    pub fn append_together(&self, threads: u64, each: u64, body: &[u8]) -> Result<Duration> {
        self.time_appends(threads * each, || {
            in_threads(threads, || self.append_untimed(each, body))
        })
    }

    /// As [`Self::append`], through a producer.
    pub fn send(&self, messages: u64, body: &[u8]) -> Result<Duration> {
        let producer = Producer::new(&self.store);
        self.time_appends(messages, || {
            for _ in 0..messages {
                producer.send(black_box(TOPIC), Message::new(black_box(body)))?;
            }
            Ok(())
        })
    }

    /// Sends from one task, which keeps `in_flight` futures under way.
    pub fn send_async(&self, messages: u64, in_flight: usize, body: &[u8]) -> Result<Duration> {
        let producer = Producer::new(&self.store);
        let sends = stream::iter(0..messages)
            .map(|_| producer.send_async(TOPIC, Message::new(black_box(body))))
            .buffered(in_flight);
        self.time_appends(messages, || Ok(block_on(sends.try_for_each(|_| ready(Ok(()))))?))
    }

    /// Appends batches of `size` messages to the first queue.
    pub fn append_batches(&self, batches: u64, size: usize, body: &[u8]) -> Result<Duration> {
        let batch = vec![Message::new(body); size];
        self.time_appends(batches * size as u64, || {
            (0..batches).try_for_each(|_| {
                Ok(self.topic.queues()[0].append_batch(black_box(&batch)).map(drop)?)
            })
        })
    }

    /// Stores a backlog over this many keys, or none, and syncs it.
    pub fn fill(&self, messages: u64, keys: u64, body: &[u8]) -> Result<()> {
        for number in 0..messages {
            let key = number.checked_rem(keys).map(|key| format!("key-{key}")).unwrap_or_default();
            self.topic.queues()[0].append(Message::new(body).key(key))?;
        }
        Ok(self.store.flush()?)
    }

    /// Reads the first queue from end to end.
    pub fn read(&self) -> Result<Duration> {
        let (mut reader, started) = (self.topic.queues()[0].reader(Offset(0)), Instant::now());
        while let Some(record) = reader.read()? {
            black_box(record.body());
        }
        let elapsed = started.elapsed();
        ensure!(reader.offset().0 == self.stored(), "messages went missing");
        Ok(elapsed)
    }

    /// Delivers all that is stored to an empty handler, as a new group, and syncs the status.
    pub fn dispatch(&self) -> Result<Duration> {
        let group = format!("group-{}", self.store.random());
        let (dispatcher, started) = (Dispatcher::new(&self.store), Instant::now());
        dispatcher.subscribe(Subscription::new(TOPIC, &group), |delivery: &Delivery| {
            black_box(delivery.body());
            Ok(())
        })?;
        dispatcher.wait_idle(Duration::MAX)?;
        dispatcher.shutdown(Duration::MAX)?;
        let elapsed = started.elapsed();
        let is_done =
            |stats: &ferrylog::GroupStats| stats.name == group && stats.pending + stats.dead == 0;
        ensure!(self.topic.stats()?.groups.iter().any(is_done), "messages were not handled");
        Ok(elapsed)
    }
}

/// Runs `work` on this many threads at once.
pub fn in_threads(threads: u64, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(&work)).collect();
        running.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
