//! The peers' side of each workload, each at its fastest setting with the same promise.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use commitlog::{CommitLog, LogOptions};
use ferrylog_bench::{in_threads, scratch_dir};
use okaywal::{Configuration, LogVoid};

/// As ferrylog's, and larger than yaque's own default, so that it rolls less.
const SEGMENT_BYTES: usize = 64 << 20;

pub fn commitlog_append(messages: u64, body: &[u8]) -> Result<Duration> {
    let dir = scratch_dir()?;
    let mut options = LogOptions::new(dir.path());
    options.segment_max_bytes(SEGMENT_BYTES).index_max_items(SEGMENT_BYTES / body.len());
    let mut log = CommitLog::new(options)?;
    let started = Instant::now();
    for _ in 0..messages {
        log.append_msg(black_box(body))?;
    }
    let elapsed = started.elapsed();
    ensure!(log.next_offset() == messages, "commitlog lost messages");
    Ok(elapsed)
}

fn yaque_sender(dir: &std::path::Path) -> Result<yaque::Sender> {
    Ok(yaque::SenderBuilder::new().segment_size(SEGMENT_BYTES as u64).open(dir)?)
}

pub fn yaque_append(messages: u64, body: &[u8]) -> Result<Duration> {
    let dir = scratch_dir()?;
    let mut sender = yaque_sender(dir.path())?;
    let started = Instant::now();
    for _ in 0..messages {
        sender.try_send(black_box(body)).map_err(|error| anyhow!("{error}"))?;
    }
    let elapsed = started.elapsed();
    let written: u64 = std::fs::read_dir(dir.path())?
        .map(|entry| Ok(entry?.metadata()?.len()))
        .sum::<Result<u64>>()?;
    ensure!(written >= messages * body.len() as u64, "yaque lost messages");
    Ok(elapsed)
}

/// yaque keeps one cursor, saved every 250 messages, where ferrylog keeps each message's status.
pub fn yaque_receive(messages: u64, body: &[u8]) -> Result<Duration> {
    let dir = scratch_dir()?;
    let backlog = (0..messages).map(|_| body);
    yaque_sender(dir.path())?.try_send_batch(backlog).map_err(|error| anyhow!("{error}"))?;
    let mut receiver = yaque::Receiver::open(dir.path())?;
    let started = Instant::now();
    for _ in 0..messages {
        let message = receiver.try_recv().map_err(|_| anyhow!("yaque lost messages"))?;
        black_box(&*message);
        message.commit()?;
    }
    receiver.save()?;
    Ok(started.elapsed())
}

/// Times `each` synced appends from each thread, after `lead_in` of them on one.
pub fn okaywal_append(lead_in: u64, threads: u64, each: u64, body: &[u8]) -> Result<Duration> {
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
    let (before, started) = (append()?, Instant::now());
    in_threads(threads, || append_many(each))?;
    let elapsed = started.elapsed();
    ensure!(append()? == before + threads * each + 1, "okaywal lost messages");
    log.shutdown()?;
    Ok(elapsed)
}
