//! Listing the delayed messages of a block, and what else may take reading its records.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use super::table::BlockTable;
use super::{Delayed, block_start};
use crate::format::{BLOCK_OFFSETS, DelayKind};
use crate::log::LogView;
use crate::status::StatusIndex;
use crate::types::{Error, Offset, Result, Timestamp};

/// The first `most` unsettled messages of this kind and at these offsets, from `from` on. Damage is
/// an error for as long as the group has not given it up.
pub(crate) fn list_delayed(
    status: &StatusIndex,
    offsets: Range<Offset>,
    (kind, from): (DelayKind, Delayed),
    most: usize,
) -> Result<Vec<Delayed>> {
    let log = &status.log;
    let mut offsets = offsets.start.max(status.floor())..offsets.end;
    let mut found = Vec::new();
    if let Some(span) = log.span(offsets.start)
        && let Some(table) = BlockTable::open(log, &span, offsets.clone())
        && let Ok(listed) = list_from_table(&table, status, (kind, from), most)
    {
        (found, offsets.start) = (listed, table.covered.end);
    }
    for read in log.records(offsets) {
        match read {
            Ok(record) => {
                let delayed = record.due().map(|due| Delayed { due, offset: record.offset() });
                if delayed >= Some(from)
                    && DelayKind::of(&record) == kind
                    && !status.get(record.offset())?.is_settled()
                {
                    found.extend(delayed);
                }
            }
            Err(Error::DamagedRecords { offsets, .. })
                if status.count(offsets.clone())?.unfinished == 0 => {}
            Err(error) => return Err(error),
        }
    }
    if found.len() > most {
        found.select_nth_unstable(most);
        found.truncate(most);
    }
    found.sort_unstable();
    Ok(found)
}

fn list_from_table(
    table: &BlockTable,
    status: &StatusIndex,
    (kind, from): (DelayKind, Delayed),
    most: usize,
) -> Result<Vec<Delayed>> {
    let (mut entries, mut found) = (table.delayed(kind, from)?, Vec::new());
    while found.len() < most
        && let Some(delayed) = entries.next().transpose()?
    {
        if table.covered.contains(&delayed.offset) && !status.get(delayed.offset)?.is_settled() {
            found.push(delayed);
        }
    }
    Ok(found)
}

/// The highest timestamp from `offset` on, and a record that has it. If an earlier record has a
/// higher one still, it looks no further than the end of the block.
pub(crate) fn newest_from(log: &Arc<LogView>, offset: Offset) -> Result<(SystemTime, Offset)> {
    let spans = log.spans().filter(|span| span.offsets.end > offset);
    if let Some(newest) = spans.filter_map(|span| span.newest_time(Timestamp(u64::MAX))).max()
        && let Some(at) = Some(log.offset_at(newest)?).filter(|&at| at >= offset)
    {
        return Ok((newest.into(), at));
    }
    let records = log.records(offset..block_start(log, offset) + BLOCK_OFFSETS).flatten();
    let newest = records.map(|record| (record.timestamp(), record.offset())).max();
    Ok(newest.unwrap_or((SystemTime::UNIX_EPOCH, offset)))
}
