//! Delivery that is bound by its handlers, by bad keys, or by nothing at all.

mod idle;
mod slow_handlers;
mod webhooks;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use ferrylog_bench::table;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[derive(Parser)]
struct Args {
    /// The workloads to run; all by default
    workloads: Vec<Workload>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    SlowHandlers,
    Idle,
    Webhooks,
}

fn main() -> Result<()> {
    let chosen = Args::parse().workloads;
    table::heading();
    for workload in if chosen.is_empty() { Workload::value_variants() } else { &chosen } {
        match workload {
            Workload::SlowHandlers => slow_handlers::run()?,
            Workload::Idle => idle::run()?,
            Workload::Webhooks => webhooks::run()?,
        }
    }
    Ok(())
}
