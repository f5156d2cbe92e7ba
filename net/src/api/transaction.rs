//! Sending to several topics, all or nothing.

use ferrylog::{Message, QueueId};
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::As;
use utoipa::ToSchema;

use super::bounded;
use super::number::Number;
use super::sending::{Messages, NewMessage};

/// Messages for any topics, of which all are stored or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SendTransaction {
    /// With up to 100,000 messages and 1,000 topics in all. A topic may come more than once.
    #[serde(deserialize_with = "parts")]
    pub sends: Vec<TopicSend>,
    /// How long it may wait on a topic that is full and blocks; a minute by default, and at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// Refuse it if a topic is missing, rather than create that.
    #[serde(default)]
    pub must_exist: bool,
    /// For a producer that also sends parcels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
}

fn parts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<TopicSend>, D::Error> {
    bounded::list(from, "messages", |send: TopicSend| send, |send| send.messages.len().max(1))
}

/// The messages of a transaction for one topic.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TopicSend {
    /// The topic.
    #[schema(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    pub topic: String,
    /// A key picks a message's queue, and those without one take turns.
    #[serde(with = "Messages")]
    #[schema(value_type = Vec<NewMessage>)]
    pub messages: Vec<Message<'static>>,
    /// The queue for all of them, whatever their keys.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "As::<Option<Number>>")]
    #[schema(value_type = Option<u32>)]
    pub queue: Option<QueueId>,
    /// How many queues a sender that has picked `queue` believes the topic to have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) queues: Option<u32>,
}

/// Which call of which producer a transaction is. It is refused if it arrives after a later call to
/// any of its topics, and so is an earlier call that arrives after it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Origin {
    pub producer: u64,
    pub call: u64,
}

impl SendTransaction {
    /// The limit on its messages.
    pub const MAX_MESSAGES: usize = bounded::MAX_ITEMS;
    /// The limit on its topics.
    pub const MAX_TOPICS: usize = 1000;

    /// Adds a message.
    pub fn send(&mut self, topic: &str, message: Message<'static>) -> &mut Self {
        match self.sends.last_mut() {
            Some(last) if last.topic == topic && last.queue.is_none() => {
                last.messages.push(message)
            }
            _ => self.sends.push(TopicSend::new(topic, vec![message])),
        }
        self
    }

    #[cfg(any(feature = "server", feature = "client"))]
    pub(crate) fn message_count(&self) -> usize {
        self.sends.iter().map(|send| send.messages.len()).sum()
    }

    /// Its topics by name, if it is within its limits.
    #[cfg(any(feature = "server", feature = "client"))]
    pub(crate) fn topics(&self) -> crate::Result<std::collections::BTreeSet<&str>> {
        let topics =
            std::collections::BTreeSet::from_iter(self.sends.iter().map(|send| &*send.topic));
        if topics.len() > Self::MAX_TOPICS || self.message_count() > Self::MAX_MESSAGES {
            let rule = "a transaction has at most 100,000 messages and 1,000 topics";
            return Err(crate::Error::new(crate::Code::Invalid, rule));
        }
        Ok(topics)
    }
}

impl TopicSend {
    /// These messages, each for the queue that it picks.
    pub fn new(topic: impl Into<String>, messages: Vec<Message<'static>>) -> Self {
        Self { topic: topic.into(), messages, queue: None, queues: None }
    }
}
