//! What is done to a segment's file once its records are synced: name it, mark it, trim it.

use std::path::Path;
use std::sync::Arc;

use super::layout::{Cursor, WATERMARK_POSITION, Watermark};
use super::names::{FileKind, SegmentName};
use crate::Result;
use crate::context::Context;
use crate::disk::File;
use crate::slots::Slots;
use crate::space::{Need, Quota};

pub(super) struct SegmentFile {
    pub file: Arc<dyn File>,
    name: SegmentName,
    kind: FileKind,
    name_is_durable: bool,
    watermark: Slots,
}

impl SegmentFile {
    pub fn created(file: Arc<dyn File>, name: SegmentName) -> Self {
        let watermark = Slots::empty(WATERMARK_POSITION);
        Self { file, name, kind: FileKind::Pending, name_is_durable: false, watermark }
    }

    /// A segment that was closed, and so has a durable name.
    pub fn closed(file: Arc<dyn File>, name: SegmentName) -> Result<Self> {
        Ok(Self { name_is_durable: true, ..Self::found(file, name, FileKind::Named)? })
    }

    pub fn found(file: Arc<dyn File>, name: SegmentName, kind: FileKind) -> Result<Self> {
        let watermark = Slots::read(&*file, WATERMARK_POSITION)?;
        Ok(Self { file, name, kind, name_is_durable: false, watermark })
    }

    pub fn has_its_name(&self) -> bool {
        self.name_is_durable
    }

    pub fn watermark(&self) -> Option<Watermark> {
        self.watermark.value().and_then(Watermark::decode)
    }

    /// Gives the segment its lasting name. Its header, its first append and all earlier segments
    /// must be durable: from here on, anything missing from those is damage.
    pub fn name(&mut self, context: &Context, dir: &Path) -> Result<()> {
        if self.kind == FileKind::Pending {
            let path = self.name.path(dir, FileKind::Named);
            context.reserve.draw(Need::Progress, || self.file.rename(&path))?;
            self.kind = FileKind::Named;
        }
        if !self.name_is_durable {
            context.disk.sync_dir(dir)?;
            self.name_is_durable = true;
        }
        Ok(())
    }

    pub fn mark(&mut self, watermark: Watermark) -> Result<()> {
        self.watermark.write(&*self.file, watermark.encode())
    }

    /// Gives back the space beyond the last record. Under a cap that is synced, or power loss could
    /// return it to this file after another has taken its place.
    pub fn trim(&self, end: Cursor, quota: &Quota) -> Result<()> {
        if self.file.size()? <= end.position {
            return Ok(());
        }
        self.file.truncate(end.position)?;
        quota.context.reserve.note_freed();
        if quota.options().max_bytes.is_some() { self.file.sync() } else { Ok(()) }
    }
}
