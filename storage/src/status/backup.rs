//! Copies a status index that may be in use. The copy is one that a power cut could have left.

use std::path::Path;

use super::checkpoint::{CheckpointFile, FILE_NAME};
use super::files::position;
use super::survey::{each_word, list};
use crate::disk::{Access, COPY_BYTES, Disk};
use crate::error::beside_owner;
use crate::log::FileKind;
use crate::slots::Slots;
use crate::{Offset, Result};

pub(crate) fn back_up(disk: &dyn Disk, dir: &Path, copy: &Path) -> Result<()> {
    disk.create_dirs(copy)?;
    beside_owner(|| {
        // Listed on both sides of the checkpoint, so that no file that it relies on is missed.
        let mut names = list(disk, dir)?;
        let checkpoint = CheckpointFile::open(disk, dir, Access::Read)?.slots.value();
        names.extend(list(disk, dir)?);
        names.sort_unstable();
        names.dedup();
        for name in names {
            let file = disk.open(&name.path(dir, FileKind::Status), Access::Read)?;
            let target = disk.create(&name.path(copy, FileKind::Status))?;
            let (mut start, mut words) = (0, Vec::<u8>::new());
            each_word(&*file, name, name.base..Offset(u64::MAX), |place, word| {
                let at = position(name, place.offset);
                if at - start >= COPY_BYTES {
                    target.write(start, &words)?;
                    (start, words) = (at, Vec::new());
                }
                // A word that was read while it changed is left at zero.
                if word.is_intact(place) {
                    words.resize(at - start, 0);
                    words.extend(word.0.to_le_bytes());
                }
                Ok(())
            })?;
            target.write(start, &words)?;
            target.sync()?;
        }
        checkpoint
            .map_or(Ok(()), |value| disk.swap_in(&copy.join(FILE_NAME), &Slots::first_write(value)))
    })?;
    disk.sync_dir(copy)
}
