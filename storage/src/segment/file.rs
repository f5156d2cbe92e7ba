//! What is done to a segment's file once its records are synced: name it, mark it, trim it.

use std::sync::Arc;

use super::dir::SegmentDir;
use crate::format::{Cursor, FileKind, SegmentName, Slots, WATERMARK_POSITION, Watermark};
use crate::fs::File;
use crate::space::{Charges, Priority, Reserve};
use crate::types::Result;

pub(super) struct SegmentFile {
    pub file: Arc<dyn File>,
    name: SegmentName,
    kind: FileKind,
    has_durable_name: bool,
    watermark: Slots,
}

impl SegmentFile {
    pub fn created(file: Arc<dyn File>, name: SegmentName) -> Self {
        let watermark = Slots::empty(WATERMARK_POSITION);
        Self { file, name, kind: FileKind::Pending, has_durable_name: false, watermark }
    }

    /// Takes up a segment that was closed, and so has a durable name.
    pub fn closed(file: Arc<dyn File>, name: SegmentName) -> Result<Self> {
        Ok(Self { has_durable_name: true, ..Self::found(file, name, FileKind::Named)? })
    }

    pub fn found(file: Arc<dyn File>, name: SegmentName, kind: FileKind) -> Result<Self> {
        let watermark = Slots::read(&*file, WATERMARK_POSITION)?;
        Ok(Self { file, name, kind, has_durable_name: false, watermark })
    }

    pub fn watermark(&self) -> Option<Watermark> {
        self.watermark.value().and_then(Watermark::decode)
    }

    /// Durably gives the segment its lasting name, and returns whether that was yet to be done.
    /// Its header, its first append and all earlier segments must be durable.
    pub fn commit_name(&mut self, dir: &SegmentDir, reserve: &Reserve) -> Result<bool> {
        if self.has_durable_name {
            return Ok(false);
        }
        if self.kind == FileKind::Pending {
            let path = dir.file(self.name, FileKind::Named);
            reserve.draw(Priority::Progress, || self.file.rename(&path))?;
            self.kind = FileKind::Named;
        }
        dir.disk.sync_dir(&dir.path)?;
        self.has_durable_name = true;
        Ok(true)
    }

    pub fn mark(&mut self, watermark: Watermark) -> Result<()> {
        self.watermark.write(&*self.file, watermark.encode())
    }

    /// Gives back the space beyond the last record. Under a cap that is synced, or power loss could
    /// return it to this file after another has taken its place.
    pub fn trim(&self, end: Cursor, charges: &Charges) -> Result<()> {
        if self.file.size()? <= end.position {
            return Ok(());
        }
        self.file.truncate(end.position)?;
        charges.reserve.note_freed();
        if charges.quota.options().max_bytes.is_some() { self.file.sync() } else { Ok(()) }
    }
}
