//! Runs ferrylog and its peers in alternating rounds, and prints the medians.

mod bare;
mod cgroup;
mod chart;
mod child;
mod find;
mod idle;
mod kernel;
mod latency;
mod memory;
mod peers;
mod pipeline;
mod recovery;
mod report;
mod small_writes;
mod synced;
mod throughput;
mod trickle;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use ferrylog_bench::rounds::Rounds;
use report::Row;

type Workload = (&'static str, fn(Rounds) -> Result<Row>);

const WORKLOADS: &[Workload] = &[
    ("append-100", throughput::append_100),
    ("append-1k", throughput::append_1k),
    ("append-batch", throughput::append_batch),
    ("read", throughput::read),
    ("sync-1", synced::sync_1),
    ("sync-16", synced::sync_16),
    ("sync-16-many", synced::sync_16_many),
    ("sync-batch-many", synced::sync_batch_many),
    ("sync-256", synced::sync_256),
    ("sync-256-many", synced::sync_256_many),
    ("pipeline", pipeline::run),
    ("trickle", trickle::run),
    ("dispatch", throughput::dispatch),
    ("dispatch-keyed", throughput::dispatch_keyed),
    ("sustained", throughput::sustained),
    ("many-queues", throughput::many_queues),
    ("send-100", throughput::send_100),
    ("slow-handlers", throughput::slow_handlers),
    ("append-latency", latency::append),
    ("delivery-latency", latency::delivery),
    ("recovery", recovery::run),
    ("find", find::run),
    ("memory", memory::run),
    ("small-writes", small_writes::run),
    ("idle", idle::run),
];

#[derive(Parser)]
enum Command {
    /// Compare ferrylog with its peers
    Compare {
        /// The workloads to run; all by default
        #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.0)))]
        workloads: Vec<String>,
        /// Print one JSON object for each workload
        #[arg(long)]
        json: bool,
        /// How many rounds each side runs
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u8).range(1..))]
        rounds: u8,
        /// Draw the comparisons with peers into this SVG file
        #[arg(long, value_name = "FILE")]
        chart: Option<PathBuf>,
    },
    #[command(hide = true)]
    WriteUntilKilled { store: PathBuf },
    #[command(hide = true)]
    Drain { store: PathBuf, messages: u64, cgroup: Option<PathBuf> },
    #[command(hide = true)]
    Idle,
    #[command(hide = true)]
    Find { store: PathBuf, key: String },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Compare { workloads, json, rounds, chart } => {
            let rows = compare(&workloads, Rounds::new(rounds), json)?;
            chart.map_or(Ok(()), |path| {
                fs::write(&path, chart::draw(&rows))
                    .with_context(|| format!("cannot write {}", path.display()))
            })
        }
        Command::WriteUntilKilled { store } => recovery::write_until_killed(&store),
        Command::Drain { store, messages, cgroup } => {
            memory::drain(&store, messages, cgroup.as_deref())
        }
        Command::Idle => idle::watch(),
        Command::Find { store, key } => find::search(&store, &key),
    }
}

fn compare(chosen: &[String], rounds: Rounds, json: bool) -> Result<Vec<(&'static str, Row)>> {
    if !json {
        println!("{}", report::heading());
    }
    let mut rows = Vec::new();
    for &(name, run) in WORKLOADS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            let row = run(rounds).with_context(|| format!("{name} failed"))?;
            println!("{}", if json { row.json(name) } else { row.text(name) });
            rows.push((name, row));
        }
    }
    Ok(rows)
}
