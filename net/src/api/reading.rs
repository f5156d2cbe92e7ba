//! Reading a queue, which changes nothing.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::SystemTime;

use ferrylog::{Offset, QueueId, Record};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, DisplayFromStr};
use utoipa::{IntoParams, ToSchema};

use super::MessageJson;
use super::number::Number;
use super::text::{parse_time, time_text};
use crate::{Code, Error};

/// Which messages of a queue to read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct ReadQuery {
    /// An offset, or a time with its zone. By default, the oldest message kept.
    #[serde(with = "As::<Option<DisplayFromStr>>")]
    #[param(value_type = Option<String>, example = "0")]
    pub from: Option<Start>,
    /// The most messages to return; 100 by default, and never more than 10,000.
    pub limit: Option<usize>,
    /// Only messages with this key.
    pub key: Option<String>,
    /// Only messages with one of these tags, as in `paid || refunded`. Up to 4 KiB.
    #[serde(deserialize_with = "super::bounded::tags")]
    pub tags: Option<String>,
    /// The last page's `told_until`, so that this one does not tell of those removals again.
    #[serde(with = "As::<Option<Number>>")]
    #[param(value_type = Option<u64>)]
    pub told_until: Option<Offset>,
}

/// Where to start in a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At this offset.
    Offset(Offset),
    /// At the first message stamped this time or later.
    Time(SystemTime),
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected an offset, or a time with its zone such as 2026-03-01T12:00:00Z";
        let offset = text.parse().map(|number| Self::Offset(Offset(number)));
        (offset.or_else(|_| parse_time(text).map(Self::Time)))
            .map_err(|_| Error::new(Code::Invalid, EXPECTED))
    }
}

impl Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Offset(offset) => offset.fmt(f),
            Self::Time(time) => time_text(time).fmt(f),
        }
    }
}

/// A part of a queue. It ends early after about 4 MiB, or after looking at 100,000 messages, so
/// there is more for as long as `next` is below `end`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Page {
    /// In order.
    #[schema(value_type = Vec<MessageJson>)]
    pub messages: Vec<Stored>,
    /// The offset to go on from.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub next: Offset,
    /// The offset after the queue's last message.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub end: Offset,
    /// The first offsets that it passed over because retention, a cap or a truncation has removed them.
    pub removed: Option<Span>,
    /// More messages may have been removed before this offset, and `removed` here or in an earlier
    /// page stands for those too. Give it with the next request.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "As::<Option<Number>>")]
    #[schema(value_type = Option<u64>)]
    pub told_until: Option<Offset>,
    /// What it passed over because it cannot be read.
    pub damaged: Vec<Span>,
}

/// Offsets in a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Span {
    /// The first of them.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The one after the last.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub end: Offset,
}

/// A message that has been read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stored {
    /// The message.
    pub record: Record,
    /// Its queue.
    pub queue: QueueId,
}

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        MessageJson::new(&self.record, self.queue).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (record, queue) = MessageJson::deserialize(deserializer)?.to_record()?;
        Ok(Self { record, queue })
    }
}

/// A wait for any queue of a topic to grow.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct Growth {
    /// Wait for as long as the ends of all queues add up to this.
    pub total: Option<u64>,
    /// But for no longer than this, nor than a minute.
    pub wait_ms: Option<u64>,
}
