//! The topics that a dispatcher's handlers send to, and the choice of a queue in each.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Message, Result, Store, Topic, TopicOptions};
use parking_lot::RwLock;

use crate::broker::{BrokerName, Holder, Link};
use crate::routing::{FaultAvoidance, Health, Member, RouteTable, Schedule, Target};
use crate::types::Outgoing;

pub(crate) struct Destinations {
    store: Store,
    /// These topics existed when they were looked up, which takes time for each of their queues.
    known: RwLock<BTreeMap<Arc<str>, Arc<Destination>>>,
}

struct Destination {
    /// A topic that is missing is created only by a commit, so a send never waits for the disk.
    topic: Option<Topic>,
    table: RouteTable,
}

impl Destinations {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), known: RwLock::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Checks a message against its topic's limits, and picks its queue as a producer would.
    pub fn route(&self, mut target: Target<'_>, message: Message<'_>) -> Result<Outgoing> {
        let (destination, messages) = (self.find(target.topic)?, slice::from_ref(&message));
        let Destination { topic, table } = &*destination;
        let options = options_of(topic.as_ref());
        options.check_batch(messages)?;
        let pick = table.pick(&mut target.choice, messages, &[], Duration::ZERO)?;
        let (_, queue) = pick.ok_or_else(|| Error::TopicNotFound { topic: target.topic.into() })?;
        let (topic, queues) = (table.topic.clone(), options.get_queues());
        Ok(Outgoing { topic, queue, queues, message: message.into_owned() })
    }

    /// Returns the topic, after creating it with the default settings if it is missing.
    pub fn topic_or_create(&self, name: &str) -> Result<Topic> {
        let found = self.find(name)?.topic.clone();
        found.map_or_else(|| self.store.topic_or_create(name, TopicOptions::new()), Ok)
    }

    fn find(&self, name: &str) -> Result<Arc<Destination>> {
        let known = self.known.read().get(name).filter(|known| known.exists()).cloned();
        known.map_or_else(|| self.look_up(name), Ok)
    }

    #[cold]
    fn look_up(&self, name: &str) -> Result<Arc<Destination>> {
        let topic = match self.store.topic(name) {
            Err(Error::TopicNotFound { .. }) => None,
            found => Some(found?),
        };
        let (queues, broker) = (options_of(topic.as_ref()).get_queues(), self.store.clone());
        let holder = Holder::new(BrokerName::LOCAL, Arc::new(broker), queues);
        let (link, health) = (Link::to(&holder, name), Health::new(FaultAvoidance::off()).into());
        let member = Member { holder, link, health, gate: Arc::default() };
        let schedule = Arc::new(Schedule::new(self.store.random() as u32));
        let table = RouteTable::new(name.into(), vec![member], true, schedule);
        let (destination, mut known) = (Arc::new(Destination { topic, table }), self.known.write());
        known.insert(destination.table.topic.clone(), destination.clone());
        known.retain(|_, known| known.exists());
        Ok(destination)
    }
}

impl Destination {
    fn exists(&self) -> bool {
        self.topic.as_ref().is_some_and(|topic| !topic.is_deleted())
    }
}

fn options_of(topic: Option<&Topic>) -> TopicOptions {
    topic.map_or_else(TopicOptions::new, Topic::options)
}
