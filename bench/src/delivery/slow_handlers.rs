//! Handlers that take 10 ms: how close the dispatcher comes to keeping every worker busy.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrylog::{Dispatcher, Durability, Subscription};
use ferrylog_bench::{BODY, Bench, TOPIC, table};

const CALL: Duration = Duration::from_millis(10);
const WORKERS: usize = 64;
const KEYS: u64 = 1_000;
const MESSAGES: u64 = 32_000;
const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    let rates = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<f64>>>()?;
    let limit = WORKERS as f64 / CALL.as_secs_f64();
    table::row("slow-handlers", table::median(rates), Some(("the limit", limit)), |rate| {
        format!("{rate:.0} /s")
    });
    Ok(())
}

fn round() -> Result<f64> {
    let bench = Bench::new(1, Durability::default())?;
    bench.fill(MESSAGES, KEYS, &BODY)?;
    let (dispatcher, started) = (Dispatcher::new(&bench.store), Instant::now());
    dispatcher.subscribe(Subscription::new(TOPIC, "slow").workers(WORKERS), |_| {
        thread::sleep(CALL);
        Ok(())
    })?;
    dispatcher.wait_idle(Duration::MAX)?;
    dispatcher.shutdown(Duration::MAX)?;
    let elapsed = started.elapsed();
    let stats = bench.topic.group("slow")?.stats()?;
    ensure!(stats.pending + stats.dead == 0, "messages were not handled");
    Ok(MESSAGES as f64 / elapsed.as_secs_f64())
}
