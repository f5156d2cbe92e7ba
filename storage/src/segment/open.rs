//! A segment that is in use: where its file is, its bytes, and its index.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::scan::Scan;
use crate::format::{FieldSet, FileKind, Index, SegmentName, Table, TableKind};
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

pub(crate) struct OpenSegment {
    pub name: SegmentName,
    /// It does not hold the [`SegmentDir`], whose idle mappings may hold it.
    disk: Arc<dyn Disk>,
    dir: Arc<Path>,
    /// With no mapping, the file is opened for each read, so an idle reader holds no descriptor.
    map: Mutex<Option<Arc<dyn Map>>>,
    /// It is loaded at the first seek.
    index: Mutex<Option<Index>>,
}

impl OpenSegment {
    pub(super) fn new(
        dir: &SegmentDir,
        name: SegmentName,
        map: Option<Arc<dyn Map>>,
        index: Option<Index>,
    ) -> Arc<Self> {
        let (disk, dir) = (dir.disk.clone(), dir.path.clone());
        Arc::new(Self { name, disk, dir, map: map.into(), index: index.into() })
    }

    pub fn path(&self, kind: FileKind) -> PathBuf {
        self.name.path(&self.dir, kind)
    }

    /// As much of `wanted` as there is. `cold` is first read into memory, if there is a mapping.
    pub(super) fn bytes(&self, wanted: Range<usize>, cold: Option<Range<usize>>) -> Result<Bytes> {
        let map = self.map.lock().clone();
        if let Some(map) = map {
            cold.map_or(Ok(()), |cold| map.load(cold))?;
            return map.view(wanted);
        }
        let (file, _) = self.name.open(&*self.disk, &self.dir, Access::Read)?;
        let len = wanted.end.min(file.size()?).saturating_sub(wanted.start);
        file.read(wanted.start, len).map(Bytes::from)
    }

    /// Points readers at a larger mapping, which has published all that the last one had.
    pub(super) fn remap(&self, map: Arc<dyn Map>) {
        let _unmapped_outside_the_lock = self.map.lock().replace(map);
    }

    /// The file is replaced whole, so that a bad one is damage and not a sign of a power cut.
    pub fn save_index(self: &Arc<Self>, end: Offset) -> Result<()> {
        let bytes = self.index(end)?.encode(end);
        self.disk.swap_in(&self.path(FileKind::Index), &bytes)
    }

    /// The index, loaded or rebuilt if need be. The segment's records end at `end`.
    pub fn index(self: &Arc<Self>, end: Offset) -> Result<MappedMutexGuard<'_, Index>> {
        let mut index = self.index.lock();
        let loaded = index.take().map_or_else(|| self.restore_index(end), Ok)?;
        Ok(MutexGuard::map(index, |index| index.insert(loaded)))
    }

    /// Takes what the index file has, and indexes the records from there up to `end`.
    fn restore_index(self: &Arc<Self>, end: Offset) -> Result<Index> {
        let stored = Index::load(&*self.disk, self.name, &self.path(FileKind::Index));
        let mut index = stored.unwrap_or_else(|_| Index::new(self.name));
        let mut scan = Scan::new(self.clone(), index.resume_before(end));
        let mut unread = end - scan.cursor.offset;
        while let Some((cursor, head)) = scan.next_intact(end)? {
            if let Some(entry) = index.indexer.note(cursor, head.timestamp) {
                index.push(entry);
            }
            (index.fields, unread) = (index.fields.with(head.flags), unread - 1);
        }
        if unread > 0 {
            // A damaged record may have had any field.
            index.fields = FieldSet::ALL;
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
