//! Messages that are stored with the acknowledgement of a lease.

use ferrylog::{Message, QueueId};
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::As;
use utoipa::ToSchema;

use super::number::Number;
use super::sending::{Messages, NewMessage};
use super::{LeaseToken, bounded};
use crate::{Code, Error};

/// Messages for one topic, which are stored together with the completion of a lease's message or
/// not at all. A lease may have several of these.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Forward {
    /// One of the leases that the request acknowledges.
    pub lease: LeaseToken,
    /// A topic of this broker. It is created if it is missing.
    pub topic: String,
    /// A key picks a message's queue, and those without one take turns.
    #[serde(with = "Messages")]
    #[schema(value_type = Vec<NewMessage>)]
    pub messages: Vec<Message<'static>>,
    /// The queue for all of them, whatever their keys.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "As::<Option<Number>>")]
    #[schema(value_type = Option<u32>)]
    pub queue: Option<QueueId>,
}

impl Forward {
    /// These messages for `topic`, with the completion of `lease`.
    pub fn new(
        lease: LeaseToken,
        topic: impl Into<String>,
        messages: Vec<Message<'static>>,
    ) -> Self {
        Self { lease, topic: topic.into(), messages, queue: None }
    }

    #[cfg_attr(not(any(feature = "server", feature = "client")), expect(dead_code))]
    pub(super) fn read_list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Self>, D::Error> {
        bounded::list(from, "messages", |one: Self| one, |one| one.messages.len().max(1))
    }
}

/// A lease whose sends were refused. None of them is stored, and its attempt has failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Refused {
    /// The lease.
    pub lease: LeaseToken,
    /// The kind of the error.
    pub code: Code,
    /// The error, for people.
    pub message: String,
}

impl Refused {
    pub(crate) fn new(lease: LeaseToken, error: &Error) -> Self {
        Self { lease, code: error.code(), message: error.to_string() }
    }
}
