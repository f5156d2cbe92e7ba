//! Checks every byte of a status index.

use std::ops::Range;
use std::path::Path;

use super::checkpoint::FILE_NAME;
use super::files::{WORD_BYTES, position};
use super::survey::{each_word, list};
use crate::damage::{Remedy, Verification};
use crate::disk::{Access, Disk, SECTOR_BYTES};
use crate::error::if_found;
use crate::log::FileKind;
use crate::slots::Slots;
use crate::{Damage, Offset, Result};

const CONSEQUENCE: &str =
    "a group's status fails its check, so some messages may be delivered again";

pub(crate) fn inspect(disk: &dyn Disk, dir: &Path, found: &mut Verification) -> Result<()> {
    let checkpoint = dir.join(FILE_NAME);
    if let Some(bytes) = if_found(disk.read_file(&checkpoint))? {
        found.count_file(bytes.len());
        for (sector, start) in bytes.chunks(SECTOR_BYTES).zip((0..).step_by(SECTOR_BYTES)) {
            if !Slots::are_intact(sector) {
                found.damage.push(Damage::new(
                    &checkpoint,
                    start..start + sector.len(),
                    CONSEQUENCE,
                    Remedy::Zero,
                ));
            }
        }
    }
    for name in list(disk, dir)? {
        let path = name.path(dir, FileKind::Status);
        let Some(file) = if_found(disk.open(&path, Access::Read))? else { continue };
        found.count_file(file.size()?);
        let mut runs: Vec<Range<usize>> = Vec::new();
        each_word(&*file, name, name.base..Offset(u64::MAX), |place, word| {
            let start = position(name, place.offset);
            match runs.last_mut() {
                _ if word.is_intact(place) => {}
                // One finding for a damaged sector, even if a word in it passes by chance.
                Some(run) if start - run.end < SECTOR_BYTES => run.end = start + WORD_BYTES,
                _ => runs.push(start..start + WORD_BYTES),
            }
            Ok(())
        })?;
        found
            .damage
            .extend(runs.into_iter().map(|run| Damage::new(&path, run, CONSEQUENCE, Remedy::Zero)));
    }
    Ok(())
}
