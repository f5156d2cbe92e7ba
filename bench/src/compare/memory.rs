//! The memory that draining a backlog takes, under a limit that includes the page cache.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{Delivery, Dispatcher, Durability, Store, Subscription};
use ferrylog_bench::rounds::{Rounds, median};
use ferrylog_bench::{BODY, Bench, TOPIC};
use rustix::fs::{Advice, fadvise};

use crate::cgroup::{self, Cgroup};
use crate::report::{Row, Target::AtMost, Unit};
use crate::{child, kernel};

const KEYS: u64 = 10_000;
const HEAP_LIMIT: f64 = (32 << 20) as f64;
const CGROUP_LIMIT: u64 = 128 << 20;
/// What counts as flat, for ten times the messages.
const GROWTH_LIMIT: f64 = 1.5;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);

struct Drained {
    anonymous_bytes: f64,
    /// The most that the control group held, if it did limit the drain.
    limited: Result<u64>,
}

pub fn run(rounds: Rounds) -> Result<Row> {
    let [large, small] = rounds.alternate([&|| round(10_000_000), &|| round(1_000_000)])?;
    let [ours, tenth] =
        [&large, &small].map(|rounds| median(rounds.iter().map(|round| round.anonymous_bytes)));
    let limited =
        large.into_iter().try_fold(0, |peak, round| round.limited.map(|used| used.max(peak)));
    let finding = match &limited {
        Ok(peak) => format!("drained in a control group of 128 MiB, using {} MiB", peak >> 20),
        Err(error) => format!("NOT drained in a control group: {error:#}"),
    };
    Ok(Row::new(Unit::Bytes, ours, ("the limit", HEAP_LIMIT))
        .beside("a tenth of the data", tenth)
        .target(AtMost(1.0))
        .provided(ours <= GROWTH_LIMIT * tenth, format!("grew {:.2} times", ours / tenth))
        .provided(limited.is_ok(), finding))
}

fn round(messages: u64) -> Result<Drained> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill(messages, KEYS, &BODY)?;
    bench.store.close()?;
    evict(bench.store.path())?;

    let (cgroup, mut command) = (Cgroup::create(CGROUP_LIMIT), child::command("drain")?);
    command.arg(bench.store.path()).arg(messages.to_string()).args(cgroup.iter().map(Cgroup::path));
    let [anonymous_bytes] = child::numbers_from(&mut command)?;
    let limited = cgroup.and_then(|cgroup| cgroup.peak_bytes()).and_then(|peak| {
        // As on a file system in memory, whose pages cannot be evicted.
        ensure!(peak >= CGROUP_LIMIT / 2, "the messages were not charged to it");
        Ok(peak)
    });
    Ok(Drained { anonymous_bytes, limited })
}

/// Prints the most memory that this process held outside files: its heap and its stacks.
pub fn drain(dir: &Path, messages: u64, cgroup: Option<&Path>) -> Result<()> {
    cgroup.map(cgroup::join).transpose()?;
    thread::scope(|scope| {
        let (draining, mut peak) = (scope.spawn(|| deliver_in_order(dir, messages)), 0);
        while !draining.is_finished() {
            peak = peak.max(kernel::field("/proc/self/status", "RssAnon:")? << 10);
            thread::sleep(SAMPLE_INTERVAL);
        }
        println!("{peak}");
        draining.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn deliver_in_order(dir: &Path, messages: u64) -> Result<()> {
    // The offset that each key is due next. A bit for each message would grow with the backlog.
    let due: Arc<[AtomicU64]> = (0..KEYS).map(AtomicU64::new).collect();
    let store = Store::open(dir)?;
    let (dispatcher, keys) = (Dispatcher::new(&store), due.clone());
    dispatcher.subscribe(Subscription::new(TOPIC, "drain"), move |delivery: &Delivery| {
        let offset = delivery.offset().0;
        let due = &keys[(offset % KEYS) as usize];
        if due.load(Relaxed) == offset && delivery.body() == BODY {
            due.store(offset + KEYS, Relaxed);
        }
        Ok(())
    })?;
    dispatcher.wait_drained(Duration::MAX)?;
    dispatcher.shutdown(Duration::MAX)?;
    store.close()?;
    let arrived: u64 = due.iter().map(|due| due.load(Relaxed) / KEYS).sum();
    ensure!(arrived == messages, "{arrived} of {messages} messages arrived whole and in order");
    Ok(())
}

/// Drops synced files from the page cache. A page counts against whoever brought it in.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()))
    } else {
        Ok(fadvise(File::open(path)?, 0, None, Advice::DontNeed)?)
    }
}
