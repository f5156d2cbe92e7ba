//! Most sends to a local store end on their caller's thread, with no copy and no producer's lock.

use std::borrow::Borrow;
use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::internals::{AppendOptions, Commit};
use ferrylog_storage::{Appended, Error, Message, Result, Store, Topic};

use super::driver::Driver;
use super::options::ProducerOptions;
use super::pipeline::Mode;
use super::receipt::{Receipt, Receipts};
use super::transaction::{cached_tables, check, fetch_routes};
use crate::broker::{
    BrokerName, Link, LinkedRoute, Lookup, NameServer, Remedy, SingleStore, is_unknown, stage,
};
use crate::routing::{Member, Picks, PinnedRoutes, Target, Targets};

/// Why a send was not stored directly. It is small, so that a send's result stays in registers.
pub(super) enum Miss {
    /// Nothing is stored, and the send is left to the pipeline.
    UsePipeline,
    Failed(Box<Error>),
}

impl From<Error> for Miss {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

pub(super) struct DirectPath {
    driver: Arc<Driver>,
    /// The producer's only store, unless it has a name server.
    store: Option<SingleStore>,
    pinned: PinnedRoutes,
}

impl DirectPath {
    pub fn new(driver: Arc<Driver>, store: Option<SingleStore>) -> Self {
        Self { driver, store, pinned: PinnedRoutes::default() }
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref().map(|store| &store.0)
    }

    /// If it `may_leave_sync`, it returns the commit that the send has yet to wait for. Only a
    /// producer with one store does that: any other needs a copy, to try again elsewhere.
    #[inline(always)]
    pub fn send<'a, M: Borrow<Message<'a>>, T: Receipts>(
        &self,
        target: &mut Target<'_>,
        messages: &[M],
        mode: Mode,
        may_leave_sync: bool,
    ) -> Result<(T, Option<Commit>), Miss> {
        let mut tables;
        let table = match self.pinned.get(target.topic) {
            Some(table) => table,
            None => loop {
                tables = self.driver.routes.load();
                match tables.get(target.topic) {
                    Some(table) if self.store.is_some() => break self.pinned.offer(table),
                    Some(table) => break table,
                    None => self.find_route(target.topic, messages, mode)?,
                }
            },
        };
        // With one store there is nothing to refresh or to avoid, so the clock is not read.
        let started = self.store.is_none().then(|| self.driver.refresh_if_due(table));
        let pick = table.pick(&mut target.choice, messages, &[], started.unwrap_or_default())?;
        let (member, queue) = pick.ok_or(Miss::UsePipeline)?;
        let Link::Local(topic) = &*member.link else { return Err(Miss::UsePipeline) };
        let queue = topic.queue(queue)?;

        // Where another broker could take over, no thread of the caller's may hang on this one.
        let options = self.append_options(mode.blocks() && started.is_none());
        let options = if mode == Mode::Deferred { options.deferred() } else { options };
        let error = match messages {
            _ if !member.gate.is_open() => Error::WouldWait { what: "earlier sends" },
            _ if may_leave_sync && started.is_none() => {
                match queue.append_batch_with(messages, &options.leave_sync()) {
                    Ok(places) => {
                        let commit = places.owes_sync().then(|| queue.start_sync()).transpose();
                        let commit = commit.map_err(Error::into_unknown)?;
                        return Ok((self.stored(member, started, places)?, commit));
                    }
                    Err(error) => error,
                }
            }
            [message] => match queue.append_with(message.borrow(), &options) {
                Ok(place) => return Ok((self.stored(member, started, once(place))?, None)),
                Err(error) => error,
            },
            _ => match queue.append_batch_with(messages, &options) {
                Ok(places) => return Ok((self.stored(member, started, places)?, None)),
                Err(error) => error,
            },
        };
        // A deleted topic's limits are not those of the topic that has its name now.
        if topic.is_deleted() && !is_unknown(&error) {
            return Err(Miss::UsePipeline);
        }
        let is_stuck = mode == Mode::Try
            && !table.has_fallback(&target.choice, member.holder.name, &[])
            && queue.is_full_for(messages)
            // A repeat needs no room.
            && messages.iter().all(|message| message.borrow().get_dedup_id().is_none());
        if started.is_some() && is_unknown(&error) {
            member.health.note_failure(&error, self.driver.now());
        }
        Err(self.miss(error, is_stuck))
    }

