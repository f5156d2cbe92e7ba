//! raft-engine: many logs in one synced file, whose threads share syncs. A region is a queue.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrylog_bench::{in_threads, queues_of, scratch_dir, timed};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::SEGMENT_BYTES;
use crate::kernel;

/// An entry carries its own index, which takes the place of the first bytes of its body.
const INDEX_BYTES: usize = 8;
/// No queue has this number.
const SPARE_REGION: u64 = u32::MAX as u64;
/// This is more than a message takes besides its body, even in a batch of its own.
const OVERHEAD_BYTES: u64 = 64;

/// The messages of a round.
#[derive(Clone, Copy)]
pub struct Work {
    pub queues: usize,
    /// There must be no more of them than queues, since each counts its queues' indexes by itself.
    pub threads: u64,
    /// How many synced writes each thread makes.
    pub writes: u64,
    /// How many messages each write has, for the queues in turn.
    pub size: usize,
}

impl Work {
    pub fn messages(self) -> u64 {
        self.threads * self.writes * self.size as u64
    }
}

struct Entries;

impl MessageExt for Entries {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        entry.value.first_chunk().map_or(0, |&index| u64::from_le_bytes(index))
    }
}

/// Times the work, after `lead_in` single messages from one thread.
pub fn append(lead_in: u64, work: Work, body: &[u8]) -> Result<Duration> {
    let (dir, messages) = (scratch_dir()?, lead_in + work.messages());
    let bytes = messages * (body.len() as u64 + OVERHEAD_BYTES);
    let config = Config {
        dir: dir.path().to_str().context("the path is not UTF-8")?.to_owned(),
        // All bodies are the same, so compression would spare it writes that real ones need.
        batch_compression_threshold: ReadableSize(0),
        target_file_size: ReadableSize(SEGMENT_BYTES as u64),
        // Files that are filled with zeros beforehand spare each sync a write of metadata.
        prefill_for_recycle: true,
        prefill_limit: Some(ReadableSize(bytes + 2 * SEGMENT_BYTES as u64)),
        ..Config::default()
    };
    let engine = Engine::open(config.clone())?;
    // Its first file is not one of those, so this fills it.
    let mut filler = LogBatch::default();
    filler.add_entries::<Entries>(SPARE_REGION, &[entry(&vec![1; SEGMENT_BYTES])])?;
    engine.write(&mut filler, true)?;
    kernel::sync_all()?;

    write(&engine, Work { threads: 1, writes: lead_in, size: 1, ..work }, body)?;
    let elapsed = timed(|| write(&engine, work, body))?;
    drop(engine);
    let engine = Engine::open(Config { prefill_for_recycle: false, ..config })?;
    ensure!(count(&engine, work.queues, body)? == messages, "raft-engine lost messages");
    Ok(elapsed)
}

fn entry(body: &[u8]) -> BytesValue {
    BytesValue { value: body.to_vec(), ..BytesValue::default() }
}

fn write(engine: &Engine, work: Work, body: &[u8]) -> Result<()> {
    let last_index = |queue| engine.last_index(queue as u64).unwrap_or(0);
    let last_indexes = Vec::from_iter((0..work.queues).map(last_index));
    // One queue takes all the entries of a write in one call, which is its quickest way.
    let run = if work.queues == 1 { work.size } else { 1 };
    in_threads(work.threads, |thread| {
        let (mut indexes, mut entries) = (last_indexes.clone(), vec![entry(body); run]);
        let mut queues = queues_of(thread, work.threads, work.queues);
        let mut batch = LogBatch::with_capacity(work.size);
        for _ in 0..work.writes {
            for queue in queues.by_ref().take(work.size / run) {
                for entry in &mut entries {
                    indexes[queue] += 1;
                    entry.value[..INDEX_BYTES].copy_from_slice(&indexes[queue].to_le_bytes());
                }
                batch.add_entries::<Entries>(queue as u64, black_box(&entries))?;
            }
            engine.write(&mut batch, true)?;
        }
        Ok(())
    })
}

/// Counts the copies of `body`. It takes the queues in turn, as they were written, since the engine
/// reads a whole batch for an entry and keeps only the last.
fn count(engine: &Engine, queues: usize, body: &[u8]) -> Result<u64> {
    let (regions, mut found) = (0..queues as u64, 0);
    let last = regions.clone().filter_map(|region| engine.last_index(region)).max();
    for index in 1..=last.unwrap_or(0) {
        for region in regions.clone() {
            let entry = engine.get_entry::<Entries>(region, index)?.unwrap_or_default();
            found += u64::from(entry.value.get(INDEX_BYTES..) == body.get(INDEX_BYTES..));
        }
    }
    Ok(found)
}
