//! The open topics of a store.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::directory::TOPICS_DIR;
use crate::context::Context;
use crate::disk::TRASH_DIR;
use crate::error::best_effort;
use crate::name::names_in;
use crate::space::Need;
use crate::topic::{GivingWay, STAGING_DIR, TopicDir, TopicState};
use crate::wait::Waiters;
use crate::{Error, Result, TopicOptions};

pub(super) struct Catalog {
    pub context: Arc<Context>,
    dir: PathBuf,
    /// Held while a topic is created or deleted, which must not hold up the use of the others.
    changing: Mutex<()>,
    pub topics: Mutex<Topics>,
    giving_way: GivingWay,
}

#[derive(Default)]
pub(super) struct Topics {
    pub by_name: BTreeMap<String, Arc<TopicState>>,
    pub watchers: Waiters,
    pub close_watchers: Waiters,
    pub closed: bool,
}

impl Catalog {
    pub fn open(context: Context, store: &Path) -> Result<Self> {
        let (context, dir) = (Arc::new(context), store.join(TOPICS_DIR));
        let (changing, topics, giving_way) = Default::default();
        let catalog = Self { context, dir, changing, topics, giving_way };
        let disk = &*catalog.context.disk;
        if !catalog.context.read_only {
            [STAGING_DIR, TRASH_DIR]
                .iter()
                .for_each(|leftover| best_effort(disk.remove(&catalog.dir.join(leftover))));
        }
        names_in(disk, &catalog.dir)?.iter().try_for_each(|name| catalog.load(name).map(drop))?;
        Ok(catalog)
    }

    fn load(&self, name: &str) -> Result<Option<Arc<TopicState>>> {
        let topic = TopicState::open(&self.context, TopicDir::new(&self.dir, name), name)?;
        self.topics.lock().by_name.extend(topic.clone().map(|topic| (name.to_owned(), topic)));
        Ok(topic)
    }

    pub fn if_open(&self) -> Result<MutexGuard<'_, Topics>> {
        Some(self.topics.lock()).filter(|topics| !topics.closed).ok_or(Error::STORE_CLOSED)
    }

    pub fn all(&self) -> Result<Vec<Arc<TopicState>>> {
        Ok(self.if_open()?.by_name.values().cloned().collect())
    }

    pub fn get(&self, name: &str) -> Result<Arc<TopicState>> {
        self.if_open()?.by_name.get(name).cloned().ok_or_else(|| not_found(name))
    }

    /// Also returns those who were waiting for a topic to be created.
    pub fn get_or_create(
        &self,
        name: &str,
        options: TopicOptions,
    ) -> Result<(Arc<TopicState>, Waiters)> {
        let _changing = self.changing.lock();
        if let Some(topic) = self.if_open()?.by_name.get(name) {
            return Ok((topic.clone(), Waiters::default()));
        }
        let (disk, dir) = (&*self.context.disk, TopicDir::new(&self.dir, name));
        // It is there if an earlier try failed after building it.
        if dir.describe(disk)?.is_none() {
            dir.create(disk, options)?;
        }
        disk.sync_dir(&self.dir)?;
        let topic = self.load(name)?.ok_or_else(|| not_found(name))?;
        Ok((topic, mem::take(&mut self.topics.lock().watchers)))
    }

    /// Has the topic begin with this group, unless it exists already.
    pub fn await_topic(&self, name: &str, group: &str) -> Result<()> {
        let _changing = self.changing.lock();
        if self.if_open()?.by_name.contains_key(name) {
            return Ok(());
        }
        let (disk, dir) = (&*self.context.disk, TopicDir::new(&self.dir, name));
        self.context.reserve.draw(Need::Progress, || dir.await_with(disk, group))
    }

    /// Once `check` has passed, nobody can find the topic, and it is closed even if the rest fails.
    pub fn delete(
        &self,
        topic: &Arc<TopicState>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _changing = self.changing.lock();
        topic.check_open()?;
        let mut topics = self.topics.lock();
        check()?;
        topics.by_name.remove(&topic.name);
        topic.is_deleted.store(true, Ordering::Relaxed);
        drop(topics);
        best_effort(TopicState::close_all(
            &self.context,
            std::slice::from_ref(topic),
            &not_found(&topic.name),
        ));
        topic.logs.iter().for_each(|log| log.release());
        let deleted =
            self.context.reserve.draw(Need::Removal, || topic.dir.discard(&*self.context.disk));
        if deleted.is_err() {
            best_effort(self.load(&topic.name).map(drop));
        }
        best_effort(self.context.reserve.trim());
        deleted
    }

    /// Runs `write`, at the cost of as many dedup ids as it takes to find room on the disk.
    pub fn at_cost_of_ids<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        let is_full = |error: &Error| matches!(error, Error::DiskFull { .. });
        self.giving_way.run(&self.all().unwrap_or_default(), is_full, write)
    }

    /// Removes what need not be kept. Returns how soon time alone may give it more to remove.
    pub fn reclaim(&self) -> Result<Option<Duration>> {
        let (topics, disk_is_full) = (self.all()?, self.context.reserve.is_pressed());
        let passes: Vec<Result<Option<Duration>>> =
            topics.iter().map(|topic| topic.reclaim(disk_is_full)).collect();
        let passes =
            passes.into_iter().filter(|pass| !matches!(pass, Err(Error::TopicNotFound { .. })));
        Ok(passes.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }
}

fn not_found(topic: &str) -> Error {
    Error::TopicNotFound { topic: topic.to_owned() }
}