    /// Writes a transaction to the producer's one store. Unless `mode` blocks, it returns the commit
    /// that the transaction has yet to wait for.
    pub fn commit(
        &self,
        targets: &mut Targets,
        messages: &[Message<'_>],
        mode: Mode,
    ) -> Result<(Vec<Receipt>, Option<Commit>), Miss> {
        let store = self.store.as_ref().ok_or(Miss::UsePipeline)?;
        let mut tables = cached_tables(&self.driver, targets);
        if tables.is_none() && mode.blocks() {
            check(targets, messages)?;
            fetch_routes(&self.driver, store, (targets, messages), false)?;
            tables = cached_tables(&self.driver, targets);
        }
        let tables = tables.ok_or(Miss::UsePipeline)?;
        let picks = targets.pick(&tables, messages, &[], Duration::ZERO)?;
        let Picks { members, places } = picks.ok_or(Miss::UsePipeline)?;
        let topics = members.iter().map(|it| it.link.local().filter(|_| it.gate.is_open()));
        let topics: Vec<&Topic> = topics.collect::<Option<_>>().ok_or(Miss::UsePipeline)?;

        let transaction = stage(&store.0, &topics, &places, messages)?;
        let options = self.append_options(mode.blocks());
        let written = match mode.blocks() {
            true => transaction.commit_with(&options).map(|places| (places, None)),
            false => transaction.start_commit(&options).map(|(places, it)| (places, Some(it))),
        };
        match written {
            Ok((places, commit)) => {
                Ok((Receipts::of(BrokerName::LOCAL, places.into_iter())?, commit))
            }
            Err(error) if topics.iter().any(|it| it.is_deleted()) && !is_unknown(&error) => {
                Err(Miss::UsePipeline)
            }
            Err(error) => Err(self.miss(error, false)),
        }
    }

    #[inline(always)]
    fn append_options(&self, may_block: bool) -> AppendOptions<'static> {
        let ProducerOptions { timeout, max_wait_for_room, .. } = self.driver.options;
        match may_block {
            true => AppendOptions::new().max_wait_for_room(timeout.min(max_wait_for_room)),
            false => AppendOptions::new().at_once(),
        }
    }

    #[inline(always)]
    fn stored<T: Receipts>(
        &self,
        member: &Member,
        started: Option<Duration>,
        places: impl Iterator<Item = Appended>,
    ) -> Result<T, Miss> {
        if let Some(started) = started {
            member.health.note_latency(started, self.driver.now());
        }
        Ok(T::of(member.holder.name, places)?)
    }

    /// `is_stuck` is for a try-send whose topic is full, and which can go nowhere else.
    #[cold]
    fn miss(&self, error: Error, is_stuck: bool) -> Miss {
        match (Remedy::of(&error), error) {
            (_, Error::WouldWait { .. }) if is_stuck => {
                Error::WouldWait { what: "room in the topic" }.into()
            }
            (Remedy::Nowhere, error) | (_, error @ Error::OutcomeUnknown { .. }) => error.into(),
            (Remedy::Elsewhere, error) if self.store.is_some() => error.into(),
            _ => Miss::UsePipeline,
        }
    }

    /// Finds a topic of the one store, which takes no I/O, or creates it if the caller can block.
    #[cold]
    fn find_route<'a, M: Borrow<Message<'a>>>(
        &self,
        topic: &str,
        messages: &[M],
        mode: Mode,
    ) -> Result<(), Miss> {
        let store = self.store.as_ref().ok_or(Miss::UsePipeline)?;
        let options = &self.driver.options;
        let lookup = |create| Lookup { topic: topic.to_owned(), create, timeout: options.timeout };
        let route = match (store.route(&lookup(None)), options.new_topics) {
            (Err(Error::TopicNotFound { .. }), Some(new_topics)) => {
                // A send that would be refused must not leave a topic behind.
                new_topics.check_batch(messages)?;
                if !mode.blocks() {
                    return Err(Miss::UsePipeline);
                }
                store.route(&lookup(Some(new_topics)))
            }
            (route, _) => route,
        };
        let route = LinkedRoute::new(route?, topic)?;
        self.driver.apply(|pipeline| pipeline.set_route(&Arc::from(topic), Ok(route), false));
        Ok(())
    }
}
