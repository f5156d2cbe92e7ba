//! An open store, from its recovery to its closing.

use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::RwLock;

use super::directory::{Ownership, StoreDir};
use super::options::StoreOptions;
use super::owner::Owner;
use crate::format::names_in;
use crate::log::LogRecovery;
use crate::runtime::Pool;
use crate::topic::{Catalog, OpenTopic, TopicView};
use crate::types::{Clock, Error, Offset, QueueRecovery, Recovery, Result, best_effort};

pub(crate) struct Engine {
    pub dir: StoreDir,
    pub clock: Arc<dyn Clock>,
    pub catalog: Arc<Catalog>,
    pub recovery: Recovery,
    /// A read-only store has none.
    owner: Option<Owner>,
    /// It is `None` once closed. Whatever opens files holds it for reading, so closing misses none.
    session: RwLock<Option<Session>>,
}

struct Session {
    _ownership: Option<Ownership>,
    _threads: Option<Sender<()>>,
    /// Whether closing leaves the store marked as open.
    passes_on_unclean_end: bool,
}

impl Engine {
    /// Opens the store, as its owner if there is `ownership`.
    pub fn open(
        dir: StoreDir,
        ownership: Option<Ownership>,
        options: &StoreOptions,
    ) -> Result<Self> {
        let (catalog, clock) = (Arc::<Catalog>::default(), options.clock.clone());
        let has_threads = options.simulation.is_none();
        let pool = Arc::new(Pool::new(has_threads));
        let owner = ownership.as_ref().map(|_| Owner::new(&dir, &catalog, pool.clone(), options));
        let (owner, requests) = owner.transpose()?.unzip();
        let mut recovery = dir.begin(owner.as_ref().map(|owner| &*owner.context.reserve))?;
        for name in names_in(&*dir.disk, &dir.topics())? {
            match &owner {
                Some(owner) => owner.load_topic(&name)?,
                None => (OpenTopic::snapshot(&dir.disk, &clock, &pool, dir.topic(&name), &name)?)
                    .into_iter()
                    .for_each(|topic| catalog.insert(topic)),
            }
        }
        catalog.all()?.iter().for_each(|topic| report(topic.view(), &mut recovery));
        recovery.damage.iter().for_each(|it| tracing::warn!(target: "ferrylog::recovery", "{it}"));
        let threads = owner.as_ref().zip(requests).filter(|_| has_threads);
        let threads =
            threads.map(|(owner, requests)| owner.start_threads(requests, options.flush_interval));
        let session = Session {
            _threads: threads.transpose()?,
            _ownership: ownership,
            passes_on_unclean_end: false,
        };
        Ok(Self { dir, clock, catalog, recovery, owner, session: Some(session).into() })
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

    /// Returns once every message and status written before the call is on the disk.
    pub fn flush(&self) -> Result<()> {
        let parts = self.catalog.all_owned()?.into_iter().flat_map(|topic| topic.dirty_parts());
        let Some(owner) = &self.owner else { return Ok(()) };
        owner.context.committer.sync_each(parts.collect()).into_iter().collect()
    }

    /// Leaves it to the next owner to hear of an unclean end, and to act on it.
    pub fn pass_on_recovery(&self) {
        if let Some(session) = &mut *self.session.write() {
            session.passes_on_unclean_end = !self.recovery.was_closed;
        }
    }

    pub fn close(&self) -> Result<()> {
        self.catalog.take_close_waiters().wake();
        let mut session = self.session.write();
        let Some(Session { passes_on_unclean_end, .. }) = *session else { return Ok(()) };
        self.owner.iter().for_each(|owner| best_effort(owner.reclaimer.reclaim().map(drop)));
        let (all, owned) = (self.catalog.all()?, self.catalog.all_owned()?);
        self.catalog.close();
        let closed =
            self.owner.as_ref().map_or(Ok(()), |it| it.close(&owned, !passes_on_unclean_end));
        let logs = all.iter().flat_map(|topic| &topic.view().logs);
        logs.for_each(|log| log.stop_reads(&Error::STORE_CLOSED));
        *session = None;
        drop(session);
        self.catalog.take_waiters().wake();
        self.catalog.take_close_waiters().wake();
        owned.iter().for_each(|topic| topic.wake_waiters());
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
        let (topic, queue, last) =
            (topic.name.clone(), log.queue, end.0.checked_sub(1).map(Offset));
        recovery.damage.extend_from_slice(damage);
        recovery.queues.push(QueueRecovery {
            topic,
            queue,
            last,
            salvaged,
            torn,
            discarded_segments,
        });
    }
}
