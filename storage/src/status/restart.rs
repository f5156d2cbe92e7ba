//! Moves a status index that is not open to another place in its log.
//!
//! The floor is first raised, then the status files go, newest first, and then the floor is lowered
//! if need be. Each step is synced. So a crash leaves the index part of the way there: it has
//! skipped nothing from the new place on, and what it repeats is an in-order suffix.

use std::path::Path;

use super::checkpoint::{Checkpoint, CheckpointFile};
use crate::commit::Durable;
use crate::format::{FileKind, status_files};
use crate::fs::Access;
use crate::log::Log;
use crate::space::Reserve;
use crate::types::{Offset, Position, Result};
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

/// Makes every message before `start` finished, and every other one new.
pub(crate) fn restart_at(log: &Log, dir: &Path, start: Offset, reserve: &Reserve) -> Result<()> {
    let (disk, mut file) = (&**log.disk(), CheckpointFile::open(log, dir, Access::Write)?);
    let old = file.read();
    let mut move_floor = |floor: Offset| {
        file.write(Checkpoint { floor, ..old }, reserve)?;
        file.sync()
    };
    move_floor(old.floor.max(start))?;
    for name in status_files(disk, dir)?.into_iter().rev() {
        disk.remove(&name.path(dir, FileKind::Status))?;
        disk.sync_dir(dir)?;
    }
    if start < old.floor {
        move_floor(start)?;
    }
    // Otherwise damage to one slot could bring a higher floor back.
    file.repeat(reserve)?;
    file.sync()
}
