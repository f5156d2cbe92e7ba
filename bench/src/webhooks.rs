//! A webhook sender: how long the messages of healthy endpoints wait, beside endpoints that hang
//! and a burst to one of them, and without those.
//!
//! It is a program of its own, so that no other workload pays for counting allocations.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use ferrylog::{Delivery, Dispatcher, Durability, Message, Producer, Store, Subscription};
use ferrylog_bench::{BODY, Bench, TOPIC};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const KEYS: u64 = 20_000;
/// One key in so many hangs until the timeout.
const BAD_ONE_IN: u64 = 50;
const INTERVAL: Duration = Duration::from_millis(2);
/// A minute's worth.
const MESSAGES: u32 = 30_000;
const CALL: Duration = Duration::from_millis(200);
const BURST: u32 = 1_000_000;
const BURST_KEY: &str = "burst";
const CALLS_AT_ONCE: usize = 1_000;

struct Outcome {
    /// From when each healthy message was due to be sent to the start of its call, sorted.
    waits: Vec<Duration>,
    peak_heap_bytes: usize,
}

fn main() -> Result<()> {
    println!("{:<10}{:>12}{:>12}{:>12}{:>14}", "", "median", "p99", "p99.9", "peak heap");
    for (name, has_trouble) in [("calm", false), ("troubled", true)] {
        let Outcome { waits, peak_heap_bytes } = round(has_trouble)?;
        print!("{name:<10}");
        for rank in [0.5, 0.99, 0.999] {
            print!("{:>9.2} ms", waits[(waits.len() as f64 * rank) as usize].as_secs_f64() * 1e3);
        }
        println!("{:>10.1} MiB", peak_heap_bytes as f64 / f64::from(1 << 20));
    }
    Ok(())
}

fn round(has_trouble: bool) -> Result<Outcome> {
    let bench = Bench::new(1, Durability::Interval)?;
    let (dispatcher, waits) = (Dispatcher::new(&bench.store), Arc::new(Mutex::new(Vec::new())));
    HEAP.reset_peak_usage();
    let (started, noted) = (Instant::now(), waits.clone());
    let subscription = Subscription::new(TOPIC, "sender").workers(CALLS_AT_ONCE);
    let (_, calls) = dispatcher.subscribe_async(subscription, move |delivery: Delivery| {
        let noted = noted.clone();
        async move {
            if delivery.tag() == Some("hangs") {
                std::future::pending::<()>().await;
            }
            if let Some(number) = delivery.header("number") {
                let wait = (started + INTERVAL * number.parse()?).elapsed();
                noted.lock().unwrap_or_else(PoisonError::into_inner).push(wait);
            }
            tokio::time::sleep(CALL).await;
            Ok(())
        }
    })?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let healthy = thread::scope(|scope| {
        let calling = scope.spawn(|| runtime.block_on(calls));
        let bursting = scope.spawn(|| if has_trouble { send_burst(&bench.store) } else { Ok(()) });
        let healthy = send_steadily(&bench.store, started, has_trouble);
        thread::sleep(5 * CALL);
        dispatcher.shutdown(Duration::ZERO)?;
        calling.join().map_err(|_| anyhow!("the runtime panicked"))??;
        bursting.join().map_err(|_| anyhow!("the burst panicked"))??;
        healthy
    })?;
    let peak_heap_bytes = HEAP.peak_usage();
    let mut waits = std::mem::take(&mut *waits.lock().unwrap_or_else(PoisonError::into_inner));
    ensure!(waits.len() == healthy, "{} calls for {healthy} healthy messages", waits.len());
    waits.sort_unstable();
    Ok(Outcome { waits, peak_heap_bytes })
}

/// Sends to keys picked at random, the same in every round. Returns how many went to healthy ones.
fn send_steadily(store: &Store, started: Instant, has_trouble: bool) -> Result<usize> {
    let (producer, mut random, mut healthy) =
        (Producer::new(store), fastrand::Rng::with_seed(1), 0);
    for number in 0..MESSAGES {
        thread::sleep((started + INTERVAL * number).saturating_duration_since(Instant::now()));
        let key = random.u64(..KEYS);
        let message = Message::new(&BODY).key(format!("endpoint-{key}"));
        if has_trouble && key.is_multiple_of(BAD_ONE_IN) {
            producer.send(TOPIC, message.tag("hangs"))?;
        } else {
            producer.send(TOPIC, message.header("number", number.to_string()))?;
            healthy += 1;
        }
    }
    Ok(healthy)
}

/// As fast as it can, a third of the way in, to the queue that all others use.
fn send_burst(store: &Store) -> Result<()> {
    thread::sleep(INTERVAL * MESSAGES / 3);
    let (producer, message) = (Producer::new(store), Message::new(&BODY).key(BURST_KEY));
    (0..BURST).try_for_each(|_| Ok(producer.send(TOPIC, &message).map(drop)?))
}
