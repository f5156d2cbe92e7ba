//! Rolls a status index back to a moment that really happened.
//!
//! Its pages reach the disk in any order, so after a power cut a key's later message can read done
//! while an earlier one does not. Completions are numbered, and only the gapless run after the
//! checkpoint is kept. A killed process leaves no gap, and so loses nothing here.

use std::path::Path;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, CheckpointFile};
use crate::format::{StatusFile, StatusLayout, StatusName, WORD_BYTES, write_sparse};
use crate::fs::{Access, DRAFT_SUFFIX, Disk};
use crate::log::LogView;
use crate::space::Reserve;
use crate::types::{LogKind, Offset, Result, if_found, if_intact};

/// Returns the checkpoint with its file, and the status files that are left.
pub(super) fn recover_status(
    log: &Arc<LogView>,
    dir: &Path,
    reserve: &Reserve,
) -> Result<(CheckpointFile, Checkpoint, Vec<StatusName>)> {
    let disk = &**log.disk();
    let names = remove_superseded(disk, dir)?;
    let mut checkpoint_file = CheckpointFile::open(log, dir, Access::Write)?;
    let stored = checkpoint_file.read();
    // Files of lost and removed segments take part too, or their completions would leave gaps.
    let completions = end_of_run(disk, dir, &names, stored)?;
    let checkpoint = Checkpoint { floor: stored.floor.max(log.first()), completions };
    // A letter whose word is zeroed would stand again, and not be delivered. Each is synced as it
    // is finished, which keeps a key's order.
    let rolls_back = log.kind == LogKind::Messages;
    for &name in &names {
        let status @ StatusFile { layout, file } =
            &StatusFile::open(disk, dir, name, Access::Write)?;
        status.each_word(stored.floor..Offset(u64::MAX), |address, word| {
            if rolls_back && word.completion(address).is_some_and(|number| number > completions) {
                file.write(layout.position_from(address.offset), &[0; WORD_BYTES])?;
            }
            Ok(())
        })?;
        // A killed process may have left its own resets unsynced, and the numbers beyond the run
        // are about to be given out again.
        file.rewrite(layout.position_from(checkpoint.floor)..usize::MAX)?;
        file.sync()?;
    }
    // A seek that was cut short can leave a checkpoint that is not synced, and no other file.
    if !names.is_empty() || checkpoint_file.value().is_some() {
        disk.sync_dir(dir)?;
        checkpoint_file.write(checkpoint, reserve)?;
        checkpoint_file.sync()?;
    }
    let is_needed =
        |name: &StatusName| log.span_of(name.segment).is_some_and(|it| !it.segment.is_hole());
    let (names, obsolete): (Vec<_>, Vec<_>) = names.into_iter().partition(is_needed);
    obsolete.iter().try_for_each(|name| disk.remove(&name.path(dir)))?;
    Ok((checkpoint_file, checkpoint, list_thinned(log, dir, names, checkpoint.floor)?))
}

/// Leaves each segment its latest status file, unless the list in that is damaged. Returns those.
fn remove_superseded(disk: &dyn Disk, dir: &Path) -> Result<Vec<StatusName>> {
    let (mut latest, mut leftovers) = (Vec::<StatusName>::new(), Vec::new());
    for name in StatusName::all_in(disk, dir)? {
        let is_intact = || if_intact(StatusFile::open(disk, dir, name, Access::Read));
        if latest.last().is_some_and(|last| last.segment == name.segment)
            || (name.listed.is_some() && is_intact()?.is_none())
        {
            leftovers.push(name.path(dir));
        } else {
            latest.push(name);
        }
    }
    let entries = if_found(disk.list(dir))?.unwrap_or_default();
    leftovers.extend(entries.iter().filter(|it| it.ends_with(DRAFT_SUFFIX)).map(|it| dir.join(it)));
    if !leftovers.is_empty() {
        // A kill may have left the name of a later file in the cache alone.
        disk.sync_dir(dir)?;
        leftovers.iter().try_for_each(|path| disk.remove(path))?;
    }
    Ok(latest)
}

/// Gives a sparse file to each thinned segment from `floor` on that has none, as after a seek or for
/// a new group. So no removed message ever waits. Returns all the files.
fn list_thinned(
    log: &LogView,
    dir: &Path,
    names: Vec<StatusName>,
    floor: Offset,
) -> Result<Vec<StatusName>> {
    let (disk, mut has_listed) = (&**log.disk(), false);
    for span in log.spans_in(floor..Offset::ALL.end) {
        let (old, segment) = (StatusName::find(&names, span.name()), &span.segment);
        if segment.is_thinned() && !segment.is_hole() && old.is_none_or(|old| old.listed.is_none())
        {
            let old = old.map(|old| StatusFile::open(disk, dir, old, Access::Read)).transpose()?;
            let kept = span.kept()?;
            write_sparse((disk, dir), &StatusLayout::sparse(span.name(), &kept), old.as_ref())?;
            segment.close_once_idle();
            has_listed = true;
        }
    }
    if !has_listed {
        return Ok(names);
    }
    disk.sync_dir(dir)?;
    remove_superseded(disk, dir)
}

/// How far the completions follow on from a checkpoint without a gap.
fn end_of_run(disk: &dyn Disk, dir: &Path, names: &[StatusName], from: Checkpoint) -> Result<u64> {
    let Checkpoint { floor, completions: durable } = from;
    // The run is no longer than there are words, whatever number a damaged word may claim.
    let words = names.iter().map(|name| disk.tree_bytes(&name.path(dir))).sum::<Result<u64>>()?
        / WORD_BYTES as u64;
    // Bit `n` says that completion `durable + 1 + n` was found.
    let mut found: Vec<u64> = Vec::new();
    for &name in names {
        StatusFile::open(disk, dir, name, Access::Read)?.each_word(
            floor..Offset(u64::MAX),
            |address, word| {
                let bit =
                    word.completion(address).and_then(|number| number.checked_sub(durable + 1));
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
    let rest = found.get(full).map_or(0, |bits| bits.trailing_ones());
    Ok(durable + full as u64 * 64 + u64::from(rest))
}
