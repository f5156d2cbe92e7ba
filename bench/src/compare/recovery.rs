//! Times opening a store after its writer was killed, with 10 GiB stored and with 1 GiB.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferrylog::{Durability, Message, Store, StoreOptions};
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench, TOPIC};

use crate::child;
use crate::report::{Row, Target::AtMost, Unit};

/// 8 MiB of bodies. Much more would hide the part of the time that grows with the store.
const UNSYNCED: u64 = (8 << 20) / BODY.len() as u64;

pub fn run(rounds: Rounds) -> Result<Row> {
    let (large, small) = (closed_store(10 << 30)?, closed_store(1 << 30)?);
    let round = |bench: &Bench| {
        kill_a_writer(bench.store.path())?;
        Ok(recover(bench.store.path())?.as_secs_f64())
    };
    let [large, small] = rounds.medians([&|| round(&large), &|| round(&small)])?;
    Ok(Row::new(Unit::Seconds, large, ("a tenth of the data", small)).target(AtMost(1.5)))
}

fn closed_store(bytes: u64) -> Result<Bench> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill(bytes / BODY.len() as u64, 0, &BODY)?;
    bench.store.close()?;
    Ok(bench)
}

fn kill_a_writer(dir: &Path) -> Result<()> {
    let mut command = child::command("write-until-killed")?;
    command.arg(dir).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut writer = command.spawn()?;
    let said = BufReader::new(writer.stdout.take().context("no pipe")?).lines().next();
    writer.kill()?;
    let status = writer.wait()?;
    ensure!(said.transpose()?.is_some(), "the writer failed: {status}");
    Ok(())
}

/// It never syncs, so that every kill leaves the same work.
pub fn write_until_killed(dir: &Path) -> Result<()> {
    let topic = StoreOptions::new().flush_interval(Duration::MAX).open(dir)?.topic(TOPIC)?;
    for _ in 0..UNSYNCED {
        topic.queues()[0].append(Message::new(&BODY))?;
    }
    println!("written");
    // The input ends only if the parent dies first.
    Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

fn recover(dir: &Path) -> Result<Duration> {
    let started = Instant::now();
    let store = Store::open(dir)?;
    let elapsed = started.elapsed();
    let found = store.recovery();
    ensure!(!found.was_closed && found.damage.is_empty(), "not what a kill leaves: {found:?}");
    let salvaged: u64 = found.queues.iter().map(|queue| queue.salvaged).sum();
    ensure!(salvaged == UNSYNCED, "{salvaged} of {UNSYNCED} unsynced messages were recovered");
    store.close()?;
    Ok(elapsed)
}
