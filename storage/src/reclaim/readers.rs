//! A log, with all who have a say in what it must keep.

use std::ops::Range;
use std::sync::Arc;

use crate::dedup::DedupFilter;
use crate::log::Log;
use crate::segment::Span;
use crate::status::{Shrinking, StatusIndex};
use crate::topic::OwnedTopic;
use crate::types::{Offset, Result, best_effort};

#[derive(Clone)]
pub(super) struct Readers {
    pub log: Arc<Log>,
    pub indexes: Vec<Arc<StatusIndex>>,
    /// Dead letters have none.
    dedup: Option<Arc<DedupFilter>>,
    /// The messages before this stay although no group waits for them.
    history_end: Offset,
}

impl Readers {
    /// All the topic's groups must be open.
    pub fn of_messages(topic: &OwnedTopic, log: &Arc<Log>) -> Self {
        let ledgers = topic.groups.ledgers_for(log.queue);
        let starts = ledgers.iter().map(|ledger| ledger.start).filter(|_| topic.removes_finished());
        Self {
            log: log.clone(),
            indexes: ledgers.iter().map(|ledger| ledger.status.clone()).collect(),
            dedup: Some(topic.dedup[log.queue.index()].clone()),
            history_end: starts.min().unwrap_or(Offset::ALL.end),
        }
    }

    /// Returns one for each log of dead letters that is open.
    pub fn of_letters(topic: &OwnedTopic) -> Vec<Self> {
        let indexes = topic.groups.ledgers().into_iter().filter_map(|it| it.letters.if_open());
        let of = |index: Arc<StatusIndex>| Self {
            log: index.log.clone(),
            indexes: vec![index],
            dedup: None,
            history_end: Offset(0),
        };
        indexes.map(of).collect()
    }

    /// Those of these offsets that lie before every group's start, or in a topic that keeps all.
    pub fn history_in(&self, offsets: &Range<Offset>) -> Range<Offset> {
        offsets.start.max(self.log.first())..offsets.end.min(self.history_end)
    }

    /// Every reader has finished a message just before this, or a later one.
    pub fn frontier(&self) -> Offset {
        self.indexes.iter().map(|index| index.frontier()).min().unwrap_or_default()
    }

    /// How many messages of a segment each reader has not finished.
    pub fn unfinished_in(&self, span: &Span) -> Result<Vec<u64>> {
        self.indexes.iter().map(|index| index.unfinished_in(&span.offsets)).collect()
    }

    /// Reads whether every reader has finished all of these messages.
    pub fn have_finished(&self, offsets: &Range<Offset>) -> Result<bool> {
        let counts = self.indexes.iter().map(|index| Ok(index.count(offsets.clone())?.unfinished));
        Ok(counts.sum::<Result<u64>>()? == 0)
    }

    pub fn begin_shrinking(&self, offsets: &Range<Offset>) -> Result<Vec<Shrinking<'_>>> {
        self.indexes.iter().map(|index| index.begin_shrinking(offsets.clone())).collect()
    }

    /// Makes the dedup ids of these sealed segments durable without their records.
    pub fn preserve_ids(&self, offsets: Range<Offset>) -> Result<()> {
        let Some(dedup) = &self.dedup else { return Ok(()) };
        self.log.spans_in(offsets).try_for_each(|span| dedup.preserve_ids(&span))
    }

    /// Deletes the files that the log has moved past.
    pub fn delete_files(&self) -> Result<()> {
        // The status files go first, since the cap counts them as part of their segments.
        self.indexes.iter().for_each(|index| best_effort(index.flush()));
        self.log.manifest.delete_removed()
    }
}
