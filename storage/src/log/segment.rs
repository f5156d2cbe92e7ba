//! A segment as readers see it, opened only while it is in use.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::index::Index;
use super::layout::{FileKind, Header, open_segment};
use crate::context::Context;
use crate::disk::{Access, Disk, Map};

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
        let (file, _) = open_segment(&*context.disk, dir, self.base, Access::Read)?;
        let header = Header::read(&*file, self.base)?;
        let source = match context.mappings.take(file.size()?) {
            Some(share) => Source::Mapped(file.map(share)?),
            None => Source::Copied(context.disk.clone()),
        };
        let content = Content::new(dir, header, source, None);
        *known = Arc::downgrade(&content);
        context.mappings.idle.keep(content.clone());
        Ok(content)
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

    /// As much of `wanted` as there is. `cold` is first read into memory, if there is a mapping.
    pub(super) fn bytes(&self, wanted: Range<usize>, cold: Option<Range<usize>>) -> Result<Bytes> {
        let source = self.source.lock().clone();
        match source {
            Source::Mapped(map) => {
                cold.map_or(Ok(()), |cold| map.load(cold))?;
                map.view(wanted)
            }
            Source::Copied(disk) => {
                let (file, _) = open_segment(&*disk, &self.dir, self.header.base, Access::Read)?;
                let len = wanted.end.min(file.size()?).saturating_sub(wanted.start);
                file.read(wanted.start, len).map(Bytes::from)
            }
        }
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
