//! A store: one directory of topics, owned by one process.

mod background;
mod directory;
mod options;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::{fmt, mem};

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::context::Context;
use crate::disk::Disk;
use crate::error::if_found;
use crate::flusher::Flush;
use crate::name::{names_in, to_dir_name};
use crate::topic::TopicState;
use crate::watchers::Watchers;
use crate::{Clock, Error, GroupClaim, Result, Topic, TopicOptions, check_topic_name};
use background::Background;
use directory::{Ownership, TOPICS_DIR};
pub use options::StoreOptions;

/// A directory of topics.
///
/// It is closed by [`Store::close`], or when its last clone and the last handle from it are
/// dropped. Only `close` can report an error.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    path: PathBuf,
    context: Arc<Context>,
    /// `None` once closed. Whatever opens files holds it for reading, so closing misses none.
    session: RwLock<Option<Session>>,
    /// Held while a topic is created, which must not hold up the use of the others.
    creating: Mutex<()>,
    topics: Mutex<Topics>,
}

struct Session {
    _ownership: Option<Ownership>,
    background: Option<Background>,
}

#[derive(Default)]
struct Topics {
    by_name: BTreeMap<String, Arc<TopicState>>,
    watchers: Watchers,
    close_watchers: Watchers,
    closed: bool,
}

impl Store {
    /// Opens the store in the directory `path`, creating it if need be, and recovers it if it was
    /// not closed. [`StoreOptions`] has other ways to open it.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`], [`Error::NotAStore`], and [`Error::NewerFormat`] for a store that a later
    /// release has marked as its own. These leave the directory as it was.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        StoreOptions::new().open(path)
    }

    fn open_on(disk: Arc<dyn Disk>, path: &Path, options: &StoreOptions) -> Result<Self> {
        let ownership = directory::enter(&*disk, path, options)?;
        // Absolute, so that it still holds if the program changes its working directory.
        let path = disk.canonical(path)?;
        let context = Context::read_only(disk, options.clock.clone(), options.parallel());
        let (context, background) = if options.read_only {
            (Arc::new(context), None)
        } else {
            let (context, background) = background::start(context, options)?;
            (Arc::new(context), Some(background))
        };

        let topics_dir = path.join(TOPICS_DIR);
        let mut topics = Topics::default();
        for name in if_found(names_in(&*context.disk, &topics_dir))?.unwrap_or_default() {
            let topic = TopicState::open(&context, &topics_dir, &name)?;
            topics.by_name.insert(name, topic);
        }
        let session = Some(Session { _ownership: ownership, background }).into();
        Ok(Self(Arc::new(Shared {
            path,
            context,
            session,
            creating: Mutex::new(()),
            topics: topics.into(),
        })))
    }

    /// The store's directory, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The clock that it was opened with.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.0.context.clock.clone()
    }

    /// A number from the store's source of randomness, for those who build on the store.
    pub fn random(&self) -> u64 {
        self.0.context.random.lock().u64(..)
    }

    /// A topic that exists.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        check_topic_name(name)?;
        self.find(name)?.ok_or_else(|| Error::TopicNotFound { topic: name.to_owned() })
    }

    /// All topics, by name.
    pub fn topics(&self) -> Result<Vec<Topic>> {
        Ok(self.0.topic_states()?.iter().map(|state| Topic::new(self, state)).collect())
    }

    /// Creates the topic, or gives it these settings. A service can call this at every start.
    ///
    /// # Errors
    ///
    /// [`Error::QueueCountFixed`] if the topic has another number of queues.
    pub fn ensure_topic(&self, name: &str, options: TopicOptions) -> Result<Topic> {
        let topic = self.topic_or_create(name, options)?;
        self.while_open(|| topic.state.configure(options))?;
        Ok(topic)
    }

    /// The topic as it is, or a new one with these settings.
    pub fn topic_or_create(&self, name: &str, options: TopicOptions) -> Result<Topic> {
        check_topic_name(name)?;
        options.check()?;
        let (topic, watchers) = self.while_open(|| {
            let _creating = self.0.creating.lock();
            self.find(name)?.map_or_else(
                || self.create(name, options),
                |topic| Ok((topic, Watchers::default())),
            )
        })?;
        watchers.wake();
        Ok(topic)
    }

    /// Arranges to wake `waker` once, when any topic is created or the store closes. Returns false,
    /// and arranges nothing, if the topic `name` exists or the store closed already.
    pub fn watch_topic(&self, name: &str, waker: &Waker) -> bool {
        let mut topics = self.0.topics.lock();
        let must_wait = !topics.closed && !topics.by_name.contains_key(name);
        if must_wait {
            topics.watchers.add(waker);
        }
        must_wait
    }

    /// Arranges to wake `waker` when the store closes, unless it is closed already.
    pub fn watch_close(&self, waker: &Waker) -> Result<()> {
        self.0.open_topics()?.close_watchers.add(waker);
        Ok(())
    }

    /// Withdraws a waker given to [`Self::watch_topic`] or [`Self::watch_close`].
    pub fn unwatch(&self, waker: &Waker) {
        let mut topics = self.0.topics.lock();
        topics.watchers.remove(waker);
        topics.close_watchers.remove(waker);
    }

    /// [`Error::Closed`] if the store is closed.
    pub fn check_open(&self) -> Result<()> {
        self.0.open_topics().map(drop)
    }

    /// Claims a consumer group of a topic. Neither need exist yet.
    ///
    /// # Errors
    ///
    /// [`Error::GroupInUse`] while an earlier claim lasts.
    pub fn claim_group(&self, topic: &str, group: &str) -> Result<GroupClaim> {
        self.while_open(|| GroupClaim::new(self, topic, group))
    }

    /// Returns once every message and status written before the call is on the disk.
    pub fn flush(&self) -> Result<()> {
        let topics = self.0.topic_states()?;
        let mut parts = [logs(&topics), ledger_parts(&topics)].concat();
        parts.retain(|part| part.is_dirty());
        self.0.context.parallel.try_map(&parts, |part| part.sync()).map(drop)
    }

    /// Syncs everything and frees the lock, even if that fails or other handles live. Writing and
    /// starting to read are [`Error::Closed`] from then on; records that were read stay valid.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    /// Does one round of the work that a store on a real disk leaves to its threads.
    pub(crate) fn step_background(&self) {
        if let Some(Session { background: Some(background), .. }) = &*self.0.session.read() {
            background.step();
        }
    }

    /// Runs something that writes, and keeps the store from closing meanwhile.
    pub(crate) fn while_open<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        match &*self.0.session.read() {
            None => Err(Error::STORE_CLOSED),
            Some(_) if self.0.context.read_only => Err(Error::ReadOnly),
            Some(_) => write(),
        }
    }

    fn find(&self, name: &str) -> Result<Option<Topic>> {
        Ok(self.0.open_topics()?.by_name.get(name).map(|state| Topic::new(self, state)))
    }

    fn create(&self, name: &str, options: TopicOptions) -> Result<(Topic, Watchers)> {
        let (context, topics_dir) = (&self.0.context, self.0.path.join(TOPICS_DIR));
        // The directory is there if an earlier try failed after building it.
        if !context.disk.list(&topics_dir)?.contains(&to_dir_name(name)) {
            TopicState::create(context, &topics_dir, name, options)?;
        }
        context.disk.sync_dir(&topics_dir)?;
        let state = TopicState::open(context, &topics_dir, name)?;
        let mut topics = self.0.topics.lock();
        topics.by_name.insert(name.to_owned(), state.clone());
        Ok((Topic::new(self, &state), mem::take(&mut topics.watchers)))
    }
}

