//! Moving a group to another position: closing it, restarting its indexes, and opening it again.

use super::maintenance::Maintenance;
use super::owned::OwnedTopic;
use crate::group::IfCopied;
use crate::status::{StatusIndex, durable_offset_of, restart_at};
use crate::types::{Error, Position, Result, SyncMode, best_effort};

/// The caller holds the group's claim.
pub(crate) fn seek_group(maintenance: &Maintenance<'_>, group: &str, to: Position) -> Result<()> {
    let OwnedTopic { view, context, groups, .. } = maintenance.topic;
    let ledgers = maintenance.open_group(group)?;
    let moves = context.pool.try_map(ledgers.to_vec(), move |ledger| {
        let start = durable_offset_of(to, &ledger.status.log)?;
        // A dead message with no copy would vanish below the floor.
        ledger.uncopied.copy(start, SyncMode::Deferred).map(|()| (ledger, start))
    })?;
    // They are held until the group is open again, or a sender could take their room meanwhile.
    let letters = Vec::from_iter(ledgers.iter().filter_map(|ledger| ledger.letters.if_open()));
    groups.insert(group, None);
    let (dir, reserve) = (view.dir.clone(), context.reserve.clone());
    let restarted = context.pool.try_map(moves, move |(ledger, start)| {
        let StatusIndex { log, group, .. } = &*ledger.status;
        ledger.close_keeping_room(&Error::Closed { what: "group" })?;
        restart_at(log, &dir.ledger(group, log.queue), start, &reserve)
    });
    let moved = restarted.and_then(|_| maintenance.open_ledgers(group, IfCopied::RemoveLetter));
    if moved.is_err() {
        // It opens as after a crash, since the cap counts the letters of open groups only.
        best_effort(maintenance.open_group(group).map(drop));
    }
    letters.iter().for_each(|letters| letters.log.manifest.release());
    maintenance.announce_change();
    moved.map(drop)
}
