//! Removing a queue's oldest messages whether or not they are finished: for `WhenFull::DropOldest`,
//! and for a user who truncates it.
//!
//! Every group's index is locked while its unfinished messages are counted, and all the counts go
//! into the log's one record of losses. So the drop and its counts commit in one rename, and no
//! group can finish a message between being counted and that.

use std::ops::Range;
use std::sync::Arc;

use super::readers::Readers;
use crate::commit::{Durable, SyncKind};
use crate::format::WHOLE_LOG;
use crate::log::Log;
use crate::segment::Span;
use crate::space::RoomDemand;
use crate::status::PreparedDrop;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Error, Loss, LossCause, Offset, Result, SyncMode, union_of};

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
        let (readers, end) = (Readers::of_messages(topic, log), span.offsets.end);
        let cut = Cut { first: end, kept_from: end, cause: LossCause::Dropped };
        let unhandled = unhandled_in(topic, log, span)?;
        return drop_before(&mut maintenance, &readers, cut, unhandled).map(|_| true);
    }
    // What is left is not readable yet, or the segment has grown.
    let unsynced = Vec::from_iter(topic.logs.iter().filter(|log| log.is_dirty()));
    unsynced.iter().try_for_each(|log| log.sync())?;
    Ok(oldest.is_some() || !unsynced.is_empty())
}

/// The messages of a segment that lie before every group's start. The topic loses these too.
fn unhandled_in(topic: &OwnedTopic, log: &Log, span: &Span) -> Result<Vec<Range<Offset>>> {
    let start = topic.groups.ledgers_for(log.queue).iter().map(|ledger| ledger.start).min();
    let (first, end) = (log.first(), start.unwrap_or(Offset::ALL.end));
    if end <= first {
        return Ok(Vec::new());
    }
    let gaps = log.gaps(WHOLE_LOG);
    let kept = union_of(span.kept()?.iter().map(|run| run.start.max(first)..run.end.min(end)));
    Ok(kept.iter().flat_map(|run| gaps.gaps(run)).collect())
}

/// Has a queue start at `first`, which may lie within a segment.
pub(crate) fn truncate(
    maintenance: &mut Maintenance<'_>,
    log: &Arc<Log>,
    first: Offset,
) -> Result<()> {
    let (topic, committer) = (maintenance.topic, &maintenance.topic.context.committer);
    if first > log.end() {
        return Err(Error::OffsetNotFound { offset: first });
    }
    let Some(last) = log.span_before(first).filter(|_| first > log.first()) else { return Ok(()) };
    // In format 1 a log starts only where a segment does.
    committer.require_format_2()?;
    maintenance.open_all_groups()?;
    for ledger in topic.groups.ledgers_for(log.queue) {
        match ledger.copy_uncopied(first, SyncMode::Deferred) {
            // A truncation must make room in any case, so those dead messages are lost.
            Err(error) if error.is_lack_of_room() => {}
            copied => copied?,
        }
    }
    let kept_from = if log.seal_before(first)? {
        first
    } else {
        // Recovery looks for the log's start among the segments that have their lasting names.
        log.sync_to(first)?;
        log.seal_before(last.offsets.start)?;
        committer.sync_own(&**log, SyncKind::Flush)?;
        last.offsets.start
    };
    let readers = Readers::of_messages(topic, log);
    let cut = Cut { first, kept_from, cause: LossCause::Truncated };
    while !drop_before(maintenance, &readers, cut, Vec::new())? {}
    maintenance.announce_change();
    Ok(())
}

#[derive(Clone, Copy)]
struct Cut {
    first: Offset,
    /// The segments before this go, and have been sealed.
    kept_from: Offset,
    cause: LossCause,
}

/// Returns false, with nothing dropped, if it had to wait for a transaction instead.
fn drop_before(
    maintenance: &mut Maintenance<'_>,
    readers: &Readers,
    Cut { first, kept_from, cause }: Cut,
    mut lost_to_any: Vec<Range<Offset>>,
) -> Result<bool> {
    let (log, mut prepared) = (&readers.log, Vec::new());
    readers.preserve_ids(log.first()..first)?;
    for index in readers.indexes.iter().filter(|index| index.floor() < first) {
        let Some(locked) = index.prepare_drop(first, cause)? else {
            // A commit needs the locks that are held here.
            drop(prepared);
            return index.await_completions().map(|()| false);
        };
        lost_to_any.extend(locked.lost.iter().cloned());
        prepared.push(locked);
    }
    let of_log = Loss::of(log.queue, &union_of(lost_to_any), first, cause);
    let of_groups = prepared.iter().filter_map(PreparedDrop::loss);
    let losses = of_groups.chain(of_log.map(|loss| (WHOLE_LOG, loss))).collect();
    log.manifest.advance(first, kept_from, losses)?;
    prepared.into_iter().for_each(PreparedDrop::complete);

    maintenance.notify(&readers.indexes);
    readers.delete_files().map(|()| true)
}
