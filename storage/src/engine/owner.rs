//! What only a store's owner has: the means to write, and the threads that follow its writes up.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::{iter, slice};

use crossbeam_channel::{Receiver, select};
use parking_lot::Mutex;

use super::directory::StoreDir;
use super::options::StoreOptions;
use super::recover::recover;
use crate::commit::{Committer, Flusher};
use crate::fs::MapBudget;
use crate::log::StoreContext;
use crate::reclaim::{Purpose, Reclaimer};
use crate::runtime::{Pool, Waiters, signal, spawn_thread};
use crate::space::Priority;
use crate::topic::{Catalog, OpenTopic, OwnedTopic};
use crate::types::{Error, Recovery, Result, TopicOptions, best_effort};

/// More requests than this are stale by the time that they would be served.
const MAX_PREFAULT_REQUESTS: usize = 16;

pub(crate) struct Owner {
    pub context: Arc<StoreContext>,
    pub reclaimer: Arc<Reclaimer>,
    pub flusher: Arc<Flusher>,
    dir: StoreDir,
    catalog: Arc<Catalog>,
    /// It is held while a topic is created or deleted, which must not hold up the use of others.
    changing: Mutex<()>,
}

impl Owner {
    /// Recovers the store into `catalog`, and starts four threads, which end when `stop`
    /// disconnects. They need no joining, since what they act on refuses work once it is closed.
    pub(super) fn open(
        dir: &StoreDir,
        catalog: &Arc<Catalog>,
        pool: Arc<Pool>,
        options: &StoreOptions,
        stop: Receiver<()>,
    ) -> Result<(Self, Recovery)> {
        // The standard hasher's keys come from the operating system, unlike the generator's own seed.
        let random = || RandomState::new().hash_one(0);
        let seed = options.simulation.as_ref().map_or_else(random, |simulation| simulation.seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let (recovery, journal, reserve) = recover(dir, options, &pool, random.u64(..))?;

        let (prefaulter, prefaults) = crossbeam_channel::bounded(MAX_PREFAULT_REQUESTS);
        let (report_dirty, dirty) = crossbeam_channel::unbounded();
        let ((wake_reclaimer, reclaims), (wake_checkpointer, checkpoints)) = (signal(), signal());
        let committer =
            Committer::new(journal, reserve.clone(), pool.clone(), report_dirty, wake_checkpointer);
        let flusher = Arc::new(Flusher::new(committer.clone(), pool.clone(), dirty));
        let context = Arc::new(StoreContext {
            disk: dir.disk.clone(),
            mappings: Arc::new(MapBudget::new(options.max_mapped_bytes)),
            clock: options.clock.clone(),
            random: Mutex::new(random),
            committer,
            pool,
            prefaulter,
            reserve,
            reclaimer: wake_reclaimer,
        });
        let reclaimer = Arc::new(Reclaimer::new(catalog.clone(), context.reserve.clone()));
        let (dir, catalog, changing) = (dir.clone(), catalog.clone(), Mutex::default());
        let owner = Self { context, reclaimer, flusher, dir, catalog, changing };
        owner.dir.topic_names()?.iter().try_for_each(|name| owner.load_topic(name))?;

        if options.simulation.is_none() {
            let (flusher, ends, interval) =
                (owner.flusher.clone(), stop.clone(), options.flush_interval);
            // Whatever lets a segment go is a write, and so is followed by a round of the flusher.
            let after_round = owner.context.reclaimer.clone();
            spawn_thread("ferrylog-flush", move || flusher.run(interval, &ends, &after_round))?;
            let (flusher, ends) = (owner.flusher.clone(), stop.clone());
            spawn_thread("ferrylog-journal", move || flusher.run_checkpoints(&checkpoints, &ends))?;
            let (reclaimer, ends) = (owner.reclaimer.clone(), stop.clone());
            spawn_thread("ferrylog-reclaim", move || reclaimer.run(&reclaims, &ends))?;
            spawn_thread("ferrylog-fault", move || {
                let next = || select! { recv(prefaults) -> it => it.ok(), recv(stop) -> _ => None };
                iter::from_fn(next).for_each(|(map, range)| map.prefault(range));
            })?;
        }
        Ok((owner, recovery))
    }

    fn load_topic(&self, name: &str) -> Result<()> {
        OpenTopic::own(&self.context, self.dir.topic(name), name).map(|it| self.catalog.extend(it))
    }

    /// Creates the topic unless it exists. Returns those who wait for a topic, if it is new.
    pub fn create_topic(&self, name: &str, options: TopicOptions) -> Result<(OpenTopic, Waiters)> {
        let (disk, dir) = (&*self.dir.disk, self.dir.topic(name));
        if options.compress {
            self.context.committer.require_format_2()?;
        }
        self.reclaimer.with_room(Purpose::Metadata, || {
            let _changing = self.changing.lock();
            if let Ok(topic) = self.catalog.get(name) {
                return Ok((topic, Waiters::default()));
            }
            // It is there if an earlier try failed after building it.
            if dir.describe(disk)?.is_none() {
                dir.create(disk, options, self.context.committer.format())?;
            }
            disk.sync_dir(&self.dir.topics())?;
            self.load_topic(name)?;
            Ok((self.catalog.get(name)?, self.catalog.take_waiters()))
        })
    }

    /// Has the topic begin with this group, unless it exists already.
    pub fn await_topic(&self, name: &str, group: &str) -> Result<()> {
        let add_group = || self.dir.topic(name).await_with(&*self.dir.disk, group);
        self.reclaimer.with_room(Purpose::Metadata, || {
            let _changing = self.changing.lock();
            let draw = |_| self.context.reserve.draw(Priority::Progress, add_group);
            self.catalog.get(name).map(drop).or_else(draw)
        })
    }

    /// Once `check` has passed, nobody can find the topic, and it is closed even if the rest fails.
    pub fn delete_topic(&self, topic: &OpenTopic, check: impl Fn() -> Result<()>) -> Result<()> {
        let topic = topic.owned()?;
        let (_changing, view) = (self.changing.lock(), &topic.view);
        let StoreContext { pool, reserve, committer, .. } = &*self.context;
        view.check_open()?;
        // The checkpoints are those that deleting a group takes too.
        committer.checkpoint()?;
        self.catalog.remove(view, check)?;
        let not_found = Error::TopicNotFound { topic: view.name.clone() };
        best_effort(OwnedTopic::close_all(pool, slice::from_ref(topic), &not_found));
        topic.logs.iter().for_each(|log| log.manifest.release());
        let discard = || reserve.draw(Priority::Removal, || view.dir.discard(&*view.disk));
        let deleted = committer.checkpoint().and_then(|()| discard());
        if deleted.is_err() {
            best_effort(self.load_topic(&view.name));
        }
        best_effort(reserve.trim());
        deleted
    }

    /// Syncs everything for the last time, and lets go of the store's files.
    pub(super) fn close(&self, marks_closed: bool) -> Result<()> {
        let topics = self.catalog.all_owned()?;
        best_effort(self.reclaimer.reclaim());
        self.reclaimer.finish_tables();
        self.catalog.close();
        let closed = OwnedTopic::close_all(&self.context.pool, &topics, &Error::STORE_CLOSED);
        let closed = closed.and_then(|()| self.context.committer.checkpoint());
        self.context.committer.close();
        if closed.is_ok() && marks_closed {
            best_effort(self.dir.end());
        }
        self.context.mappings.idle.clear();
        self.context.reserve.close();
        closed
    }
}

impl Drop for Owner {
    /// The committer and the parts hold each other, even in a store that has failed to open.
    fn drop(&mut self) {
        self.context.committer.close();
    }
}
