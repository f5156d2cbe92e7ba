//! One topic's part in the rounds of a backup.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ledger::LedgerCopy;
use super::log::LogCopy;
use crate::engine::StoreDir;
use crate::format::{Format, StoredTopic, TopicDir};
use crate::fs::Disk;
use crate::log::LogView;
use crate::types::{LogKind, QueueId, Result, TopicOptions, if_found, until_steady};

pub(super) struct TopicCopy {
    from: TopicDir,
    to: TopicDir,
    /// They are left out if they are damaged, since a guess must not pass for the real settings.
    settings: Option<TopicOptions>,
    logs: Vec<LogCopy>,
    /// These get no directory, so that the copy has the same damage.
    missing_queues: Vec<QueueId>,
    /// Each group's ledgers, by queue.
    groups: BTreeMap<String, Vec<LedgerCopy>>,
    has_progress: bool,
    was_outrun: bool,
}

impl TopicCopy {
    /// Starts a copy in `to`, in place of any other.
    pub fn new(disk: &dyn Disk, from: TopicDir, to: TopicDir, topic: &StoredTopic) -> Result<Self> {
        let missing_queues = topic.missing_queues.clone();
        disk.remove(&to.0)?;
        disk.create_dirs(&to.groups())?;
        for queue in topic.options.queue_ids().filter(|queue| !missing_queues.contains(queue)) {
            disk.create_dirs(&to.queue(queue))?;
        }
        let logs = topic.options.queue_ids().map(|queue| LogCopy::new(to.queue(queue))).collect();
        let (settings, groups, has_progress, was_outrun) = Default::default();
        Ok(Self { from, to, settings, logs, missing_queues, groups, has_progress, was_outrun })
    }

    /// Returns false if another topic has taken its name, or its queues have changed in some other way.
    pub fn has_queues_of(&self, stored: &StoredTopic) -> bool {
        self.logs.len() == stored.options.queues as usize
            && self.missing_queues == stored.missing_queues
    }

    /// Whether any round has found a message gone that it needed.
    pub fn was_outrun(&self) -> bool {
        self.was_outrun
    }

    pub fn outdate_progress(&mut self) {
        self.has_progress = false;
    }

    /// Copies its groups' progress and returns true, unless this round has done so for just these.
    pub fn copy_progress(&mut self, store: &StoreDir, stored: &StoredTopic) -> Result<bool> {
        self.settings = stored.settings_damage.is_none().then_some(stored.options);
        let names = self.from.group_names(&*store.disk)?;
        if self.has_progress && names.iter().eq(self.groups.keys()) {
            return Ok(false);
        }
        self.set_groups(&*store.disk, names)?;
        for (copy, queue) in self.logs.iter_mut().zip((0..).map(QueueId)) {
            // A checkpoint leans on the log's start, and a drop finishes messages by its loss alone.
            // So every ledger must be from a time when the log had this start and these losses.
            until_steady(&self.from.queue(queue), || {
                let log = snapshot(store, &self.from, queue)?;
                copy.start_as(&log)?;
                for ledgers in self.groups.values_mut() {
                    ledgers[queue.index()].update(&log, store)?;
                }
                Ok(copy.starts_as(&*log.snapshot_again()?))
            })?;
        }
        self.has_progress = true;
        Ok(true)
    }

    /// Returns false if a message that the copied progress needs is gone.
    pub fn copy_messages(&mut self, store: &StoreDir) -> Result<bool> {
        let mut is_whole = true;
        for (copy, queue) in self.logs.iter_mut().zip((0..).map(QueueId)) {
            if !self.missing_queues.contains(&queue) {
                let floors = self.groups.values().map(|ledgers| ledgers[queue.index()].floor);
                let log = snapshot(store, &self.from, queue)?;
                is_whole &= copy.catch_up(&log, store, floors.min().unwrap_or_default())?;
            }
        }
        self.was_outrun |= !is_whole;
        Ok(is_whole && if_found(store.disk.size(&self.from.0))?.is_some())
    }

    /// Writes what no round has to.
    pub fn finish(&self, disk: &dyn Disk, format: Format) -> Result<()> {
        for (copy, queue) in self.logs.iter().zip((0..).map(QueueId)) {
            if !self.missing_queues.contains(&queue) {
                copy.finish(disk, &self.from.queue(queue), queue)?;
            }
            for ledgers in self.groups.values() {
                ledgers[queue.index()].finish(disk, queue)?;
            }
        }
        self.settings.map_or(Ok(()), |settings| self.to.save_settings(disk, settings, format))
    }

    fn set_groups(&mut self, disk: &dyn Disk, names: Vec<String>) -> Result<()> {
        let (from, to, mut known) = (&self.from, &self.to, std::mem::take(&mut self.groups));
        for name in names {
            disk.create_dir(&to.group(&name))?;
            let ledger =
                |queue| LedgerCopy::new(from.ledger(&name, queue), to.ledger(&name, queue));
            let queues = (0..).map(QueueId).take(self.logs.len());
            let ledgers = known.remove(&name).unwrap_or_else(|| queues.map(ledger).collect());
            self.groups.insert(name, ledgers);
        }
        known.keys().try_for_each(|deleted| disk.remove(&to.group(deleted)))
    }
}

fn snapshot(store: &StoreDir, topic: &TopicDir, queue: QueueId) -> Result<Arc<LogView>> {
    LogView::snapshot(&store.disk, &topic.queue(queue), queue, LogKind::Messages)
}
