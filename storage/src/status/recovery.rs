//! Rolls a status index back to a moment that really happened.
//!
//! Its pages reach the disk in any order, so after a power cut a key's later message can read done
//! while an earlier one does not. Completions are numbered, and only the gapless run after the
//! checkpoint is kept. A killed process leaves no gap, and so loses nothing here.

use std::ops::Range;
use std::path::Path;

use super::checkpoint::{Checkpoint, CheckpointFile};
use super::files::{WORD_BYTES, position};
use super::survey::{each_word, list, records_end};
use crate::disk::{Access, Disk};
use crate::log::{FileKind, Log, SegmentName};
use crate::space::Tenant;
use crate::{Offset, Result};

pub(super) struct Recovered {
    pub checkpoint: Checkpoint,
    pub checkpoint_file: CheckpointFile,
    /// The files that are left.
    pub names: Vec<SegmentName>,
}

pub(super) fn recover(log: &Log, dir: &Path) -> Result<Recovered> {
    let disk = &*log.context.disk;
    let names = list(disk, dir)?;
    let mut checkpoint_file = CheckpointFile::open(disk, dir, Access::Write)?;
    let stored = checkpoint_file.read(log);
    // Files of lost and removed segments take part too, or their completions would leave gaps.
    let unsettled = stored.floor..Offset(u64::MAX);
    let completions = end_of_gapless_run(disk, dir, &names, &unsettled, stored.completions)?;
    let checkpoint = Checkpoint { floor: stored.floor.max(log.first()), completions };
    // A letter whose word is zeroed would stand again, and not be delivered. Each is synced as it
    // is finished, which keeps a key's order.
    let rolls_back = log.home.tenant == Tenant::Messages;
    for &name in &names {
        let file = disk.open(&name.path(dir, FileKind::Status), Access::Write)?;
        each_word(&*file, name, unsettled.clone(), |place, word| match word.completion(place) {
            Some(number) if number > completions && rolls_back => {
                file.write(position(name, place.offset), &[0; WORD_BYTES])
            }
            _ => Ok(()),
        })?;
        // Even if nothing was reset now: a killed process may have left its own resets unsynced,
        // and the numbers beyond the run are about to be given out again.
        file.rewrite(position(name, checkpoint.floor)..usize::MAX)?;
        file.sync()?;
    }
    // A seek that was cut short can leave a checkpoint that is not synced, and no other file.
    if !names.is_empty() || checkpoint_file.slots.value().is_some() {
        disk.sync_dir(dir)?;
        checkpoint_file.write(log, dir, checkpoint)?;
        checkpoint_file.sync(log, dir)?;
    }
    let (names, obsolete): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|&name| records_end(log, name).is_some());
    obsolete.iter().try_for_each(|name| disk.remove(&name.path(dir, FileKind::Status)))?;
    Ok(Recovered { checkpoint, checkpoint_file, names })
}

/// How far the completions of `offsets` follow on from the number `durable` without a gap.
fn end_of_gapless_run(
    disk: &dyn Disk,
    dir: &Path,
    names: &[SegmentName],
    offsets: &Range<Offset>,
    durable: u64,
) -> Result<u64> {
    let path = |name: &SegmentName| name.path(dir, FileKind::Status);
    // The run is no longer than there are words, whatever number a damaged word may claim.
    let words = names.iter().map(|name| disk.tree_bytes(&path(name))).sum::<Result<u64>>()?
        / WORD_BYTES as u64;
    // Bit `n` says that completion `durable + 1 + n` was found.
    let mut found: Vec<u64> = Vec::new();
    for name in names {
        each_word(
            &*disk.open(&path(name), Access::Read)?,
            *name,
            offsets.clone(),
            |place, word| {
                let bit = word
                    .completion(place)
                    .and_then(|number| number.checked_sub(durable)?.checked_sub(1));
                if let Some(bit) = bit.filter(|&bit| bit < words) {
                    let index = (bit / 64) as usize;
                    found.resize(found.len().max(index + 1), 0);
                    found[index] |= 1 << (bit % 64);
                }
                Ok(())
            },
        )?;
    }
    let full = found.iter().take_while(|&&bits| bits == u64::MAX).count();
    Ok(durable
        + full as u64 * 64
        + found.get(full).map_or(0, |bits| u64::from(bits.trailing_ones())))
}
