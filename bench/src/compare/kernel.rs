//! Linux's counters.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ferrylog_bench::scratch_dir;
use rustix::fs::{major, minor, syncfs};
use rustix::time::{ClockId, clock_gettime};

const SECTOR_BYTES: u64 = 512;
const SECTORS_WRITTEN_COLUMN: usize = 6;

/// The bytes that the benchmarks' disk was given while `work` ran, by the device's own counter.
/// The process's counts whole pages.
pub fn bytes_written(work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let device = fs::metadata(scratch_dir()?.path())?.dev();
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let sectors = || -> Result<u64> {
        let counters = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Ok(counters
            .split_whitespace()
            .nth(SECTORS_WRITTEN_COLUMN)
            .context("too few counters")?
            .parse()?)
    };
    let before = sectors()?;
    work()?;
    Ok((sectors()? - before) * SECTOR_BYTES)
}

/// Writes out all that the benchmarks' disk has yet to be given, so that a round does not pay for it.
pub fn sync_all() -> Result<()> {
    Ok(syncfs(File::open(scratch_dir()?.path())?)?)
}

/// What all the threads of this process have used.
pub fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// The number after `name` in a file under `/proc`.
pub fn field(path: impl AsRef<Path>, name: &str) -> Result<u64> {
    let text = fs::read_to_string(path)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.with_context(|| format!("the kernel reports no {name}"))?.parse()?)
}
