//! A segment that is in use: where its file is, its bytes, and its index.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::compressed::Blocks;
use super::scan::Scan;
use crate::format::{
    BLOCK_BYTES, FIRST_POSITION, FieldSet, FileKind, Index, Pack, SegmentName, Table, TableKind,
};
use crate::fs::{Access, Disk, File, Map, MapBudget};
use crate::types::{Offset, Result, Timestamp};

/// The directory of a log, with all that it takes to open the segments in it.
pub(crate) struct SegmentDir {
    pub disk: Arc<dyn Disk>,
    pub mappings: Arc<MapBudget>,
    pub path: Arc<Path>,
}

impl SegmentDir {
    pub fn file(&self, name: SegmentName, kind: FileKind) -> PathBuf {
        name.path(&self.path, kind)
    }

    pub fn open(&self, name: SegmentName, access: Access) -> Result<(Arc<dyn File>, FileKind)> {
        name.open(&*self.disk, &self.path, access)
    }

    /// Opens a segment's table, which may cover only its first records.
    pub fn table(&self, name: SegmentName, kind: TableKind) -> Result<Table> {
        Table::open(&*self.disk, &self.path, name, kind)
    }
}

pub(crate) fn records_path(dir: &Path, name: SegmentName, pack: Option<Pack>) -> PathBuf {
    pack.map_or_else(|| name.path(dir, FileKind::Named), |pack| pack.path(dir))
}

pub(crate) fn index_path(dir: &Path, name: SegmentName, pack: Option<Pack>) -> PathBuf {
    pack.map_or_else(|| name.path(dir, FileKind::Index), |pack| pack.index_path(dir))
}

pub(super) fn open_records(
    disk: &dyn Disk,
    dir: &Path,
    name: SegmentName,
    pack: Option<Pack>,
) -> Result<Arc<dyn File>> {
    match pack {
        Some(pack) => disk.open(&pack.path(dir), Access::Read),
        None => name.open(disk, dir, Access::Read).map(|(file, _)| file),
    }
}

/// Bytes are loaded in aligned chunks of this size, so a system call serves many records.
const CHUNK_BYTES: usize = 256 << 10;

pub(crate) struct OpenSegment {
    pub name: SegmentName,
    pack: Option<Pack>,
    /// A compressed pack has these, unless both copies of its directory are damaged.
    blocks: Option<Blocks>,
    /// It does not hold the [`SegmentDir`], whose idle mappings may hold it.
    disk: Arc<dyn Disk>,
    dir: Arc<Path>,
    /// With no mapping, the file is opened for each read, so an idle reader holds no descriptor.
    map: Mutex<Option<Arc<dyn Map>>>,
    /// It is loaded at the first seek.
    index: Mutex<Option<Index>>,
    /// The index file's last entry has this position. Whoever writes that file holds `saving`.
    saved_position: AtomicUsize,
    saving: Mutex<()>,
}

impl OpenSegment {
    pub(super) fn new(
        dir: &SegmentDir,
        name: SegmentName,
        map: Option<Arc<dyn Map>>,
        index: Option<Index>,
    ) -> Arc<Self> {
        let (disk, dir) = (dir.disk.clone(), dir.path.clone());
        let (pack, blocks, map, index) = (None, None, map.into(), index.into());
        let (saved_position, saving) = Default::default();
        Arc::new(Self { name, pack, blocks, disk, dir, map, index, saved_position, saving })
    }

    pub(super) fn of_pack(
        dir: &SegmentDir,
        pack: Pack,
        file: &dyn File,
        map: Option<Arc<dyn Map>>,
    ) -> Result<Arc<Self>> {
        let read = |range: Range<usize>| file.read(range.start, range.len());
        let open = || Blocks::open((pack, &file.path(), file.size()?), read);
        let blocks = if pack.is_compressed { open()? } else { None };
        let (disk, dir, index) = (dir.disk.clone(), dir.path.clone(), Mutex::default());
        let (name, pack, map) = (pack.name, Some(pack), map.into());
        let (saved_position, saving) = Default::default();
        Ok(Arc::new(Self { name, pack, blocks, disk, dir, map, index, saved_position, saving }))
    }

    pub fn path(&self) -> PathBuf {
        records_path(&self.dir, self.name, self.pack)
    }

    fn index_path(&self) -> PathBuf {
        index_path(&self.dir, self.name, self.pack)
    }

    /// Its pack, if that lacks some offsets.
    pub(super) fn thinned(&self) -> Option<Pack> {
        self.pack.filter(|pack| pack.is_thinned())
    }

    /// The bytes of its records are best asked for in aligned chunks of this size.
    pub(super) fn chunk_bytes(&self) -> usize {
        if self.blocks.is_some() { BLOCK_BYTES } else { CHUNK_BYTES }
    }

