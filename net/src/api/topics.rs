//! A topic's settings.

use std::time::Duration;

use ferrylog::{Durability, TopicOptions};
use serde::{Deserialize, Serialize};
use serde_with::rust::double_option;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::later::known_settings;
use super::text::millis;

const DEFAULT_BLOCK_FOR: Duration = Duration::from_secs(3);

/// A topic and its settings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "TopicJson", from = "TopicJson")]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Its settings. Across a network their durations are whole milliseconds, and one whose value
    /// only a later release knows reads as its default.
    pub options: TopicOptions,
}

#[derive(Serialize, Deserialize)]
struct TopicJson {
    name: String,
    #[serde(flatten, deserialize_with = "known_settings")]
    settings: TopicSettings,
}

/// By hand, since a derived one would take over the settings' refusal of other fields.
impl PartialSchema for TopicInfo {
    fn schema() -> RefOr<Schema> {
        let mut schema = TopicSettings::schema();
        if let RefOr::T(Schema::Object(object)) = &mut schema {
            object.properties.insert("name".into(), String::schema());
            object.required = object.properties.keys().cloned().collect();
            object.description = Some("A topic and all its settings.".into());
            object.additional_properties = None;
        }
        schema
    }
}

impl ToSchema for TopicInfo {}

/// Settings of a topic. One that is absent stays as it is, and `null` means no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TopicSettings {
    /// From 1, the default, to 4,096. It is fixed for the topic's life.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 4096)]
    pub queues: Option<u32>,
    /// Whether a message counts as sent only once it is on the disk; yes by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync: Option<bool>,
    /// The size that a log file grows to, from 64 KiB to 1 GiB; 64 MiB by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 65_536, maximum = 1_073_741_824)]
    pub segment_size: Option<usize>,
    /// The limit on a body, up to 63 MiB; 4 MiB by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 66_060_288)]
    pub max_body_size: Option<usize>,
    /// A cap on all the topic's files, of at least 256 KiB a queue; none by default.
    #[serde(skip_serializing_if = "Option::is_none", with = "double_option")]
    #[schema(value_type = Option<u64>)]
    pub max_size: Option<Option<u64>>,
    /// What a send does at the cap; `reject` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
    /// How long `block` waits for room; 3 s by default. It is `null` too if the topic does not block.
    #[serde(skip_serializing_if = "Option::is_none", with = "double_option")]
    #[schema(value_type = Option<u64>)]
    pub block_for_ms: Option<Option<u64>>,
    /// How long to keep a message once every group has finished it; 72 hours by default.
    #[serde(skip_serializing_if = "Option::is_none", with = "double_option")]
    #[schema(value_type = Option<u64>)]
    pub keep_for_ms: Option<Option<u64>>,
    /// How much of that to keep at most; 1 GiB by default.
    #[serde(skip_serializing_if = "Option::is_none", with = "double_option")]
    #[schema(value_type = Option<u64>)]
    pub keep_size: Option<Option<u64>>,
    /// Whether sealed segments are compressed, in the background; no by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compress: Option<bool>,
    /// How long a queue remembers a dedup id; 10 minutes by default, and 0 turns that off.
    #[serde(skip_serializing_if = "Option::is_none", with = "double_option")]
    #[schema(value_type = Option<u64>)]
    pub dedup_for_ms: Option<Option<u64>>,
    /// How many of each queue's latest ids count. By default all in the window do, which reads as
    /// 100,000,000, or 100,000 if the window has no end.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 100_000_000)]
    pub dedup_ids: Option<usize>,
}

/// What a send does when the topic is at its cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WhenFull {
    /// It fails.
    Reject,
    /// It waits, and then fails.
    Block,
    /// It removes the oldest segment, finished or not.
    DropOldest,
}

impl TopicSettings {
    /// Changes, and states, only what is given.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](ferrylog::Error::InvalidSetting) if the result cannot work.
    pub fn apply_to(&self, options: TopicOptions) -> ferrylog::Result<TopicOptions> {
        let when_full = self.when_full(options.get_when_full())?;
        let options = self.overlay(when_full.into_iter().fold(options, TopicOptions::when_full));
        options.check().map(|()| options)
    }

    /// All but what happens when it is full, and whatever the limits.
    fn overlay(&self, mut options: TopicOptions) -> TopicOptions {
        let durability = |sync| if sync { Durability::Sync } else { Durability::Interval };
        options = self.queues.into_iter().fold(options, TopicOptions::queues);
        options = self.sync.map(durability).into_iter().fold(options, TopicOptions::durability);
        options = self.segment_size.into_iter().fold(options, TopicOptions::segment_bytes);
        options = self.max_body_size.into_iter().fold(options, TopicOptions::max_body_bytes);
        options = self.max_size.into_iter().fold(options, TopicOptions::max_bytes);
        options = self.keep_for_ms.map(period).into_iter().fold(options, TopicOptions::keep_for);
        options =
            self.keep_size.map_or(options, |size| options.keep_bytes(size.unwrap_or(u64::MAX)));
        options = self.compress.into_iter().fold(options, TopicOptions::compress);
        options = self.dedup_for_ms.map(period).into_iter().fold(options, TopicOptions::dedup_for);
        self.dedup_ids.into_iter().fold(options, TopicOptions::dedup_ids)
    }

