//! commitlog: one `write` for each append, a mapped index, and CRC-32C. It never syncs its records.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use commitlog::message::{MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};
use ferrylog_bench::{scratch_dir, timed};
use tempfile::TempDir;

use super::SEGMENT_BYTES;

/// Large enough to spread the cost of a call, and small enough to stay in the CPU's cache.
const READ_BYTES: usize = 256 << 10;

pub fn open(body: &[u8]) -> Result<(CommitLog, TempDir)> {
    let dir = scratch_dir()?;
    let mut options = LogOptions::new(dir.path());
    options.segment_max_bytes(SEGMENT_BYTES).index_max_items(SEGMENT_BYTES / body.len());
    Ok((CommitLog::new(options)?, dir))
}

pub fn append(batches: u64, size: usize, body: &[u8]) -> Result<Duration> {
    let (mut log, _dir) = open(body)?;
    let elapsed = timed(|| fill(&mut log, batches, size, body))?;
    ensure!(count(&log)? == batches * size as u64, "commitlog lost messages");
    Ok(elapsed)
}

pub fn read(messages: u64, body: &[u8]) -> Result<Duration> {
    let (mut log, _dir) = open(body)?;
    fill(&mut log, messages / 1000, 1000, body)?;
    fill(&mut log, messages % 1000, 1, body)?;
    timed(|| {
        ensure!(count(&log)? == messages, "commitlog lost messages");
        Ok(())
    })
}

fn fill(log: &mut CommitLog, batches: u64, size: usize, body: &[u8]) -> Result<()> {
    let mut buffer = MessageBuf::default();
    (0..batches).try_for_each(|_| append_batch(log, &mut buffer, size, body))
}

pub fn append_batch(
    log: &mut CommitLog,
    buffer: &mut MessageBuf,
    size: usize,
    body: &[u8],
) -> Result<()> {
    buffer.clear();
    for _ in 0..size {
        buffer.push(black_box(body)).map_err(|error| anyhow!("{error:?}"))?;
    }
    Ok(log.append(buffer).map(drop)?)
}

/// Reads every message. `read` verifies the checksums.
pub fn count(log: &CommitLog) -> Result<u64> {
    let mut next = 0;
    loop {
        let messages = log.read(next, ReadLimit::max_bytes(READ_BYTES))?;
        if messages.is_empty() {
            return Ok(next);
        }
        for message in messages.iter() {
            black_box(message.payload());
            next += 1;
        }
    }
}
