//! Ten million delayed messages: the heap that they take, what they cost a fresh message and a
//! restart, and how fast they go when all fall due at once.
//!
//! It is a program of its own, so that no other workload pays for counting allocations.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrylog::testing::ManualClock;
use ferrylog::{
    Delivery, Dispatcher, Durability, Message, Store, StoreOptions, Subscription, TopicOptions,
};
use ferrylog_bench::{BODY, TOPIC, scratch_dir};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const MESSAGES: u64 = 10_000_000;
const BATCH: u64 = 1_000;
const KEYS: u64 = 100_000;
const WEEK: Duration = Duration::from_secs(7 * 86_400);
const FRESH: &str = "fresh";

/// An open store and its subscription.
struct Running {
    store: Store,
    dispatcher: Dispatcher,
    fresh: mpsc::Receiver<()>,
    delayed_calls: Arc<AtomicU64>,
}

impl Running {
    fn start(store: Store) -> Result<Self> {
        let options = TopicOptions::new().durability(Durability::Interval);
        store.ensure_topic(TOPIC, options)?;
        let (dispatcher, (arrived, fresh)) = (Dispatcher::new(&store), mpsc::channel());
        let delayed_calls = Arc::new(AtomicU64::new(0));
        let calls = delayed_calls.clone();
        dispatcher.subscribe(
            Subscription::new(TOPIC, "reminders"),
            move |delivery: &Delivery| {
                match delivery.key() {
                    Some(FRESH) => arrived.send(())?,
                    _ => _ = calls.fetch_add(1, Relaxed),
                }
                Ok(())
            },
        )?;
        Ok(Self { store, dispatcher, fresh, delayed_calls })
    }

    /// The delays are spread over the second week, in a shuffled order.
    fn fill(&self) -> Result<()> {
        let message = |number: u64| {
            let share = (number * 7_368_787 % MESSAGES) as f64 / MESSAGES as f64;
            Message::new(&BODY)
                .key(format!("user-{}", number % KEYS))
                .delay(WEEK.mul_f64(1.0 + share))
        };
        let topic = self.store.topic(TOPIC)?;
        for first in (0..MESSAGES).step_by(BATCH as usize) {
            topic.queues()[0].append_batch(&Vec::from_iter((first..first + BATCH).map(message)))?;
        }
        Ok(())
    }

    fn await_fresh(&self) -> Result<()> {
        self.store.topic(TOPIC)?.queues()[0].append(Message::new(&BODY).key(FRESH))?;
        Ok(self.fresh.recv()?)
    }

    /// Returns how many delayed messages it has handled.
    fn stop(self) -> Result<u64> {
        self.dispatcher.shutdown(Duration::MAX)?;
        self.store.close()?;
        Ok(self.delayed_calls.load(Relaxed))
    }
}

fn measure<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    HEAP.reset_peak_usage();
    let started = Instant::now();
    let result = work()?;
    let (time, heap) = (started.elapsed().as_secs_f64() * 1e3, HEAP.peak_usage_as_mb());
    println!("{name:<44}{time:>10.1} ms{heap:>10.1} MiB");
    Ok(result)
}

fn main() -> Result<()> {
    let (dir, clock) = (scratch_dir()?, ManualClock::new());
    let open = || Running::start(StoreOptions::new().clock(clock.clone()).open(&dir)?);
    let restart = || open().and_then(|running| running.await_fresh().map(|()| running));
    println!("{:<44}{:>13}{:>14}", "", "time", "peak heap");

    let running = open()?;
    measure("sending them, beside their group", || running.fill())?;
    measure("a fresh message right after the last", || running.await_fresh())?;
    measure("the next fresh message", || running.await_fresh())?;
    running.stop()?;

    let running = measure("a restart, up to a fresh message", restart)?;
    ensure!(running.dispatcher.wait_idle(Duration::MAX)?.delayed == MESSAGES, "some do not wait");
    clock.advance(WEEK + WEEK / 2);
    measure("half of them, due at once", || Ok(running.dispatcher.wait_idle(Duration::MAX)?))?;
    let first_half = running.stop()?;

    let running = measure("a restart with half of them finished", restart)?;
    clock.advance(WEEK);
    measure("the rest, due at once", || Ok(running.dispatcher.wait_drained(Duration::MAX)?))?;
    let calls = first_half + running.stop()?;
    ensure!(calls == MESSAGES, "{calls} calls for {MESSAGES} messages");
    Ok(())
}
