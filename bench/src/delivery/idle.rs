//! A thousand subscribed queues with nothing to do. It reads Linux's `/proc`.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use ferrylog::{Dispatcher, Message, Producer, Store, Subscription};
use ferrylog_bench::{BODY, scratch_dir, table};
use rustix::time::{ClockId, clock_gettime};

const TOPICS: usize = 1_000;
/// Long enough for the last flush and the last call's alarm to pass, and spare workers to end.
const SETTLING: Duration = Duration::from_secs(40);
const WATCHED: Duration = Duration::from_secs(20);

pub fn run() -> Result<()> {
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
    table::row("idle", share, None, |share| format!("{:.4}% CPU", share * 100.0));
    table::row("idle", (after.written - before.written) as f64, None, |bytes| {
        format!("{bytes} B written")
    });
    table::row("idle", after.wake_ups as f64 - before.wake_ups as f64, None, |count| {
        format!("{count} wake-ups")
    });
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
                wake_ups += field(
                    &fs::read_to_string(task.path().join("status"))?,
                    "voluntary_ctxt_switches:",
                )?;
            }
        }
        let written = field(&fs::read_to_string("/proc/self/io")?, "write_bytes:")?;
        Ok(Self { cpu: clock_gettime(ClockId::ProcessCPUTime).try_into()?, written, wake_ups })
    }
}

fn field(text: &str, name: &str) -> Result<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    Ok(value.with_context(|| format!("the kernel reports no {name}"))?.trim().parse()?)
}
