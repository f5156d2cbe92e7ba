//! A segment as readers see it, opened only while it is in use.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::index::Index;
use super::layout::{FileKind, Header};
use crate::context::Context;
use crate::disk::{Access, Disk, File, Map};
use crate::error::if_found;
use crate::{Offset, Result};

/// All that a log remembers of a segment that nobody is using.
pub(super) struct Segment {
    pub base: Offset,
    content: Mutex<Weak<Content>>,
}

impl Segment {
    pub fn on_disk(base: Offset) -> Arc<Self> {
        Arc::new(Self { base, content: Mutex::default() })
    }

    pub fn in_use(content: &Arc<Content>) -> Arc<Self> {
        Arc::new(Self { base: content.header.base, content: Mutex::new(Arc::downgrade(content)) })
    }

    pub fn content(&self, context: &Context, dir: &Arc<Path>) -> Result<Arc<Content>> {
        let mut known = self.content.lock();
        if let Some(content) = known.upgrade() {
            return Ok(content);
        }
        let file = self.open(&*context.disk, dir)?;
        let header = Header::read(&*file, self.base)?;
        // A mapping would raise a signal if the owner, another process, truncated the file.
        let source = if context.read_only { Source::Copied(file) } else { Source::map(file)? };
        let content = Content::new(dir, header, source, None);
        *known = Arc::downgrade(&content);
        context.idle_segments.keep(content.clone());
        Ok(content)
    }

    pub fn open(&self, disk: &dyn Disk, dir: &Path) -> Result<Arc<dyn File>> {
        let open = |kind: FileKind| disk.open(&kind.path(dir, self.base), Access::Read);
        // A pending segment may be given its name between any two of these tries.
        for kind in [FileKind::Named, FileKind::Pending] {
            if let Some(file) = if_found(open(kind))? {
                return Ok(file);
            }
        }
        open(FileKind::Named)
    }
}

/// Where a segment's bytes come from.
#[derive(Clone)]
pub(super) enum Source {
    Mapped(Arc<dyn Map>),
    Copied(Arc<dyn File>),
}

impl Source {
    fn map(file: Arc<dyn File>) -> Result<Self> {
        let size = file.size()?;
        file.map(size).map(Self::Mapped)
    }

    /// Prepares `range` for [`Self::bytes`].
    pub fn load(&self, range: Range<usize>) -> Result<()> {
        match self {
            Self::Mapped(map) => map.load(range),
            Self::Copied(_) => Ok(()),
        }
    }

    /// As much of `range` as there is.
    pub fn bytes(self, range: Range<usize>) -> Result<Bytes> {
        match self {
            Self::Mapped(map) => Ok(map.view(range)),
            Self::Copied(file) => {
                let len = range.end.min(file.size()?).saturating_sub(range.start);
                file.read(range.start, len).map(Bytes::from)
            }
        }
    }
}

/// An open segment.
pub(crate) struct Content {
    pub(super) header: Header,
    dir: Arc<Path>,
    source: Mutex<Source>,
    /// Loaded at the first seek.
    index: Mutex<Option<Index>>,
}

impl Content {
    pub(super) fn new(
        dir: &Arc<Path>,
        header: Header,
        source: Source,
        index: Option<Index>,
    ) -> Arc<Self> {
        Arc::new(Self { header, dir: dir.clone(), source: source.into(), index: index.into() })
    }

    pub(super) fn path(&self, kind: FileKind) -> PathBuf {
        kind.path(&self.dir, self.header.base)
    }

    pub(super) fn source(&self) -> Source {
        self.source.lock().clone()
    }

    /// Points readers at a larger mapping, which has published all that the last one had.
    pub(super) fn remap(&self, map: Arc<dyn Map>) {
        let _unmapped_outside_the_lock =
            std::mem::replace(&mut *self.source.lock(), Source::Mapped(map));
    }

    /// The index, loaded or rebuilt if need be. The segment's records end at `end`.
    pub(super) fn index(
        self: &Arc<Self>,
        disk: &dyn Disk,
        end: Offset,
    ) -> Result<MappedMutexGuard<'_, Index>> {
        let mut index = self.index.lock();
        if index.is_none() {
            *index = Some(Index::restore(disk, self, end)?);
        }
        Ok(MutexGuard::map(index, |index| index.get_or_insert_with(|| Index::new(self.header))))
    }
}
