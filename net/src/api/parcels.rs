//! What a producer and a broker say to each other.

use ferrylog::Message;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::sending::{Messages, NewMessage};
use super::{Receipt, bounded};
use crate::Error;

/// What a producer needs to pick among a topic's queues.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Route {
    pub topic: String,
    /// The broker's name, if it has been given one.
    pub broker: Option<String>,
    /// A key goes to queue `(murmur2(key) & 0x7fffffff) % queues`, as in Kafka.
    pub queues: u32,
}

/// One call of a producer that picks queues by itself, and retries.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Call {
    /// A random number that stands for the producer.
    pub producer: u64,
    /// It rises with each call. One that arrives after a later one is refused.
    pub call: u64,
    /// No parcel with a lower number will come again, so their receipts can be forgotten.
    pub settled_below: u64,
    /// How many queues the producer believes the topic to have.
    pub queues: u32,
    /// With up to 100,000 messages in all.
    #[serde(deserialize_with = "parcels")]
    pub parcels: Vec<Parcel>,
}

fn parcels<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Parcel>, D::Error> {
    bounded::list(from, "messages", |parcel: Parcel| parcel, |parcel| parcel.messages.len().max(1))
}

/// Messages for one queue, which are stored whole or not at all.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parcel {
    /// The same in every attempt. One that has been stored is answered with its first receipts.
    pub number: u64,
    /// The first call that carried it and got no answer, if any. A broker that has restarted since
    /// cannot tell what became of it, and stores it only if its messages have dedup ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_doubt_since: Option<u64>,
    pub queue: u32,
    #[serde(with = "Messages")]
    #[schema(value_type = Vec<NewMessage>, min_items = 1)]
    pub messages: Vec<Message<'static>>,
    /// Whether to sync before answering. By default the topic decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<bool>,
    /// How long it may wait on a topic that is full and blocks.
    #[serde(default)]
    pub wait_ms: u64,
}

/// The answers for the first parcels, in order. Any others are untouched.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Answers {
    pub answers: Vec<Answer>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Receipts(Vec<Receipt>),
    Error(Error),
}