    /// Those that the options state. The rest are left to a broker, whose defaults may not be ours.
    #[cfg(feature = "client")]
    pub(crate) fn stated_in(options: TopicOptions) -> Self {
        let (all, stated) = (Self::from(options), options.stated());
        Self {
            queues: all.queues.filter(|_| stated.queues),
            sync: all.sync.filter(|_| stated.durability),
            segment_size: all.segment_size.filter(|_| stated.segment_bytes),
            max_body_size: all.max_body_size.filter(|_| stated.max_body_bytes),
            max_size: all.max_size.filter(|_| stated.max_bytes),
            when_full: all.when_full.filter(|_| stated.when_full),
            block_for_ms: all.block_for_ms.filter(|_| stated.when_full),
            keep_for_ms: all.keep_for_ms.filter(|_| stated.keep_for),
            keep_size: all.keep_size.filter(|_| stated.keep_bytes),
            compress: all.compress.filter(|_| stated.compress),
            dedup_for_ms: all.dedup_for_ms.filter(|_| stated.dedup_for),
            dedup_ids: all.dedup_ids.filter(|_| stated.dedup_ids),
        }
    }

    /// `None` if these say nothing of it.
    fn when_full(
        &self,
        current: ferrylog::WhenFull,
    ) -> ferrylog::Result<Option<ferrylog::WhenFull>> {
        use ferrylog::WhenFull::{Block, DropOldest, Reject};
        let chosen = match (self.when_full, current) {
            (None, _) | (Some(WhenFull::Block), Block(_)) => current,
            (Some(WhenFull::Block), _) => Block(DEFAULT_BLOCK_FOR),
            (Some(WhenFull::Reject), _) => Reject,
            (Some(WhenFull::DropOldest), _) => DropOldest,
        };
        match (self.block_for_ms, chosen) {
            (Some(time), Block(_)) => Ok(Some(Block(period(time)))),
            (Some(Some(_)), _) => Err(ferrylog::Error::InvalidSetting {
                setting: "time to block for",
                rule: "the topic does not block when it is full".into(),
            }),
            _ => Ok(self.when_full.map(|_| chosen)),
        }
    }
}

/// Gives every setting.
impl From<TopicOptions> for TopicSettings {
    fn from(options: TopicOptions) -> Self {
        let (when_full, block_for) = match options.get_when_full() {
            ferrylog::WhenFull::Block(time) => (WhenFull::Block, finite_millis(time)),
            ferrylog::WhenFull::DropOldest => (WhenFull::DropOldest, None),
            _ => (WhenFull::Reject, None),
        };
        Self {
            queues: Some(options.get_queues()),
            sync: Some(options.get_durability() == Durability::Sync),
            segment_size: Some(options.get_segment_bytes()),
            max_body_size: Some(options.get_max_body_bytes()),
            max_size: Some(options.get_max_bytes()),
            when_full: Some(when_full),
            block_for_ms: Some(block_for),
            keep_for_ms: Some(finite_millis(options.get_keep_for())),
            keep_size: Some(Some(options.get_keep_bytes()).filter(|&bytes| bytes < u64::MAX)),
            compress: Some(options.get_compress()),
            dedup_for_ms: Some(finite_millis(options.get_dedup_for())),
            dedup_ids: Some(options.get_dedup_ids()),
        }
    }
}

fn period(millis: Option<u64>) -> Duration {
    millis.map_or(Duration::MAX, Duration::from_millis)
}

fn finite_millis(duration: Duration) -> Option<u64> {
    (duration < TopicOptions::FOREVER).then(|| millis(duration))
}

impl From<&ferrylog::Topic> for TopicInfo {
    fn from(topic: &ferrylog::Topic) -> Self {
        Self { name: topic.name().to_owned(), options: topic.options() }
    }
}

impl From<TopicInfo> for TopicJson {
    fn from(TopicInfo { name, options }: TopicInfo) -> Self {
        Self { name, settings: options.into() }
    }
}

/// A later release may allow more than this one would.
impl From<TopicJson> for TopicInfo {
    fn from(TopicJson { name, settings }: TopicJson) -> Self {
        let when_full = settings.when_full(Default::default()).unwrap_or_default();
        let options = when_full.into_iter().fold(TopicOptions::new(), TopicOptions::when_full);
        Self { name, options: settings.overlay(options) }
    }
}
