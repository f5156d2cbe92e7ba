//! One topic's part in the rounds of a backup.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ledger::LedgerCopy;
use super::log::LogCopy;
use super::round::Round;
use crate::engine::StoreDir;
use crate::format::{Format, PartName, StoredTopic, TopicDir};
use crate::fs::Disk;
use crate::types::{QueueId, Result, TopicOptions, if_found, until_steady};

pub(super) struct TopicCopy {
    name: String,
    from: TopicDir,
    to: TopicDir,
    /// The copy keeps its topics in this directory.
    topics: PathBuf,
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
    /// Starts a copy among the `topics`, in place of any other.
    pub fn new(store: &StoreDir, name: &str, topics: &Path, topic: &StoredTopic) -> Result<Self> {
        let (disk, from, to) = (&*store.disk, store.topic(name), TopicDir::new(topics, name));
        let missing_queues = topic.missing_queues.clone();
        disk.remove(&to.0)?;
        disk.create_dirs(&to.groups())?;
        for queue in topic.options.queue_ids().filter(|queue| !missing_queues.contains(queue)) {
            disk.create_dirs(&to.queue(queue))?;
        }
        let logs = topic.options.queue_ids().map(|queue| LogCopy::new(to.queue(queue))).collect();
        let (settings, groups, has_progress, was_outrun) = Default::default();
        let (name, topics) = (name.to_owned(), topics.to_owned());
        Ok(Self {
            name,
            from,
            to,
            topics,
            settings,
            logs,
            missing_queues,
            groups,
            has_progress,
            was_outrun,
        })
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
    pub fn copy_progress(&mut self, round: &mut Round, stored: &StoredTopic) -> Result<bool> {
        let store = &round.journal.store;
        self.settings = stored.settings_damage.is_none().then_some(stored.options);
        let names = self.from.group_names(&*store.disk)?;
        if self.has_progress && names.iter().eq(self.groups.keys()) {
            return Ok(false);
        }
        self.set_groups(store, names)?;
        for (copy, queue) in self.logs.iter_mut().zip((0..).map(QueueId)) {
            // A checkpoint leans on the log's start, and a drop finishes messages by its loss alone.
            // So every ledger must be from a time when the log had this start and these losses.
            until_steady(&self.from.queue(queue), || {
                let log = round.journal.log(&PartName::of_queue(&self.name, queue))?;
                copy.start_as(&log)?;
                for ledgers in self.groups.values_mut() {
                    ledgers[queue.index()].update(&log, round)?;
                }
                Ok(copy.starts_as(&*log.snapshot_again()?))
            })?;
            round.follow()?;
        }
        self.has_progress = true;
        Ok(true)
    }

    /// Gives its groups what the round's transactions have finished. Returns false if it cannot.
    pub fn catch_up_progress(&mut self, round: &mut Round) -> Result<bool> {
        for ledger in self.groups.values_mut().flatten() {
            if !ledger.catch_up(round)? {
                self.was_outrun = true;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns false if a message that the copied progress needs is gone.
    pub fn copy_messages(&mut self, round: &Round) -> Result<bool> {
        let (store, mut is_whole) = (&round.journal.store, true);
        for (copy, queue) in self.logs.iter_mut().zip((0..).map(QueueId)) {
            if !self.missing_queues.contains(&queue) {
                let floors = self.groups.values().map(|ledgers| ledgers[queue.index()].floor());
                let name = PartName::of_queue(&self.name, queue);
                let log = round.journal.log_as_of_now(&name, copy.seen)?;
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
        }
        self.groups.values().flatten().try_for_each(|ledger| ledger.finish(disk))?;
        self.settings.map_or(Ok(()), |settings| self.to.save_settings(disk, settings, format))
    }

    fn set_groups(&mut self, store: &StoreDir, names: Vec<String>) -> Result<()> {
        let (disk, to, mut known) = (&*store.disk, &self.to, std::mem::take(&mut self.groups));
        for name in names {
            disk.create_dir(&to.group(&name))?;
            let ledger = |queue| {
                let name =
                    PartName { group: (*name).into(), ..PartName::of_queue(&self.name, queue) };
                LedgerCopy::new(name, &store.topics(), &self.topics)
            };
            let queues = (0..).map(QueueId).take(self.logs.len());
            let ledgers = known.remove(&name).unwrap_or_else(|| queues.map(ledger).collect());
            self.groups.insert(name, ledgers);
        }
        known.keys().try_for_each(|deleted| disk.remove(&to.group(deleted)))
    }
}
