//! Rolls a status index back to a moment that really happened.
//!
//! Its pages reach the disk in any order, so after a power cut a key's later message can read done
//! while an earlier one does not. Completions are numbered, and only the gapless run after the
//! checkpoint is kept. A killed process leaves no gap, and so loses nothing here.

use std::path::Path;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, CheckpointFile};
use crate::format::{FileKind, SegmentName, WORD_BYTES, each_word, status_files, word_position};
use crate::fs::{Access, Disk};
use crate::log::LogView;
use crate::space::Reserve;
use crate::types::{LogKind, Offset, Result};

/// Returns the checkpoint with its file, and the segments whose status files are left.
pub(super) fn recover_status(
    log: &Arc<LogView>,
    dir: &Path,
    reserve: &Reserve,
) -> Result<(CheckpointFile, Checkpoint, Vec<SegmentName>)> {
    let disk = &**log.disk();
    let names = status_files(disk, dir)?;
    let mut checkpoint_file = CheckpointFile::open(log, dir, Access::Write)?;
    let stored = checkpoint_file.read();
    // Files of lost and removed segments take part too, or their completions would leave gaps.
    let completions = end_of_run(disk, dir, &names, stored)?;
    let checkpoint = Checkpoint { floor: stored.floor.max(log.first()), completions };
    // A letter whose word is zeroed would stand again, and not be delivered. Each is synced as it
    // is finished, which keeps a key's order.
    let rolls_back = log.kind == LogKind::Messages;
    for &name in &names {
        let file = disk.open(&name.path(dir, FileKind::Status), Access::Write)?;
        each_word(&*file, name, stored.floor..Offset(u64::MAX), |address, word| {
            if rolls_back && word.completion(address).is_some_and(|number| number > completions) {
                file.write(word_position(name, address.offset), &[0; WORD_BYTES])?;
            }
            Ok(())
        })?;
        // A killed process may have left its own resets unsynced, and the numbers beyond the run
        // are about to be given out again.
        file.rewrite(word_position(name, checkpoint.floor)..usize::MAX)?;
        file.sync()?;
    }
    // A seek that was cut short can leave a checkpoint that is not synced, and no other file.
    if !names.is_empty() || checkpoint_file.value().is_some() {
        disk.sync_dir(dir)?;
        checkpoint_file.write(checkpoint, reserve)?;
        checkpoint_file.sync()?;
    }
    let (names, obsolete): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|&name| log.span_of(name).is_some());
    obsolete.iter().try_for_each(|name| disk.remove(&name.path(dir, FileKind::Status)))?;
    Ok((checkpoint_file, checkpoint, names))
}

/// How far the completions follow on from a checkpoint without a gap.
fn end_of_run(disk: &dyn Disk, dir: &Path, names: &[SegmentName], from: Checkpoint) -> Result<u64> {
    let Checkpoint { floor, completions: durable } = from;
    let path = |name: &SegmentName| name.path(dir, FileKind::Status);
    // The run is no longer than there are words, whatever number a damaged word may claim.
    let words = names.iter().map(|name| disk.tree_bytes(&path(name))).sum::<Result<u64>>()?
        / WORD_BYTES as u64;
    // Bit `n` says that completion `durable + 1 + n` was found.
    let mut found: Vec<u64> = Vec::new();
    for name in names {
        let file = disk.open(&path(name), Access::Read)?;
        each_word(&*file, *name, floor..Offset(u64::MAX), |address, word| {
            let bit = word.completion(address).and_then(|number| number.checked_sub(durable + 1));
            if let Some(bit) = bit.filter(|&bit| bit < words) {
                let index = (bit / 64) as usize;
                found.resize(found.len().max(index + 1), 0);
                found[index] |= 1 << (bit % 64);
            }
            Ok(())
        })?;
    }
    let full = found.iter().take_while(|&&bits| bits == u64::MAX).count();
    let rest = found.get(full).map_or(0, |bits| bits.trailing_ones());
    Ok(durable + full as u64 * 64 + u64::from(rest))
}
