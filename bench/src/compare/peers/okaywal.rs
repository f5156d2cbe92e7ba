//! okaywal: a write-ahead log in preallocated files, whose threads share syncs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog_bench::{in_threads, scratch_dir, timed};
use okaywal::{Configuration, Entry, EntryId, LogManager, LogVoid, SegmentReader, WriteAheadLog};

/// Times `each` synced appends from each thread, after `lead_in` of them on one.
pub fn append(lead_in: u64, threads: u64, each: u64, body: &[u8]) -> Result<Duration> {
    let dir = scratch_dir()?;
    // Room for a whole round, so that it never checkpoints.
    let options = || {
        Configuration::default_for(dir.path())
            .preallocate_bytes(16 << 20)
            .checkpoint_after_bytes(15 << 20)
    };
    let log = options().open(LogVoid)?;
    let append = || {
        let mut entry = log.begin_entry()?;
        entry.write_chunk(body)?;
        Ok(entry.commit()?)
    };
    let append_many = |count: u64| (0..count).try_for_each(|_| append().map(drop));
    append_many(lead_in)?;
    let elapsed = timed(|| in_threads(threads, |_| append_many(each)))?;
    log.shutdown()?;
    let recovered = Arc::new(AtomicU64::new(0));
    options().open(Counter(recovered.clone()))?.shutdown()?;
    ensure!(recovered.load(Relaxed) == lead_in + threads * each, "okaywal lost messages");
    Ok(elapsed)
}

/// Counts the whole entries that opening a log finds.
#[derive(Debug)]
struct Counter(Arc<AtomicU64>);

impl LogManager for Counter {
    fn recover(&mut self, entry: &mut Entry<'_>) -> io::Result<()> {
        self.0.fetch_add(entry.read_all_chunks()?.is_some().into(), Relaxed);
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        Ok(())
    }
}
