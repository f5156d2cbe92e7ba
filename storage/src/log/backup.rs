//! Copies a log that may be in use.

use std::path::Path;

use super::Log;
use super::extent::{Extent, ExtentFile};
use super::index::Index;
use super::layout::{FIRST_POSITION, Header};
use super::losses::Losses;
use super::names::FileKind;

use crate::disk::Access;
use crate::error::if_found;
use crate::id::SegmentId;
use crate::{Error, Result};

impl Log {
    /// Call this on a snapshot. Damaged records are copied as they are.
    pub fn back_up(&self, copy: &Path) -> Result<()> {
        let disk = &*self.context.disk;
        disk.create_dirs(copy)?;
        let mut predecessor = SegmentId(0);
        for (segment, end) in self.segments_with_ends() {
            let name = segment.name;
            // If it is gone, the extent will say whether it was reclaimed or is missing.
            let Some((file, _)) = if_found(name.open(disk, &self.dir, Access::Read))? else {
                continue;
            };
            let (target, end) = (disk.create(&name.path(copy, FileKind::Named))?, segment.end(end));
            // Only to refuse a newer format. The old page may be changing, and may say "closed".
            Header::read(&*file, name)?;
            target.write(0, &Header { name, predecessor }.page(end))?;
            file.copy_to(&*target, FIRST_POSITION..end.position)?;
            target.sync()?;
            self.context.count_progress(end.position as u64);
            if let Ok(index) = Index::load(disk, name, &name.path(&self.dir, FileKind::Index)) {
                disk.swap_in(&name.path(copy, FileKind::Index), &index.encode(end.offset))?;
            }
            predecessor = name.id;
        }
        self.follow_owner()?;
        let losses = self.losses();
        if *losses != Losses::default() {
            losses.save(disk, copy)?;
        } else if let Err(Error::Damaged { path, .. }) =
            Losses::load(disk, &self.dir, self.home.queue)
        {
            disk.swap_in(&Losses::path(copy), &disk.read_file(&path)?)?;
        }
        ExtentFile::found(None).raise(
            disk,
            copy,
            Extent { first: self.first(), end: self.visible_end() },
        )?;
        disk.sync_dir(copy)
    }
}
