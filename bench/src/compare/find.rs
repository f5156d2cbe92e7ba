//! Times what `read --key` does: a process opens a closed store and finds a key's 10 messages, among
//! 10 million and among 1 million.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use ferrylog::{Durability, StoreOptions};
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench, TOPIC};

use crate::child;
use crate::report::{Row, Target::AtMost, Unit};

const FOUND: u64 = 10;
/// One search is too quick to time well.
const SEARCHES: u32 = 100;

pub fn run(rounds: Rounds) -> Result<Row> {
    let (large, small) = (closed_store(10_000_000)?, closed_store(1_000_000)?);
    let [in_large, in_small] = rounds.medians([&|| seconds(&large), &|| seconds(&small)])?;
    let [large, small] = [&large, &small].map(|bench| seconds_in_process(bench.store.path()));
    let note = format!("within one process: {:.0} µs and {:.0} µs", large? * 1e6, small? * 1e6);
    let row = Row::new(Unit::Seconds, in_large, ("a tenth of the data", in_small));
    Ok(row.target(AtMost(2.0)).note(&note))
}

fn closed_store(messages: u64) -> Result<Bench> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill(messages, messages / FOUND, &BODY)?;
    bench.store.close()?;
    Ok(bench)
}

fn seconds(bench: &Bench) -> Result<f64> {
    seconds_for_each_key(|key| {
        child::numbers_from::<0>(child::command("find")?.arg(bench.store.path()).arg(key)).map(drop)
    })
}

fn seconds_in_process(store: &Path) -> Result<f64> {
    seconds_for_each_key(|key| search(store, key))
}

fn seconds_for_each_key(search: impl Fn(&str) -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    (0..SEARCHES).try_for_each(|key| search(&format!("key-{}", key * 997)))?;
    Ok((started.elapsed() / SEARCHES).as_secs_f64())
}

pub fn search(store: &Path, key: &str) -> Result<()> {
    let topic = StoreOptions::new().read_only(true).open(store)?.topic(TOPIC)?;
    let found = topic.find(key).collect::<Result<Vec<_>, _>>()?.len();
    ensure!(found as u64 == FOUND, "{found} of {FOUND} messages were found");
    Ok(())
}
