//! Receiving messages, and answering for them.

use std::num::NonZeroU64;
use std::time::Duration;

use ferrylog::{Failure, Position, QueueId, Record};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::As;
use utoipa::ToSchema;

use super::bounded::{self, Bounded};
use super::text::{Text, millis};
use super::{GroupSettings, LeaseToken, Loss, MessageJson, Order, Refused};

/// A consumer's request for messages. All consumers of a group must ask for the same `order` and
/// `tags`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Receive {
    /// The most messages to take; 1 by default. The reply ends early after about 4 MiB.
    pub limit: Option<usize>,
    /// How long to wait if there is none, up to a minute.
    pub wait_ms: u64,
    /// Leases to acknowledge first, which saves a request. If any has expired, it does not wait.
    #[serde(deserialize_with = "As::<Bounded>::deserialize")]
    pub ack: Vec<LeaseToken>,
    /// Have each lease last for this long, up to 12 hours, if that is longer than it would otherwise.
    pub lease_ms: Option<u64>,
    /// Have each lease last for only this long, if that is shorter than the group's timeout. It is
    /// for a consumer that keeps extending its leases, so that they end soon if it dies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub heartbeat_ms: Option<NonZeroU64>,
    /// A random token of the caller's choice, which stands in `extend` for all the leases of the
    /// reply. It lets a consumer keep them while the reply is on its way. Without one, they get a
    /// second more for each 64 KiB of messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<LeaseToken>,
    /// A lease of the caller's, whose key is not to hold its next message back. If that message
    /// comes, acknowledge this lease first, or the new one is void. It waits only for a moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<LeaseToken>,
    /// While so many of the group's messages wait for another attempt, take only those, and wait
    /// only for a moment. It is for a consumer that is to finish a few messages, and begin no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_retrying: Option<usize>,
    /// Stop waiting once every message is done, dead, or held behind a dead letter.
    pub drain: bool,
    /// `key` by default.
    pub order: Order,
    /// Take only the messages with these tags, as in `paid || refunded`. The others count as done.
    /// Up to 4 KiB.
    #[serde(deserialize_with = "bounded::tags")]
    pub tags: Option<String>,
    /// Where the group starts if it is new: `earliest`, the default, `latest`, or a time.
    #[serde(with = "As::<Text>")]
    #[schema(value_type = String, default = "earliest")]
    pub from: Position,
    /// The group goes by those of its latest request, where an operator has given no others.
    pub settings: GroupSettings,
}

/// What a consumer gets.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Received {
    /// Each with its `lease` and `attempt`. In an ordered group no two have the same key.
    #[schema(value_type = Vec<MessageJson>)]
    pub messages: Vec<Leased>,
    /// How long those leases last. One that is not answered by then is a failed attempt.
    pub lease_ms: u64,
    /// The time that the group's timeout gives those attempts, whatever their leases.
    #[serde(default)]
    pub timeout_ms: u64,
    /// After a request with `behind`, whether a pause or the rate holds more messages back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub more: bool,
    /// Those in `ack` that were too late.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expired: Vec<LeaseToken>,
    /// What the group has lost to a cap, a truncation or damage. One of its consumers is told, once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// There if `drain` was asked for and has come about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained: Option<Drained>,
}

/// What is left of a group that is drained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Drained {
    /// The messages that are held behind dead letters.
    pub held: u64,
}

/// One attempt at one message.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Leased {
    /// The message.
    pub record: Record,
    /// Its queue.
    pub queue: QueueId,
    /// Which attempt it is, from 1.
    pub attempt: u32,
    /// What to answer it with.
    pub lease: LeaseToken,
}

impl Serialize for Leased {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = MessageJson::new(&self.record, self.queue).delivered(self.attempt);
        json.lease = Some(self.lease);
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Leased {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = MessageJson::deserialize(deserializer)?;
        let (record, queue) = json.to_record()?;
        let (attempt, lease) =
            json.attempt.zip(json.lease).ok_or_else(|| D::Error::missing_field("lease"))?;
        Ok(Self { record, queue, attempt, lease })
    }
}

/// Attempts that have failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fail {
    /// Their leases.
    #[serde(deserialize_with = "As::<Bounded>::deserialize")]
    pub leases: Vec<LeaseToken>,
    /// What went wrong. A dead letter keeps the first 4 KiB.
    #[serde(default)]
    pub reason: String,
    /// `error` by default.
    #[serde(default)]
    pub kind: FailureKind,
    /// How long to wait, in place of the backoff.
    #[serde(default)]
    pub retry_after_ms: Option<u64>,
    /// How long to wait if the backoff is shorter. It is passed over if there is a `retry_after_ms`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_at_least_ms: Option<u64>,
}

