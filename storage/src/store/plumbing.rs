//! What ferrylog's other crates need of a store, and no user does.

use std::path::Path;
use std::task::Waker;

use crate::{Error, Result, Store};

#[doc(hidden)]
impl Store {
    /// A number from the store's source of randomness, which a simulation seeds.
    pub fn random(&self) -> u64 {
        self.context().random.lock().u64(..)
    }

    /// Arranges to wake `waker` once, when any topic is created or the store closes. Returns false,
    /// and arranges nothing, if the topic `name` exists or the store closed already.
    pub fn watch_topic(&self, name: &str, waker: &Waker) -> bool {
        let mut topics = self.0.catalog.topics.lock();
        let must_wait = !topics.closed && !topics.by_name.contains_key(name);
        if must_wait {
            topics.watchers.add(waker);
        }
        must_wait
    }

    /// If the topic does not exist yet, durably has it begin with this group, which then gets all
    /// of its messages. Both names have been checked.
    pub fn await_topic(&self, topic: &str, group: &str) -> Result<()> {
        if self.topic(topic).is_ok() {
            return Ok(());
        }
        self.while_open(|| self.with_room_on_disk(|| self.0.catalog.await_topic(topic, group)))
    }

    /// Arranges to wake `waker` just before the store closes, while it can still be written.
    pub fn watch_close(&self, waker: &Waker) -> Result<()> {
        self.0.catalog.if_open()?.close_watchers.add(waker);
        Ok(())
    }

    /// Withdraws a waker given to [`Self::watch_topic`] or [`Self::watch_close`].
    pub fn unwatch(&self, waker: &Waker) {
        let mut topics = self.0.catalog.topics.lock();
        topics.watchers.remove(waker);
        topics.close_watchers.remove(waker);
    }

    /// Runs `work` in the owned store's directory, wherever that has been moved, and with the rights
    /// of the store's user. The path that it gets is good only for that long.
    pub fn in_directory<T>(&self, mut work: impl FnMut(&Path) -> T) -> Result<T> {
        let mut result = None;
        self.while_open(|| {
            self.context().disk.lend(self.path(), &mut |dir| result = Some(work(dir)))
        })?;
        result.ok_or(Error::STORE_CLOSED)
    }

    /// [`Error::Closed`] if the store is closed.
    pub fn check_open(&self) -> Result<()> {
        self.0.catalog.if_open().map(drop)
    }

    /// As [`Self::check_open`], and [`Error::ReadOnly`] if this process is not its owner.
    pub fn check_owned(&self) -> Result<()> {
        self.while_open(|| Ok(()))
    }
}
