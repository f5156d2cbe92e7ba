//! A thousand subscribed queues with nothing to do.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use ferrylog::{Dispatcher, Message, Producer, Store, Subscription};
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, scratch_dir};

use crate::report::{Row, Target::AtMost, Unit};
use crate::{child, kernel};

const TOPICS: usize = 1_000;
/// Long enough for the last flush and the last call's alarm to pass, and spare workers to end.
const SETTLING: Duration = Subscription::DEFAULT_TIMEOUT.saturating_add(Duration::from_secs(40));
const WATCHED: Duration = Duration::from_secs(20);

/// One round is enough, since nothing should happen in it.
pub fn run(_: Rounds) -> Result<Row> {
    let [cores, written, wake_ups] = child::numbers_from(&mut child::command("idle")?)?;
    Ok(Row::new(Unit::Cores, cores, ("the limit", 0.01))
        .target(AtMost(1.0))
        .provided(written == 0.0, format!("{written} bytes written"))
        .provided(wake_ups == 0.0, format!("{wake_ups} wake-ups")))
}

/// Prints the share of a core that this process used, the bytes it wrote, and its wake-ups.
pub fn watch() -> Result<()> {
    let dir = scratch_dir()?;
    let store = Store::open(dir.path())?;
    let (producer, dispatcher) = (Producer::new(&store), Dispatcher::new(&store));
    for topic in (0..TOPICS).map(|number| format!("topic-{number}")) {
        producer.send(&topic, Message::new(&BODY))?;
        dispatcher.subscribe(Subscription::new(topic, "idle"), |_| Ok(()))?;
    }
    ensure!(
        dispatcher.wait_idle(Duration::MAX)? == Default::default(),
        "messages were not handled"
    );
    thread::sleep(SETTLING);

    let (before, started) = (Usage::now()?, Instant::now());
    thread::sleep(WATCHED);
    let after = Usage::now()?;
    let share = (after.cpu - before.cpu).as_secs_f64() / started.elapsed().as_secs_f64();
    let wake_ups = after.wake_ups as f64 - before.wake_ups as f64;
    println!("{share} {} {wake_ups}", after.written - before.written);
    Ok(dispatcher.shutdown(Duration::MAX).map(drop)?)
}

struct Usage {
    cpu: Duration,
    /// It counts a store into a clean mapped page too.
    written: u64,
    /// Of all threads but this one.
    wake_ups: u64,
}

impl Usage {
    fn now() -> Result<Self> {
        let mut wake_ups = 0;
        for task in fs::read_dir("/proc/self/task")? {
            let task = task?;
            if task.file_name() != *std::process::id().to_string() {
                wake_ups += kernel::field(task.path().join("status"), "voluntary_ctxt_switches:")?;
            }
        }
        let written = kernel::field("/proc/self/io", "write_bytes:")?;
        Ok(Self { cpu: kernel::cpu_time()?, written, wake_ups })
    }
}
