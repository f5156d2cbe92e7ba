//! An open store, from its recovery to its closing.

use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::RwLock;

use super::directory::{Ownership, StoreDir};
use super::options::StoreOptions;
use super::owner::Owner;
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
    _stop: Sender<()>,
}

impl Engine {
    /// Opens the store, as its owner if there is a `lock`.
    pub fn open(dir: StoreDir, lock: Option<Ownership>, options: &StoreOptions) -> Result<Self> {
        let (catalog, clock) = (Arc::<Catalog>::default(), options.clock.clone());
        let pool = Arc::new(Pool::new(options.simulation.is_none()));
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let (owner, mut recovery) = if lock.is_some() {
            let (owner, recovery) = Owner::open(&dir, &catalog, pool, options, stopped)?;
            (Some(owner), recovery)
        } else {
            let (mut recovery, format) = dir.begin(None)?;
            let mut journal = dir.read_journal(format)?;
            recovery.damage.extend(journal.found.damage.iter().map(Damage::to_error));
            let disk = dir.as_if_replayed(&mut journal)?.disk;
            for name in dir.topic_names()? {
                catalog.extend(OpenTopic::snapshot(&disk, &clock, &pool, dir.topic(&name), &name)?);
            }
            (None, recovery)
        };
        catalog.all()?.iter().for_each(|topic| report(topic.view(), &mut recovery));
        recovery.damage.iter().for_each(|it| tracing::warn!(target: "ferrylog::recovery", "{it}"));
        let session = RwLock::new(Some(Session { _lock: lock, _stop: stop }));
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
        let last = end.0.checked_sub(1).map(Offset);
        let report = QueueRecovery { topic, queue, last, salvaged, torn, discarded_segments };
        recovery.queues.push(report);
    }
}
