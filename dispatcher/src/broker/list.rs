//! A fixed list of brokers as a name server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use ferrylog_storage::{Error, Result};
use parking_lot::{Condvar, Mutex};

use super::Broker;
use super::name::BrokerName;
use super::name_server::{Holder, Lookup, NameServer, Route};
use crate::producer::{guarded, unavailable};
use crate::runtime::pool;

/// A fixed list of brokers. A topic is spread over all of them, in the order of their names.
///
/// Keys are spread over that list, so adding, removing or renaming a broker moves keys. If the
/// producer does not create topics, a topic is spread over the brokers that have it. The list keeps
/// about 1 KiB for each topic that it has found, so that a broker which is down keeps its keys.
#[derive(Clone, Default)]
#[must_use]
pub struct Brokers {
    by_name: BTreeMap<BrokerName, Arc<dyn Broker>>,
    replies: Arc<Replies>,
}

/// A broker with so many questions overdue is asked no more, since each holds a thread.
const MAX_OVERDUE: usize = 64;

#[derive(Default)]
struct Replies {
    book: Mutex<Book>,
    arrived: Condvar,
}

#[derive(Default)]
struct Book {
    by_topic: BTreeMap<String, Poll>,
    /// The topics of each broker's questions that have outlasted their lookup.
    overdue: BTreeMap<BrokerName, BTreeSet<String>>,
}

/// What the brokers have said of one topic.
#[derive(Default)]
struct Poll {
    replies: BTreeMap<BrokerName, Reply>,
    /// Several producers may share the list.
    callers: usize,
}

impl Poll {
    fn is_open(&self) -> bool {
        self.replies.values().any(|reply| reply.is_awaited)
    }
}

/// What one broker has said of one topic.
#[derive(Default)]
struct Reply {
    /// Kept while the broker is down, so that it keeps its keys.
    queues: Option<u32>,
    error: Option<Error>,
    /// A broker that hangs is not asked about the topic again.
    is_awaited: bool,
}

impl Reply {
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
        Ok(Self { replies: Arc::default(), ..self })
    }

    /// On a thread of its own, so that a broker that hangs holds up none of the others.
    fn ask(&self, name: BrokerName, broker: Arc<dyn Broker>, lookup: Lookup) -> Result<()> {
        let replies = self.replies.clone();
        pool::spawn("ferrylog-route", move || {
            let answer = guarded("the broker", || broker.queue_count(&lookup)).flatten();
            drop(broker);
            let mut book = replies.book.lock();
            book.overdue.entry(name).or_default().remove(&lookup.topic);
            let reply =
                book.by_topic.entry(lookup.topic).or_default().replies.entry(name).or_default();
            let queues = answer.as_ref().ok().copied().or(reply.queues);
            *reply = Reply { queues, error: answer.err(), is_awaited: false };
            replies.arrived.notify_all();
        })
    }

    fn route_from(&self, replies: &BTreeMap<BrokerName, Reply>, lookup: &Lookup) -> Result<Route> {
        let not_found = Error::TopicNotFound { topic: lookup.topic.clone() };
        if replies.values().all(Reply::lacks_topic) {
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
        let mut book = self.replies.book.lock();
        let Book { by_topic, overdue } = &mut *book;
        let poll = by_topic.entry(lookup.topic.clone()).or_default();
        poll.callers += 1;
        for (&name, broker) in &self.by_name {
            let reply = poll.replies.entry(name).or_default();
            if !reply.is_awaited {
                reply.error = match overdue.entry(name).or_default().len() < MAX_OVERDUE {
                    true => self.ask(name, broker.clone(), lookup.clone()).err(),
                    false => Some(unavailable("the broker", "it leaves its lookups unanswered")),
                };
                reply.is_awaited = reply.error.is_none();
            }
        }
        self.replies.arrived.wait_while_for(
            &mut book,
            |book| book.by_topic.get(&lookup.topic).is_some_and(Poll::is_open),
            lookup.timeout,
        );
        let Book { by_topic, overdue } = &mut *book;
        let poll = by_topic.entry(lookup.topic.clone()).or_default();
        for (&name, _) in poll.replies.iter().filter(|(_, reply)| reply.is_awaited) {
            overdue.entry(name).or_default().insert(lookup.topic.clone());
        }
        poll.callers -= 1;
        let route = self.route_from(&poll.replies, lookup);
        // Names that lead nowhere must not pile up.
        if route.is_err() && poll.callers == 0 && !poll.is_open() {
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
