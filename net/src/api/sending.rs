//! Sending messages.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrylog::{Message, QueueId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, Map, Same};
use utoipa::ToSchema;

use super::number::Number;
use super::text::Text;
use super::{Marks, MessageFields, bounded};

/// Messages for one topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SendBatch {
    /// Up to 100,000. A key picks a message's queue, and those without one take turns.
    #[serde(with = "Messages")]
    #[schema(value_type = Vec<NewMessage>)]
    pub messages: Vec<Message<'static>>,
    /// Answer only once they are on the disk, even if the topic does not ask for that.
    #[serde(default)]
    pub sync: bool,
    /// Store all of them or none, even in a crash. They then go to one queue, and so must share
    /// their key, unless the topic has no other queue or `queue` is given.
    #[serde(default)]
    pub atomic: bool,
    /// The queue for all of them, whatever their keys.
    #[serde(default, with = "As::<Option<Number>>")]
    #[schema(value_type = Option<u32>)]
    pub queue: Option<QueueId>,
    /// How long they may wait on a topic that is full and blocks; a minute by default, and at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// Refuse them if there is no such topic, rather than create it.
    #[serde(default)]
    pub must_exist: bool,
    /// Makes it safe to send again. It cannot be `atomic` too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marks: Option<Marks>,
}

impl SendBatch {
    /// The limit on its messages.
    pub const MAX_MESSAGES: usize = bounded::MAX_ITEMS;

    /// These messages, each on its own and as durable as the topic.
    pub fn new(messages: Vec<Message<'static>>) -> Self {
        Self { messages, ..Self::default() }
    }
}

/// A message to send. It needs one of `body` and `body_base64`.
// The client writes this, and `MessageFields` reads it.
#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"body": "paid", "key": "order-17"})))]
pub(crate) struct NewMessage<'a> {
    /// A string. Any other JSON value is stored as its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    /// Messages with the same key are delivered in order. Up to 1 KiB; a number counts as its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    /// A label that groups can filter by. Up to 1 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<&'a str>,
    /// Up to 64 KiB in all.
    #[serde(skip_serializing_if = "Vec::is_empty", with = "As::<Map<Same, Same>>")]
    #[schema(value_type = std::collections::BTreeMap<String, String>, required = false)]
    headers: Vec<(&'a str, &'a str)>,
    /// Makes it safe to send again, within the topic's window. Up to 1 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    dedup_id: Option<&'a str>,
    /// Deliver it this much later, as in `5s`.
    #[serde(skip_serializing_if = "Option::is_none", with = "As::<Option<Text>>")]
    #[schema(value_type = Option<String>, required = false)]
    delay: Option<Duration>,
    /// Or deliver it at this time.
    #[serde(skip_serializing_if = "Option::is_none", with = "As::<Option<Text>>")]
    #[schema(value_type = Option<String>, format = DateTime, required = false)]
    due: Option<SystemTime>,
}

impl<'a> NewMessage<'a> {
    fn new(message: &'a Message<'_>) -> Self {
        // Escapes would make control characters six times as long.
        let body = message.get_body();
        let text = str::from_utf8(body).ok().filter(|_| is_free_of_escapes(body));
        Self {
            body: text,
            body_base64: text.is_none().then(|| BASE64_STANDARD.encode(body)),
            key: message.get_key(),
            tag: message.get_tag(),
            headers: message.get_headers().collect(),
            dedup_id: message.get_dedup_id(),
            delay: message.get_delay(),
            due: message.get_delay_until(),
        }
    }
}

/// It does not stop early, so that it is vectorised.
fn is_free_of_escapes(bytes: &[u8]) -> bool {
    !bytes.iter().fold(false, |any, &byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

/// How a list of messages is written and read.
pub(super) struct Messages;

impl Messages {
    pub fn serialize<S: Serializer>(messages: &[Message<'_>], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(messages.iter().map(NewMessage::new))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<Message<'static>>, D::Error> {
        bounded::list(from, "messages", |fields: MessageFields| fields.into(), |_| 1)
    }
}