    /// As much of `wanted` as there is, by the positions of records. `cold` is first read into
    /// memory, if there is a mapping.
    pub(super) fn bytes(&self, wanted: Range<usize>, cold: Option<Range<usize>>) -> Result<Bytes> {
        let Some(pack) = self.pack else { return self.file_bytes(wanted, cold) };
        let clamp = |at: usize| at.clamp(FIRST_POSITION, pack.end_position());
        let wanted = clamp(wanted.start)..clamp(wanted.end);
        let in_file =
            |it: Range<usize>| clamp(it.start) - FIRST_POSITION..clamp(it.end) - FIRST_POSITION;
        match &self.blocks {
            Some(blocks) => {
                blocks.bytes(wanted, |place| self.file_bytes(place.clone(), Some(place)))
            }
            None if pack.is_compressed => Ok(Bytes::new()),
            None => self.file_bytes(in_file(wanted), cold.map(in_file)),
        }
    }

    fn file_bytes(&self, wanted: Range<usize>, cold: Option<Range<usize>>) -> Result<Bytes> {
        let map = self.map.lock().clone();
        if let Some(map) = map {
            cold.map_or(Ok(()), |cold| map.load(cold))?;
            return map.view(wanted);
        }
        let file = open_records(&*self.disk, &self.dir, self.name, self.pack)?;
        let len = wanted.end.min(file.size()?).saturating_sub(wanted.start);
        file.read(wanted.start, len).map(Bytes::from)
    }

    /// Points readers at a larger mapping, which has published all that the last one had.
    pub(super) fn remap(&self, map: Arc<dyn Map>) {
        let _unmapped_outside_the_lock = self.map.lock().replace(map);
    }

    /// Saves the index of the records before `end`, if the file lacks `lag` bytes of them or more.
    /// The file is replaced whole, so that a bad one is damage and not a sign of a power cut.
    pub fn save_index(self: &Arc<Self>, end: Offset, lag: usize) -> Result<()> {
        let (_saving, index) = (self.saving.lock(), self.index(end)?);
        let position = index.near_offset(Offset(end.0.saturating_sub(1))).position;
        if position < self.saved_position.load(Relaxed) + lag {
            return Ok(());
        }
        let bytes = index.encode(end);
        drop(index);
        self.disk.swap_in(&self.index_path(), &bytes)?;
        self.saved_position.store(position, Relaxed);
        Ok(())
    }

    /// The index, loaded or rebuilt if need be. The segment's records end at `end`.
    pub fn index(self: &Arc<Self>, end: Offset) -> Result<MappedMutexGuard<'_, Index>> {
        let mut index = self.index.lock();
        let loaded = index.take().map_or_else(|| self.restore_index(end), Ok)?;
        Ok(MutexGuard::map(index, |index| index.insert(loaded)))
    }

    /// Takes what the index file has, and indexes the records from there up to `end`.
    fn restore_index(self: &Arc<Self>, end: Offset) -> Result<Index> {
        let stored =
            Index::load(&*self.disk, self.name, &self.index_path(), self.thinned().is_some());
        let mut index = stored.unwrap_or_else(|_| Index::new(self.name));
        let mut scan = Scan::new(self.clone(), index.resume_before(end));
        self.saved_position.store(scan.cursor.position, Relaxed);
        while let expected = scan.pass_removed()?
            && expected < end
        {
            let found = scan.next_intact(end)?;
            if found.is_none_or(|(at, _)| at.offset > expected) {
                // A damaged record may have had any field.
                index.fields = FieldSet::ALL;
            }
            let Some((cursor, head)) = found else { break };
            if let Some(entry) = index.indexer.note(cursor, head.timestamp) {
                index.push(entry);
            }
            index.fields = index.fields.with(head.flags);
        }
        Ok(index)
    }

    /// The highest timestamp of the records before `end`.
    pub(super) fn newest_time(self: Arc<Self>, end: Offset) -> Result<Timestamp> {
        let (last, mut newest) = self.index(end)?.last();
        let mut scan = Scan::new(self, last);
        while let Some((_, head)) = scan.next_intact(end)? {
            newest = newest.max(head.timestamp);
        }
        Ok(newest)
    }

    /// Moves `place` past the records stamped before `time`. Returns whether a later one follows.
    pub fn seek(self: Arc<Self>, time: Timestamp, end: Offset, place: &mut Offset) -> Result<bool> {
        let near = self.index(end)?.near_time(time);
        if near.offset > self.name.base {
            *place = near.offset;
        }
        let mut scan = Scan::new(self, near);
        while let Some((at, head)) = scan.next_intact(end)? {
            if head.timestamp >= time {
                return Ok(true);
            }
            *place = at.offset + 1;
        }
        Ok(false)
    }
}
