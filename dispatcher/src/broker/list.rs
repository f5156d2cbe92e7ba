//! A fixed list of brokers as a name server.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::{fmt, mem};

use ferrylog_storage::internals::{Waiters, block_on};
use ferrylog_storage::{Error, Result};
use parking_lot::Mutex;

use super::errors::{guarded, unavailable};
use super::{Broker, BrokerName, Holder, Lookup, NameServer, Route};
use crate::runtime::spawn_thread;

/// A fixed list of brokers. A topic is spread over all of them, in the order of their names.
///
/// Keys are spread over that list, so adding, removing or renaming a broker moves keys. If the
/// producer does not create topics, a topic is spread over the brokers that have it. The list keeps
/// about 1 KiB for each topic that it has found, so that a broker which is down keeps its keys.
#[derive(Clone, Default)]
#[must_use]
pub struct Brokers {
    by_name: BTreeMap<BrokerName, Arc<dyn Broker>>,
    lookups: Arc<Mutex<Lookups>>,
}

/// A broker with so many questions overdue is asked no more, since each holds a thread.
const MAX_OVERDUE: usize = 64;

#[derive(Default)]
struct Lookups {
    by_topic: BTreeMap<String, TopicLookup>,
    /// The topics of each broker's questions that have outlasted their lookup.
    overdue: BTreeMap<BrokerName, BTreeSet<String>>,
}

/// What the brokers have said of one topic.
#[derive(Default)]
struct TopicLookup {
    replies: BTreeMap<BrokerName, Found>,
    /// Several producers may share the list, and look the topic up at once.
    callers: usize,
    waiters: Waiters,
}

impl TopicLookup {
    fn is_open(&self) -> bool {
        self.replies.values().any(|reply| reply.is_awaited)
    }
}

/// What one broker has said of one topic.
#[derive(Default)]
struct Found {
    /// The count is kept while the broker is down, so that the broker keeps its keys.
    queues: Option<u32>,
    error: Option<Error>,
    /// A broker that hangs is not asked about the topic again.
    is_awaited: bool,
}

impl Found {
    fn lacks_topic(&self) -> bool {
        matches!(self.error, Some(Error::TopicNotFound { .. }))
    }
}

impl Brokers {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a broker, such as a [`Store`](crate::Store).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] if the name is no [`BrokerName`], or is taken.
    pub fn with(mut self, name: &str, broker: impl Broker + 'static) -> Result<Self> {
        if self.by_name.insert(name.parse()?, Arc::new(broker)).is_some() {
            let rule = format!("{name:?} is in the list already");
            return Err(Error::InvalidSetting { setting: "broker name", rule });
        }
        Ok(Self { lookups: Arc::default(), ..self })
    }

    /// Asks on a thread of its own, so that a broker that hangs holds up none of the others.
    fn ask(&self, name: BrokerName, broker: Arc<dyn Broker>, lookup: Lookup) -> Result<()> {
        let lookups = self.lookups.clone();
        spawn_thread("ferrylog-route", move || {
            let answer = guarded("the broker", || broker.queue_count(&lookup)).flatten();
            drop(broker);
            let mut lookups = lookups.lock();
            lookups.overdue.entry(name).or_default().remove(&lookup.topic);
            let topic = lookups.by_topic.entry(lookup.topic).or_default();
            let reply = topic.replies.entry(name).or_default();
            let queues = answer.as_ref().ok().copied().or(reply.queues);
            *reply = Found { queues, error: answer.err(), is_awaited: false };
            // Only `block_on` waits here, and its waker is safe to call under the lock.
            mem::take(&mut topic.waiters).wake();
        })
    }

    fn route_from(&self, replies: &BTreeMap<BrokerName, Found>, lookup: &Lookup) -> Result<Route> {
        let not_found = Error::TopicNotFound { topic: lookup.topic.clone() };
        if replies.values().all(Found::lacks_topic) {
            return Err(not_found);
        }
        let (mut holders, mut gap) = (Vec::new(), None);
        for ((&name, broker), reply) in self.by_name.iter().zip(replies.values()) {
            let Some(queues) = reply.queues else {
                if !reply.lacks_topic() || lookup.create.is_some() {
                    let late = Error::TimedOut { what: "a broker's queues", after: lookup.timeout };
                    gap = gap.or(Some(reply.error.clone().unwrap_or(late)));
                }
                continue;
            };
            let holder = Holder::new(name, broker.clone(), queues);
            holders.push(if reply.lacks_topic() { holder.down() } else { holder });
        }
        match gap {
            gap if holders.is_empty() => Err(gap.unwrap_or(not_found)),
            Some(cause) => Ok(Route::new(holders).incomplete(cause)),
            None => Ok(Route::new(holders)),
        }
    }
}

impl NameServer for Brokers {
    fn route(&self, lookup: &Lookup) -> Result<Route> {
        if self.by_name.is_empty() {
            let rule = "it has no broker".into();
            return Err(Error::InvalidSetting { setting: "list of brokers", rule });
        }
        let mut lookups = self.lookups.lock();
        let Lookups { by_topic, overdue } = &mut *lookups;
        let topic = by_topic.entry(lookup.topic.clone()).or_default();
        topic.callers += 1;
        for (&name, broker) in &self.by_name {
            let reply = topic.replies.entry(name).or_default();
            if !reply.is_awaited {
                reply.error = match overdue.entry(name).or_default().len() < MAX_OVERDUE {
                    true => self.ask(name, broker.clone(), lookup.clone()).err(),
                    false => Some(unavailable("the broker", "it leaves its lookups unanswered")),
                };
                reply.is_awaited = reply.error.is_none();
            }
        }
        drop(lookups);
        let answered = poll_fn(|context| {
            let mut lookups = self.lookups.lock();
            let open = lookups.by_topic.get_mut(&lookup.topic).filter(|topic| topic.is_open());
            let Some(topic) = open else { return Poll::Ready(()) };
            topic.waiters.add(context.waker());
            Poll::Pending
        });
        block_on(answered, lookup.timeout);
        let mut lookups = self.lookups.lock();
        let Lookups { by_topic, overdue } = &mut *lookups;
        let topic = by_topic.entry(lookup.topic.clone()).or_default();
        for (&name, _) in topic.replies.iter().filter(|(_, reply)| reply.is_awaited) {
            overdue.entry(name).or_default().insert(lookup.topic.clone());
        }
        topic.callers -= 1;
        // A caller that has timed out must not leave its waker behind. Other callers wait again.
        mem::take(&mut topic.waiters).wake();
        let route = self.route_from(&topic.replies, lookup);
        // Names that lead nowhere must not pile up.
        if route.is_err() && topic.callers == 0 && !topic.is_open() {
            by_topic.remove(&lookup.topic);
        }
        route
    }
}

impl fmt::Debug for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.by_name.keys()).finish()
    }
}
