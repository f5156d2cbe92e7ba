//! Objects that only wrap an argument or a result of [`Access`](crate::Access), so that each can
//! gain fields.

use ferrylog::Position;
use serde::{Deserialize, Serialize};
use serde_with::As;
use utoipa::ToSchema;

use super::bounded::Bounded;
use super::text::Text;
use super::{Forward, LeaseToken, QueueStats, Receipt, TopicInfo, TopicStats};

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Health {
    /// Always `ok`. A broker that is not answers with an error.
    pub status: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Topics {
    pub topics: Vec<TopicInfo>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Stats {
    pub topics: Vec<TopicStats>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Queues {
    pub queues: Vec<QueueStats>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Receipts {
    /// One for each message, in order.
    pub receipts: Vec<Receipt>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ack {
    #[serde(deserialize_with = "As::<Bounded>::deserialize")]
    pub leases: Vec<LeaseToken>,
    /// What to store with their completions: up to 100,000 messages, and 64 MiB for each lease.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "Forward::read_list"
    )]
    pub sends: Vec<Forward>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extend {
    #[serde(deserialize_with = "As::<Bounded>::deserialize")]
    pub leases: Vec<LeaseToken>,
    /// Each is to last for at least this long from now.
    pub lease_ms: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Seek {
    /// `earliest`, `latest`, or a time with its zone.
    #[serde(with = "As::<Text>")]
    #[schema(value_type = String, example = "earliest")]
    pub to: Position,
}
