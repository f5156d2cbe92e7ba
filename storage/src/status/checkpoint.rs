//! What a status index knows to be durable, and moving an index to another place in its log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::{CHECKPOINT_FILE, MAX_COMPLETIONS, SlotValue, Slots, StatusName};
use crate::fs::{Access, File};
use crate::log::{Log, LogView};
use crate::segment::Span;
use crate::space::{Priority, Reserve};
use crate::types::{Offset, Position, Result, if_found};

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
        // A hole stands for segments of many ids, whose offsets were durable and so are no others'.
        let is_same = |span: Span| span.name().id.0 == segment || span.segment.is_hole();
        let before = log.span_before(Offset(floor));
        (before.is_some_and(is_same) || Offset(floor) <= log.first()).then_some(Offset(floor))
    }

    /// A checkpoint follows the sync that it describes, and needs none: an earlier one will do.
    pub fn write(&mut self, checkpoint: Checkpoint, reserve: &Reserve) -> Result<()> {
        let Checkpoint { floor, completions } = checkpoint;
        let segment = self.log.span_before(floor).map_or(0, |span| span.name().id.0);
        reserve.draw(Priority::Progress, || {
            let create = || self.log.disk().create(&self.dir.join(CHECKPOINT_FILE));
            let file = self.file.take().map_or_else(create, Ok)?;
            self.slots.write(&**self.file.insert(file), [floor.0, segment, completions])
        })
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

/// The offset of `position`. The log is durable up to it, or a floor could claim later messages.
pub(crate) fn durable_offset_of(position: Position, log: &Log) -> Result<Offset> {
    log.sync()?;
    let offset = match position {
        Position::Earliest => log.first(),
        Position::Latest => log.end(),
        Position::Time(time) => log.offset_at(time.into())?,
    };
    Ok(offset.min(log.durable_end()))
}

/// Makes every message before `start` finished, and every other one new. The index is closed.
///
/// The floor is first raised, then the status files go, newest first, and then the floor is lowered
/// if need be. Each step is synced. So a crash leaves the index part of the way there: it has
/// skipped nothing from `start` on, and what it repeats is an in-order suffix.
pub(crate) fn restart_at(log: &Log, dir: &Path, start: Offset, reserve: &Reserve) -> Result<()> {
    let (disk, mut file) = (&**log.disk(), CheckpointFile::open(log, dir, Access::Write)?);
    let old = file.read();
    let mut move_floor = |floor: Offset| {
        file.write(Checkpoint { floor, ..old }, reserve)?;
        file.sync()
    };
    move_floor(old.floor.max(start))?;
    for name in StatusName::all_in(disk, dir)?.into_iter().rev() {
        disk.remove(&name.path(dir))?;
        disk.sync_dir(dir)?;
    }
    if start < old.floor {
        move_floor(start)?;
    }
    // Otherwise damage to one slot could bring a higher floor back.
    if let Some((written, value)) = file.file.as_ref().zip(file.slots.value()) {
        reserve.draw(Priority::Progress, || file.slots.write_both(&**written, value))?;
    }
    file.sync()
}
