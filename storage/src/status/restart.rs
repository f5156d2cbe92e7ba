//! Moves a status index that is not open to another place in its log.

use std::path::Path;

use super::checkpoint::{Checkpoint, CheckpointFile};
use super::survey::list;
use crate::disk::Access;
use crate::log::{FileKind, Log};
use crate::{Offset, Result};

/// Makes every message before `start` finished, and every other one new. The log must be durable
/// that far.
///
/// A crash leaves the index part of the way there. It has then skipped nothing from `start` on, and
/// what it repeats is an in-order suffix.
pub(crate) fn restart_at(log: &Log, dir: &Path, start: Offset) -> Result<()> {
    let disk = &*log.context.disk;
    let mut file = CheckpointFile::open(disk, dir, Access::Write)?;
    let old = file.read(log);
    let mut move_floor = |floor: Offset| {
        file.write(log, dir, Checkpoint { floor, ..old })?;
        file.sync(log, dir)
    };
    move_floor(old.floor.max(start))?;
    for name in list(disk, dir)?.into_iter().rev() {
        disk.remove(&name.path(dir, FileKind::Status))?;
        disk.sync_dir(dir)?;
    }
    if start < old.floor {
        move_floor(start)?;
    }
    // Or damage to one slot could bring a higher floor back.
    file.repeat(log)?;
    file.sync(log, dir)
}
