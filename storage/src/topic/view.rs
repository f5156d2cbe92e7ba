//! What can be read of a topic without changing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::format::{StoredTopic, TopicDir};
use crate::fs::Disk;
use crate::group::LedgerView;
use crate::log::{LogView, SegmentAges};
use crate::types::{Clock, Error, MISSING_QUEUE, Pinned, QueueId, Result, if_found};

pub(crate) struct TopicView {
    pub name: String,
    pub dir: TopicDir,
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub logs: Vec<Arc<LogView>>,
    /// What was wrong with its directory when it was opened.
    pub damage: Vec<Error>,
    ages: Vec<SegmentAges>,
    is_deleted: AtomicBool,
}

impl TopicView {
    pub(super) fn new(
        (name, dir, stored): (&str, TopicDir, &StoredTopic),
        disk: &Arc<dyn Disk>,
        clock: &Arc<dyn Clock>,
        logs: Vec<Arc<LogView>>,
    ) -> Arc<Self> {
        let missing = |&queue: &QueueId| Error::damaged(&dir.queue(queue), MISSING_QUEUE);
        let missing = stored.missing_queues.iter().map(missing);
        let damage = stored.settings_damage.clone().into_iter().chain(missing).collect();
        let ages = logs.iter().map(|log| SegmentAges::new(log, clock)).collect();
        let (name, disk, is_deleted) = (name.to_owned(), disk.clone(), false.into());
        Arc::new(Self { name, dir, disk, clock: clock.clone(), logs, damage, ages, is_deleted })
    }

    pub fn ages(&self, queue: QueueId) -> &SegmentAges {
        &self.ages[queue.index()]
    }

    pub fn ledger(&self, group: &str, queue: QueueId) -> LedgerView {
        LedgerView::new(&self.logs[queue.index()], self.dir.ledger(group, queue), group)
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted.load(Ordering::Relaxed)
    }

    pub(super) fn mark_deleted(&self) {
        self.is_deleted.store(true, Ordering::Relaxed);
    }

    pub fn check_open(&self) -> Result<()> {
        self.logs.first().map_or(Ok(()), |log| log.check_open())
    }

    /// Goes by the directory, which another process may own.
    pub fn check_group_is_stored(&self, group: &str) -> Result<()> {
        self.check_open()?;
        match if_found(self.disk.size(&self.dir.group(group)))? {
            Some(None) => Ok(()),
            _ => Err(self.no_such_group(group)),
        }
    }

    pub(super) fn no_such_group(&self, group: &str) -> Error {
        Error::GroupNotFound { topic: self.name.clone(), group: group.to_owned() }
    }

    /// Picks the message that keeps the oldest segment, and fills in its id.
    pub fn oldest_of(&self, candidates: impl IntoIterator<Item = Pinned>) -> Option<Pinned> {
        let ranked = candidates.into_iter().filter_map(|pinned| {
            let span = self.logs[pinned.queue.index()].span(pinned.offset)?;
            Some((self.ages(pinned.queue).rank(&span), pinned))
        });
        let (_, oldest) = ranked.min_by_key(|(rank, pinned)| (*rank, pinned.offset))?;
        let record = self.logs[oldest.queue.index()].get(oldest.offset).ok().flatten();
        Some(Pinned { id: record.map(|record| record.id()), ..oldest })
    }
}
