//! How a group is consumed.

use std::time::{Duration, SystemTime};

use ferrylog::{Backoff, MessageId, Subscription};
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use utoipa::ToSchema;

use super::MAX_LEASE;
use super::later::known_settings;
use super::text::Text;

/// Which messages are handled one at a time, in the order they were sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Order {
    /// Those that share a key.
    #[default]
    Key,
    /// All of one queue.
    Queue,
    /// None.
    None,
}

impl From<Order> for ferrylog::Order {
    fn from(order: Order) -> Self {
        match order {
            Order::Key => Self::Key,
            Order::Queue => Self::Queue,
            Order::None => Self::None,
        }
    }
}

impl From<ferrylog::Order> for Order {
    fn from(order: ferrylog::Order) -> Self {
        match order {
            ferrylog::Order::Key => Self::Key,
            ferrylog::Order::None => Self::None,
            // The strictest stands for any other.
            _ => Self::Queue,
        }
    }
}

/// What a message that has run out of attempts does to those ordered after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnDead {
    /// They wait until it is redriven or purged.
    Hold,
    /// They go on without it.
    Continue,
}

/// The settings of a group that can change while it runs. One that is absent is left to others.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GroupSettings {
    /// How long an attempt may take, and so a lease lasts that has no heartbeat; 60 s by default,
    /// and at most 12 hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub timeout_ms: Option<u64>,
    /// How many attempts a message gets before it is a dead letter; 16 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 16_383)]
    pub max_attempts: Option<u32>,
    /// The first wait between attempts, which doubles up to 5 minutes; 100 ms by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 1_641_600_000)]
    pub backoff_ms: Option<u64>,
    /// `hold` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_dead: Option<OnDead>,
    /// The most attempts that start in a second; no limit by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// The most attempts at once, over all consumers; 4,096 by default, which is also the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 4096)]
    pub max_in_flight: Option<usize>,
    /// Whether to start no attempts for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

impl GroupSettings {
    /// Changes only what is given. A pause is for the subscription's handle to make.
    #[doc(hidden)]
    pub fn apply_to(&self, mut subscription: Subscription) -> Subscription {
        let timeout = self.timeout_ms.map(|millis| Duration::from_millis(millis).min(MAX_LEASE));
        let backoff = (self.backoff_ms.map(Duration::from_millis))
            .map(|first| Backoff::exponential(first, first.max(Backoff::DEFAULT_LONGEST)));
        let on_dead = self.on_dead.map(|on_dead| match on_dead {
            OnDead::Hold => ferrylog::OnDead::Hold,
            OnDead::Continue => ferrylog::OnDead::Continue,
        });
        subscription = timeout.into_iter().fold(subscription, Subscription::timeout);
        subscription = self.max_attempts.into_iter().fold(subscription, Subscription::max_attempts);
        subscription = backoff.into_iter().fold(subscription, Subscription::backoff);
        subscription = on_dead.into_iter().fold(subscription, Subscription::on_dead);
        subscription = self.rate.into_iter().fold(subscription, Subscription::rate);
        self.max_in_flight.into_iter().fold(subscription, Subscription::workers)
    }

    /// These, and those of `other` that these leave open.
    #[doc(hidden)]
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        Self {
            timeout_ms: self.timeout_ms.or(other.timeout_ms),
            max_attempts: self.max_attempts.or(other.max_attempts),
            backoff_ms: self.backoff_ms.or(other.backoff_ms),
            on_dead: self.on_dead.or(other.on_dead),
            rate: self.rate.or(other.rate),
            max_in_flight: self.max_in_flight.or(other.max_in_flight),
            paused: self.paused.or(other.paused),
        }
    }
}

/// What the broker knows of a group beyond what is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Live {
    /// Those that an operator has given it on this broker.
    #[serde(deserialize_with = "known_settings")]
    pub settings: GroupSettings,
    /// Those that all brokers have from etcd. They count where the former leave a setting open.
    #[serde(default, deserialize_with = "known_settings")]
    pub shared_settings: GroupSettings,
    /// How it is doing, once the broker has begun to deliver for it.
    pub running: Option<Running>,
}

/// A group that the broker is delivering for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Running {
    /// Whether the broker pushes to a handler, so that nobody can receive.
    pub pushed: bool,
    /// The requests of its consumers that are under way. Most are waiting for a message.
    pub waiting_consumers: u64,
    /// The time that a first attempt gets now.
    pub timeout_ms: u64,
    /// Whether it has been paused.
    pub paused: bool,
    /// Whether it is probing a destination that is unavailable.
    pub unavailable: bool,
    /// The messages read so far whose delay has not passed.
    pub delayed: u64,
    /// Keys, or whole queues, that wait for a dead letter to be redriven or purged.
    pub held_keys: u64,
    /// The ten keys that most messages wait for.
    pub most_blocked: Vec<BlockedKey>,
    /// The last 16 failed attempts, latest first.
    pub recent_failures: Vec<RecentFailure>,
}

/// A key that messages are waiting for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct BlockedKey {
    /// The key.
    pub key: String,
    /// How many of the messages read so far are in line for it.
    pub waiting: u64,
    /// Whether a dead letter holds it.
    pub held: bool,
}

/// A failed attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RecentFailure {
    /// When it failed.
    #[serde(with = "As::<Text>")]
    #[schema(value_type = String, format = DateTime)]
    pub at: SystemTime,
    /// The message's id.
    #[serde(with = "As::<DisplayFromStr>")]
    #[schema(value_type = String)]
    pub id: MessageId,
    /// Its key.
    pub key: Option<String>,
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// What went wrong.
    pub reason: String,
}

impl Running {
    /// As for a group that is pushed to.
    #[cfg(feature = "server")]
    pub(crate) fn of(stats: ferrylog::SubscriptionStats) -> Self {
        let blocked = |ferrylog::BlockedKey { key, waiting, is_held, .. }| BlockedKey {
            key,
            waiting,
            held: is_held,
        };
        let failure = |ferrylog::RecentFailure { at, id, key, attempt, reason, .. }| {
            RecentFailure { at, id, key, attempt, reason }
        };
        Self {
            pushed: true,
            waiting_consumers: 0,
            timeout_ms: super::text::millis(stats.timeout),
            paused: stats.is_paused,
            unavailable: stats.is_unavailable,
            delayed: stats.delayed,
            held_keys: stats.held_keys,
            most_blocked: stats.most_blocked.into_iter().map(blocked).collect(),
            recent_failures: stats.recent_failures.into_iter().map(failure).collect(),
        }
    }
}
