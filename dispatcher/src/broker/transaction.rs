//! A transaction, as a producer hands it to a broker.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Message, QueueId, Result, Store, StoreTransaction, Topic};

use super::request::{Origin, Payload};

/// The queue of one message, whose topic is an index into those of its transaction.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub topic: usize,
    pub queue: QueueId,
}

/// Messages for any topics of one broker, which are stored together or not at all.
#[derive(Debug)]
pub struct TransactionRequest {
    /// Each topic's name, and how many queues the producer believes it to have.
    pub(crate) topics: Vec<(Arc<str>, u32)>,
    pub(crate) places: Vec<Place>,
    pub(crate) payload: Arc<Payload>,
    pub(crate) origin: Origin,
    pub(crate) timeout: Duration,
    pub(crate) max_wait_for_room: Duration,
}

/// One message of a [`TransactionRequest`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Part<'r> {
    /// Its topic.
    pub topic: &'r str,
    /// How many queues the producer believes the topic to have, as in
    /// [`Request::queues`](super::Request::queues).
    pub queues: u32,
    /// The queue that it is for.
    pub queue: QueueId,
    /// The message.
    pub message: &'r Message<'static>,
}

impl TransactionRequest {
    /// Its messages, in order; at least one.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Part<'_>> {
        self.places.iter().zip(&self.payload.messages).map(|(place, message)| {
            let (topic, queues) = &self.topics[place.topic];
            Part { topic, queues: *queues, queue: place.queue, message }
        })
    }

    /// Which call of which producer it is. It counts as a call to each of its topics.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// How long from the call somebody is still waiting for an answer.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long it may wait on a full topic.
    pub fn max_wait_for_room(&self) -> Duration {
        self.max_wait_for_room
    }
}

/// The store's transaction for these messages.
pub(crate) fn stage<'a>(
    store: &'a Store,
    topics: &[&'a Topic],
    places: &[Place],
    messages: &'a [Message<'a>],
) -> Result<StoreTransaction<'a>> {
    let mut transaction = store.transaction();
    for (place, message) in places.iter().zip(messages) {
        transaction.append_ref(topics[place.topic].queue(place.queue)?, message);
    }
    Ok(transaction)
}
