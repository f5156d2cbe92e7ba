//! What is kept in etcd, and under which keys. Every value is a JSON object, and may get more
//! fields.

use std::collections::BTreeMap;
use std::ops::Bound;

use ferrylog::{Durability, TopicOptions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::wire::Entry;
use crate::api::TopicSettings;

/// Then a broker's name: a [`Member`].
pub(super) const MEMBERS: &str = "brokers/";
/// Then a broker's name: a [`Claim`].
pub(super) const CLAIMS: &str = "alive/";
/// Then a topic: its [`Layout`].
pub(super) const LAYOUTS: &str = "topics/";
/// Then a topic and a broker's name: a [`Holding`].
pub(super) const HOLDINGS: &str = "queues/";
/// Then a topic and a group: its `GroupSettings`.
pub(super) const SETTINGS: &str = "settings/";

/// A broker that has joined, whether it is alive or not.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    pub url: String,
}

/// A live broker's hold on its name, which ends with its lease.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub url: String,
    /// Tells its store's directory from any other, a copy included.
    pub store: String,
    /// Not while it starts or drains.
    pub ready: bool,
}

/// A topic that every broker is to have.
#[derive(Serialize, Deserialize)]
pub(super) struct Layout {
    /// The queues that keys are spread over. They never change.
    pub keys: Vec<Share>,
    /// For a broker that lacks it: its `TopicSettings`.
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// No broker is to make it again, and no producer to send to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
    /// What a later release has added, which a change must keep.
    #[serde(flatten)]
    pub later: Map<String, Value>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Share {
    pub broker: String,
    pub queues: u32,
    #[serde(flatten)]
    pub later: Map<String, Value>,
}

/// A topic that a broker does have.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Holding {
    pub queues: u32,
}

impl Layout {
    /// Every setting, so that brokers with different defaults make the same topic.
    pub fn settings_of(options: TopicOptions) -> Map<String, Value> {
        let mut settings = TopicSettings::from(options);
        // Release 0.1 refuses a layout that names this, and its absence means no.
        settings.compress.take_if(|compress| !*compress);
        serde_json::json!(settings).as_object().cloned().unwrap_or_default()
    }

    /// A setting of a later version is refused, since the topic might keep less without it.
    pub fn options(&self) -> Result<TopicOptions, String> {
        let settings = TopicSettings::deserialize(&self.settings).map_err(|bad| bad.to_string())?;
        // Release 0.1 left out the settings that were at its defaults, and it did not sync by default.
        let implied = TopicOptions::new().durability(Durability::Interval);
        settings.apply_to(implied).map_err(|bad| bad.to_string())
    }

    pub fn queues_of(&self, broker: &str) -> Option<u32> {
        self.keys.iter().find(|share| share.broker == broker).map(|share| share.queues)
    }
}

/// Keys, without the prefix, as they were at one revision.
#[derive(Clone, Default)]
pub(super) struct View {
    pub revision: i64,
    pub entries: BTreeMap<String, Entry>,
}

impl View {
    /// The keys in a folder, without it.
    pub fn under<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        let from = self.entries.range::<str, _>((Bound::Included(folder), Bound::Unbounded));
        from.map_while(move |(key, entry)| Some((key.strip_prefix(folder)?, entry)))
    }

    /// The key that was written last.
    pub fn latest(&self) -> Option<(&String, &Entry)> {
        self.entries.iter().max_by_key(|(_, entry)| entry.revision)
    }

    /// One that cannot be read is as good as none.
    pub fn get<T: DeserializeOwned>(&self, folder: &str, name: &str) -> Option<T> {
        decode(&self.entries.get(&format!("{folder}{name}"))?.value).ok()
    }

    pub fn is_ready(&self, broker: &str) -> bool {
        self.get::<Claim>(CLAIMS, broker).is_some_and(|claim| claim.ready)
    }

    pub fn ready_brokers(&self) -> impl Iterator<Item = &str> {
        self.under(CLAIMS).map(|(name, _)| name).filter(|name| self.is_ready(name))
    }

    /// How many queues each broker has of the topic.
    pub fn holders(&self, topic: &str) -> BTreeMap<&str, u32> {
        let can_be = |queues: &u32| (1..=TopicOptions::MAX_QUEUES).contains(queues);
        let queues = |entry: &Entry| {
            decode(&entry.value).ok().map(|Holding { queues }| queues).filter(can_be)
        };
        let folder = holdings_of(topic);
        self.under(&folder).filter_map(|(name, entry)| Some((name, queues(entry)?))).collect()
    }

    /// The topics that a broker has.
    pub fn topics_of<'a>(&'a self, broker: &str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        self.under(HOLDINGS).filter_map(move |(key, entry)| {
            key.split_once('/').filter(|(_, name)| *name == broker).map(|(topic, _)| (topic, entry))
        })
    }
}

pub(super) fn holdings_of(topic: &str) -> String {
    format!("{HOLDINGS}{topic}/")
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    // These have only strings for keys, and so cannot fail.
    serde_json::to_vec(value).unwrap_or_default()
}

/// By way of a map, since serde would take a list for a struct too.
pub(super) fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, String> {
    (serde_json::from_slice::<Map<String, Value>>(value).and_then(T::deserialize))
        .map_err(|bad| bad.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_keeps_what_a_later_release_has_added() {
        let later = br#"{"keys":[{"broker":"a","queues":1,"zone":2}],"settings":{},"replicas":3}"#;
        assert_eq!(encode(&decode::<Layout>(later).unwrap()), later);
    }
}
