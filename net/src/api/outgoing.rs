//! A stored message as one JSON object.

use std::borrow::Cow;
use std::time::SystemTime;

use ferrylog::{Message, MessageId, QueueId, Record};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, DisplayFromStr, Map, Same};
use utoipa::ToSchema;

use super::LeaseToken;
use super::binary::Base64;
use super::text::Text;

pub(super) type Headers<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// A stored message. It has a `body` if that is UTF-8, and otherwise a `body_base64`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Message)]
#[must_use]
#[doc(hidden)]
pub struct MessageJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    body_base64: Option<Base64<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<Cow<'a, str>>,
    /// In their order. A name may repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "As::<Map<Same, Same>>")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    headers: Headers<'a>,
    /// Of a delayed message: when it is to be delivered, or was.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "As::<Option<Text>>")]
    #[schema(value_type = Option<String>, format = DateTime)]
    due: Option<SystemTime>,
    /// It is never given to another message.
    #[serde(with = "As::<DisplayFromStr>")]
    #[schema(value_type = String)]
    id: MessageId,
    queue: u32,
    offset: u64,
    /// When it was stored.
    #[serde(serialize_with = "print_time", deserialize_with = "read_time")]
    #[schema(value_type = String, format = DateTime)]
    timestamp: SystemTime,
    /// Of a received message: which attempt this is, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) attempt: Option<u32>,
    /// Of a received message: what to answer it with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) lease: Option<LeaseToken>,
    /// Of a dead letter: how many attempts were made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) attempts: Option<u32>,
    /// Of a dead letter: what went wrong in the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<Cow<'a, str>>,
}

impl<'a> MessageJson<'a> {
    /// A message of this queue.
    pub fn new(record: &'a Record, queue: QueueId) -> Self {
        let text = str::from_utf8(record.body()).ok();
        Self {
            body: text.map(Cow::from),
            body_base64: text.is_none().then(|| Base64(record.body().into())),
            key: record.key().map(Cow::from),
            tag: record.tag().map(Cow::from),
            headers: record.headers().map(|(name, value)| (name.into(), value.into())).collect(),
            due: record.due(),
            id: record.id(),
            queue: queue.0,
            offset: record.offset().0,
            timestamp: record.timestamp(),
            attempt: None,
            lease: None,
            attempts: None,
            reason: None,
        }
    }

    /// As it is delivered.
    pub fn delivered(self, attempt: u32) -> Self {
        Self { attempt: Some(attempt), ..self }
    }

    /// As a dead letter.
    pub fn dead(self, attempts: u32, reason: &'a str) -> Self {
        Self { attempts: Some(attempts), reason: Some(reason.into()), ..self }
    }

    pub(super) fn to_record<E: serde::de::Error>(&self) -> Result<(Record, QueueId), E> {
        let message = match (&self.body, &self.body_base64) {
            (Some(text), _) => Message::new(text.as_bytes()),
            (None, Some(Base64(bytes))) => Message::new(&**bytes),
            (None, None) => return Err(E::missing_field("body")),
        };
        let [key, tag] = [&self.key, &self.tag].map(|text| text.as_deref().unwrap_or(""));
        let message = (self.headers.iter())
            .fold(message.key(key).tag(tag), |message, (name, value)| message.header(name, value));
        let message = self.due.into_iter().fold(message, Message::delay_until);
        let record = Record::copy_of(&message, self.id, self.timestamp).map_err(E::custom)?;
        Ok((record, QueueId(self.queue)))
    }
}

/// Always with nine decimals, so that the times sort as text.
fn print_time<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_nanos(*time))
}

fn read_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(Deserialize::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}
