//! Copies a queue's tables of dedup ids, since the records of those may be gone.

use std::ops::Range;
use std::path::Path;

use crate::format::IdTable;
use crate::fs::Access;
use crate::log::LogView;
use crate::types::{Offset, Result, if_found, until_steady};

/// Gives `copy` just the tables that the log has of the offsets before `end`, and returns whether
/// there are any. Call it after the records are copied, since the ids of one that was removed are
/// in a table by then. Opening the copy cuts off what reaches further.
pub(super) fn copy_ids(log: &LogView, copy: &Path, end: Offset) -> Result<bool> {
    let (disk, source, mut wanted) = (&**log.disk(), log.path(), Vec::new());
    let list = |dir| -> Result<Vec<Range<Offset>>> {
        let tables = if_found(IdTable::list(disk, dir))?.unwrap_or_default();
        Ok(tables.into_iter().filter(|offsets| offsets.start < end).collect())
    };
    // A merge may replace some meanwhile, and a listing may then miss both them and it.
    until_steady(source, || {
        let copied = list(copy)?;
        wanted = list(source)?;
        for offsets in copied.iter().filter(|it| !wanted.contains(it)) {
            disk.remove(&IdTable::path(copy, offsets))?;
        }
        for offsets in wanted.iter().filter(|it| !copied.contains(it)) {
            let opened = if_found(disk.open(&IdTable::path(source, offsets), Access::Read))?;
            let Some(table) = opened else { return Ok(false) };
            let target = disk.create(&IdTable::path(copy, offsets))?;
            table.copy_to(&*target, 0..usize::MAX)?;
            target.sync()?;
        }
        Ok(list(source)? == wanted)
    })?;
    Ok(!wanted.is_empty())
}
