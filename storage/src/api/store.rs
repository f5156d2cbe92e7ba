//! A store: one directory of topics, owned by one process.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::claim::GroupClaim;
use super::topic::Topic;
use crate::admin::{back_up, repair_store, verify_store};
use crate::engine::{Engine, Owner, StoreDir, StoreOptions};
use crate::types::{
    Clock, Error, Recovery, Repair, Result, TopicOptions, Verification, check_topic_name,
};

/// A directory of topics.
///
/// It is closed by [`Store::close`], or when its last clone and the last handle from it are
/// dropped. Only `close` can report an error.
///
/// ```
/// # use ferrylog_storage::{Store, TopicOptions};
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open(dir.path())?;
/// if !store.recovery().was_closed {
///     eprintln!("the last run did not end cleanly: {:?}", store.recovery());
/// }
/// store.ensure_topic("orders", TopicOptions::new())?;
/// store.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Store(pub(super) Arc<Engine>);

impl Store {
    /// Opens the store in the directory `path`, creating it if need be, and recovers it if it was
    /// not closed. A new store is private to its user. [`StoreOptions`] has other ways to open it.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`], [`Error::NotAStore`], [`Error::NetworkFileSystem`], or, if a later release
    /// has marked the store as its own, [`Error::NewerFormat`]. These leave the directory as it was.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        StoreOptions::new().open(path)
    }

    /// What opening the store found, and did about it.
    pub fn recovery(&self) -> &Recovery {
        &self.0.recovery
    }

    /// The store's directory, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.0.dir.path
    }

    /// The clock that it was opened with.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.0.clock.clone()
    }

    /// A topic that exists.
    ///
    /// # Errors
    ///
    /// [`Error::TopicNotFound`] if there is none.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        check_topic_name(name)?;
        Ok(Topic::new(self, self.0.catalog.get(name)?))
    }

    /// All topics, by name.
    pub fn topics(&self) -> Result<Vec<Topic>> {
        Ok(self.0.catalog.all()?.into_iter().map(|topic| Topic::new(self, topic)).collect())
    }

    /// Creates the topic, or changes the settings that `options` state and no others. A service can
    /// call this at every start.
    ///
    /// # Errors
    ///
    /// [`Error::QueueCountFixed`] if they state another number of queues than it has, and
    /// [`Error::InvalidName`] or [`Error::InvalidSetting`].
    pub fn ensure_topic(&self, name: &str, options: TopicOptions) -> Result<Topic> {
        let topic = self.topic_or_create(name, options)?;
        topic.change_options(|current| Ok(options.over(current)))?;
        Ok(topic)
    }

    /// The topic as it is, or a new one with these settings.
    pub fn topic_or_create(&self, name: &str, options: TopicOptions) -> Result<Topic> {
        check_topic_name(name)?;
        options.check()?;
        let (topic, waiters) = self.0.while_open(|owner| owner.create_topic(name, options))?;
        waiters.wake();
        Ok(Topic::new(self, topic))
    }

    /// Deletes a topic with its messages and groups. Its handles give [`Error::TopicNotFound`] from
    /// then on; records that were read stay valid.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while one of its groups is subscribed or claimed.
    pub fn delete_topic(&self, name: &str) -> Result<()> {
        let topic = self.topic(name)?.open;
        let check = || GroupClaim::check_none(self, name);
        let deleted = self.0.while_open(|owner| owner.delete_topic(&topic, check));
        topic.wake_waiters();
        deleted
    }

    /// Claims a consumer group of a topic, to record its progress without a dispatcher. Neither need
    /// exist yet. The types for this are in the crate `ferrylog-storage`.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while an earlier claim lasts.
    pub fn claim_group(&self, topic: &str, group: &str) -> Result<GroupClaim> {
        self.0.while_open(|_| GroupClaim::new(self, topic, group))
    }

    /// Returns once every message and status written before the call is on the disk.
    ///
    /// # Errors
    ///
    /// [`Error::SyncFailed`], after which the store must be opened again. Any other can be tried again.
    pub fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    /// As [`Self::flush`], without blocking. It works on any async runtime, and starts at the call.
    pub fn flush_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let engine = self.0.clone();
        let start = |owner: &Owner| owner.flusher.flush_async(move || engine.flush());
        // A read-only store has nothing to flush.
        let started = self.check_open().and_then(|()| self.0.owner().ok().map(start).transpose());
        async move {
            let Some(answer) = started? else { return Ok(()) };
            answer.await.unwrap_or(Err(Error::STORE_CLOSED))
        }
    }

    /// Removes now what retention lets go. The store does this by itself, soon after any write.
    pub fn reclaim(&self) -> Result<()> {
        self.check_owned()?;
        self.0.owner()?.reclaimer.reclaim().map(drop)
    }

    /// Copies the store to a new or empty directory, while it stays in use. The copy holds all that
    /// was sent before the call, and opens as after a power cut: a message that is finished in it
    /// has there all that its handler had sent. A copy that was cut short does not open at all.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidDestination`] if the directory is in the store, or is not empty.
    /// [`Error::KeptChanging`] if the store outran every try to copy it.
    pub fn backup(&self, destination: impl AsRef<Path>) -> Result<()> {
        self.check_open()?;
        back_up(&self.0.dir, destination.as_ref())
    }

    /// Syncs everything and frees the lock, even if that fails or other handles live. Writing and
    /// starting to read are [`Error::Closed`] from then on; records that were read stay valid.
    ///
    /// # Errors
    ///
    /// That of the last sync. The next owner then recovers the store as after a crash.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }
}

impl StoreOptions {
    /// Opens the store in the directory `path`, and recovers it if it was not closed.
    ///
    /// # Errors
    ///
    /// Those of [`Store::open`], and [`Error::StoreNotFound`] if it may not create one.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        let (dir, ownership) = StoreDir::enter(path.as_ref(), self)?;
        Ok(Store(Arc::new(Engine::open(dir, ownership, self)?)))
    }

    /// Reads the whole store at `path`, and checks every byte that it relies on. This changes
    /// nothing, and works while another process owns the store.
    ///
    /// # Errors
    ///
    /// Only if it cannot look at all, as with [`Error::StoreNotFound`]. Damage is in the result.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<Verification> {
        verify_store(&StoreDir::enter(path.as_ref(), &self.clone().read_only(true))?.0)
    }

    /// Makes the store at `path` whole again, as its owner for the while.
    ///
    /// Damaged bytes are copied to its directory `set-aside`, which is never emptied. Their messages
    /// become a [`Loss`](crate::Loss), and readers pass over them. Indexes are rebuilt. A topic that
    /// has lost its settings syncs every send and removes nothing, until it is given others.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`] while the store is open.
    pub fn repair(&self, path: impl AsRef<Path>) -> Result<Repair> {
        let mut options = self.clone().read_only(false).create(false);
        options.upgrades = false;
        repair_store(path.as_ref(), &options)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.0.dir.path).finish()
    }
}
