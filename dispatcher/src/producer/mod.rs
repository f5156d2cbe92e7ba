//! Sending: finds the topic, and picks one of its queues.

mod partition;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use crate::{Appended, AppendedBatch, Error, Message, Queue, Result, Store, Topic, TopicOptions};

/// Sends messages to the topics of a store.
///
/// A message with a key always goes to the same queue; others take the queues in turn. A topic
/// that does not exist is created by the first send.
#[derive(Debug, Clone)]
pub struct Producer {
    store: Store,
    new_topics: TopicOptions,
    routes: Arc<RwLock<BTreeMap<String, Arc<Route>>>>,
}

#[derive(Debug)]
struct Route {
    topic: Topic,
    /// Starts at random, so that short-lived producers do not all begin with queue 0.
    turn: AtomicU64,
}

impl Route {
    fn queue_for(&self, key: Option<&str>) -> &Queue {
        let queues = self.topic.queues();
        &queues[match key {
            _ if queues.len() == 1 => 0,
            Some(key) => partition::queue_for_key(key, queues.len()),
            None => (self.turn.fetch_add(1, Ordering::Relaxed) % queues.len() as u64) as usize,
        }]
    }
}

impl Producer {
    /// A producer for `store`.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), new_topics: TopicOptions::new(), routes: Arc::default() }
    }

    /// Sets the options of the topics that this producer creates.
    #[must_use]
    pub fn create_topics_with(self, new_topics: TopicOptions) -> Self {
        Self { new_topics, ..self }
    }

    /// Sends a message. On return it is as safe as the topic's [`Durability`](crate::Durability)
    /// says.
    ///
    /// # Errors
    ///
    /// After any error but [`Error::OutcomeUnknown`], the message was not stored.
    pub fn send<'a>(&self, topic: &str, message: impl Borrow<Message<'a>>) -> Result<Appended> {
        let message = message.borrow();
        self.with_route(topic, &[message], |route| {
            route.queue_for(message.get_key()).append(message)
        })
    }

    /// Sends a message without waiting for the disk, even on a `Sync` topic.
    ///
    /// On return it survives the death of the process; after [`Store::flush`], power loss too. So
    /// one thread can share a sync among many messages.
    pub fn send_deferred<'a>(
        &self,
        topic: &str,
        message: impl Borrow<Message<'a>>,
    ) -> Result<Appended> {
        let message = message.borrow();
        self.with_route(topic, &[message], |route| {
            route.queue_for(message.get_key()).append_deferred(message)
        })
    }

    /// Sends messages to one queue as an atomic batch, as [`Queue::append_batch`] does. Those that
    /// have a key must have the same one, which picks the queue.
    pub fn send_batch<'a, M: Borrow<Message<'a>>>(
        &self,
        topic: &str,
        messages: &[M],
    ) -> Result<AppendedBatch> {
        let mut keys = messages.iter().filter_map(|message| message.borrow().get_key());
        let key = keys.next();
        if keys.any(|other| Some(other) != key) {
            let rule = "its messages go to one queue, so they cannot have different keys".into();
            return Err(Error::InvalidSetting { setting: "batch", rule });
        }
        self.with_route(topic, messages, |route| route.queue_for(key).append_batch(messages))
    }

    #[inline]
    fn with_route<'a, M: Borrow<Message<'a>>, T>(
        &self,
        topic: &str,
        messages: &[M],
        send: impl Fn(&Route) -> Result<T>,
    ) -> Result<T> {
        match send(&*self.route(topic, messages)?) {
            // The topic has been deleted since its route was found.
            Err(Error::TopicNotFound { .. }) => {
                self.routes.write().remove(topic);
                send(&*self.route(topic, messages)?)
            }
            sent => sent,
        }
    }

    fn route<'a, M: Borrow<Message<'a>>>(&self, topic: &str, first: &[M]) -> Result<Arc<Route>> {
        if let Some(route) = self.routes.read().get(topic) {
            return Ok(route.clone());
        }
        let found = match self.store.topic(topic) {
            Err(Error::TopicNotFound { .. }) => {
                // A message that would be refused must not leave a topic behind.
                self.new_topics.check_batch(first)?;
                self.store.topic_or_create(topic, self.new_topics)?
            }
            found => found?,
        };
        // Half the range at most, so that the counter never wraps.
        let route = Route { topic: found, turn: AtomicU64::new(self.store.random() >> 1) };
        Ok(self.routes.write().entry(topic.to_owned()).or_insert(Arc::new(route)).clone())
    }
}
