//! okaywal: a write-ahead log in preallocated files, whose threads share syncs.

use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog_bench::{in_threads, scratch_dir, timed};
use okaywal::{Configuration, LogVoid};

/// Times `each` synced appends from each thread, after `lead_in` of them on one.
pub fn append(lead_in: u64, threads: u64, each: u64, body: &[u8]) -> Result<Duration> {
    let dir = scratch_dir()?;
    let options = Configuration::default_for(dir.path());
    let log = options.preallocate_bytes(16 << 20).checkpoint_after_bytes(15 << 20).open(LogVoid)?;
    let append = || {
        let mut entry = log.begin_entry()?;
        entry.write_chunk(body)?;
        Ok(entry.commit()?.0)
    };
    let append_many = |count: u64| (0..count).try_for_each(|_| append().map(drop));
    append_many(lead_in)?;
    let before = append()?;
    let elapsed = timed(|| in_threads(threads, || append_many(each)))?;
    ensure!(append()? == before + threads * each + 1, "okaywal lost messages");
    log.shutdown()?;
    Ok(elapsed)
}
