//! Times opening a store after its writer was killed, with little stored and with ten times that.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use ferrylog::{Durability, Message, Store, StoreOptions};
use ferrylog_bench::{BODY, Bench, TOPIC, table};

const KILLS: usize = 9;
/// 8 MiB of bodies. Much more would hide the part of the time that grows with the store.
const UNSYNCED: u64 = (8 << 20) / BODY.len() as u64;

/// Time to open after a kill. The target is at most 1.5x for ten times the data.
#[derive(Parser)]
struct Args {
    /// The bodies in the smaller store, in MiB
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u64).range(1..1 << 30))]
    mib: u64,
    /// Be the process that is killed, on this store
    #[arg(long, hide = true)]
    write: Option<PathBuf>,
}

fn main() -> Result<()> {
    let Args { mib, write } = Args::parse();
    if let Some(dir) = write {
        return write_until_killed(&dir);
    }
    let stores = [closed_store(mib)?, closed_store(10 * mib)?];
    let mut millis = [Vec::new(), Vec::new()];
    for _ in 0..KILLS {
        for (bench, millis) in stores.iter().zip(&mut millis) {
            kill_a_writer(bench.store.path())?;
            millis.push(recover(bench.store.path())?.as_secs_f64() * 1e3);
        }
    }
    let [small, large] = millis.map(table::median);
    table::heading();
    let (workload, baseline) = (format!("recovery {} MiB", 10 * mib), format!("{mib} MiB"));
    table::row(&workload, large, Some((&baseline, small)), |millis| format!("{millis:.1} ms"));
    Ok(())
}

fn closed_store(mib: u64) -> Result<Bench> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill((mib << 20) / BODY.len() as u64, 0, &BODY)?;
    bench.store.close()?;
    Ok(bench)
}

fn kill_a_writer(dir: &Path) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--write").arg(dir).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut writer = command.spawn()?;
    let said = BufReader::new(writer.stdout.take().context("no pipe")?).lines().next();
    writer.kill()?;
    let status = writer.wait()?;
    ensure!(said.transpose()?.is_some(), "the writer failed: {status}");
    Ok(())
}

/// It never syncs, so that every kill leaves the same work.
fn write_until_killed(dir: &Path) -> Result<()> {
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
