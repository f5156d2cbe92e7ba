//! What a status index knows to be durable. It is written after the sync that it describes.

use std::path::Path;
use std::sync::Arc;

use crate::disk::{Access, File};
use crate::error::if_found;
use crate::log::Log;
use crate::slots::Slots;
use crate::{Offset, Result};

const FILE_NAME: &str = "checkpoint";

#[derive(Debug, Clone, Copy)]
pub(super) struct Checkpoint {
    /// Every message before this is finished.
    pub floor: Offset,
    /// The completions numbered up to this are durable.
    pub completions: u64,
}

pub(super) struct CheckpointFile {
    /// Created at the first write.
    file: Option<Arc<dyn File>>,
    slots: Slots,
}

impl CheckpointFile {
    pub fn open(log: &Log, dir: &Path) -> Result<Self> {
        let access = if log.context.read_only { Access::Read } else { Access::Write };
        let file = if_found(log.context.disk.open(&dir.join(FILE_NAME), access))?;
        let slots = file.as_deref().map_or(Ok(Slots::empty(0)), |file| Slots::read(file, 0))?;
        Ok(Self { file, slots })
    }

    pub fn read(&self, log: &Log) -> Result<Checkpoint> {
        let [floor, segment, completions] = self.slots.value().unwrap_or_default();
        let floor = match Offset(floor) {
            floor if floor <= log.first() => log.first(),
            // The owner has moved on since this log was opened read-only.
            floor if floor > log.visible_end() && log.context.read_only => log.visible_end(),
            floor if floor <= log.visible_end() && Self::segment_before(log, floor)? == segment => {
                floor
            }
            // The log has lost durable records, and the floor would claim their successors.
            _ => log.first(),
        };
        Ok(Checkpoint { floor, completions })
    }

    /// Writes without syncing: recovery can start from any earlier checkpoint as well.
    pub fn write(&mut self, log: &Log, dir: &Path, checkpoint: Checkpoint) -> Result<()> {
        let Checkpoint { floor, completions } = checkpoint;
        let value = [floor.0, Self::segment_before(log, floor)?, completions];
        let file = match self.file.take() {
            Some(file) => file,
            None => log.context.disk.create(&dir.join(FILE_NAME))?,
        };
        self.slots.write(&**self.file.insert(file), value)
    }

    /// Call this before removing words that an earlier checkpoint would need.
    pub fn sync(&self, log: &Log, dir: &Path) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.sync())?;
        log.context.disk.sync_dir(dir)
    }

    /// The id of the segment with the last record before `floor`.
    fn segment_before(log: &Log, floor: Offset) -> Result<u64> {
        if floor <= log.first() { Ok(0) } else { Ok(log.span(Offset(floor.0 - 1))?.segment.0) }
    }
}
