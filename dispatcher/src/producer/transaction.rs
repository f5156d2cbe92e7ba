//! A transaction's way to its broker: the routes of its topics, and its attempts.
//!
//! The pipeline says when it is a transaction's turn, and ends it at its timeout. All else happens
//! here, step by step on one thread, since no other send to its topics can go on meanwhile.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Message, Result, StoreTransaction, TopicOptions, check_topic_name};

use super::driver::Driver;
use super::pipeline::{Pipeline, TransactionCall};
use crate::broker::{
    BrokerName, NameServer, Remedy, TransactionRequest, Written, is_unknown, unavailable,
    write_transaction,
};
use crate::routing::{Picks, RouteTable, Targets};

/// Refuses a transaction that no store would take, which is not worth a wait or a copy.
pub(super) fn check(targets: &Targets, messages: &[Message<'_>]) -> Result<()> {
    targets.topics().iter().try_for_each(|topic| check_topic_name(topic))?;
    let any_topic = TopicOptions::new().max_body_bytes(usize::MAX);
    messages.chunks(1).try_for_each(|message| any_topic.check_batch(message))?;
    match (messages.iter().map(Message::stored_bytes).sum(), StoreTransaction::MAX_BYTES) {
        (bytes, limit) if bytes > limit => {
            Err(Error::TooLarge { what: "transaction", bytes, limit })
        }
        _ => Ok(()),
    }
}

/// The table of each topic, if all are in the cache.
pub(super) fn cached_tables(driver: &Driver, targets: &Targets) -> Option<Vec<Arc<RouteTable>>> {
    let tables = driver.routes.load();
    let table = |topic| tables.get::<Arc<str>>(topic).filter(|it| !it.is_deleted()).cloned();
    targets.topics().iter().map(table).collect()
}

/// Fetches the routes that the cache lacks, or all if it `is_stale`. Missing topics are created, but
/// only if no topic would refuse its messages. Returns why a route is incomplete, if one is.
pub(super) fn fetch_routes(
    driver: &Arc<Driver>,
    name_server: &dyn NameServer,
    (targets, messages): (&Targets, &[Message<'_>]),
    is_stale: bool,
) -> Result<Option<Error>> {
    let (new_topics, mut wanted) = (driver.options.new_topics, Vec::new());
    for (topic, messages) in targets.topics().iter().zip(targets.split(messages)) {
        let cached = driver.routes.load().get(topic).cloned();
        let links = match cached.filter(|table| !is_stale && !table.is_deleted()) {
            Some(table) => Vec::from_iter(table.links().cloned()),
            None => {
                wanted.push(topic);
                match (driver.look_up(name_server, topic, None), new_topics) {
                    (Err(Error::TopicNotFound { .. }), Some(new)) => {
                        new.check_batch(&messages)?;
                        continue;
                    }
                    (route, _) => route?.holders.into_iter().map(|(link, _)| link).collect(),
                }
            }
        };
        if let [only] = &links[..]
            && let Some(options) = only.local().map(|topic| topic.options())
        {
            messages
                .chunks(1)
                .try_for_each(|message| options.check_batch::<&Message<'_>>(message))?;
        }
    }
    let mut gap = None;
    for topic in wanted {
        // A topic that exists anywhere is created everywhere, or its keys would move later.
        let route = driver.look_up(name_server, topic, new_topics)?;
        gap = gap.or_else(|| route.gap.clone());
        driver.apply(|pipeline| pipeline.set_route(topic, Ok(route), false));
    }
    Ok(gap)
}

/// The attempts at one transaction.
pub(super) struct Attempts<'a> {
    driver: &'a Arc<Driver>,
    name_server: &'a dyn NameServer,
    call: &'a mut TransactionCall,
    failed_on: Vec<BrokerName>,
    is_stale: bool,
}

/// The end of one attempt. An inner error may be worth another.
type Attempt = Result<Result<(BrokerName, Written)>>;

impl<'a> Attempts<'a> {
    pub fn new(
        driver: &'a Arc<Driver>,
        name_server: &'a dyn NameServer,
        call: &'a mut TransactionCall,
    ) -> Self {
        Self { driver, name_server, call, failed_on: Vec::new(), is_stale: false }
    }

    /// Only an attempt that is known to have stored nothing is followed by another.
    pub fn run(mut self) -> Result<(BrokerName, Written)> {
        for _ in 0..self.driver.options.retries {
            let error = match self.attempt()? {
                Ok(written) => return Ok(written),
                Err(error) => error,
            };
            let remedy = Remedy::of(&error);
            let may_help = matches!(remedy, Remedy::Anywhere | Remedy::NewRoute);
            if !may_help || is_unknown(&error) || self.time_left().is_zero() {
                return Err(error);
            }
            self.is_stale = remedy == Remedy::NewRoute;
        }
        self.attempt()?
    }

    fn time_left(&self) -> Duration {
        self.call.deadline.saturating_sub(self.driver.now())
    }

    fn attempt(&mut self) -> Attempt {
        let (driver, TransactionCall { targets, payload, .. }) = (self.driver, &mut *self.call);
        let mut gap = None;
        if self.is_stale || cached_tables(driver, targets).is_none() {
            let contents = (&*targets, &payload.messages[..]);
            gap = match fetch_routes(driver, self.name_server, contents, self.is_stale) {
                Err(error) if Remedy::of(&error) == Remedy::Anywhere => return Ok(Err(error)),
                fetched => fetched?,
            };
        }
        let tables = cached_tables(driver, targets);
        let picks = (tables.as_ref())
            .map(|tables| targets.pick(tables, &payload.messages, &self.failed_on, driver.now()));
        match picks.transpose()?.flatten() {
            Some(picks) => {
                tables.iter().flatten().for_each(|table| _ = driver.refresh_if_due(table));
                Ok(self.write(picks))
            }
            None if self.is_stale => {
                Ok(Err(gap.unwrap_or_else(|| unavailable("a topic", "its route keeps changing"))))
            }
            None => {
                self.is_stale = true;
                self.attempt()
            }
        }
    }

    fn write(&mut self, Picks { members, places }: Picks<'_>) -> Result<(BrokerName, Written)> {
        let queues = members.iter().map(|member| member.holder.queues);
        let (started, timeout) = (self.driver.now(), self.time_left());
        let request = TransactionRequest {
            topics: self.call.targets.topics().iter().cloned().zip(queues).collect(),
            places,
            payload: self.call.payload.clone(),
            origin: self.driver.apply(Pipeline::next_origin),
            timeout,
            max_wait_for_room: self.driver.options.wait_for_room_within(timeout),
        };
        // A transaction has at least one message, and so a topic.
        let (holder, health) = (&members[0].holder, &members[0].health);
        let written = write_transaction(holder, &request);
        match written.as_ref().map_err(|error| (Remedy::of(error), error)) {
            Err((Remedy::Anywhere | Remedy::Elsewhere, error)) => {
                health.note_failure(error, self.driver.now());
                self.failed_on.push(holder.name);
            }
            _ => health.note_latency(started, self.driver.now()),
        }
        Ok((holder.name, written?))
    }
}
