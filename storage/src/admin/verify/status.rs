//! Checks every byte of a status index.

use std::ops::Range;
use std::path::Path;

use crate::format::{
    CHECKPOINT_FILE, FileKind, Slots, WORD_BYTES, each_word, status_files, word_position,
};
use crate::fs::{Access, Disk, SECTOR_BYTES};
use crate::types::{Damage, Offset, Remedy, Result, Verification, if_found};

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
    for name in status_files(disk, dir)? {
        let path = name.path(dir, FileKind::Status);
        let Some(file) = if_found(disk.open(&path, Access::Read))? else { continue };
        found.count_file(file.size()?);
        let mut runs: Vec<Range<usize>> = Vec::new();
        each_word(&*file, name, Offset::ALL, |address, word| {
            let start = word_position(name, address.offset);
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
