//! What a status index knows to be durable. It is written after the sync that it describes.

use std::path::Path;
use std::sync::Arc;

use super::word::MAX_COMPLETIONS;
use crate::disk::{Access, Disk, File};
use crate::error::if_found;
use crate::log::Log;
use crate::slots::Slots;
use crate::space::Need;
use crate::{Offset, Result};

pub(super) const FILE_NAME: &str = "checkpoint";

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
    pub slots: Slots,
}

impl CheckpointFile {
    pub fn none() -> Self {
        Self { file: None, slots: Slots::empty(0) }
    }

    pub fn open(disk: &dyn Disk, dir: &Path, access: Access) -> Result<Self> {
        let Some(file) = if_found(disk.open(&dir.join(FILE_NAME), access))? else {
            return Ok(Self::none());
        };
        Ok(Self { slots: Slots::read(&*file, 0)?, file: Some(file) })
    }

    /// The floor may lie before the log's first offset.
    pub fn read(&self, log: &Log) -> Checkpoint {
        let [.., completions] = self.slots.value().unwrap_or_default();
        // If the log has lost durable records, the floor would claim their successors.
        let floor = self.matching_floor(log).unwrap_or(log.first());
        Checkpoint { floor, completions: completions % MAX_COMPLETIONS }
    }

    /// The floor, for one whose log may be read-only, and so older than the checkpoint.
    pub fn floor_beside_owner(&self, log: &Log) -> Result<Offset> {
        if !log.context.read_only {
            return Ok(self.read(log).floor);
        }
        let [floor, ..] = self.slots.value().unwrap_or_default();
        if Offset(floor) > log.visible_end() {
            return Ok(log.visible_end());
        }
        if let Some(floor) = self.matching_floor(log) {
            return Ok(floor);
        }
        // Once the owner has removed all before the floor, the checkpoint names no segment, and the
        // status files go. Only the log as it is now can tell that from a loss of records.
        let now = Log::snapshot(&log.context, log.dir(), log.home.queue, log.home.tenant)?;
        Ok(self.read(&now).floor.min(log.visible_end()))
    }

    /// The floor, if it speaks of the records that `log` has.
    fn matching_floor(&self, log: &Log) -> Option<Offset> {
        let [floor, segment, _] = self.slots.value().unwrap_or_default();
        Some(Offset(floor)).filter(|&floor| {
            Self::segment_before(log, floor) == Some(segment) || floor <= log.first()
        })
    }

    /// Writes without syncing: recovery can start from any earlier checkpoint as well.
    pub fn write(&mut self, log: &Log, dir: &Path, checkpoint: Checkpoint) -> Result<()> {
        let Checkpoint { floor, completions } = checkpoint;
        let value = [floor.0, Self::segment_before(log, floor).unwrap_or(0), completions];
        log.context.reserve.draw(Need::Progress, || {
            let file = match self.file.take() {
                Some(file) => file,
                None => log.context.disk.create(&dir.join(FILE_NAME))?,
            };
            self.slots.write(&**self.file.insert(file), value)
        })
    }

    /// See [`Slots::repeat`]. It does not sync.
    pub fn repeat(&mut self, log: &Log) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        log.context.reserve.draw(Need::Progress, || self.slots.repeat(&**file))
    }

    /// Call this before removing words that an earlier checkpoint would need.
    pub fn sync(&self, log: &Log, dir: &Path) -> Result<()> {
        if let Some(file) = &self.file {
            file.rewrite(0..Slots::BYTES)?;
            file.sync()?;
        }
        log.context.disk.sync_dir(dir)
    }

    /// The id of the segment with the last record before `floor`, if the log still has that.
    fn segment_before(log: &Log, floor: Offset) -> Option<u64> {
        Some(log.span(Offset(floor.0.checked_sub(1)?))?.name.id.0)
    }
}
