//! An open topic: its directory, its logs and the groups in use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::context::Context;
use crate::group::Ledger;
use crate::log::Log;
use crate::name::{names_in, to_dir_name};
use crate::{Error, Result, TopicOptions};

const QUEUES_DIR: &str = "queues";
const GROUPS_DIR: &str = "groups";
/// Where a topic is built. No topic's name starts with a dot.
const STAGING_DIR: &str = ".new";

pub(crate) struct TopicState {
    pub name: String,
    pub logs: Vec<Arc<Log>>,
    context: Arc<Context>,
    dir: PathBuf,
    options: Mutex<TopicOptions>,
    /// A copy that appends can read without the lock.
    max_body_bytes: AtomicUsize,
    /// Each opened group's ledgers, by queue. They stay open as long as the store.
    groups: Mutex<BTreeMap<String, Vec<Arc<Ledger>>>>,
}

impl TopicState {
    /// Builds the topic's directory aside and renames it, so a crash leaves all of it or none.
    pub fn create(
        context: &Context,
        topics_dir: &Path,
        name: &str,
        options: TopicOptions,
    ) -> Result<()> {
        let (disk, staging) = (&*context.disk, topics_dir.join(STAGING_DIR));
        let queues_dir = staging.join(QUEUES_DIR);
        disk.remove(&staging)?;
        for dir in [&staging, &staging.join(GROUPS_DIR), &queues_dir] {
            disk.create_dir(dir)?;
        }
        for queue in 0..options.queues {
            disk.create_dir(&queues_dir.join(queue.to_string()))?;
        }
        disk.sync_dir(&queues_dir)?;
        options.save(disk, &staging)?;
        disk.rename_dir(&staging, &topics_dir.join(to_dir_name(name)))
    }

    pub fn open(context: &Arc<Context>, topics_dir: &Path, name: &str) -> Result<Arc<Self>> {
        let dir = topics_dir.join(to_dir_name(name));
        let options = TopicOptions::load(&*context.disk, &dir)?;
        let queue_dirs: Vec<PathBuf> =
            (0..options.queues).map(|queue| dir.join(QUEUES_DIR).join(queue.to_string())).collect();
        let logs = context
            .parallel
            .try_map(&queue_dirs, |dir| Log::open(context, dir, options.log_settings()))?;
        Ok(Arc::new(Self {
            name: name.to_owned(),
            logs,
            context: context.clone(),
            dir,
            options: Mutex::new(options),
            max_body_bytes: AtomicUsize::new(options.max_body_bytes),
            groups: Mutex::default(),
        }))
    }

    pub fn options(&self) -> TopicOptions {
        *self.options.lock()
    }

    #[inline]
    pub fn max_body_bytes(&self) -> usize {
        self.max_body_bytes.load(Ordering::Relaxed)
    }

    pub fn configure(&self, wanted: TopicOptions) -> Result<()> {
        let mut options = self.options.lock();
        if wanted.queues != options.queues {
            let (topic, actual, requested) = (self.name.clone(), options.queues, wanted.queues);
            return Err(Error::QueueCountFixed { topic, actual, requested });
        }
        if wanted != *options {
            wanted.save(&*self.context.disk, &self.dir)?;
            *options = wanted;
            self.max_body_bytes.store(wanted.max_body_bytes, Ordering::Relaxed);
            self.logs.iter().for_each(|log| log.configure(wanted.log_settings()));
        }
        Ok(())
    }

    pub fn group_names(&self) -> Result<Vec<String>> {
        names_in(&*self.context.disk, &self.dir.join(GROUPS_DIR))
    }

    /// Each queue's log, and the directory of the group's ledger for it.
    pub fn ledger_dirs(&self, group: &str) -> Vec<(&Arc<Log>, PathBuf)> {
        let dir = self.group_dir(group);
        self.logs
            .iter()
            .enumerate()
            .map(|(queue, log)| (log, dir.join(queue.to_string())))
            .collect()
    }

    fn group_dir(&self, group: &str) -> PathBuf {
        self.dir.join(GROUPS_DIR).join(to_dir_name(group))
    }

    /// Opens the group, creating it if need be. The group's claim keeps calls for it apart.
    pub fn open_group(&self, group: &str) -> Result<Vec<Arc<Ledger>>> {
        let open = self.groups.lock().get(group).cloned();
        if let Some(ledgers) = open {
            return ledgers
                .iter()
                .try_for_each(|ledger| ledger.complete_burials())
                .map(|()| ledgers);
        }
        let (disk, group_dir, queues) =
            (&self.context.disk, self.group_dir(group), self.ledger_dirs(group));
        disk.create_dir(&group_dir)?;
        queues.iter().try_for_each(|(_, dir)| disk.create_dir(dir))?;
        disk.sync_dir(&group_dir)?;
        disk.sync_dir(&self.dir.join(GROUPS_DIR))?;
        let ledgers = self
            .context
            .parallel
            .try_map(&queues, |(log, dir)| Ledger::open(log, dir).map(Arc::new))?;
        self.groups.lock().insert(group.to_owned(), ledgers.clone());
        Ok(ledgers)
    }

    pub fn ledgers(&self) -> Vec<Arc<Ledger>> {
        self.groups.lock().values().flatten().cloned().collect()
    }
}
