//! The least that each job could cost on one thread: no lock, no roll, no flusher, no recovery.
//! Only the journal has threads, and one lock for them to share syncs.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::mem;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use crc32fast::Hasher;
use ferrylog_bench::{in_threads, queues_of, scratch_dir, timed};
use memmap2::{Advice, MmapMut};
use rustix::fs::{FallocateFlags, OFlags, fallocate};

use crate::peers::raft_engine::Work;

pub const NAME: &str = "bare loop";

/// A checksum, a length and a time.
const HEADER_BYTES: usize = 16;
const BLOCK_BYTES: usize = 4096;

/// Copies checksummed records into one mapped file of huge pages, reading the clock once a batch.
pub fn append(batches: u64, size: usize, body: &[u8]) -> Result<Duration> {
    let mut log = None;
    let elapsed = timed(|| fill(batches, size, body).map(|filled| log = Some(filled)))?;
    let stored = log.map_or(0, |log| for_each_body(&log, body.len(), |_| {}));
    ensure!(stored == batches * size as u64, "the bare loop lost messages");
    Ok(elapsed)
}

/// Verifies the checksums of mapped records.
pub fn read(messages: u64, body: &[u8]) -> Result<Duration> {
    let log = fill(messages, 1, body)?;
    timed(|| {
        let read = for_each_body(&log, body.len(), |body| _ = black_box(body));
        ensure!(read == messages, "the bare loop lost messages");
        Ok(())
    })
}

/// As [`read`], with a mapped byte of status set before and after each call, and synced at the end.
pub fn dispatch(messages: u64, body: &[u8]) -> Result<Duration> {
    let log = fill(messages, 1, body)?;
    let handler: &dyn Fn(&[u8]) = black_box(&|body| _ = black_box(body));
    timed(|| {
        let (mut statuses, mut next) = (mapped_file(messages.try_into()?)?, 0);
        let handled = for_each_body(&log, body.len(), |body| {
            *black_box(&mut statuses[next]) = 1;
            handler(body);
            statuses[next] = 2;
            next += 1;
        });
        ensure!(handled == messages, "the bare loop lost messages");
        Ok(statuses.flush()?)
    })
}

/// Rewrites the last block of a prewritten file for each message, by synced direct I/O.
pub fn append_direct(messages: u64, body: &[u8]) -> Result<Duration> {
    let (dir, each_block) = (scratch_dir()?, (BLOCK_BYTES / (HEADER_BYTES + body.len())) as u64);
    let path = dir.path().join("log");
    let mut file = File::create(&path)?;
    (0..messages.div_ceil(each_block)).try_for_each(|_| file.write_all(&[0; BLOCK_BYTES]))?;
    file.sync_all()?;
    let flags = (OFlags::DIRECT | OFlags::DSYNC).bits().cast_signed();
    let file = File::options().write(true).custom_flags(flags).open(&path)?;
    // Direct I/O needs an aligned buffer.
    let mut block = MmapMut::map_anon(BLOCK_BYTES)?;
    let elapsed = timed(|| {
        for number in 0..messages {
            let at = (number % each_block) as usize * (HEADER_BYTES + body.len());
            block[at..].fill(0);
            encode(&mut block[at..][..HEADER_BYTES + body.len()], now()?, body);
            file.write_all_at(&block, number / each_block * BLOCK_BYTES as u64)?;
        }
        Ok(())
    })?;
    let blocks = std::fs::read(&path)?;
    let stored = blocks.chunks(BLOCK_BYTES).map(|block| for_each_body(block, body.len(), |_| {}));
    ensure!(stored.sum::<u64>() == messages, "the bare loop lost messages");
    Ok(elapsed)
}

/// Each thread copies records into the mapped files of its queues, and then into a shared buffer. One
/// of those that wait writes that to a prewritten file and syncs it. The queues are never synced.
pub fn journal(work: Work, body: &[u8]) -> Result<Duration> {
    let Work { queues, threads, writes, size } = work;
    let (dir, record_bytes) = (scratch_dir()?, HEADER_BYTES + body.len());
    let (path, messages) = (dir.path().join("journal"), usize::try_from(work.messages())?);
    let mut file = File::create(&path)?;
    let blocks = (messages * record_bytes).div_ceil(BLOCK_BYTES);
    (0..blocks).try_for_each(|_| file.write_all(&[0; BLOCK_BYTES]))?;
    file.sync_all()?;
    let journal = Journal { file, state: Mutex::default(), has_synced: Condvar::new() };
    // This leaves room for the queues of a thread that has fewer than the others.
    let log_bytes = 2 * messages.div_ceil(queues) * record_bytes;
    let logs = (0..queues).map(|_| Ok(Mutex::new((mapped_file(log_bytes)?, 0))));
    let logs = logs.collect::<Result<Vec<_>>>()?;
    let elapsed = timed(|| {
        in_threads(threads, |thread| {
            let mut queues = queues_of(thread, threads, queues);
            let mut records = vec![0; size * record_bytes];
            for _ in 0..writes {
                let time = now()?;
                for (record, queue) in records.chunks_exact_mut(record_bytes).zip(&mut queues) {
                    encode(record, time, black_box(body));
                    let (log, end) =
                        &mut *logs[queue].lock().unwrap_or_else(PoisonError::into_inner);
                    log[*end..][..record_bytes].copy_from_slice(record);
                    *end += record_bytes;
                }
                journal.commit(&records)?;
            }
            Ok(())
        })
    })?;
    let stored = for_each_body(&std::fs::read(&path)?, body.len(), |_| {});
    ensure!(stored == work.messages(), "the bare loop lost messages");
    Ok(elapsed)
}

