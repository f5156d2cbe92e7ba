//! What a modest stream over many queues costs the device and the CPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferrylog::{Delivery, Dispatcher, Durability, Message, Producer};
use ferrylog_bench::rounds::{Rounds, median};
use ferrylog_bench::{BODY, Bench, TOPIC};

use crate::kernel;
use crate::report::{Row, Target::AtMost, Unit};

const QUEUES: u32 = 256;
const GAP: Duration = Duration::from_millis(1);
/// They take a minute, in which the journal makes two checkpoints.
const MESSAGES: u32 = 60_000;
const MAX_BYTES: f64 = 1_500.0;
const MAX_CORES: f64 = 0.12;

pub fn run(rounds: Rounds) -> Result<Row> {
    let [costs] = rounds.alternate([&round])?;
    let [bytes, cores] = [0, 1].map(|index| median(costs.iter().map(|cost| cost[index])));
    let [used, limit] = [cores, MAX_CORES].map(|cores| Unit::Cores.show(cores));
    Ok(Row::new(Unit::Bytes, bytes, ("the limit", MAX_BYTES))
        .target(AtMost(1.0))
        .provided(cores <= MAX_CORES, format!("{used}, and the limit is {limit}")))
}

/// Returns the bytes that the device took for each message, and the share of a core that was used.
fn round() -> Result<[f64; 2]> {
    let bench = Bench::new(QUEUES, Durability::Interval)?;
    let (producer, dispatcher) = (Producer::new(&bench.store), Dispatcher::new(&bench.store));
    let handled = Arc::new(AtomicU32::new(0));
    let count = handled.clone();
    dispatcher.subscribe(bench.new_group(), move |delivery: &Delivery| {
        count.fetch_add((delivery.body() == BODY).into(), Relaxed);
        Ok(())
    })?;
    let send = |messages: u32| {
        let started = Instant::now();
        for number in 0..messages {
            thread::sleep((GAP * number).saturating_sub(started.elapsed()));
            producer.send(TOPIC, Message::new(&BODY))?;
        }
        dispatcher.wait_idle(Duration::MAX)?;
        Ok(bench.store.flush()?)
    };
    // The lead-in creates the files of every queue.
    send(QUEUES)?;
    kernel::sync_all()?;

    let (cpu_before, started) = (kernel::cpu_time()?, Instant::now());
    let bytes = kernel::bytes_written(|| send(MESSAGES))?;
    let cores = (kernel::cpu_time()? - cpu_before).div_duration_f64(started.elapsed());
    dispatcher.shutdown(Duration::MAX)?;
    ensure!(handled.load(Relaxed) == QUEUES + MESSAGES, "messages were not handled");
    Ok([bytes as f64 / f64::from(MESSAGES), cores])
}
