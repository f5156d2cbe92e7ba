//! Which brokers hold a topic.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Weak};

use ferrylog_storage::{Error, Result, TopicOptions};

use super::{Broker, BrokerName, Lookup};

/// Knows which brokers hold a topic. [`Brokers`](crate::Brokers) is a fixed list.
///
/// A producer calls it on its own thread, once at a time for each topic, and caches the answer.
pub trait NameServer: Send + Sync {
    /// The topic's route, after creating the topic if that is asked for.
    ///
    /// # Errors
    ///
    /// The producer forgets the topic's route on [`Error::TopicNotFound`], and keeps it otherwise.
    fn route(&self, lookup: &Lookup) -> Result<Route>;

    /// Each producer calls this once. A name server that hears of changes can keep the handle, and
    /// pass them on. Otherwise a route is fetched again only when it is old, or after a failure.
    fn follow(&self, _changes: RouteChanges) {}
}

impl<N: NameServer + ?Sized> NameServer for Arc<N> {
    fn route(&self, lookup: &Lookup) -> Result<Route> {
        (**self).route(lookup)
    }

    fn follow(&self, changes: RouteChanges) {
        (**self).follow(changes);
    }
}

/// Has one producer fetch its routes again, in the background. It does not keep the producer alive.
///
/// Its methods do not block, but may drop the name server, so hold none of the name server's locks.
#[derive(Clone)]
pub struct RouteChanges(pub(crate) Weak<dyn RouteListener>);

/// The producer's end of [`RouteChanges`].
pub(crate) trait RouteListener: Send + Sync {
    /// Has the route of one topic fetched again, or with `None` every route.
    fn invalidate(self: Arc<Self>, topic: Option<&str>);
}

impl RouteChanges {
    /// Says that this topic's route may have changed.
    pub fn announce(&self, topic: &str) {
        if let Some(producer) = self.0.upgrade() {
            producer.invalidate(Some(topic));
        }
    }

    /// Says that any route may have changed.
    pub fn announce_all(&self) {
        if let Some(producer) = self.0.upgrade() {
            producer.invalidate(None);
        }
    }

    /// Whether the producer is gone, so that this can be dropped.
    pub fn is_closed(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl fmt::Debug for RouteChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteChanges").finish_non_exhaustive()
    }
}

/// The brokers that hold a topic.
///
/// Keys are spread over their queues, broker by broker in this order. So for the topic's life,
/// every route must have the same holders of keys in the same order, whether they are up or not.
#[derive(Debug, Clone)]
#[must_use]
pub struct Route {
    pub(super) holders: Vec<Holder>,
    pub(super) gap: Option<Error>,
}

impl Route {
    /// A route over at least one broker, each named once.
    pub fn new(holders: impl IntoIterator<Item = Holder>) -> Self {
        Self { holders: holders.into_iter().collect(), gap: None }
    }

    /// Says that a holder of keys may be missing, and why. Only sends that can go to any queue use
    /// such a route; the others fail with `cause`.
    pub fn incomplete(self, cause: Error) -> Self {
        Self { gap: Some(cause), ..self }
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        let names = BTreeSet::from_iter(self.holders.iter().map(|holder| holder.name));
        let can_be = |holder: &Holder| (1..=TopicOptions::MAX_QUEUES).contains(&holder.queues);
        if names.is_empty() {
            Err("its route has no broker")
        } else if names.len() < self.holders.len() {
            Err("its route names a broker twice")
        } else if !self.holders.iter().all(can_be) {
            Err("its route has a number of queues that no topic can have")
        } else {
            Ok(())
        }
    }
}

/// One broker of a [`Route`].
#[derive(Clone)]
#[must_use]
pub struct Holder {
    pub(crate) name: BrokerName,
    pub(super) broker: Arc<dyn Broker>,
    pub(crate) queues: u32,
    pub(crate) has_keys: bool,
    pub(crate) is_up: bool,
}

impl Holder {
    /// A broker that has this many queues of the topic, and takes every kind of send.
    pub fn new(name: BrokerName, broker: Arc<dyn Broker>, queues: u32) -> Self {
        Self { name, broker, queues, has_keys: true, is_up: true }
    }

    /// Hides its queues from keys and selectors, so that it can join a topic and move no key.
    pub fn without_keys(self) -> Self {
        Self { has_keys: false, ..self }
    }

    /// Gives it no sends that could go elsewhere. It keeps its keys.
    pub fn down(self) -> Self {
        Self { is_up: false, ..self }
    }
}

impl fmt::Debug for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Holder")
            .field("name", &self.name)
            .field("queues", &self.queues)
            .field("has_keys", &self.has_keys)
            .field("is_up", &self.is_up)
            .finish_non_exhaustive()
    }
}