struct Journal {
    file: File,
    state: Mutex<JournalState>,
    has_synced: Condvar,
}

#[derive(Default)]
struct JournalState {
    unwritten: Vec<u8>,
    end: u64,
    synced_to: u64,
    is_syncing: bool,
}

impl Journal {
    fn commit(&self, records: &[u8]) -> Result<()> {
        let lock = || self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut state = lock();
        state.unwritten.extend_from_slice(records);
        state.end += records.len() as u64;
        let needed = state.end;
        let must_wait = |state: &mut JournalState| state.is_syncing && state.synced_to < needed;
        state =
            self.has_synced.wait_while(state, must_wait).unwrap_or_else(PoisonError::into_inner);
        if state.synced_to >= needed {
            return Ok(());
        }
        let (bytes, from, to) = (mem::take(&mut state.unwritten), state.synced_to, state.end);
        state.is_syncing = true;
        drop(state);
        let synced = self.file.write_all_at(&bytes, from).and_then(|()| self.file.sync_data());
        state = lock();
        (state.synced_to, state.is_syncing) = (to, false);
        drop(state);
        self.has_synced.notify_all();
        Ok(synced?)
    }
}

/// Writes a file a mebibyte at a time, and syncs it once.
pub fn write_and_sync(bytes: u64) -> Result<Duration> {
    let (mut file, chunk) = (tempfile::tempfile_in(scratch_dir()?)?, vec![7; 1 << 20]);
    let elapsed = timed(|| {
        (0..bytes >> 20).try_for_each(|_| file.write_all(&chunk))?;
        Ok(file.sync_data()?)
    })?;
    ensure!(file.metadata()?.len() == bytes, "the plain write fell short");
    Ok(elapsed)
}

fn fill(batches: u64, size: usize, body: &[u8]) -> Result<MmapMut> {
    let record_bytes = HEADER_BYTES + body.len();
    let mut log = mapped_file(usize::try_from(batches)? * size * record_bytes)?;
    log.advise(Advice::HugePage)?;
    for batch in log.chunks_exact_mut(size * record_bytes) {
        let time = now()?;
        for record in batch.chunks_exact_mut(record_bytes) {
            encode(record, time, black_box(body));
        }
    }
    Ok(log)
}

#[allow(unsafe_code, reason = "a mapped file is what is measured")]
fn mapped_file(bytes: usize) -> Result<MmapMut> {
    let file = tempfile::tempfile_in(scratch_dir()?)?;
    fallocate(&file, FallocateFlags::empty(), 0, bytes as u64)?;
    // SAFETY: the file has no name, so nothing else can change or shorten it.
    Ok(unsafe { MmapMut::map_mut(&file) }?)
}

fn now() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64)
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    // Making a hasher looks up what the CPU can do.
    static FRESH: LazyLock<Hasher> = LazyLock::new(Hasher::new);
    let mut hasher = FRESH.clone();
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn encode(record: &mut [u8], time: u64, body: &[u8]) {
    record[..4].copy_from_slice(&checksum(body));
    record[4..8].copy_from_slice(&(body.len() as u32).to_le_bytes());
    record[8..HEADER_BYTES].copy_from_slice(&time.to_le_bytes());
    record[HEADER_BYTES..].copy_from_slice(body);
}

/// Visits the bodies up to the first that fails its checksum, and counts them.
fn for_each_body(log: &[u8], body_bytes: usize, visit: impl FnMut(&[u8])) -> u64 {
    let records = log.chunks_exact(HEADER_BYTES + body_bytes);
    let sound = records.take_while(|record| record[..4] == checksum(&record[HEADER_BYTES..]));
    sound.map(|record| &record[HEADER_BYTES..]).map(visit).count() as u64
}
