//! Where a topic keeps what.
//!
//! A topic, and a group that does not start at the oldest message, is built under a staging name
//! and renamed, and is renamed again before it is emptied. So a crash leaves all of it or none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::dir_name::{from_dir_name, names_in, to_dir_name};
use super::marker::Format;
use super::settings;
use crate::fs::{Disk, TRASH_DIR, parent};
use crate::types::{Error, QueueId, Result, TopicOptions, best_effort, if_found};

/// This starts the name of a directory that has only the groups of a topic that is yet to be created.
const AWAITED: char = '~';
/// A topic or a group is built under this name. No name of either starts with a dot.
pub(crate) const STAGING_DIR: &str = ".new";
/// A group keeps its dead letters from one queue in this directory of its ledger.
pub(crate) const DEAD_DIR: &str = "dead";

#[derive(Clone)]
pub(crate) struct TopicDir(pub PathBuf);

pub(crate) struct StoredTopic {
    pub options: TopicOptions,
    /// If the settings are damaged or missing, the options are a guess that breaks no promise.
    pub settings_damage: Option<Error>,
    pub missing_queues: Vec<QueueId>,
}

impl TopicDir {
    pub fn new(topics_dir: &Path, name: &str) -> Self {
        Self(topics_dir.join(to_dir_name(name)))
    }

    /// The topic's groups are here until it exists. Creating it takes them along in one rename.
    fn awaited(&self) -> Self {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        Self(self.0.with_file_name(format!("{AWAITED}{name}")))
    }

    /// Durably gives a group to a topic that does not exist yet.
    pub fn await_with(&self, disk: &dyn Disk, group: &str) -> Result<()> {
        disk.create_dirs(&self.awaited().group(group))
    }

    /// Returns the topics in `topics_dir` that do not exist yet, with their groups.
    pub fn all_awaited(disk: &dyn Disk, topics_dir: &Path) -> Result<Vec<(String, Vec<String>)>> {
        let entries = disk.list(topics_dir)?;
        let names = entries.iter().filter_map(|entry| from_dir_name(entry.strip_prefix(AWAITED)?));
        let groups_of = |name: &str| Self::new(topics_dir, name).awaited().group_names(disk);
        names.map(|name| groups_of(&name).map(|groups| (name, groups))).collect()
    }

    pub fn settings(&self) -> PathBuf {
        self.0.join("settings")
    }

    pub fn finish_times(&self) -> PathBuf {
        self.0.join("finished")
    }

    fn queues(&self) -> PathBuf {
        self.0.join("queues")
    }

    pub fn queue(&self, queue: QueueId) -> PathBuf {
        self.queues().join(queue.to_string())
    }

    pub fn groups(&self) -> PathBuf {
        self.0.join("groups")
    }

    pub fn group(&self, group: &str) -> PathBuf {
        self.groups().join(to_dir_name(group))
    }

    pub fn ledger(&self, group: &str, queue: QueueId) -> PathBuf {
        self.group(group).join(queue.to_string())
    }

    pub fn group_names(&self, disk: &dyn Disk) -> Result<Vec<String>> {
        names_in(disk, &self.groups())
    }

    pub fn create(&self, disk: &dyn Disk, options: TopicOptions, format: Format) -> Result<()> {
        let mut staging = self.awaited();
        if if_found(disk.size(&staging.0))?.is_some() {
            // An earlier try may have left another number of queues.
            disk.remove(&staging.queues())?;
        } else {
            staging = Self(parent(&self.0).join(STAGING_DIR));
            disk.remove(&staging.0)?;
        }
        for dir in [&staging.0, &staging.groups(), &staging.queues()] {
            disk.create_dir(dir)?;
        }
        options.queue_ids().try_for_each(|queue| disk.create_dir(&staging.queue(queue)))?;
        disk.sync_dir(&staging.queues())?;
        staging.save_settings(disk, options, format)?;
        disk.rename_dir(&staging.0, &self.0)
    }

    pub fn discard(&self, disk: &dyn Disk) -> Result<()> {
        // A backup, or release 0.1, can leave waiting groups beside the topic. They go first, or
        // the next topic of this name would get them.
        let awaited = self.awaited();
        if if_found(disk.size(&awaited.0))?.is_some() {
            disk.discard_dir(&awaited.0)?;
        }
        disk.discard_dir(&self.0)
    }

    pub fn save_settings(
        &self,
        disk: &dyn Disk,
        options: TopicOptions,
        format: Format,
    ) -> Result<()> {
        disk.replace_file(&self.settings(), &settings::encode(options, format))
    }

    /// Returns `None` if there is no topic here.
    pub fn describe(&self, disk: &dyn Disk) -> Result<Option<StoredTopic>> {
        let entries = if_found(disk.list(&self.queues()))?.unwrap_or_default();
        let numbers = entries.iter().filter_map(|entry| entry.parse::<u32>().ok());
        let queues = BTreeSet::from_iter(numbers.filter(|&queue| queue < TopicOptions::MAX_QUEUES));
        let count = queues.last().map_or(1, |last| last + 1);
        let guess =
            TopicOptions::new().queues(count).keep_for(TopicOptions::FOREVER).keep_bytes(u64::MAX);
        let path = self.settings();
        let loaded = disk.read_file(&path).and_then(|bytes| settings::decode(&bytes, &path));
        let (options, settings_damage) = match if_found(loaded) {
            Ok(Some(options)) => (options, None),
            Ok(None) if queues.is_empty() => return Ok(None),
            Ok(None) => (guess, Some(Error::damaged(&path, "it is missing"))),
            Err(damage @ Error::Damaged { .. }) => (guess, Some(damage)),
            Err(error) => return Err(error),
        };
        let missing_queues =
            Vec::from_iter(options.queue_ids().filter(|id| !queues.contains(&id.0)));
        // If another process owns the store, the topic may have been deleted since the listing.
        let is_whole = settings_damage.is_none() && missing_queues.is_empty();
        let is_there = is_whole || if_found(disk.size(&self.0))?.is_some();
        Ok(is_there.then_some(StoredTopic { options, settings_damage, missing_queues }))
    }
}

/// Removes what a crash has left of a topic or group in `dir` that was being built or deleted.
pub(crate) fn remove_staging(disk: &dyn Disk, dir: &Path) {
    best_effort(disk.remove(&dir.join(STAGING_DIR)));
    best_effort(disk.remove(&dir.join(TRASH_DIR)));
}
