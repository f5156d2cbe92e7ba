//! ferrylog's side of each benchmark: the public API with default settings, on a fresh store.
//!
//! Each function returns the time that the measured part took, having checked that its messages
//! really arrived.

pub mod rounds;

use std::collections::VecDeque;
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrylog::{
    Delivery, Dispatcher, Durability, Message, Offset, Producer, Queue, Reader, Store,
    Subscription, Topic, TopicOptions,
};
use futures_executor::block_on;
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

    /// The messages in all its queues.
    pub fn stored(&self) -> u64 {
        self.topic.queues().iter().map(|queue| queue.end().0).sum()
    }

    /// Times `appends`, and then reads back the copies of `body` that it should have stored.
    pub fn time_appends(
        &self,
        messages: u64,
        body: &[u8],
        appends: impl FnOnce() -> Result<()>,
    ) -> Result<Duration> {
        let ends: Vec<Offset> = self.topic.queues().iter().map(Queue::end).collect();
        let elapsed = timed(appends)?;
        let mut arrived = 0;
        for (queue, from) in self.topic.queues().iter().zip(ends) {
            let mut reader = queue.reader(from);
            while let Some(record) = reader.read_ref()? {
                arrived += u64::from(record.body() == body);
            }
        }
        ensure!(arrived == messages, "{arrived} of {messages} messages were stored");
        Ok(elapsed)
    }

    /// Appends one message a call, to the queues in turn.
    pub fn append(&self, messages: u64, body: &[u8]) -> Result<Duration> {
        self.time_appends(messages, body, || self.append_untimed(messages, body))
    }

    /// As [`Self::append`], until all of it is on the disk.
    pub fn append_and_sync(&self, messages: u64, body: &[u8]) -> Result<Duration> {
        self.time_appends(messages, body, || {
            self.append_untimed(messages, body)?;
            Ok(self.store.flush()?)
        })
    }

    fn append_untimed(&self, messages: u64, body: &[u8]) -> Result<()> {
        for (queue, _) in self.topic.queues().iter().cycle().zip(0..messages) {
            queue.append(Message::new(black_box(body)))?;
        }
        Ok(())
    }

    /// Appends `each` messages from each of several threads, to [its own queues](queues_of) in turn.
    pub fn append_together(&self, threads: u64, each: u64, body: &[u8]) -> Result<Duration> {
        self.time_appends(threads * each, body, || {
            in_threads(threads, |thread| {
                let queues = self.topic.queues();
                for queue in queues_of(thread, threads, queues.len()).take(each.try_into()?) {
                    queues[queue].append(Message::new(black_box(body)))?;
                }
                Ok(())
            })
        })
    }

    /// As [`Self::append`], through a producer.
    pub fn send(&self, messages: u64, body: &[u8]) -> Result<Duration> {
        let producer = Producer::new(&self.store);
        self.time_appends(messages, body, || {
            for _ in 0..messages {
                producer.send(black_box(TOPIC), Message::new(black_box(body)))?;
            }
            Ok(())
        })
    }

    /// Sends from one task, which keeps `in_flight` futures under way and awaits the oldest.
    pub fn send_async(&self, messages: u64, in_flight: usize, body: &[u8]) -> Result<Duration> {
        let (producer, mut window) = (Producer::new(&self.store), VecDeque::new());
        let sends = async {
            for left in (0..messages).rev() {
                window.push_back(producer.send_async(TOPIC, Message::new(black_box(body))));
                while (window.len() == in_flight || left == 0)
                    && let Some(oldest) = window.pop_front()
                {
                    oldest.await?;
                }
            }
            Ok(())
        };
        self.time_appends(messages, body, || block_on(sends))
    }

    /// Commits transactions of `size` messages, which take the queues in turn.
    pub fn commit(&self, transactions: u64, size: u64, body: &[u8]) -> Result<Duration> {
        let producer = Producer::new(&self.store);
        self.time_appends(transactions * size, body, || {
            for _ in 0..transactions {
                let mut transaction = producer.transaction();
                for _ in 0..size {
                    transaction.send(black_box(TOPIC), Message::new(black_box(body)));
                }
                transaction.commit()?;
            }
            Ok(())
        })
    }

    /// Appends batches of `size` messages to the first queue.
    pub fn append_batches(&self, batches: u64, size: usize, body: &[u8]) -> Result<Duration> {
        let batch = vec![Message::new(body); size];
        self.time_appends(batches * size as u64, body, || {
            (0..batches).try_for_each(|_| {
                Ok(self.topic.queues()[0].append_batch(black_box(&batch)).map(drop)?)
            })
        })
    }

    /// Stores a backlog over this many keys, or none, in the queues in turn, and syncs it.
    pub fn fill(&self, messages: u64, keys: u64, body: &[u8]) -> Result<()> {
        for (queue, number) in self.topic.queues().iter().cycle().zip(0..messages) {
            let key = number.checked_rem(keys).map(|key| format!("key-{key}")).unwrap_or_default();
            queue.append(Message::new(body).key(key))?;
        }
        Ok(self.store.flush()?)
    }

    /// Reads the first queue from end to end, borrowing each record.
    pub fn read(&self) -> Result<Duration> {
        self.time_reads(|reader| {
            Ok(reader.read_ref()?.map(|record| black_box(record.body()).len()))
        })
    }

    /// The same with records that could be kept.
    pub fn read_owned(&self) -> Result<Duration> {
        self.time_reads(|reader| Ok(reader.read()?.map(|record| black_box(record.body()).len())))
    }

    fn time_reads(&self, read: impl Fn(&mut Reader) -> Result<Option<usize>>) -> Result<Duration> {
        let (mut reader, mut messages) = (self.topic.queues()[0].reader(Offset(0)), 0);
        let elapsed = timed(|| {
            while read(&mut reader)?.is_some() {
                messages += 1;
            }
            Ok(())
        })?;
        ensure!(messages == self.stored(), "messages went missing");
        Ok(elapsed)
    }

    /// A subscription by a group that has seen nothing yet.
    pub fn new_group(&self) -> Subscription {
        Subscription::new(TOPIC, format!("group-{}", self.store.random()))
    }

    /// Delivers all that is stored to a handler that only does `work`, and syncs the status.
    pub fn dispatch(
        &self,
        subscription: Subscription,
        work: impl Fn() + Send + Sync + 'static,
    ) -> Result<Duration> {
        let flags = |queue: &Queue| (0..queue.end().0).map(|_| AtomicBool::new(false)).collect();
        let arrived: Arc<[Vec<AtomicBool>]> = self.topic.queues().iter().map(flags).collect();
        let (dispatcher, noted) = (Dispatcher::new(&self.store), arrived.clone());
        let elapsed = timed(|| {
            dispatcher.subscribe(subscription, move |delivery: &Delivery| {
                black_box(delivery.body());
                work();
                noted[delivery.queue().index()][delivery.offset().0 as usize].store(true, Relaxed);
                Ok(())
            })?;
            dispatcher.wait_idle(Duration::MAX)?;
            Ok(dispatcher.shutdown(Duration::MAX).map(drop)?)
        })?;
        ensure!(
            arrived.iter().flatten().all(|flag| flag.load(Relaxed)),
            "messages were not handled"
        );
        let groups = self.topic.stats()?.groups;
        ensure!(groups.iter().all(|group| group.pending + group.dead == 0), "status is missing");
        Ok(elapsed)
    }
}

/// How long `work` takes.
pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed())
}

/// The queues that one of several threads takes in turn, for ever. No two threads have the same
/// queue, unless there are fewer queues than threads.
pub fn queues_of(thread: u64, threads: u64, queues: usize) -> impl Iterator<Item = usize> {
    (thread as usize % queues..queues).step_by(threads as usize).cycle()
}

/// Runs `work` on this many threads at once, and gives each its number.
pub fn in_threads(threads: u64, work: impl Fn(u64) -> Result<()> + Sync) -> Result<()> {
    let work = &work;
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|n| scope.spawn(move || work(n))).collect();
        running.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
