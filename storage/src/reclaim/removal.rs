//! Removing the oldest segments of a log, which all who read it have finished.
//!
//! To *evict* a segment is to remove it although its dedup ids still count.

use std::sync::Arc;

use crate::log::Log;
use crate::segment::Span;
use crate::status::StatusIndex;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Offset, Result, Timestamp, best_effort};

pub(super) struct Removal {
    pub log: Arc<Log>,
    readers: Vec<Arc<StatusIndex>>,
    /// The ends of the segments that are to go, in order.
    pub ends: Vec<Offset>,
}

impl Removal {
    /// Makes one that removes nothing yet from a queue. All groups must be open.
    pub fn of_messages(topic: &OwnedTopic, log: &Arc<Log>) -> Self {
        let ledgers = topic.groups.ledgers_for(log.queue);
        let readers = ledgers.iter().map(|ledger| ledger.status.clone()).collect();
        Self { log: log.clone(), readers, ends: Vec::new() }
    }

    /// Makes one that removes all finished segments from a log of dead letters.
    pub fn of_letters(index: Arc<StatusIndex>) -> Self {
        let removal = Self { log: index.log.clone(), readers: vec![index], ends: Vec::new() };
        Self { ends: removal.finished().map(|span| span.offsets.end).collect(), ..removal }
    }

    /// The segments that every reader has finished, oldest first.
    pub fn finished(&self) -> impl Iterator<Item = Span> {
        let floor = self.readers.iter().map(|index| index.floor()).min().unwrap_or_default();
        self.log.spans().take_while(move |span| span.offsets.end <= floor)
    }

    fn carry_out(self) -> Result<()> {
        // The last segment may be the tail, and have grown since.
        for &end in self.ends.iter().rev() {
            if self.log.seal_before(end)? {
                self.log.manifest.advance(end, Vec::new())?;
                return delete_files(&self.log, &self.readers);
            }
        }
        Ok(())
    }
}

pub(super) fn remove(maintenance: &mut Maintenance<'_>, mut removals: Vec<Removal>) -> Result<()> {
    removals.retain(|removal| !removal.ends.is_empty());
    let readers = Vec::from_iter(removals.iter().flat_map(|removal| removal.readers.clone()));
    let removed = maintenance.topic.context.pool.try_map(removals, Removal::carry_out);
    maintenance.notify(&readers);
    removed?;
    // An earlier failure may have left files behind.
    maintenance.topic.all_logs().iter().try_for_each(|log| log.manifest.delete_removed())
}

/// Deletes the files that a log has moved past.
pub(super) fn delete_files(log: &Log, readers: &[Arc<StatusIndex>]) -> Result<()> {
    // The status files go first, since the cap counts them as part of their segments.
    readers.iter().for_each(|index| best_effort(index.flush()));
    log.manifest.delete_removed()
}

/// The first segment of each queue if it is finished, oldest first.
fn oldest_finished(maintenance: &Maintenance<'_>) -> Result<Vec<(Timestamp, Removal)>> {
    let topic = maintenance.topic;
    if !topic.removes_finished() {
        return Ok(Vec::new());
    }
    maintenance.open_all_groups()?;
    let mut oldest = Vec::from_iter(topic.logs.iter().filter_map(|log| {
        let mut removal = Removal::of_messages(topic, log);
        let span = removal.finished().next()?;
        removal.ends.push(span.offsets.end);
        Some((topic.view.ages(log.queue).rank(&span), removal))
    }));
    oldest.sort_by_key(|(rank, _)| *rank);
    Ok(oldest)
}

/// Evicts the topic's oldest finished segment. Returns whether one went.
pub(super) fn evict_oldest(maintenance: &mut Maintenance<'_>) -> Result<bool> {
    for (_, removal) in oldest_finished(maintenance)? {
        let (log, first) = (removal.log.clone(), removal.log.first());
        remove(maintenance, vec![removal])?;
        if log.first() > first {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The topics that have a finished segment, starting with the one whose is oldest.
pub(super) fn by_oldest_finished(topics: &[Arc<OwnedTopic>]) -> Vec<&OwnedTopic> {
    let mut ranked = Vec::from_iter(topics.iter().filter_map(|topic| {
        let oldest = oldest_finished(&Maintenance::begin(topic).ok()?).ok()?;
        Some((oldest.first()?.0, &**topic))
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, topic)| topic).collect()
}
