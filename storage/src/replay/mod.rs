//! Brings a store's files up to what its journal says, as `docs/journal.md` describes.
//!
//! The owner replays onto the disk, before any log opens. Any other reader makes the very same
//! replay onto an [`Overlay`].

mod records;
mod target;
mod words;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::mem;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::format::{Change, Cursor, Frame, Pack, PartName, SegmentName, StatusName, Word};
use crate::fs::{Disk, Overlay, TOPICS_DIR};
use crate::journal::JournalContents;
use crate::runtime::Pool;
use crate::space::Reserve;
use crate::types::{Offset, Result};
use records::{commit_all_transactions, replay_records};
use target::Target;
use words::replay_words;

/// Durably replays the journal of the store in `dir`. The caller owns the store, and empties the
/// journal afterwards.
pub(crate) fn replay(
    journal: &mut JournalContents,
    (disk, dir): (&Arc<dyn Disk>, &Path),
    reserve: &Arc<Reserve>,
    pool: &Pool,
) -> Result<()> {
    // Otherwise a power cut could take a commit that has been replayed in part.
    journal.make_durable(&**disk)?;
    apply(journal, Target { disk: disk.clone(), reserve: Some(reserve.clone()) }, dir, pool)
}

/// Returns `disk` as a replay would leave it, and as it is once its owner has caught up with that.
pub(crate) fn overlay(
    journal: &mut JournalContents,
    (disk, dir): (&Arc<dyn Disk>, &Path),
) -> Result<Arc<dyn Disk>> {
    journal.drop_checkpointed();
    if journal.frames.is_empty() && !journal.has_gaps {
        return Ok(disk.clone());
    }
    journal.await_last_commit(&**disk);
    Overlay::after(disk, Box::new(journal.is_still_needed()), |disk| {
        apply(journal, Target { disk: disk.clone(), reserve: None }, dir, &Pool::new(false))
    })
}

/// What the journal has for the files of one directory.
#[derive(Default)]
struct Changes {
    records: BTreeMap<SegmentName, Vec<(Cursor, Bytes)>>,
    words: BTreeMap<SegmentName, Vec<(Offset, Word)>>,
}

fn apply(journal: &mut JournalContents, target: Target, store: &Path, pool: &Pool) -> Result<()> {
    let mut parts = BTreeMap::<PartName, Changes>::new();
    for Frame { part, segment, change, .. } in mem::take(&mut journal.frames) {
        let Changes { records, words } = parts.entry(part).or_default();
        match change {
            Change::Records { end, bytes } => {
                records.entry(segment).or_default().push((end, bytes))
            }
            Change::Words(changed) => words.entry(segment).or_default().extend(changed),
            Change::Counts(_) => {}
        }
    }
    let (topics, shared) = (store.join(TOPICS_DIR), target.clone());
    let dirs = parts.into_iter().map(|(part, changes)| (part.dir(&topics), changes));
    pool.try_map(dirs, move |(dir, changes)| match apply_in(&dir, changes, &shared) {
        // Somebody has removed the directory, as the owner may at any moment beside a reader.
        Err(error) if error.is_io(ErrorKind::NotFound) => Ok(()),
        applied => applied,
    })?;
    if journal.has_gaps { commit_all_transactions(&target, &topics) } else { Ok(()) }
}

fn apply_in(dir: &Path, Changes { mut records, words }: Changes, target: &Target) -> Result<()> {
    let packs = Pack::among(&target.disk.list(dir)?);
    // A segment is durable in its own file before it is rewritten.
    records.retain(|name, _| !packs.iter().any(|pack| pack.offsets().contains(&name.base)));
    let mut segments = records.iter().peekable();
    while let Some((&name, frames)) = segments.next() {
        replay_records(target, dir, name, frames, segments.peek().map(|(next, _)| next.base))?;
    }
    let files = StatusName::latest_in(&*target.disk, dir)?;
    for (name, words) in words {
        replay_words(target, dir, (name, StatusName::find(&files, name)), words)?;
    }
    target.disk.sync_dir(dir)
}
