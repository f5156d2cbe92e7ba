//! Runs ferrylog and its peers in alternating rounds, and prints the medians.

mod device;
mod peers;
mod workloads;

use std::hint::black_box;
use std::iter;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use ferrylog_bench::table;

use workloads::{Round, Unit, WORKLOADS, Workload};

const ROUNDS: usize = 5;
/// Several times what a round puts in the page cache.
const WARM_BYTES: usize = 2 << 30;

#[derive(Parser)]
enum Command {
    /// Compare ferrylog with its peers
    Compare {
        /// The workloads to run; all by default
        #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
        workloads: Vec<String>,
    },
}

fn main() -> Result<()> {
    let Command::Compare { workloads: chosen } = Command::parse();
    table::heading();
    for workload in WORKLOADS {
        if chosen.is_empty() || chosen.iter().any(|name| name == workload.name) {
            compare(workload)?;
        }
    }
    Ok(())
}

fn compare(workload: &Workload) -> Result<()> {
    let sides: Vec<Round> =
        iter::once(workload.ours).chain(workload.baselines.iter().map(|side| side.1)).collect();
    let mut figures: Vec<Vec<f64>> = vec![Vec::new(); sides.len()];
    for _ in 0..ROUNDS {
        for (round, figures) in sides.iter().zip(&mut figures) {
            // A virtual machine hands unused memory back, and is slow to get it again.
            black_box(vec![1_u8; WARM_BYTES]);
            figures.push(round()?);
        }
    }
    let medians: Vec<f64> = figures.into_iter().map(table::median).collect();
    let row = |baseline| {
        table::row(workload.name, medians[0], baseline, |figure| show(figure, workload.unit));
    };
    if workload.baselines.is_empty() {
        row(None);
    }
    for (&(name, _), &theirs) in workload.baselines.iter().zip(&medians[1..]) {
        row(Some((name, theirs)));
    }
    Ok(())
}

fn show(figure: f64, unit: Unit) -> String {
    match unit {
        Unit::MessagesPerSecond if figure >= 1e5 => format!("{:.2} M/s", figure / 1e6),
        Unit::MessagesPerSecond => format!("{:.1} k/s", figure / 1e3),
        Unit::BytesPerMessage => format!("{:.1} KiB each", figure / 1024.0),
    }
}
