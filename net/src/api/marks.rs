//! What makes a batch safe to send again.

use serde::{Deserialize, Serialize};
use serde_with::As;
use utoipa::ToSchema;

use super::bounded::Bounded;

/// Makes a batch safe to send again if it gets no answer, even to a broker that has restarted, and
/// whatever the topic's dedup window. It adds 10 bytes to each message that has no dedup id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Marks {
    /// The first message's number, from which the others count on. Start at random, and give a
    /// message the same number in every attempt. Its low 56 bits count.
    pub first: u64,
    /// In every attempt after one that got no answer: where each queue ended, at some time before
    /// that one, or 0 if there was no topic yet. The messages that are found from there on are not
    /// stored again, and get their first receipts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "As::<Option<Bounded>>::deserialize")]
    pub resent_since: Option<Vec<u64>>,
}

impl Marks {
    /// Those of the rest of the batch, after this many messages.
    pub fn after(&self, messages: usize) -> Self {
        Self { first: self.first.wrapping_add(messages as u64), ..self.clone() }
    }
}
