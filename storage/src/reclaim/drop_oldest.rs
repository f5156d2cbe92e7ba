//! Dropping a full topic's oldest segment although it is not finished, for `WhenFull::DropOldest`.
//!
//! Every group's index is locked while its unfinished messages are counted, and all the counts go
//! into the log's one record of losses. So the drop and its counts commit in one rename, and no
//! group can finish a message between being counted and that.

use rangemap::RangeSet;

use super::removal::delete_files;
use crate::commit::Durable;
use crate::format::WHOLE_LOG;
use crate::log::Log;
use crate::space::RoomDemand;
use crate::status::PreparedDrop;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Loss, LossCause, Offset, Result};

/// Returns whether there may be more room than when `demand` last looked.
pub(super) fn drop_oldest(topic: &OwnedTopic, demand: &RoomDemand) -> Result<bool> {
    let mut maintenance = Maintenance::begin(topic)?;
    if demand.has_changed() {
        return Ok(true);
    }
    maintenance.open_all_groups()?;
    let firsts = topic.logs.iter().filter_map(|log| Some((log, log.spans().next()?)));
    let oldest = firsts.min_by_key(|(log, span)| topic.view.ages(log.queue).rank(span));
    if let Some((log, span)) = &oldest
        && log.seal_before(span.offsets.end)?
    {
        topic.dedup[log.queue.index()].preserve_ids(span)?;
        return drop_before(&mut maintenance, log, span.offsets.end).map(|()| true);
    }
    // What is left is not readable yet, or the segment has grown.
    let unsynced = Vec::from_iter(topic.logs.iter().filter(|log| log.is_dirty()));
    unsynced.iter().try_for_each(|log| log.sync())?;
    Ok(oldest.is_some() || !unsynced.is_empty())
}

fn drop_before(maintenance: &mut Maintenance<'_>, log: &Log, end: Offset) -> Result<()> {
    let ledgers = maintenance.topic.groups.ledgers_for(log.queue);
    let (mut prepared, mut lost_to_any) = (Vec::new(), RangeSet::new());
    if ledgers.is_empty() {
        lost_to_any.extend(log.losses().gaps(WHOLE_LOG).gaps(&(log.first()..end)));
    }
    for ledger in ledgers.iter().filter(|ledger| ledger.status.floor() < end) {
        let Some(index) = ledger.status.prepare_drop(end)? else {
            // A commit needs the locks that are held here. The caller comes back after it.
            drop(prepared);
            return ledger.status.await_completions();
        };
        lost_to_any.extend(index.lost.iter().cloned());
        prepared.push(index);
    }
    let of_log = Loss::of(log.queue, &lost_to_any, end, LossCause::Dropped);
    let of_groups = prepared.iter().filter_map(PreparedDrop::loss);
    log.manifest.advance(end, of_groups.chain(of_log.map(|loss| (WHOLE_LOG, loss))).collect())?;
    prepared.into_iter().for_each(PreparedDrop::complete);

    let readers = Vec::from_iter(ledgers.iter().map(|ledger| ledger.status.clone()));
    maintenance.notify(&readers);
    delete_files(log, &readers)
}
