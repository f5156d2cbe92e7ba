//! How a running subscription is doing.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use ferrylog_storage::{Error, GroupStats, MessageId, Result};

use super::Consumer;
use crate::scheduler::BlockedKey;
use crate::types::{FailedAttempt, Next};

const MAX_RECENT_FAILURES: usize = 16;
const MAX_REASON_CHARS: usize = 1024;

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
    /// Whether its dispatcher starts no calls but that of a message which may be crashing the
    /// process.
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

impl Consumer {
    pub fn has_default_timeout(&self) -> bool {
        !self.has_chosen_timeout.load(Ordering::Relaxed)
    }

    pub(super) fn remember(&self, failed: &FailedAttempt, at: SystemTime) {
        let FailedAttempt { record, attempt, reason, next, .. } = failed;
        let (key, reason) =
            (record.key().map(Into::into), reason.chars().take(MAX_REASON_CHARS).collect());
        let mut recent = self.recent_failures.lock();
        recent.push_front(RecentFailure {
            at,
            id: record.id(),
            key,
            attempt: *attempt,
            reason,
            next: *next,
        });
        recent.truncate(MAX_RECENT_FAILURES);
    }

    pub(super) fn stats(&self) -> Result<SubscriptionStats> {
        let (mut stats, mut state) = (SubscriptionStats::default(), self.lock());
        self.attach(&mut state);
        let active = state.running()?;
        (stats.is_paused, stats.timeout) =
            (active.is_paused(), active.subscription.policy.timeout.1);
        active.scheduler.iter_mut().try_for_each(|scheduler| scheduler.describe(&mut stats))?;
        stats.has_suspect = active.has_suspect();
        let store = active.store.clone();
        drop(state);
        let name = &self.scope.group;
        match store.topic(&self.scope.topic).and_then(|topic| topic.group(name)?.stats()) {
            Err(missing @ (Error::TopicNotFound { .. } | Error::GroupNotFound { .. })) => {
                stats.is_waiting_for_topic = matches!(missing, Error::TopicNotFound { .. });
                stats.group.name = name.clone();
            }
            group => stats.group = group?,
        }
        let age = |sent| store.clock().wall().duration_since(sent).unwrap_or_default();
        stats.oldest_age = stats.group.oldest.map(age);
        stats.recent_failures = self.recent_failures.lock().iter().cloned().collect();
        Ok(stats)
    }
}
