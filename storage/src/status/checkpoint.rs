//! What a status index knows to be durable. It is written after the sync that it describes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::{CHECKPOINT_FILE, MAX_COMPLETIONS, SlotValue, Slots};
use crate::fs::{Access, File};
use crate::log::LogView;
use crate::space::{Priority, Reserve};
use crate::types::{Offset, Result, if_found};

#[derive(Debug, Clone, Copy)]
pub(super) struct Checkpoint {
    /// Every message before this is finished.
    pub floor: Offset,
    /// The completions numbered up to this are durable.
    pub completions: u64,
}

pub(super) struct CheckpointFile {
    log: Arc<LogView>,
    dir: PathBuf,
    /// It is created at the first write.
    file: Option<Arc<dyn File>>,
    slots: Slots,
}

impl CheckpointFile {
    pub fn open(log: &Arc<LogView>, dir: &Path, access: Access) -> Result<Self> {
        let file = if_found(log.disk().open(&dir.join(CHECKPOINT_FILE), access))?;
        let slots = file.as_ref().map_or(Ok(Slots::empty(0)), |file| Slots::read(&**file, 0))?;
        Ok(Self { log: log.clone(), dir: dir.to_owned(), file, slots })
    }

    /// What is stored, if anything is.
    pub fn value(&self) -> Option<SlotValue> {
        self.slots.value()
    }

    /// The floor may lie before the log's first offset.
    pub fn read(&self) -> Checkpoint {
        let [.., completions] = self.value().unwrap_or_default();
        // If the log has lost durable records, the floor would claim their successors.
        let floor = self.floor_in(&self.log).unwrap_or(self.log.first());
        Checkpoint { floor, completions: completions % MAX_COMPLETIONS }
    }

    /// The floor, for a log that may be a snapshot, and so older than the checkpoint.
    pub fn floor_beside_owner(&self) -> Result<Offset> {
        let ([floor, ..], end) = (self.value().unwrap_or_default(), self.log.end());
        match self.floor_in(&self.log) {
            Some(floor) => Ok(floor),
            None if !self.log.is_snapshot() => Ok(self.log.first()),
            None if Offset(floor) > end => Ok(end),
            // Once the owner has removed all before the floor, the checkpoint names no segment.
            // Only the log as it is now can tell that from a loss of records.
            None => {
                let now = self.log.snapshot_again()?;
                Ok(self.floor_in(&now).unwrap_or(now.first()).min(end))
            }
        }
    }

    /// The floor, if it speaks of the records that `log` has.
    fn floor_in(&self, log: &LogView) -> Option<Offset> {
        let [floor, segment, _] = self.value().unwrap_or_default();
        let before = log.span_before(Offset(floor)).map(|span| span.name().id.0);
        (before == Some(segment) || Offset(floor) <= log.first()).then_some(Offset(floor))
    }

    /// Writes without syncing: recovery can start from any earlier checkpoint as well.
    pub fn write(&mut self, checkpoint: Checkpoint, reserve: &Reserve) -> Result<()> {
        let Checkpoint { floor, completions } = checkpoint;
        let segment = self.log.span_before(floor).map_or(0, |span| span.name().id.0);
        reserve.draw(Priority::Progress, || {
            let create = || self.log.disk().create(&self.dir.join(CHECKPOINT_FILE));
            let file = self.file.take().map_or_else(create, Ok)?;
            self.slots.write(&**self.file.insert(file), [floor.0, segment, completions])
        })
    }

    /// See [`Slots::repeat`]. It does not sync.
    pub fn repeat(&mut self, reserve: &Reserve) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        reserve.draw(Priority::Progress, || self.slots.repeat(&**file))
    }

    /// Call this before removing words that an earlier checkpoint would need.
    pub fn sync(&self) -> Result<()> {
        if let Some(file) = &self.file {
            file.rewrite(0..Slots::BYTES)?;
            file.sync()?;
        }
        self.log.disk().sync_dir(&self.dir)
    }

    /// Drops the descriptor, which would keep the room of a group that is being deleted.
    pub fn close(&mut self) {
        self.file = None;
    }
}
