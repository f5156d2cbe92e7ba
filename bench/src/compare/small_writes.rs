//! One synced message at a time, into the huge pages that streaming 40 MiB leaves behind.

use anyhow::{Result, ensure};
use ferrylog::{Durability, TopicOptions};
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench, TOPIC};

use crate::kernel;
use crate::report::{Row, Target::AtMost, Unit};

const MESSAGES: u64 = 1_000;
/// The least that a sync can write.
const SECTOR_BYTES: u64 = 512;

pub fn run(rounds: Rounds) -> Result<Row> {
    let [bytes] = rounds.medians([&bytes_for_each_message])?;
    Ok(Row::new(Unit::Bytes, bytes, ("the limit", f64::from(16 << 10))).target(AtMost(1.0)))
}

fn bytes_for_each_message() -> Result<f64> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill((40 << 20) / BODY.len() as u64, 0, &BODY)?;
    bench.store.ensure_topic(TOPIC, TopicOptions::new().durability(Durability::Sync))?;
    let bytes = kernel::bytes_written(|| bench.append(MESSAGES, &BODY).map(drop))?;
    ensure!(bytes >= MESSAGES * SECTOR_BYTES, "the device counted only {bytes} bytes");
    Ok(bytes as f64 / MESSAGES as f64)
}
