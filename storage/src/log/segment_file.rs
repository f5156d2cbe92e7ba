//! What is done to a segment's file once its records are synced: name it, mark it, trim it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::layout::{Cursor, FileKind, WATERMARK_POSITION, Watermark};
use crate::disk::{Disk, File};
use crate::slots::Slots;
use crate::{Offset, Result};

const REWRITE_BYTES: usize = 1 << 20;

pub(super) struct SegmentFile {
    pub file: Arc<dyn File>,
    base: Offset,
    kind: FileKind,
    name_is_durable: bool,
    watermark: Slots,
}

impl SegmentFile {
    pub fn created(file: Arc<dyn File>, base: Offset) -> Self {
        let watermark = Slots::empty(WATERMARK_POSITION);
        Self { file, base, kind: FileKind::Pending, name_is_durable: false, watermark }
    }

    /// A segment that was closed, and so has a durable name.
    pub fn closed(file: Arc<dyn File>, base: Offset) -> Result<Self> {
        Ok(Self { name_is_durable: true, ..Self::found(file, base, FileKind::Named)? })
    }

    pub fn found(file: Arc<dyn File>, base: Offset, kind: FileKind) -> Result<Self> {
        let watermark = Slots::read(&*file, WATERMARK_POSITION)?;
        Ok(Self { file, base, kind, name_is_durable: false, watermark })
    }

    pub fn watermark(&self) -> Option<Watermark> {
        self.watermark.value().and_then(Watermark::decode)
    }

    /// Gives the segment its lasting name. Its header, its first append and all earlier segments
    /// must be durable: from here on, anything missing from those is damage.
    pub fn name(&mut self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        if self.kind == FileKind::Pending {
            self.file.rename(&FileKind::Named.path(dir, self.base))?;
            self.kind = FileKind::Named;
        }
        if !self.name_is_durable {
            disk.sync_dir(dir)?;
            self.name_is_durable = true;
        }
        Ok(())
    }

    /// Writes `range` over itself, so that the next sync covers it. A sync that failed in an
    /// earlier run left its pages marked clean, with the records in the cache and not on the disk.
    pub fn rewrite(&self, range: Range<usize>) -> Result<()> {
        range.clone().step_by(REWRITE_BYTES).try_for_each(|position| {
            self.file.write(
                position,
                &self.file.read(position, REWRITE_BYTES.min(range.end - position))?,
            )
        })
    }

    pub fn mark(&mut self, watermark: Watermark) -> Result<()> {
        self.watermark.write(&*self.file, watermark.encode())
    }

    /// Gives back the space beyond the last record.
    pub fn trim(&self, end: Cursor) -> Result<()> {
        if self.file.size()? > end.position { self.file.truncate(end.position) } else { Ok(()) }
    }
}
