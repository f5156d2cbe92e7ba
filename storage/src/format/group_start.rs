//! Where a group began in a queue, kept as the name of an empty file. With none, it began at the
//! oldest message. It has not handled the messages before its start, although they count as finished.

use std::path::Path;

use crate::fs::{Access, Disk};
use crate::types::{Offset, Result, if_found};

fn file_name(start: Offset) -> String {
    format!("{:020}.start", start.0)
}

/// Returns the start of the group whose ledger has these files.
pub(crate) fn start_among(entries: &[String]) -> Offset {
    let parse = |entry: &String| {
        let start = Offset::stored(entry.strip_suffix(".start")?.parse().ok()?)?;
        (file_name(start) == *entry).then_some(start)
    };
    entries.iter().filter_map(parse).min().unwrap_or_default()
}

pub(crate) fn read_start(disk: &dyn Disk, dir: &Path) -> Result<Offset> {
    Ok(start_among(&if_found(disk.list(dir))?.unwrap_or_default()))
}

/// Gives a new ledger its start, which is durable once `dir` is synced.
pub(crate) fn write_start(disk: &dyn Disk, dir: &Path, start: Offset) -> Result<()> {
    if start > Offset(0) { disk.create(&dir.join(file_name(start))).map(drop) } else { Ok(()) }
}

/// Durably moves the start.
pub(crate) fn move_start(disk: &dyn Disk, dir: &Path, from: Offset, to: Offset) -> Result<()> {
    disk.open(&dir.join(file_name(from)), Access::Read)?.rename(&dir.join(file_name(to)))?;
    disk.sync_dir(dir)
}
