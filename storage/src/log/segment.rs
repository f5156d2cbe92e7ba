//! A segment as readers see it, opened only while it is in use.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::index::Index;
use super::layout::{Cursor, FIRST_POSITION, Header};
use super::names::{FileKind, SegmentName};
use crate::clock::Timestamp;
use crate::context::Context;
use crate::disk::{Access, Disk, Map, unless_refused};
use crate::space::{Charge, Footprint};
use crate::{Offset, Result};

/// All that a log remembers of a segment that nobody is using.
pub(super) struct Segment {
    pub name: SegmentName,
    pub charge: Mutex<Charge>,
    /// Where its records end, at the most. In the tail it trails the appends.
    pub end_position: AtomicUsize,
    /// Some timestamp in it, or 0. It saves reading the segment where a lower bound will do.
    pub seen_time: AtomicU64,
    /// Its highest timestamp, once it has been read after its last append.
    pub newest_time: OnceLock<Timestamp>,
    content: Mutex<Weak<Content>>,
}

impl Segment {
    pub fn new(name: SegmentName, charge: Charge) -> Arc<Self> {
        Arc::new(Self {
            name,
            charge: Mutex::new(charge),
            end_position: AtomicUsize::new(FIRST_POSITION),
            seen_time: AtomicU64::new(0),
            newest_time: OnceLock::new(),
            content: Mutex::default(),
        })
    }

    /// Records its size, now that it takes no more records.
    pub fn record_final_size(&self, end: Cursor, file_bytes: usize) {
        self.end_position.store(end.position, Ordering::Relaxed);
        self.charge.lock().set(Footprint::of_segment(file_bytes, end.offset - self.name.base));
    }

    /// Where its records end at the most, if the last is before `offset`.
    pub fn end(&self, offset: Offset) -> Cursor {
        Cursor { offset, position: self.end_position.load(Ordering::Relaxed).max(FIRST_POSITION) }
    }

    pub fn record_bytes(&self) -> u64 {
        self.end_position.load(Ordering::Relaxed).saturating_sub(FIRST_POSITION) as u64
    }

    pub fn set_content(&self, content: &Arc<Content>) {
        *self.content.lock() = Arc::downgrade(content);
    }

    pub fn content(&self, context: &Context, dir: &Arc<Path>) -> Result<Arc<Content>> {
        let mut known = self.content.lock();
        if let Some(content) = known.upgrade() {
            return Ok(content);
        }
        let (file, _) = self.name.open(&*context.disk, dir, Access::Read)?;
        // Only to refuse a newer format.
        Header::read(&*file, self.name)?;
        let map = match context.mappings.take(file.size()?) {
            Some(share) => unless_refused(file.map(share))?,
            None => None,
        };
        let source = map.map_or_else(|| Source::Copied(context.disk.clone()), Source::Mapped);
        let content = Content::new(dir, self.name, source, None);
        *known = Arc::downgrade(&content);
        context.mappings.idle.keep(content.clone());
        Ok(content)
    }

    /// Its mapping and index then last only as long as someone is reading it.
    pub fn close_once_idle(&self, context: &Context) {
        context.mappings.idle.forget(self.content.lock().as_ptr());
    }

    /// Lets go of its room. A removed file keeps its blocks for as long as it is mapped.
    pub fn release(&self, context: &Context) {
        self.close_once_idle(context);
        self.charge.lock().set(Footprint::default());
    }
}

/// Where a segment's bytes come from.
#[derive(Clone)]
pub(super) enum Source {
    Mapped(Arc<dyn Map>),
    /// The file is opened for each read, so that an idle reader holds no descriptor.
    Copied(Arc<dyn Disk>),
}

/// An open segment.
pub(super) struct Content {
    pub name: SegmentName,
    dir: Arc<Path>,
    source: Mutex<Source>,
    /// Loaded at the first seek.
    index: Mutex<Option<Index>>,
}

impl Content {
    pub fn new(
        dir: &Arc<Path>,
        name: SegmentName,
        source: Source,
        index: Option<Index>,
    ) -> Arc<Self> {
        Arc::new(Self { name, dir: dir.clone(), source: source.into(), index: index.into() })
    }

    pub fn path(&self, kind: FileKind) -> PathBuf {
        self.name.path(&self.dir, kind)
    }

    /// As much of `wanted` as there is. `cold` is first read into memory, if there is a mapping.
    pub fn bytes(&self, wanted: Range<usize>, cold: Option<Range<usize>>) -> Result<Bytes> {
        let source = self.source.lock().clone();
        match source {
            Source::Mapped(map) => {
                cold.map_or(Ok(()), |cold| map.load(cold))?;
                map.view(wanted)
            }
            Source::Copied(disk) => {
                let (file, _) = self.name.open(&*disk, &self.dir, Access::Read)?;
                let len = wanted.end.min(file.size()?).saturating_sub(wanted.start);
                file.read(wanted.start, len).map(Bytes::from)
            }
        }
    }

    /// Points readers at a larger mapping, which has published all that the last one had.
    pub fn remap(&self, map: Arc<dyn Map>) {
        let _unmapped_outside_the_lock =
            std::mem::replace(&mut *self.source.lock(), Source::Mapped(map));
    }

    /// The file is replaced whole, so that a bad one is damage and not a sign of a power cut.
    pub fn save_index(self: &Arc<Self>, disk: &dyn Disk, end: Offset) -> Result<()> {
        let bytes = self.index(disk, end)?.encode(end);
        disk.swap_in(&self.path(FileKind::Index), &bytes)
    }

    /// The index, loaded or rebuilt if need be. The segment's records end at `end`.
    pub fn index(
        self: &Arc<Self>,
        disk: &dyn Disk,
        end: Offset,
    ) -> Result<MappedMutexGuard<'_, Index>> {
        let mut index = self.index.lock();
        let loaded = index.take().map_or_else(|| Index::restore(disk, self, end), Ok)?;
        Ok(MutexGuard::map(index, |index| index.insert(loaded)))
    }
}
