//! Giving a topic's room back on purpose.

use ferrylog::Offset;
use serde::{Deserialize, Serialize};
use serde_with::As;
use utoipa::ToSchema;

use super::number::Number;

/// Which messages of a queue to remove, finished or not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Truncate {
    /// All before this offset, which may be the queue's end at most.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub before: Offset,
    /// Only counts them.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a truncation has removed, or would.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Truncated {
    /// How many messages.
    pub messages: u64,
    /// The groups that had not finished some of them, by name.
    pub groups: Vec<GroupLoss>,
}

/// What a truncation costs one group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupLoss {
    /// The group's name.
    pub name: String,
    /// How many of the messages it had not finished.
    pub lost: u64,
}

/// What a compaction has gained. Sends and retention change these figures meanwhile too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Compacted {
    /// The size of all the topic's files beforehand.
    pub file_bytes_before: u64,
    /// Their size now.
    pub file_bytes: u64,
    /// About how much of that is finished or truncated, and is still kept.
    pub reclaimable_bytes: u64,
    /// How much larger they would be without compression.
    pub compression_saved_bytes: u64,
}
