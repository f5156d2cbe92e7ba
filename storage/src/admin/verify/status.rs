//! Checks every byte of a status index.

use std::ops::Range;
use std::path::Path;

use crate::format::{CHECKPOINT_FILE, Slots, StatusFile, StatusName, WORD_BYTES};
use crate::fs::{Access, Disk, SECTOR_BYTES};
use crate::types::{Damage, Offset, Remedy, Result, Verification, if_found, if_intact};

const CONSEQUENCE: &str =
    "a group's status fails its check, so some messages may be delivered again";

pub(super) fn verify_status(disk: &dyn Disk, dir: &Path) -> Result<Verification> {
    let damage = |path: &Path, bytes| Damage::new(path, bytes, CONSEQUENCE, Remedy::Zero);
    let (checkpoint, mut found) = (dir.join(CHECKPOINT_FILE), Verification::default());
    if let Some(bytes) = if_found(disk.read_file(&checkpoint))? {
        found.count_file(bytes.len());
        let sectors = bytes.chunks(SECTOR_BYTES).zip((0..).step_by(SECTOR_BYTES));
        let bad = sectors.filter(|(sector, _)| !Slots::are_intact(sector));
        found.damage.extend(bad.map(|(sector, at)| damage(&checkpoint, at..at + sector.len())));
    }
    for name in StatusName::latest_in(disk, dir)? {
        let (path, opened) = (name.path(dir), StatusFile::open(disk, dir, name, Access::Read));
        let Some(intact) = if_found(if_intact(opened))? else { continue };
        found.note_file(&path, disk.tree_bytes(&path)?, intact.is_none().then_some(CONSEQUENCE));
        let Some(file) = intact else { continue };
        let mut runs: Vec<Range<usize>> = Vec::new();
        file.each_word(Offset::ALL, |address, word| {
            let start = file.layout.position_from(address.offset);
            match runs.last_mut() {
                _ if word.is_intact(address) => {}
                // A damaged sector is one finding, even if a word in it passes by chance.
                Some(run) if start - run.end < SECTOR_BYTES => run.end = start + WORD_BYTES,
                _ => runs.push(start..start + WORD_BYTES),
            }
            Ok(())
        })?;
        found.damage.extend(runs.into_iter().map(|run| damage(&path, run)));
    }
    Ok(found)
}
