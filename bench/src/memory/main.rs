//! Measures the heap that draining a backlog takes, under a limit that includes the page cache.
//!
//! It is a program of its own, so that no other workload pays for counting allocations.

mod cgroup;
mod drain;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use ferrylog::Durability;
use ferrylog_bench::{BODY, Bench, table};
use rustix::fs::{Advice, fadvise};

use cgroup::Cgroup;

const MIB: f64 = (1 << 20) as f64;

/// Peak heap while draining. The target is under 32 MiB, and the same for ten times the messages.
#[derive(Parser)]
struct Args {
    /// The messages in the smaller backlog
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..1 << 40))]
    messages: u64,
    /// The limit on the draining process and its page cache, in MiB. Applying it needs root
    #[arg(long, default_value_t = 128)]
    limit_mib: u32,
    /// Be the process that drains this store, and print its peak heap
    #[arg(long, hide = true)]
    drain: Option<PathBuf>,
    /// The cgroup for that process to join
    #[arg(long, hide = true)]
    cgroup: Option<PathBuf>,
}

struct Drained {
    heap_bytes: f64,
    /// What became of the limit.
    limit: String,
}

fn main() -> Result<()> {
    let Args { messages, limit_mib, drain, cgroup } = Args::parse();
    if let Some(dir) = drain {
        cgroup.as_deref().map(cgroup::join).transpose()?;
        println!("{}", drain::peak_heap_bytes(&dir, messages)?);
        return Ok(());
    }
    let (small, large) = (measure(messages, limit_mib)?, measure(10 * messages, limit_mib)?);
    table::heading();
    table::row(
        &format!("memory {}", 10 * messages),
        large.heap_bytes,
        Some((&messages.to_string(), small.heap_bytes)),
        |bytes| format!("{:.2} MiB heap", bytes / MIB),
    );
    println!("\n{messages} messages: {}\n{} messages: {}", small.limit, 10 * messages, large.limit);
    Ok(())
}

fn measure(messages: u64, limit_mib: u32) -> Result<Drained> {
    let bench = Bench::new(1, Durability::Interval)?;
    bench.fill(messages, drain::KEYS, &BODY)?;
    bench.store.close()?;
    evict(bench.store.path())?;

    let limit_bytes = u64::from(limit_mib) << 20;
    let cgroup = Cgroup::create(limit_bytes);
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--drain").arg(bench.store.path()).args(["--messages", &messages.to_string()]);
    if let Ok(cgroup) = &cgroup {
        command.arg("--cgroup").arg(cgroup.path());
    }
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "draining {messages} messages failed: {}", output.status);

    let body_bytes = messages * BODY.len() as u64;
    let limit = match cgroup.and_then(|cgroup| cgroup.peak_bytes()) {
        Err(error) => format!("the limit was NOT CHECKED: {error:#}"),
        // As on a file system in memory, whose pages cannot be evicted.
        Ok(peak) if peak < body_bytes.min(limit_bytes) / 2 => {
            "the limit was NOT CHECKED: the messages were not charged to the cgroup".to_owned()
        }
        Ok(peak) => format!(
            "drained from cold under a limit of {limit_mib} MiB, using {:.0} MiB with the page cache",
            peak as f64 / MIB
        ),
    };
    Ok(Drained { heap_bytes: str::from_utf8(&output.stdout)?.trim().parse()?, limit })
}

/// Drops synced files from the page cache. A page counts against whoever brought it in.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()))
    } else {
        Ok(fadvise(File::open(path)?, 0, None, Advice::DontNeed)?)
    }
}
