//! Removing the oldest segments of a log, which all who read it have finished.

use std::sync::Arc;

use crate::dedup::DedupFilter;
use crate::log::Log;
use crate::segment::Span;
use crate::status::StatusIndex;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Offset, Result, best_effort};

pub(super) struct Removal {
    pub log: Arc<Log>,
    readers: Vec<Arc<StatusIndex>>,
    /// Dead letters have none.
    dedup: Option<Arc<DedupFilter>>,
    /// The ends of the segments that are to go, in order.
    pub ends: Vec<Offset>,
}

impl Removal {
    /// Makes one that removes nothing yet from a queue. All groups must be open.
    pub fn of_messages(topic: &OwnedTopic, log: &Arc<Log>) -> Self {
        let ledgers = topic.groups.ledgers_for(log.queue);
        let readers = ledgers.iter().map(|ledger| ledger.status.clone()).collect();
        let dedup = Some(topic.dedup[log.queue.index()].clone());
        Self { log: log.clone(), readers, dedup, ends: Vec::new() }
    }

    /// Makes one that removes all finished segments from a log of dead letters.
    pub fn of_letters(index: Arc<StatusIndex>) -> Self {
        let log = index.log.clone();
        let removal = Self { log, readers: vec![index], dedup: None, ends: Vec::new() };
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
                if let Some(dedup) = &self.dedup {
                    let mut spans = self.log.spans().take_while(|span| span.offsets.end <= end);
                    spans.try_for_each(|span| dedup.preserve_ids(&span))?;
                }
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
