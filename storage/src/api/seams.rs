//! All that the crate `ferrylog-simulation` needs of this crate's internals: the traits that a disk
//! implements, a way to run a store on such a disk, and the checksums that the fuzzers forge.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::store::Store;
use super::transaction::StoreTransaction;
use crate::commit::Commit;
use crate::engine::StoreOptions;
use crate::format::{Checksum, Generation, Head, SegmentName, Word, WordAddress};
pub use crate::format::{FIRST_COMMIT, FIRST_POSITION, HEAD_BYTES, JOURNAL_FILES};
pub use crate::fs::{Access, Disk, File, Lock, Map, MapShare, MapWriter, SECTOR_BYTES, WriteCheck};
use crate::fs::{MapBudget, OsDisk};
use crate::table::Urgency;
use crate::transaction::Leader;
use crate::types::{AppendOptions, Appended, Error, Offset, Result, SegmentId};
pub use crate::types::{OPEN, READ};

/// Returns options that open a store on `disk`, with seeded randomness and no threads.
pub fn options_on(disk: Arc<dyn Disk>, seed: u64) -> StoreOptions {
    StoreOptions::new().simulated(disk, seed)
}

/// Does one round of the work that a store on a real disk leaves to its threads.
pub fn step_background(store: &Store) {
    let _ = store.0.while_open(|owner| {
        owner.flusher.flush_round(None);
        let reclaimed = owner.reclaimer.reclaim();
        while owner.reclaimer.build_tables(Urgency::Background, || true) == Some(Duration::ZERO) {}
        reclaimed
    });
}

/// Makes the checkpoint that a store on a real disk makes when one is due.
pub fn checkpoint(store: &Store) -> Result<()> {
    store.0.while_open(|owner| owner.context.committer.checkpoint())
}

/// Takes the first half of [`StoreTransaction::commit`]. The transaction is then undecided, until
/// [`lead_commit`] or anything else leads the store's next commit.
pub fn write_transaction(transaction: &StoreTransaction<'_>) -> Result<(Vec<Appended>, Commit)> {
    transaction.write(Leader::Caller, &AppendOptions::new())
}

/// Takes the second half.
pub fn lead_commit(store: &Store, commit: &Commit) -> Result<()> {
    store.0.owner()?.context.committer.wait(commit)
}

/// Returns the real disk, so that a test can compare another disk's answers with its answers.
pub fn os_disk() -> impl Disk {
    OsDisk::new(false)
}

/// Returns a function that takes shares from a new budget, so that a test can map without a store.
pub fn map_budget(max_bytes: usize) -> impl Fn(usize) -> Option<MapShare> {
    let budget = MapBudget::new(max_bytes);
    move |bytes| budget.take(bytes)
}

/// Returns the error that the real disk reports when a call other than a sync fails.
pub fn io_error(action: &'static str, path: &Path, cause: io::Error) -> Error {
    Error::io(action, path, cause)
}

/// Returns the error that the real disk reports when a sync fails.
pub fn sync_error(path: &Path, cause: io::Error) -> Error {
    Error::sync_failed(path, cause)
}

/// Returns the segment's id and first offset, if `file_name` names a segment or a status file.
pub fn segment_of(file_name: &str) -> Option<(u64, Offset)> {
    let name = SegmentName::of_stem(file_name.split_once('.')?.0)?;
    let is_read = [".log", ".new", ".pack", ".status"].iter().any(|kind| file_name.ends_with(kind));
    is_read.then_some((name.id.0, name.base))
}

/// Returns the length that a record's head claims for the whole record.
pub fn record_len(head: &[u8; HEAD_BYTES]) -> usize {
    Head::decode(head).len as usize
}

/// Gives `record` the checksum that makes it valid at `position` in this segment.
pub fn seal_record(record: &mut [u8], segment: u64, position: usize) {
    Checksum::at(SegmentId(segment), position).seal(record, &[]);
}

/// Gives `bits` the check that makes them a valid status word for `offset` in this segment.
pub fn seal_word(bits: u64, segment: u64, offset: Offset) -> u64 {
    Word::with_check(bits, WordAddress { segment: SegmentId(segment), offset }).0
}

/// Gives `commit` the head that makes it valid at `position` in the generation with this salt.
pub fn seal_commit(commit: &mut [u8], salt: u64, position: usize) {
    Generation { number: 0, salt, previous_end: 0 }.seal(commit, position);
}
