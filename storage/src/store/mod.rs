//! A store: one directory of topics, owned by one process.

mod background;
mod backup;
mod catalog;
mod directory;
mod flush_async;
mod options;
mod plumbing;
mod repair;
mod report;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::{Mutex, RwLock};

use crate::context::Context;
use crate::error::best_effort;
use crate::topic::TopicState;
use crate::wait::Waiters;
use crate::{Clock, Error, GroupClaim, Result, Topic, TopicOptions, check_topic_name};
use background::Background;
use catalog::Catalog;
use directory::Ownership;
pub(crate) use directory::TOPICS_DIR;
pub use options::StoreOptions;
pub use report::{QueueRecovery, Recovery};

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
pub struct Store(Arc<Shared>);

struct Shared {
    path: PathBuf,
    catalog: Arc<Catalog>,
    recovery: Recovery,
    flush_requests: Mutex<flush_async::Requests>,
    /// `None` once closed. Whatever opens files holds it for reading, so closing misses none.
    session: RwLock<Option<Session>>,
}

struct Session {
    _ownership: Option<Ownership>,
    background: Option<Background>,
    /// Whether closing leaves the store marked as open.
    passes_on_unclean_end: bool,
}

impl Store {
    /// Opens the store in the directory `path`, creating it if need be, and recovers it if it was
    /// not closed. A new store is private to its user. [`StoreOptions`] has other ways to open it.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`], [`Error::NotAStore`], [`Error::NetworkFileSystem`], and
    /// [`Error::NewerFormat`] for a store that a later release has marked as its own. These leave
    /// the directory as it was.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        StoreOptions::new().open(path)
    }

    /// `path` is canonical, and `context` is yet to be made writable if there is `ownership`.
    fn open_entered(
        context: Context,
        path: PathBuf,
        ownership: Option<Ownership>,
        options: &StoreOptions,
    ) -> Result<Self> {
        let (context, chores) = match ownership {
            Some(_) => background::make_writable(context, &path, options)
                .map(|(context, chores)| (context, Some(chores)))?,
            None => (context, None),
        };
        let beginning = directory::begin(&context, &path)?;
        let catalog = Arc::new(Catalog::open(context, &path)?);
        let recovery = Recovery::new(beginning, &catalog.all()?);
        let background =
            chores.map(|chores| Background::start(chores, &catalog, options)).transpose()?;
        let session = RwLock::new(Some(Session {
            _ownership: ownership,
            background,
            passes_on_unclean_end: false,
        }));
        Ok(Self(Arc::new(Shared {
            path,
            catalog,
            recovery,
            flush_requests: Mutex::default(),
            session,
        })))
    }

    /// What opening the store found, and did about it.
    pub fn recovery(&self) -> &Recovery {
        &self.0.recovery
    }

    /// The store's directory, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The clock that it was opened with.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.context().clock.clone()
    }

    /// A topic that exists.
    ///
    /// # Errors
    ///
    /// [`Error::TopicNotFound`] if there is none.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        check_topic_name(name)?;
        Ok(Topic::new(self, &self.0.catalog.get(name)?))
    }

    /// All topics, by name.
    pub fn topics(&self) -> Result<Vec<Topic>> {
        Ok(self.0.catalog.all()?.iter().map(|state| Topic::new(self, state)).collect())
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
        let (topic, watchers) = self.while_open(|| {
            self.with_room_on_disk(|| self.0.catalog.get_or_create(name, options))
        })?;
        watchers.wake();
        Ok(Topic::new(self, &topic))
    }

    /// Deletes a topic with its messages and groups. Its handles give [`Error::TopicNotFound`] from
    /// then on; records that were read stay valid.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while one of its groups is subscribed or claimed.
    pub fn delete_topic(&self, name: &str) -> Result<()> {
        let topic = self.topic(name)?.state;
        let deleted = self
            .while_open(|| self.0.catalog.delete(&topic, || GroupClaim::check_none(self, name)));
        topic.dismiss_waiters();
        deleted
    }

    /// Claims a consumer group of a topic, to record its progress without a dispatcher. Neither need
    /// exist yet. The types for this are in the crate `ferrylog-storage`.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while an earlier claim lasts.
    pub fn claim_group(&self, topic: &str, group: &str) -> Result<GroupClaim> {
        self.while_open(|| GroupClaim::new(self, topic, group))
    }

    /// Returns once every message and status written before the call is on the disk.
    ///
    /// # Errors
    ///
    /// [`Error::SyncFailed`], after which the store must be opened again. Any other can be tried again.
    pub fn flush(&self) -> Result<()> {
        let mut parts: Vec<_> =
            self.0.catalog.all()?.iter().flat_map(|topic| topic.parts()).collect();
        parts.retain(|part| part.is_dirty());
        self.context().parallel.try_map(&parts, |part| part.sync()).map(drop)
    }

    /// Removes now what retention lets go. The store does this by itself, soon after any write.
    pub fn reclaim(&self) -> Result<()> {
        self.check_owned()?;
        self.0.catalog.reclaim().map(drop)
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
        backup::back_up(self.context(), self.path(), destination.as_ref())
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

    /// Does one round of the work that a store on a real disk leaves to its threads.
    #[cfg(any(test, feature = "simulation"))]
    pub(crate) fn step_background(&self) {
        if let Some(Session { background: Some(background), .. }) = &*self.0.session.read() {
            background.step(&self.0.catalog);
        }
    }

    /// Runs something that writes, and keeps the store from closing meanwhile.
    pub(crate) fn while_open<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        match &*self.0.session.read() {
            None => Err(Error::STORE_CLOSED),
            Some(_) if self.context().read_only => Err(Error::ReadOnly),
            Some(_) => write(),
        }
    }

    /// Runs `write`, and if it meets a full disk, again with what is finished removed.
    pub(crate) fn with_room_on_disk<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        match write() {
            Err(Error::DiskFull { .. }) => {
                self.context().reserve.press();
                best_effort(self.0.catalog.reclaim().map(drop));
                self.0.catalog.at_cost_of_ids(write)
            }
            written => written,
        }
    }

    /// Leaves it to the next owner to hear of an unclean end, and to act on it.
    fn pass_on_recovery(&self) {
        if let Some(session) = &mut *self.0.session.write() {
            session.passes_on_unclean_end = !self.recovery().was_closed;
        }
    }

    fn context(&self) -> &Context {
        &self.0.catalog.context
    }
}

impl Shared {
    fn close(&self) -> Result<()> {
        let forewarned = mem::take(&mut self.catalog.topics.lock().close_watchers);
        forewarned.wake();
        let (context, mut session) = (&self.catalog.context, self.session.write());
        let Some(Session { background, passes_on_unclean_end, .. }) = &*session else {
            return Ok(());
        };
        let is_owner = background.is_some();
        let may_mark_closed = is_owner && !passes_on_unclean_end;
        if is_owner {
            best_effort(self.catalog.reclaim().map(drop));
        }
        let topics = self.catalog.all()?;
        let watchers = {
            let mut topics = self.catalog.topics.lock();
            topics.closed = true;
            [mem::take(&mut topics.watchers), mem::take(&mut topics.close_watchers)]
        };
        let closed = TopicState::close_all(context, &topics, &Error::STORE_CLOSED);
        if closed.is_ok() && may_mark_closed {
            best_effort(directory::end(&*context.disk, &self.path));
        }
        context.mappings.idle.clear();
        context.reserve.close();
        *session = None;
        drop(session);
        watchers.into_iter().for_each(Waiters::wake);
        topics.iter().for_each(|topic| topic.dismiss_waiters());
        closed
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "closing the store failed");
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.0.path).finish()
    }
}
