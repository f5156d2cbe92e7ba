//! The figures that a running subscription reports.

use std::iter::Sum;
use std::time::{Duration, SystemTime};

use ferrylog_storage::{GroupStats, MessageId, QueueId};

use super::failure::Next;

/// A running subscription's figures. They are not all from the same instant.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionStats {
    /// What the store knows of the group: its lag, and what is in flight, retrying, dead and lost.
    pub group: GroupStats,
    /// How long ago its oldest unfinished message was sent.
    pub oldest_age: Option<Duration>,
    /// The messages read so far whose delay has not passed.
    pub delayed: u64,
    /// Calls that have timed out and not returned.
    pub overdue_calls: u64,
    /// Messages that have been handled, and whose [sends](crate::Delivery::send) await their commit.
    pub committing: u64,
    /// Keys, or whole queues, that wait for a dead letter to be redriven or purged.
    pub held_keys: u64,
    /// The ten keys that most messages wait for, most first.
    pub most_blocked: Vec<BlockedKey>,
    /// The last 16 failed attempts, latest first.
    pub recent_failures: Vec<RecentFailure>,
    /// The timeout that a first attempt gets now.
    pub timeout: Duration,
    /// Whether its topic does not exist yet, as when the name is misspelt.
    pub is_waiting_for_topic: bool,
    /// Whether it has been [paused](crate::SubscriptionHandle::pause).
    pub is_paused: bool,
    /// Whether it is probing a destination that is [unavailable](crate::Failure::unavailable).
    pub is_unavailable: bool,
    /// Whether it has stopped reading ahead, at [`max_tracked`](crate::Subscription::max_tracked).
    pub is_at_max_tracked: bool,
    /// Whether its dispatcher starts only the call of a message that may be crashing the process.
    pub has_suspect: bool,
}

/// What is remembered of a failed attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecentFailure {
    /// When it failed.
    pub at: SystemTime,
    /// The message's id.
    pub id: MessageId,
    /// Its key.
    pub key: Option<String>,
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// The first 1,024 characters of what went wrong.
    pub reason: String,
    /// What became of the message.
    pub next: Next,
}

/// A key that messages are waiting for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockedKey {
    /// The key.
    pub key: String,
    /// Its queue.
    pub queue: QueueId,
    /// How many of the messages read so far are in line for it.
    pub waiting: u64,
    /// Whether a dead letter holds it.
    pub is_held: bool,
}

/// What was left when there was nothing more to do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Idle {
    /// Messages that wait for another attempt.
    pub retrying: u64,
    /// Messages that were sent with a delay, and are not due yet.
    pub delayed: u64,
    /// Messages that wait behind a retry, a dead letter or a pause.
    pub held: u64,
}

impl Sum for Idle {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |total, one| Self {
            retrying: total.retrying + one.retrying,
            delayed: total.delayed + one.delayed,
            held: total.held + one.held,
        })
    }
}
