//! A topic's current route, and when it is fetched again.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Result};

use super::context::Context;
use crate::broker::{BrokerName, LinkedRoute, Remedy};
use crate::routing::{Gate, Member, RouteTable, Schedule};

/// However many sends fail, they cause a fetch no more often than this.
const REFETCH_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct RouteState {
    table: Option<Arc<RouteTable>>,
    schedule: Arc<Schedule>,
    wants_fetch: bool,
    is_fetching: bool,
    /// Whether the name server has asked for the next fetch.
    is_invalidated: bool,
    /// When a failure last caused a fetch.
    refetched_at: Option<Duration>,
}

impl RouteState {
    pub(super) fn new(first_position: u32) -> Self {
        Self { schedule: Arc::new(Schedule::new(first_position)), ..Self::default() }
    }

    pub(super) fn table(&self) -> Option<&RouteTable> {
        self.table.as_deref()
    }

    pub(super) fn is_fetching(&self) -> bool {
        self.is_fetching
    }

    /// Asks for a fetch, unless one is under way.
    pub fn refresh(&mut self) {
        self.wants_fetch |= !self.is_fetching;
    }

    /// Asks for a fetch even if one is under way, since that one may have missed the change.
    pub(super) fn invalidate(&mut self) {
        (self.wants_fetch, self.is_invalidated) = (true, true);
    }

    /// Returns whether a fetch is to start now.
    pub(super) fn plan(&mut self, is_needed: bool) -> bool {
        let starts = !self.is_fetching && (mem::take(&mut self.wants_fetch) || is_needed);
        self.is_fetching |= starts;
        starts
    }

    /// Returns whether having had a route is reason enough to create the topic. News that the topic
    /// has been deleted is no reason to create it again.
    pub(super) fn start_fetch(&mut self, has_sends: bool) -> bool {
        self.schedule.cancel_refresh();
        let is_only_news = mem::take(&mut self.is_invalidated) && !has_sends;
        self.table.is_some() && !is_only_news
    }

    pub(super) fn end_fetch(&mut self) {
        self.is_fetching = false;
    }

    /// Takes the name server's answer. Returns what the route still lacks, and whether its queues are
    /// the same as before. They are not if the topic is a new one of the same name.
    pub(super) fn update(
        &mut self,
        topic: &Arc<str>,
        route: Result<LinkedRoute>,
        cx: &mut Context,
        mut gate: impl FnMut(BrokerName) -> Arc<Gate>,
    ) -> (Option<Error>, bool) {
        let before = self.table.clone();
        let lack = route.as_ref().map_or_else(Some, |route| route.gap.as_ref()).cloned();
        match route {
            // A complete route is kept in preference to a newer one that is not.
            Ok(route) if lack.is_some() && self.table().is_some_and(|table| table.is_complete) => {
                cx.actions.drop_later(route);
            }
            Ok(LinkedRoute { holders, .. }) => {
                let members = holders.into_iter().map(|(link, holder)| {
                    let (health, gate) = (cx.health(holder.name), gate(holder.name));
                    Member { holder, link, health, gate }
                });
                let (members, schedule) = (members.collect(), self.schedule.clone());
                let table = RouteTable::new(topic.clone(), members, lack.is_none(), schedule);
                self.table = Some(Arc::new(table));
                cx.actions.tables.push((topic.clone(), self.table.clone()));
            }
            Err(Error::TopicNotFound { .. }) => {
                cx.actions.tables.extend(self.table.take().map(|_| (topic.clone(), None)));
            }
            Err(_) => {}
        }
        let period = cx.options.refresh_routes_every;
        let period = if lack.is_some() { period.min(REFETCH_GAP) } else { period };
        self.schedule.refresh_by(cx.now + period);
        let is_same =
            before.as_ref().zip(self.table()).is_some_and(|(old, new)| old.is_laid_out_as(new));
        cx.actions.drop_later(before);
        (lack, is_same)
    }

    /// Has the route that led to a failure fetched again. Returns whether the broker is at fault.
    pub(super) fn note_failure(&mut self, error: &Error, cx: &Context) -> bool {
        let is_outdated = Remedy::of(error) == Remedy::NewRoute;
        if cx.is_single_store {
            self.wants_fetch |= is_outdated;
            return false;
        }
        let due = self.refetched_at.map(|time| time + REFETCH_GAP).filter(|&due| cx.now < due);
        match due {
            Some(due) => self.schedule.refresh_by(due),
            None => (self.refetched_at, self.wants_fetch) = (Some(cx.now), true),
        }
        // An outdated route is no fault of the broker's, unless fetching it again has not helped.
        !is_outdated || (due.is_some() && !self.is_fetching)
    }
}
