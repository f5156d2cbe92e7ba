//! Copies a status index that may be in use. The copy is one that a power cut could have left.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::format::{
    CHECKPOINT_FILE, FileKind, SegmentName, Slots, Word, WordAddress, each_word, floor_of,
    read_checkpoint, status_files, word_position,
};
use crate::fs::{Access, COPY_BYTES, Disk, File};
use crate::log::LogView;
use crate::types::{Offset, Result, Status, if_found};

/// What an index looked like when its copy began.
pub(super) struct Copied {
    /// Every message before this is finished in the copy.
    pub floor: Offset,
    /// The newest file. It is held open, so that no new file can get its identity.
    newest: Option<Arc<dyn File>>,
}

impl Copied {
    /// Whether a seek may have come since. One removes the newest file first, and if there is none
    /// it can undo nothing but the floor.
    pub fn may_be_undone(&self, disk: &dyn Disk, dir: &Path) -> Result<bool> {
        let is_replaced = |old: &Arc<dyn File>| -> Result<bool> {
            let new = if_found(disk.open(&old.path(), Access::Read))?;
            new.map_or(Ok(true), |new| Ok(new.identity()? != old.identity()?))
        };
        Ok(self.newest.as_ref().map_or(Ok(false), is_replaced)?
            || floor_of(read_checkpoint(disk, dir)?) < self.floor)
    }
}

/// Copies the index in `dir` in place of any earlier copy, which the caller is yet to sync. Returns
/// `None` if the owner removed a file meanwhile.
pub(super) fn copy_status(disk: &dyn Disk, dir: &Path, copy: &Path) -> Result<Option<Copied>> {
    for name in status_files(disk, copy)? {
        disk.remove(&name.path(copy, FileKind::Status))?;
    }
    disk.remove(&copy.join(CHECKPOINT_FILE))?;

    // The files are listed on both sides of the checkpoint, so that no file that it relies on is
    // missed.
    let mut names = BTreeSet::from_iter(status_files(disk, dir)?);
    let checkpoint = read_checkpoint(disk, dir)?;
    names.extend(status_files(disk, dir)?);
    if checkpoint.is_some() || !names.is_empty() {
        disk.create_dir(copy)?;
    }
    let open = |name: &SegmentName| disk.open(&name.path(dir, FileKind::Status), Access::Read);
    let Some(newest) = if_found(names.last().map(open).transpose())? else { return Ok(None) };
    let floor = floor_of(checkpoint);
    for name in names {
        let Some(file) = if_found(open(&name))? else { return Ok(None) };
        copy_words(&*file, &*disk.create(&name.path(copy, FileKind::Status))?, name, floor)?;
    }
    if let Some(value) = checkpoint {
        let target = disk.create(&copy.join(CHECKPOINT_FILE))?;
        target.write(0, &Slots::first_write(value))?;
        target.sync_or_defer()?;
    }
    Ok(Some(Copied { floor, newest }))
}

/// Changes one word in `dir`, which is a copy of an index of `log`. The status must not be a
/// completion, since those are numbered.
pub(super) fn amend_copy(log: &LogView, dir: &Path, offset: Offset, status: Status) -> Result<()> {
    let Some(name) = log.span(offset).map(|span| span.name()) else { return Ok(()) };
    let (disk, path) = (log.disk(), name.path(dir, FileKind::Status));
    let file = if_found(disk.open(&path, Access::Write))?.map_or_else(|| disk.create(&path), Ok)?;
    let word = Word::encode(status, 0, WordAddress { segment: name.id, offset });
    file.write(word_position(name, offset), &word.0.to_le_bytes())?;
    file.sync_or_defer()
}

fn copy_words(file: &dyn File, target: &dyn File, name: SegmentName, floor: Offset) -> Result<()> {
    let (mut start, mut words) = (0, Vec::<u8>::new());
    each_word(file, name, floor..Offset(u64::MAX), |address, word| {
        let at = word_position(name, address.offset);
        if at - start >= COPY_BYTES {
            target.write(start, &words)?;
            (start, words) = (at, Vec::new());
        }
        // A word that was read while it changed is left at zero.
        if word.is_intact(address) {
            words.resize(at - start, 0);
            words.extend(word.0.to_le_bytes());
        }
        Ok(())
    })?;
    target.write(start, &words)?;
    target.sync_or_defer()
}
