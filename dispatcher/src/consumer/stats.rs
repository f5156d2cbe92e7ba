//! How a running subscription is doing.

use std::sync::atomic::Ordering;
use std::time::SystemTime;

use ferrylog_storage::{Error, Result};

use super::Consumer;
use crate::types::{FailedAttempt, RecentFailure, SubscriptionStats};

const MAX_RECENT_FAILURES: usize = 16;
const MAX_REASON_CHARS: usize = 1024;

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
