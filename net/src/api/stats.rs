//! What a topic holds, and how far its groups have got.

use std::fmt::{self, Display};

use ferrylog::{MessageId, Offset, QueueId};
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use utoipa::ToSchema;

use super::number::Number;
use super::text::millis;

/// A topic's figures. While it is in use, they are not all from the same instant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TopicStats {
    /// The topic's name.
    pub name: String,
    /// The messages stored.
    pub messages: u64,
    /// The bytes that their records take, uncompressed.
    pub bytes: u64,
    /// The size of all its files, which is what a cap applies to.
    pub file_bytes: u64,
    /// About how much of that is messages that every group has finished, or that were truncated.
    /// They go when their room is needed.
    #[serde(default)]
    pub reclaimable_bytes: u64,
    /// How much larger its queues' files would be without compression.
    #[serde(default)]
    pub compression_saved_bytes: u64,
    /// The messages in `losses`.
    pub dropped: u64,
    /// What was dropped or truncated before every group had finished it, and what repairs have removed.
    pub losses: Vec<Loss>,
    /// Its oldest unfinished message.
    pub pinned: Option<Pinned>,
    /// Each queue, in order.
    pub queues: Vec<QueueStats>,
    /// Each group, by name.
    pub groups: Vec<GroupStats>,
}

/// The offsets that a queue holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct QueueStats {
    /// The queue's number.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u32)]
    pub queue: QueueId,
    /// No older message is kept. Later ones may have been removed too.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The offset after the last message.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub end: Offset,
}

/// A group's messages by status, over all queues.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupStats {
    /// The group's name.
    pub name: String,
    /// Its lag: neither done nor dead. It includes the next two.
    pub pending: u64,
    /// With an attempt running, or cut short by a crash.
    pub in_flight: u64,
    /// Waiting for another attempt.
    pub retrying: u64,
    /// Dead letters.
    pub dead: u64,
    /// The time since its oldest unfinished message was sent.
    pub oldest_age_ms: Option<u64>,
    /// The messages in `losses`.
    pub lost: u64,
    /// What was dropped, truncated or damaged before the group had finished it.
    pub losses: Vec<Loss>,
}

/// Messages that were removed or destroyed before their time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Loss {
    /// Their queue.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u32)]
    pub queue: QueueId,
    /// They lie at this offset or later,
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub first: Offset,
    /// and before this one.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub end: Offset,
    /// How many they are, exactly.
    pub messages: u64,
    /// What became of them.
    pub cause: LossCause,
}

/// Why messages were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LossCause {
    /// A cap removed them.
    Dropped,
    /// Their records are damaged or missing.
    Damaged,
    /// They were dead letters whose copies are damaged. The offsets are those of the copies.
    DamagedDeadLetters,
    /// Their queue was truncated on purpose.
    Truncated,
    /// Something that only a later release knows.
    #[serde(other)]
    Unknown,
}

/// A topic's oldest unfinished message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Pinned {
    /// The group that has not finished it.
    pub group: String,
    /// Its queue.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u32)]
    pub queue: QueueId,
    /// Its place there.
    #[serde(with = "As::<Number>")]
    #[schema(value_type = u64)]
    pub offset: Offset,
    /// Its id, unless it cannot be read.
    #[serde(with = "As::<Option<DisplayFromStr>>")]
    #[schema(value_type = Option<String>)]
    pub id: Option<MessageId>,
    /// Whether the group has given up on it, and there is no room for its dead letter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dead: bool,
}

impl From<ferrylog::TopicStats> for TopicStats {
    fn from(topic: ferrylog::TopicStats) -> Self {
        let queue = |queue: &ferrylog::QueueStats| QueueStats {
            queue: queue.queue,
            first: queue.first,
            end: queue.end,
        };
        Self {
            name: topic.name,
            messages: topic.messages,
            bytes: topic.bytes,
            file_bytes: topic.file_bytes,
            reclaimable_bytes: topic.reclaimable_bytes,
            compression_saved_bytes: topic.compression_saved_bytes,
            dropped: topic.dropped,
            losses: topic.losses.iter().map(Loss::from).collect(),
            pinned: topic.pinned.as_ref().map(Pinned::from),
            queues: topic.queues.iter().map(queue).collect(),
            groups: topic.groups.into_iter().map(GroupStats::from).collect(),
        }
    }
}

impl From<&ferrylog::Queue> for QueueStats {
    fn from(queue: &ferrylog::Queue) -> Self {
        Self { queue: queue.id(), first: queue.first(), end: queue.end() }
    }
}

impl From<ferrylog::GroupStats> for GroupStats {
    fn from(group: ferrylog::GroupStats) -> Self {
        Self {
            name: group.name,
            pending: group.pending,
            in_flight: group.in_flight,
            retrying: group.retrying,
            dead: group.dead,
            // Zero if the clock has been set back past that.
            oldest_age_ms: group.oldest.map(|sent| sent.elapsed().map_or(0, millis)),
            lost: group.lost,
            losses: group.losses.iter().map(Loss::from).collect(),
        }
    }
}

impl From<&ferrylog::Loss> for Loss {
    fn from(ferrylog::Loss { queue, offsets, messages, cause, .. }: &ferrylog::Loss) -> Self {
        let cause = match cause {
            ferrylog::LossCause::Dropped => LossCause::Dropped,
            ferrylog::LossCause::DamagedDeadLetters => LossCause::DamagedDeadLetters,
            ferrylog::LossCause::Damaged => LossCause::Damaged,
            ferrylog::LossCause::Truncated => LossCause::Truncated,
            _ => LossCause::Unknown,
        };
        let (first, end) = (offsets.start, offsets.end);
        Self { queue: *queue, first, end, messages: *messages, cause }
    }
}

impl Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.cause {
            LossCause::Dropped => ferrylog::LossCause::Dropped,
            LossCause::DamagedDeadLetters => ferrylog::LossCause::DamagedDeadLetters,
            LossCause::Damaged => ferrylog::LossCause::Damaged,
            LossCause::Truncated => ferrylog::LossCause::Truncated,
            LossCause::Unknown => {
                let Self { queue, first, messages, .. } = self;
                return write!(f, "queue {queue}, from offset {first}: {messages} lost");
            }
        };
        let offsets = self.first..self.end;
        ferrylog::Loss::new(self.queue, offsets, self.messages, cause).fmt(f)
    }
}

impl From<&ferrylog::Pinned> for Pinned {
    fn from(pinned: &ferrylog::Pinned) -> Self {
        let ferrylog::Pinned { group, queue, offset, id, is_dead, .. } = pinned.clone();
        Self { group, queue, offset, id, dead: is_dead }
    }
}

impl From<Pinned> for ferrylog::Pinned {
    fn from(Pinned { group, queue, offset, id, dead }: Pinned) -> Self {
        let mut pinned = Self::default();
        (pinned.group, pinned.queue, pinned.offset) = (group, queue, offset);
        (pinned.id, pinned.is_dead) = (id, dead);
        pinned
    }
}

impl Display for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ferrylog::Pinned::from(self.clone()).fmt(f)
    }
}
