//! Where a sender wants its message to go.

use std::borrow::Borrow;
use std::fmt;

use ferrylog_storage::{Message, QueueId};

use super::partition;
use crate::broker::BrokerName;

/// A queue, and the broker that has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BrokerQueue {
    /// The broker.
    pub broker: BrokerName,
    /// The queue's number on that broker.
    pub queue: QueueId,
}

/// A topic, and how to pick one of its queues.
///
/// A topic's name alone is a target. A message with a key, or else with a dedup id, then goes to
/// the queue that this hashes to, and others take the queues in turn. Only those others ever fail
/// over: a send that is bound to a queue fails rather than break its order.
#[must_use]
pub struct Target<'t> {
    pub(crate) topic: &'t str,
    pub(crate) choice: Choice,
}

type Selector = dyn FnOnce(&[BrokerQueue], &Message<'_>) -> usize + Send;

/// How a send picks its queue. It is narrowed as soon as a route is known, so that a selector runs
/// once and a send advances the round robin once.
pub(crate) enum Choice {
    /// The messages decide.
    Auto,
    RoundRobin(u32),
    Hash(u32),
    /// A batch whose keys differ, and which so needs a topic with one queue.
    OnlyQueue,
    Named(Option<Box<str>>, QueueId),
    Selector(Box<Selector>),
    Selected {
        index: usize,
        among: usize,
    },
}

impl Choice {
    /// Whether the send can go to any queue, and so has no order to keep.
    pub fn is_unordered(&self) -> bool {
        matches!(self, Self::RoundRobin(_))
    }

    /// Returns `None` for messages that can go to any queue.
    #[inline]
    pub(super) fn by_key<'a, M: Borrow<Message<'a>>>(messages: &[M]) -> Option<Self> {
        let mut keys = (messages.iter().map(Borrow::borrow))
            .filter_map(|message: &Message<'a>| message.get_key().or(message.get_dedup_id()));
        let key = keys.next()?;
        let is_shared = keys.all(|other| other == key);
        Some(if is_shared { Self::Hash(partition::hash(key)) } else { Self::OnlyQueue })
    }
}

impl<'t> Target<'t> {
    /// This queue of a topic that is on one broker.
    pub fn queue(topic: &'t str, queue: QueueId) -> Self {
        Self { topic, choice: Choice::Named(None, queue) }
    }

    /// This queue on this broker.
    pub fn queue_on(topic: &'t str, broker: &str, queue: QueueId) -> Self {
        Self { topic, choice: Choice::Named(Some(broker.into()), queue) }
    }

    /// The queue whose index `selector` returns, given the queues, the message (of a batch, the
    /// first) and `argument`. The list of queues is always the whole one, in the same order,
    /// whichever brokers are down. An index out of range, or a panic, is
    /// [`Error::QueueNotFound`](crate::Error::QueueNotFound).
    ///
    /// The selector runs once, perhaps on another thread and while other sends wait. So it must be
    /// quick, and must not use the producer.
    ///
    /// ```
    /// # use ferrylog::{BrokerQueue, Message, Target};
    /// fn by_order(queues: &[BrokerQueue], _: &Message, order_id: usize) -> usize {
    ///     order_id % queues.len()
    /// }
    /// let target = Target::selected("orders", by_order, 17);
    /// ```
    pub fn selected<A: Send + 'static>(
        topic: &'t str,
        selector: impl FnOnce(&[BrokerQueue], &Message<'_>, A) -> usize + Send + 'static,
        argument: A,
    ) -> Self {
        let boxed: Box<Selector> = Box::new(|queues, message| selector(queues, message, argument));
        Self { topic, choice: Choice::Selector(boxed) }
    }
}

impl<'t, S: AsRef<str> + ?Sized> From<&'t S> for Target<'t> {
    #[inline]
    fn from(topic: &'t S) -> Self {
        Self { topic: topic.as_ref(), choice: Choice::Auto }
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("topic", &self.topic).finish_non_exhaustive()
    }
}
