//! Dead letters.

use std::collections::HashSet;

use ferrylog::{MessageId, QueueId, Record, Selection};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, DisplayFromStr};
use utoipa::{IntoParams, ToSchema};

use super::MessageJson;
use super::bounded::Bounded;

/// Which part of a group's dead letters to list.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct LetterQuery {
    /// The `next` of the part before. By default, the start.
    #[param(pattern = "^[0-9]{1,4}\\.[mc][0-9]{1,15}$")]
    pub from: Option<String>,
    /// The most letters to return; 100 by default, and never more than 10,000.
    pub limit: Option<usize>,
}

/// Dead letters, queue by queue and oldest first. It ends early after about 4 MiB.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct LetterPage {
    /// Each with its `attempts` and `reason`.
    #[schema(value_type = Vec<MessageJson>)]
    pub letters: Vec<DeadLetter>,
    /// Where to go on, if there are more.
    pub next: Option<String>,
    /// What it passed over because it cannot be read.
    pub damaged: Vec<DamagedLetters>,
}

/// A damaged place in a group's dead letters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct DamagedLetters {
    /// For people: the file, and the places in it.
    pub message: String,
}

/// A message that a group gave up on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The message.
    pub record: Record,
    /// Its queue.
    pub queue: QueueId,
    /// How many attempts were made.
    pub attempts: u32,
    /// What went wrong in the last.
    pub reason: String,
}

impl Serialize for DeadLetter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = MessageJson::new(&self.record, self.queue);
        json.dead(self.attempts, &self.reason).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DeadLetter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = MessageJson::deserialize(deserializer)?;
        let (record, queue) = json.to_record()?;
        let attempts = json.attempts.ok_or_else(|| D::Error::missing_field("attempts"))?;
        Ok(Self { record, queue, attempts, reason: json.reason.unwrap_or_default().into_owned() })
    }
}

/// Which dead letters to redrive or purge. A list that is absent narrows nothing, so `{}` is all of
/// them. One that is empty matches none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LetterFilter {
    /// Only those with one of these keys. `""` stands for no key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "As::<Option<Bounded>>::deserialize")]
    pub keys: Option<Vec<String>>,
    /// Only those with one of these ids. If one matches no letter, none is changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "As::<Option<Vec<DisplayFromStr>>>::serialize")]
    #[serde(deserialize_with = "As::<Option<Bounded<DisplayFromStr>>>::deserialize")]
    #[schema(value_type = Option<Vec<String>>, default = json!(null))]
    pub ids: Option<Vec<MessageId>>,
    /// Only count them.
    pub dry_run: bool,
}

impl LetterFilter {
    /// The letters that it picks.
    #[doc(hidden)]
    pub fn selection(&self) -> Selection {
        let by_key = self.keys.as_ref().map_or(Selection::ALL, Selection::keys);
        match &self.ids {
            Some(ids) => by_key.and_ids(ids.iter().copied()),
            None => by_key,
        }
    }

    /// Names those of its ids that no letter of the group has matched, if there are any.
    #[doc(hidden)]
    pub fn describe_unmatched(&self, group: &str, ids: HashSet<MessageId>) -> Option<String> {
        let mut ids: Vec<String> = ids.iter().map(MessageId::to_string).collect();
        ids.sort_unstable();
        let key = if self.keys.is_some() { "such a key and " } else { "" };
        let ids = Some(ids.join(" or ")).filter(|ids| !ids.is_empty())?;
        Some(format!("group {group:?} has no dead letter with {key}the id {ids}"))
    }
}

/// What a redrive or a purge did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Changed {
    /// How many letters it changed, or in a dry run would.
    pub letters: u64,
    /// What cannot be read. Those letters are recorded as lost.
    pub damaged: Vec<DamagedLetters>,
}
