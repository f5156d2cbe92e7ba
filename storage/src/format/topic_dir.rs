//! Where a topic keeps what.
//!
//! A topic, and a group that does not start at the oldest message, is built under a staging name
//! and then renamed. Either is renamed again before it is emptied. So a crash leaves all of it or
//! none.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::dir_name::{from_dir_name, names_in, to_dir_name};
use super::settings::{load_settings, save_settings};
use crate::fs::{Disk, TRASH_DIR, parent};
use crate::types::{Error, QUEUES, QueueId, Result, TopicOptions, best_effort, if_found};

/// Starts the name of a directory that has only the groups of a topic that is yet to be created.
const AWAITED: char = '~';

/// Where a topic or a group is built. No name of either starts with a dot.
pub(crate) const STAGING_DIR: &str = ".new";

/// A group keeps its dead letters from one queue in this directory of its ledger.
pub(crate) const DEAD_DIR: &str = "dead";

#[derive(Clone)]
pub(crate) struct TopicDir(pub PathBuf);

/// What a topic's directory says of it.
pub(crate) struct StoredTopic {
    pub options: TopicOptions,
    /// Why the options are a guess, if they are.
    pub settings_damage: Option<Error>,
    pub missing_queues: Vec<QueueId>,
}

impl TopicDir {
    pub fn new(topics_dir: &Path, name: &str) -> Self {
        Self(topics_dir.join(to_dir_name(name)))
    }

    /// Where the topic's groups are until it exists. Creating it takes them along in one rename.
    fn awaited(&self) -> Self {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        Self(self.0.with_file_name(format!("{AWAITED}{name}")))
    }

    /// Durably gives a group to a topic that does not exist yet.
    pub fn await_with(&self, disk: &dyn Disk, group: &str) -> Result<()> {
        disk.create_dirs(&self.awaited().group(group))
    }

    /// The topics in `topics_dir` that do not exist yet, with their groups.
    pub fn all_awaited(disk: &dyn Disk, topics_dir: &Path) -> Result<Vec<(String, Vec<String>)>> {
        let entries = disk.list(topics_dir)?;
        let names = entries.iter().filter_map(|entry| from_dir_name(entry.strip_prefix(AWAITED)?));
        let with_groups = |name: String| {
            Self::new(topics_dir, &name).awaited().group_names(disk).map(|groups| (name, groups))
        };
        names.map(with_groups).collect()
    }

    pub fn settings(&self) -> PathBuf {
        self.0.join("settings")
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

    pub fn create(&self, disk: &dyn Disk, options: TopicOptions) -> Result<()> {
        let mut staging = self.awaited();
        if if_found(disk.size(&staging.0))?.is_some() {
            // An earlier try may have left another number of them.
            disk.remove(&staging.queues())?;
        } else {
            staging = Self(parent(&self.0).join(STAGING_DIR));
            disk.remove(&staging.0)?;
        }
        let queues = options.queue_ids().map(|queue| staging.queue(queue));
        for dir in [staging.0.clone(), staging.groups(), staging.queues()].into_iter().chain(queues)
        {
            disk.create_dir(&dir)?;
        }
        disk.sync_dir(&staging.queues())?;
        staging.save_settings(disk, options)?;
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

    pub fn save_settings(&self, disk: &dyn Disk, options: TopicOptions) -> Result<()> {
        save_settings(disk, &self.settings(), options)
    }

    /// `None` if there is no topic here.
    pub fn describe(&self, disk: &dyn Disk) -> Result<Option<StoredTopic>> {
        let entries = if_found(disk.list(&self.queues()))?.unwrap_or_default();
        let number = |entry: &String| {
            entry.parse::<u32>().ok().filter(|&queue| (queue as usize) < *QUEUES.end())
        };
        let mut queues: Vec<u32> = entries.iter().filter_map(number).collect();
        queues.sort_unstable();
        let path = self.settings();
        let (options, settings_damage) = match (if_found(load_settings(disk, &path)), queues.last())
        {
            (Ok(Some(options)), _) => (options, None),
            (Ok(None), None) => return Ok(None),
            (Ok(None), Some(&last)) => {
                (cautious(last + 1), Some(Error::damaged(&path, "it is missing")))
            }
            (Err(damage @ Error::Damaged { .. }), last) => {
                (cautious(last.map_or(1, |last| last + 1)), Some(damage))
            }
            (Err(error), _) => return Err(error),
        };
        let missing_queues: Vec<QueueId> =
            options.queue_ids().filter(|queue| queues.binary_search(&queue.0).is_err()).collect();
        // Beside its owner, it may have been deleted since the listing.
        let is_whole = settings_damage.is_none() && missing_queues.is_empty();
        let is_there = is_whole || if_found(disk.size(&self.0))?.is_some();
        Ok(is_there.then_some(StoredTopic { options, settings_damage, missing_queues }))
    }
}

/// Settings that break no promise, whatever the real ones were.
fn cautious(queues: u32) -> TopicOptions {
    TopicOptions::new().queues(queues).keep_for(Duration::MAX).keep_bytes(u64::MAX)
}

/// Removes what a crash has left of a topic or group in `dir` that was being built or deleted.
pub(crate) fn remove_staging(disk: &dyn Disk, dir: &Path) {
    [STAGING_DIR, TRASH_DIR].iter().for_each(|name| best_effort(disk.remove(&dir.join(name))));
}
