//! An open store, from its recovery to its closing.

use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::RwLock;

use super::directory::{Ownership, StoreDir};
use super::follower::Follower;
use super::options::StoreOptions;
use super::owner::Owner;
use super::snapshot::snapshot_topics;
use crate::format::{Format, read_marker};
use crate::log::LogRecovery;
use crate::runtime::Pool;
use crate::topic::{Catalog, OpenTopic, TopicView};
use crate::types::{Clock, Damage, Error, Offset, QueueRecovery, Recovery, Result};

pub(crate) struct Engine {
    pub dir: StoreDir,
    pub clock: Arc<dyn Clock>,
    pub catalog: Arc<Catalog>,
    pub recovery: Recovery,
    /// A read-only store has none.
    owner: Option<Owner>,
    /// It is `None` once closed. Whatever opens files holds it for reading, so closing misses none.
    session: RwLock<Option<Session>>,
    /// Whether closing leaves the store marked as open, for the next owner to recover.
    pub passes_on_unclean_end: bool,
}

struct Session {
    _lock: Option<Ownership>,
    /// The owner's threads end when this is dropped.
    _stop: Option<Sender<()>>,
}

impl Engine {
    /// Opens the store, as its owner if there is a `lock`.
    pub fn open(dir: StoreDir, lock: Option<Ownership>, options: &StoreOptions) -> Result<Self> {
        let Some(lock) = lock else { return Self::open_read_only(dir, &mut None, options) };
        let pool = Arc::new(Pool::new(options.simulation.is_none()));
        let (catalog, (stop, stopped)) = (Arc::default(), crossbeam_channel::bounded(0));
        let (owner, recovery) = Owner::open(&dir, &catalog, pool, options, stopped)?;
        let session = Session { _lock: Some(lock), _stop: Some(stop) };
        Self::new(dir, catalog, recovery, (Some(owner), session), options)
    }

    /// With the `follower` that an earlier opening has left, it reads only the journal's new commits.
    pub fn open_read_only(
        dir: StoreDir,
        follower: &mut Option<Follower>,
        options: &StoreOptions,
    ) -> Result<Self> {
        let (mut recovery, format) = dir.begin(None)?;
        let mut kept = follower.take().filter(|it| it.format == format);
        kept.as_mut().map(Follower::read_on).transpose()?;
        let kept = kept.filter(|it| !it.was_outrun && it.found.damage.is_empty());
        let following = follower.insert(kept.map_or_else(|| Follower::start(&dir, format), Ok)?);
        recovery.damage.extend(following.found.damage.iter().map(Damage::to_error));
        let (catalog, pool) = (Arc::<Catalog>::default(), Pool::new(options.simulation.is_none()));
        catalog.extend(snapshot_topics(following, &options.clock, &pool)?);
        // A new owner may have upgraded the store, and made transactions.
        if format == Format::One && read_marker(&*dir.disk, &dir.path)?.1 != format {
            return Self::open_read_only(dir, follower, options);
        }
        Self::new(dir, catalog, recovery, (None, Session { _lock: None, _stop: None }), options)
    }

    fn new(
        dir: StoreDir,
        catalog: Arc<Catalog>,
        mut recovery: Recovery,
        (owner, session): (Option<Owner>, Session),
        options: &StoreOptions,
    ) -> Result<Self> {
        catalog.all()?.iter().for_each(|topic| report(topic.view(), &mut recovery));
        recovery.damage.iter().for_each(|it| tracing::warn!(target: "ferrylog::recovery", "{it}"));
        let (clock, session) = (options.clock.clone(), RwLock::new(Some(session)));
        Ok(Self { dir, clock, catalog, recovery, owner, session, passes_on_unclean_end: false })
    }

    #[inline]
    pub fn owner(&self) -> Result<&Owner> {
        self.owner.as_ref().ok_or(Error::ReadOnly)
    }

    /// Runs something that writes, and keeps the store from closing meanwhile.
    pub fn while_open<T>(&self, write: impl FnOnce(&Owner) -> Result<T>) -> Result<T> {
        let session = self.session.read();
        session.as_ref().ok_or(Error::STORE_CLOSED).and_then(|_| write(self.owner()?))
    }

    pub fn flush(&self) -> Result<()> {
        let parts = self.catalog.all_owned()?.into_iter().flat_map(|topic| topic.parts());
        let Some(owner) = &self.owner else { return Ok(()) };
        owner.context.committer.sync_all(parts)
    }

    pub fn close(&self) -> Result<()> {
        self.catalog.take_close_waiters().wake();
        let mut session = self.session.write();
        if session.is_none() {
            return Ok(());
        }
        let topics = self.catalog.all()?;
        let closed = if let Some(owner) = &self.owner {
            owner.close(!self.passes_on_unclean_end)
        } else {
            let logs = topics.iter().flat_map(|topic| &topic.view().logs);
            logs.for_each(|log| log.stop_reads(&Error::STORE_CLOSED));
            self.catalog.close();
            Ok(())
        };
        *session = None;
        drop(session);
        self.catalog.take_waiters().wake();
        self.catalog.take_close_waiters().wake();
        topics.iter().for_each(OpenTopic::wake_waiters);
        closed
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "closing the store failed");
        }
    }
}

fn report(topic: &TopicView, recovery: &mut Recovery) {
    recovery.damage.extend_from_slice(&topic.damage);
    for log in &topic.logs {
        let LogRecovery { end, salvaged, torn, discarded_segments, ref damage } = log.recovery;
        recovery.damage.extend_from_slice(damage);
        let (topic, queue) = (topic.name.clone(), log.queue);
        // A snapshot may have been cut before a transaction that it found.
        let last = end.min(log.end()).0.checked_sub(1).map(Offset);
        let report = QueueRecovery { topic, queue, last, salvaged, torn, discarded_segments };
        recovery.queues.push(report);
    }
}
