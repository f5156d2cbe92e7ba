//! Times opening a closed store and finding a key's 10 messages, among 10 million and among 1 million.

use std::time::Instant;

use anyhow::{Result, ensure};
use ferrylog::{Durability, StoreOptions};
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench, TOPIC};

use crate::report::{Row, Target::AtMost, Unit};

const FOUND: u64 = 10;
/// One search is too quick to time well.
const SEARCHES: u32 = 100;

pub fn run(rounds: Rounds) -> Result<Row> {
    let (large, small) = (closed_store(10_000_000)?, closed_store(1_000_000)?);
    let [large, small] = rounds.medians([&|| seconds(&large), &|| seconds(&small)])?;
    Ok(Row::new(Unit::Seconds, large, ("a tenth of the data", small)).target(AtMost(2.0)))
}

fn closed_store(messages: u64) -> Result<Bench> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill(messages, messages / FOUND, &BODY)?;
    bench.store.close()?;
    Ok(bench)
}

fn seconds(bench: &Bench) -> Result<f64> {
    let started = Instant::now();
    for key in 0..SEARCHES {
        let topic = StoreOptions::new().read_only(true).open(bench.store.path())?.topic(TOPIC)?;
        let found = topic.find(&format!("key-{}", key * 997)).collect::<Result<Vec<_>, _>>()?.len();
        ensure!(found as u64 == FOUND, "{found} of {FOUND} messages were found");
    }
    Ok((started.elapsed() / SEARCHES).as_secs_f64())
}
