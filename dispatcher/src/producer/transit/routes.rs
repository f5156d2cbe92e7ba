//! When an outlet fetches its route, and what it makes of the answer.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Result};

use super::lane::Lane;
use super::outlet::Outlet;
use super::pending::Pending;
use crate::broker::{BrokerName, Holder, Lookup, Route};
use crate::producer::errors::{Remedy, unavailable};
use crate::routing::{Choice, Health, Link, Member, Table};

/// However many sends fail, they cause a fetch no more often than this.
const REFETCH_GAP: Duration = Duration::from_secs(1);

/// So that a lookup which runs out leaves time for another, or for the send.
const LOOKUPS_PER_TIMEOUT: u32 = 3;

/// A route that makes sense, with the ways to its brokers.
pub(crate) struct Fetched {
    holders: Vec<(Holder, Arc<Link>)>,
    gap: Option<Error>,
}

impl Fetched {
    pub fn of(route: Route, topic: &str) -> Result<Self> {
        route.check().map_err(|detail| unavailable(&format!("topic {topic:?}"), detail))?;
        let link = |holder: Holder| {
            let link = Link::to(&holder, topic);
            (holder, link)
        };
        Ok(Self { holders: route.holders.into_iter().map(link).collect(), gap: route.gap })
    }
}

impl Outlet {
    pub fn want_fetch(&mut self) {
        self.wants_fetch |= !self.is_fetching;
    }

    /// A fetch that is under way may have missed the change.
    pub(super) fn outdate(&mut self) {
        (self.wants_fetch, self.is_outdated) = (true, true);
    }

    /// Also says whether a send justifies creating the topic. One that would be refused must not
    /// leave a topic behind.
    pub fn start_fetch(&mut self) -> (Lookup, bool) {
        self.marks.cancel_refresh();
        // News that the topic has been deleted is no reason to make it again.
        let is_only_news = mem::take(&mut self.is_outdated) && self.sends.is_empty();
        let is_wanted = (self.table.is_some() && !is_only_news)
            || self.sends.values().any(|send| self.refusal_by_new_topic(send).is_none());
        let (create, timeout) =
            (self.common.options.new_topics, self.common.options.timeout / LOOKUPS_PER_TIMEOUT);
        (Lookup { topic: self.topic.to_string(), create, timeout }, is_wanted)
    }

    fn refusal_by_new_topic(&self, send: &Pending) -> Option<Error> {
        match self.common.options.new_topics {
            Some(options) => options.check_batch(&send.load.messages).err(),
            None => Some(Error::TopicNotFound { topic: self.topic.to_string() }),
        }
    }

    pub(super) fn take_route(
        &mut self,
        route: Result<Fetched>,
        healths: &mut BTreeMap<BrokerName, Arc<Health>>,
        now: Duration,
    ) {
        let before = self.table.clone();
        let lack = match route {
            Ok(route) => self.install(route, healths),
            Err(error @ Error::TopicNotFound { .. }) => {
                self.has_new_table |= self.table.take().is_some();
                Some(error)
            }
            Err(error) => Some(error),
        };
        let period = self.common.options.refresh_routes_every;
        self.marks.refresh_by(now + if lack.is_some() { period.min(REFETCH_GAP) } else { period });

        // The topic may be a new one of the same name, with other queues.
        let is_same = (before.as_ref().zip(self.table.as_ref()))
            .is_some_and(|(before, table)| before.is_laid_out_as(table));
        self.litter.push(Box::new(before));
        let mut numbers = self.unrouted.clone();
        if !is_same {
            numbers.extend(self.lanes.values().flat_map(|lane| &lane.waiting));
            for (number, send) in &mut self.sends {
                if !numbers.contains(number) && !matches!(send.choice, Choice::Turn(_)) {
                    send.tied_to = send.place.map(|(broker, _)| broker);
                }
            }
        }
        for number in numbers {
            self.displace(number);
            self.place(number, now);
            let Some(error) = lack.clone().filter(|_| self.unrouted.contains(&number)) else {
                continue;
            };
            let is_missing = matches!(error, Error::TopicNotFound { .. });
            let send = self.sends.get(&number).filter(|_| is_missing);
            match send.and_then(|send| self.refusal_by_new_topic(send)) {
                Some(refusal) => self.end(number, Err(refusal)),
                None => self.fail(number, error, true, now),
            }
        }
    }

    /// Returns what the table still lacks.
    fn install(
        &mut self,
        Fetched { holders, gap }: Fetched,
        healths: &mut BTreeMap<BrokerName, Arc<Health>>,
    ) -> Option<Error> {
        if gap.is_some() && self.table.as_ref().is_some_and(|table| table.gap.is_none()) {
            self.litter.push(Box::new(holders));
            return gap;
        }
        let avoidance = &self.common.options.fault_avoidance;
        let members = holders.into_iter().map(|(holder, link)| {
            let health = healths.entry(holder.name);
            let health = health.or_insert_with(|| Arc::new(Health::new(avoidance.clone()))).clone();
            let lane = self.lanes.entry(holder.name);
            let lane = lane.or_insert_with(|| Lane::new(link.clone(), health.clone()));
            self.litter.push(Box::new(mem::replace(&mut lane.link, link.clone())));
            lane.queues = holder.queues;
            Member { holder, link, health, is_clear: lane.is_clear.clone() }
        });
        let table =
            Table::new(self.topic.clone(), members.collect(), gap.clone(), self.marks.clone());
        (self.table, self.has_new_table) = (Some(Arc::new(table)), true);
        gap
    }

    /// `Some` if the table has changed since the last call.
    pub(super) fn take_new_table(&mut self) -> Option<Option<Arc<Table>>> {
        mem::take(&mut self.has_new_table).then(|| self.table.clone())
    }

    /// Benches a broker for a failed attempt, and doubts the route that led there.
    pub(super) fn blame(&mut self, broker: BrokerName, error: &Error, now: Duration) {
        let is_outdated = Remedy::of(error) == Remedy::NewRoute;
        if self.common.is_sole {
            self.wants_fetch |= is_outdated;
            return;
        }
        let due = self.doubted_at.map(|time| time + REFETCH_GAP).filter(|&due| now < due);
        let is_fresh = due.is_some() && !self.is_fetching;
        match due {
            Some(due) => self.marks.refresh_by(due),
            None => (self.doubted_at, self.wants_fetch) = (Some(now), true),
        }
        // An outdated route is no fault of the broker's, unless fetching it again has not helped.
        if let Some(lane) = self.lanes.get(&broker).filter(|_| !is_outdated || is_fresh) {
            lane.health.note_failure(error, now);
        }
    }
}
