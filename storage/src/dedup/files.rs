//! The files of a queue's tables of ids: writing, finding and removing them.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::recent::SeenId;
use super::tables::{is_damage, report_damage};
use crate::format::{IdEntry, IdHead, IdTable, IdTableWriter, IdWords};
use crate::fs::{Access, File, draft_of};
use crate::log::Log;
use crate::space::{Priority, Reserve};
use crate::types::{Offset, Result, best_effort};

pub(super) struct IdFiles {
    pub log: Arc<Log>,
    pub reserve: Arc<Reserve>,
}

impl IdFiles {
    /// Opens the tables that the directory has, and removes those that are damaged or that a merge
    /// has replaced.
    pub fn recover(&self) -> Result<Vec<IdTable>> {
        let (disk, mut tables) = (self.log.disk(), Vec::<IdTable>::new());
        let listed = IdTable::list(&**disk, self.log.path())?;
        if !listed.is_empty() {
            // A kill may have left a name unsynced that is about to be relied on.
            disk.sync_dir(self.log.path())?;
        }
        for offsets in listed {
            if tables.last().is_none_or(|last| last.head.offsets.end <= offsets.start) {
                match self.open(&offsets) {
                    Err(error) if is_damage(&error) => report_damage(&error, &offsets),
                    table => {
                        tables.push(table?);
                        continue;
                    }
                }
            }
            self.remove(&offsets)?;
        }
        Ok(tables)
    }

    /// Writes the table of these offsets, given all their ids in order. It needs at least one.
    pub fn write(&self, offsets: Range<Offset>, ids: &[SeenId], room: Room) -> Result<IdTable> {
        // The offset of a record that a power cut takes is used again.
        self.log.sync_to(offsets.end)?;
        let stamps = || ids.iter().map(|it| it.stamp);
        let head = IdHead {
            offsets,
            ids: ids.len() as u64,
            oldest: stamps().min().unwrap_or_default(),
            newest: stamps().max().unwrap_or_default(),
            seen: ids.last().map(|last| last.seen).unwrap_or_default(),
        };
        let mut order = Vec::from_iter(ids.iter().map(|it| it.digest).zip(0_u32..));
        order.sort_unstable();
        let write = || {
            let (draft, mut writer) = self.begin(&head)?;
            let written = order.iter().try_for_each(|&(digest, rank)| {
                let SeenId { id, stamp, .. } = ids[rank as usize];
                writer.push(IdWords::from(IdEntry { digest, rank: rank.into(), id, stamp }))
            });
            let table = written.and_then(|()| self.commit(&draft, writer));
            table.inspect_err(|_| self.discard(&draft))
        };
        match room {
            Room::Free => self.reserve.admit_growth(head.file_bytes()).and_then(|()| write()),
            Room::Reserved => self.reserve.draw(Priority::Freeing, write),
        }
    }

    pub fn begin(&self, head: &IdHead) -> Result<(DraftTable, IdTableWriter)> {
        self.log.check_open()?;
        let path = draft_of(&self.path(&head.offsets));
        let file = self.log.disk().create(&path)?;
        let draft = DraftTable { file, path, offsets: head.offsets.clone() };
        let writer = IdTableWriter::new(&draft.file, head).inspect_err(|_| self.discard(&draft))?;
        Ok((draft, writer))
    }

    /// Makes a table durable under its name.
    pub fn commit(&self, draft: &DraftTable, writer: IdTableWriter) -> Result<IdTable> {
        writer.finish()?;
        draft.file.sync()?;
        draft.file.rename(&self.path(&draft.offsets))?;
        self.log.disk().sync_dir(self.log.path())?;
        let table = self.open(&draft.offsets)?;
        table.load_filter(&self.log.dir().mappings).map(|()| table)
    }

    /// Removes a table that was not committed, under whichever name it has.
    pub fn discard(&self, draft: &DraftTable) {
        best_effort(self.log.disk().remove(&draft.path));
        best_effort(self.remove(&draft.offsets));
    }

    pub fn remove(&self, offsets: &Range<Offset>) -> Result<()> {
        self.log.disk().remove(&self.path(offsets))?;
        self.reserve.note_freed();
        if self.reserve.is_disk_full() {
            // Some file systems reuse blocks only once their release is durable.
            best_effort(self.log.disk().sync_dir(self.log.path()));
        }
        Ok(())
    }

    /// A file that is open for writing holds a descriptor only while it is among the latest used.
    fn open(&self, offsets: &Range<Offset>) -> Result<IdTable> {
        IdTable::open(&**self.log.disk(), self.log.path(), offsets, Access::Write)
    }

    fn path(&self, offsets: &Range<Offset>) -> PathBuf {
        IdTable::path(self.log.path(), offsets)
    }
}

/// What room a table may take.
#[derive(Clone, Copy)]
pub(super) enum Room {
    Free,
    /// It may draw on the reserve, since a segment cannot go without it.
    Reserved,
}

pub(super) struct DraftTable {
    pub file: Arc<dyn File>,
    path: PathBuf,
    offsets: Range<Offset>,
}
