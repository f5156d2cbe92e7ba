//! The open topics of a store, by name.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};

use super::maintenance::Maintenance;
use super::owned::OwnedTopic;
use super::view::TopicView;
use crate::format::{StoredTopic, TopicDir};
use crate::fs::Disk;
use crate::log::{LogView, StoreContext};
use crate::runtime::Waiters;
use crate::types::{Clock, Error, Result, TopicOptions};

#[derive(Clone)]
pub(crate) enum OpenTopic {
    /// A read-only store has the topic and its settings as they were when it was opened.
    Snapshot(Arc<TopicView>, Arc<TopicOptions>),
    Owned(Arc<OwnedTopic>),
}

impl OpenTopic {
    pub fn snapshot(
        topic @ (.., stored): (&str, TopicDir, &StoredTopic),
        disk: &Arc<dyn Disk>,
        clock: &Arc<dyn Clock>,
        logs: Vec<Arc<LogView>>,
    ) -> Self {
        Self::Snapshot(TopicView::new(topic, disk, clock, logs), Arc::new(stored.options))
    }

    /// Returns `None` if `dir` holds no topic.
    pub fn own(context: &Arc<StoreContext>, dir: TopicDir, name: &str) -> Result<Option<Self>> {
        let Some(stored) = dir.describe(&*context.disk)? else { return Ok(None) };
        let topic = Arc::new(OwnedTopic::open(context, (name, dir, &stored))?);
        Maintenance::begin(&topic)?.count_dead_letters_if_capped();
        Ok(Some(Self::Owned(topic)))
    }

    pub fn view(&self) -> &Arc<TopicView> {
        match self {
            Self::Snapshot(view, _) => view,
            Self::Owned(topic) => &topic.view,
        }
    }

    #[inline]
    pub fn owned(&self) -> Result<&Arc<OwnedTopic>> {
        if let Self::Owned(topic) = self { Ok(topic) } else { Err(Error::ReadOnly) }
    }

    /// Tells all who wait that the topic is closed. Call this with no lock held.
    pub fn wake_waiters(&self) {
        if let Self::Owned(topic) = self {
            topic.quota.announce_change();
            topic.logs.iter().for_each(|log| log.wake_readers());
        }
        for log in &self.view().logs {
            let readers = mem::take(&mut *log.snapshot_readers.lock());
            readers.wake();
        }
    }

    pub fn options(&self) -> TopicOptions {
        match self {
            Self::Snapshot(_, options) => **options,
            Self::Owned(topic) => topic.quota.options(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Catalog(Mutex<Topics>);

#[derive(Default)]
struct Topics {
    by_name: BTreeMap<String, OpenTopic>,
    /// They wait for a topic to be created, or for the store to have closed.
    waiters: Waiters,
    /// They want to know just before the store closes.
    close_waiters: Waiters,
    is_closed: bool,
}

impl Catalog {
    fn if_open(&self) -> Result<MutexGuard<'_, Topics>> {
        Some(self.0.lock()).filter(|topics| !topics.is_closed).ok_or(Error::STORE_CLOSED)
    }

    pub fn check_open(&self) -> Result<()> {
        self.if_open().map(drop)
    }

    pub fn all(&self) -> Result<Vec<OpenTopic>> {
        Ok(self.if_open()?.by_name.values().cloned().collect())
    }

    pub fn all_owned(&self) -> Result<Vec<Arc<OwnedTopic>>> {
        Ok(self.if_open()?.by_name.values().flat_map(OpenTopic::owned).cloned().collect())
    }

    pub fn get(&self, name: &str) -> Result<OpenTopic> {
        let topic = self.if_open()?.by_name.get(name).cloned();
        topic.ok_or_else(|| Error::TopicNotFound { topic: name.to_owned() })
    }

    pub fn extend(&self, topics: impl IntoIterator<Item = OpenTopic>) {
        self.0.lock().by_name.extend(topics.into_iter().map(|it| (it.view().name.clone(), it)));
    }

    /// Takes a topic out and marks it deleted, if `check` passes. Nobody can find it in between.
    pub fn remove(&self, topic: &TopicView, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut topics = self.0.lock();
        check()?;
        topics.by_name.remove(&topic.name);
        topic.mark_deleted();
        Ok(())
    }

    /// Returns false, and keeps no waker, if the topic `wanted` exists or the store is closed.
    pub fn watch(&self, wanted: &str, waker: &Waker) -> bool {
        let topics = self.if_open().ok().filter(|topics| !topics.by_name.contains_key(wanted));
        topics.map(|mut topics| topics.waiters.add(waker)).is_some()
    }

    pub fn watch_close(&self, waker: &Waker) -> Result<()> {
        self.if_open().map(|mut topics| topics.close_waiters.add(waker))
    }

    pub fn unwatch(&self, waker: &Waker) {
        let mut topics = self.0.lock();
        topics.waiters.remove(waker);
        topics.close_waiters.remove(waker);
    }

    pub fn take_waiters(&self) -> Waiters {
        mem::take(&mut self.0.lock().waiters)
    }

    pub fn take_close_waiters(&self) -> Waiters {
        mem::take(&mut self.0.lock().close_waiters)
    }

    /// Has every lookup fail from now on.
    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }
}