/// Whose fault a failure is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// This attempt has failed, and another may succeed.
    #[default]
    Error,
    /// The message is a dead letter at once, as if its attempts had run out.
    GiveUp,
    /// It is a dead letter at once, and holds nothing back.
    Reject,
    /// The group's destination is down. The group pauses, and no attempt is spent.
    Unavailable,
    /// The same for this message's key alone.
    KeyUnavailable,
    /// The message was not handled. It comes again at once, and no attempt is spent.
    Release,
}

impl Fail {
    /// As a handler has reported it.
    #[deny(clippy::wildcard_enum_match_arm, reason = "a new outcome must get an arm here")]
    pub fn new(leases: Vec<LeaseToken>, failure: &Failure) -> Self {
        let kind = match failure.kind() {
            ferrylog::FailureKind::GiveUp => FailureKind::GiveUp,
            ferrylog::FailureKind::Reject => FailureKind::Reject,
            ferrylog::FailureKind::Unavailable => FailureKind::Unavailable,
            ferrylog::FailureKind::KeyUnavailable => FailureKind::KeyUnavailable,
            ferrylog::FailureKind::Error => FailureKind::Error,
            _ => FailureKind::Error,
        };
        let (retry_after_ms, wait_at_least_ms) = match failure.delay().map(millis) {
            delay if failure.is_delay_a_minimum() => (None, delay),
            delay => (delay, None),
        };
        Self { leases, reason: failure.reason().into(), kind, retry_after_ms, wait_at_least_ms }
    }

    /// As a handler would have. A release is no failure.
    #[cfg(feature = "server")]
    pub(crate) fn to_failure(&self) -> Option<Failure> {
        const MAX_REASON_CHARS: usize = 4 << 10;
        let reason: String = self.reason.chars().take(MAX_REASON_CHARS).collect();
        let failure = match self.kind {
            FailureKind::Error => Failure::new(reason),
            FailureKind::GiveUp => Failure::give_up(reason),
            FailureKind::Reject => Failure::reject(reason),
            FailureKind::Unavailable => Failure::unavailable(reason),
            FailureKind::KeyUnavailable => Failure::key_unavailable(reason),
            FailureKind::Release => return None,
        };
        Some(match (self.retry_after_ms, self.wait_at_least_ms) {
            (Some(millis), _) => failure.retry_after(Duration::from_millis(millis)),
            (None, Some(millis)) => failure.wait_at_least(Duration::from_millis(millis)),
            (None, None) => failure,
        })
    }
}

/// What came of answering or extending leases.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Answered {
    /// Those that had expired or been answered before. Nothing was done for them.
    pub expired: Vec<LeaseToken>,
    /// After an acknowledgement, those whose sends were refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refused>,
    /// What becomes of each message whose attempt has failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fates: Vec<Fate>,
}

/// What becomes of a message whose attempt has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Fate {
    /// The attempt's lease.
    pub lease: LeaseToken,
    /// What follows.
    pub next: Next,
    /// After how long, unless it is a dead letter.
    pub after_ms: Option<u64>,
    /// Whether it is a dead letter that the messages ordered after it wait for.
    pub holds: bool,
}

/// What follows a failed attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Next {
    /// Another attempt.
    Retry,
    /// The same attempt again, after the whole group has paused.
    Pause,
    /// The same attempt again, after its key has paused.
    PauseKey,
    /// Nothing: it is a dead letter.
    Dead,
    /// Something that only a later release knows.
    #[serde(other)]
    Unknown,
}

impl Fate {
    /// What the engine has decided.
    #[cfg(feature = "server")]
    #[deny(clippy::wildcard_enum_match_arm, reason = "a new outcome must get an arm here")]
    pub(crate) fn of(lease: LeaseToken, decided: ferrylog::Next) -> Self {
        let (next, after) = match decided {
            ferrylog::Next::Retry(wait) => (Next::Retry, Some(wait)),
            ferrylog::Next::Pause(wait) => (Next::Pause, Some(wait)),
            ferrylog::Next::PauseKey(wait) => (Next::PauseKey, Some(wait)),
            ferrylog::Next::Dead { .. } => (Next::Dead, None),
            _ => (Next::Unknown, None),
        };
        let holds = decided == ferrylog::Next::Dead { holds: true };
        Self { lease, next, after_ms: after.map(millis), holds }
    }

    /// The same in the engine's terms, unless it is unknown.
    pub(crate) fn decided(self) -> Option<ferrylog::Next> {
        let wait = Duration::from_millis(self.after_ms.unwrap_or(0));
        match self.next {
            Next::Retry => Some(ferrylog::Next::Retry(wait)),
            Next::Pause => Some(ferrylog::Next::Pause(wait)),
            Next::PauseKey => Some(ferrylog::Next::PauseKey(wait)),
            Next::Dead => Some(ferrylog::Next::Dead { holds: self.holds }),
            Next::Unknown => None,
        }
    }
}