impl Shared {
    fn open_topics(&self) -> Result<MutexGuard<'_, Topics>> {
        Some(self.topics.lock()).filter(|topics| !topics.closed).ok_or(Error::STORE_CLOSED)
    }

    fn topic_states(&self) -> Result<Vec<Arc<TopicState>>> {
        Ok(self.open_topics()?.by_name.values().cloned().collect())
    }

    fn close(&self) -> Result<()> {
        let mut session = self.session.write();
        let Ok(topics) = self.topic_states() else { return Ok(()) };
        let watchers = {
            let mut topics = self.topics.lock();
            topics.closed = true;
            [mem::take(&mut topics.watchers), mem::take(&mut topics.close_watchers)]
        };
        let close_all =
            |parts: Vec<Arc<dyn Flush>>| self.context.parallel.try_map(&parts, |part| part.close());
        // Logs first: a status index records progress only through what is durable.
        let logs_closed = close_all(logs(&topics));
        let ledgers_closed = close_all(ledger_parts(&topics));
        self.context.mappings.idle.clear();
        *session = None;
        drop(session);
        watchers.into_iter().for_each(Watchers::wake);
        topics.iter().flat_map(|topic| &topic.logs).for_each(|log| log.dismiss_watchers());
        logs_closed.and(ledgers_closed).map(drop)
    }
}

fn logs(topics: &[Arc<TopicState>]) -> Vec<Arc<dyn Flush>> {
    topics.iter().flat_map(|topic| &topic.logs).map(|log| log.clone() as Arc<dyn Flush>).collect()
}

fn ledger_parts(topics: &[Arc<TopicState>]) -> Vec<Arc<dyn Flush>> {
    topics.iter().flat_map(|topic| topic.ledgers()).flat_map(|ledger| ledger.parts()).collect()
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
