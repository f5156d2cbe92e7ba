//! What a webhook needs of an attempt, whether a dispatcher or a broker has handed it out.

use std::ops::Deref;
use std::time::{Duration, Instant};

use ferrylog::{Delivery, MessageId, Record};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Source: Deref<Target = Record> {
    fn topic(&self) -> &str;
    fn group(&self) -> &str;
    fn attempt(&self) -> u32;
    /// When a post that begins now must end.
    fn post_deadline(&self) -> Instant;
    /// The time by the clock that the group's waits go by.
    fn now(&self) -> Instant;
    /// Whether the message is a dead letter of the group, or that cannot be told just now.
    async fn may_have_letter(&self, id: MessageId) -> bool;
}

impl Source for Delivery {
    fn topic(&self) -> &str {
        self.topic()
    }

    fn group(&self) -> &str {
        self.group()
    }

    fn attempt(&self) -> u32 {
        self.attempt()
    }

    fn post_deadline(&self) -> Instant {
        deadline_of(self.deadline(), self.has_default_timeout())
    }

    fn now(&self) -> Instant {
        self.now()
    }

    async fn may_have_letter(&self, id: MessageId) -> bool {
        !matches!(tokio::task::spawn_blocking(self.letter_search(id)).await, Ok(Ok(false)))
    }
}

#[cfg(feature = "api")]
impl Source for crate::Attempt<'_> {
    fn topic(&self) -> &str {
        self.topic()
    }

    fn group(&self) -> &str {
        self.group()
    }

    fn attempt(&self) -> u32 {
        self.attempt()
    }

    fn post_deadline(&self) -> Instant {
        deadline_of(self.deadline(), self.has_default_timeout())
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    /// It may block, since a consumer's call has a thread of its own.
    async fn may_have_letter(&self, id: MessageId) -> bool {
        let filter = crate::api::LetterFilter { keys: None, ids: Some(vec![id]), dry_run: true };
        let counted = self.broker.redrive(self.topic(), self.group(), &filter);
        !counted.is_err_and(|error| error.code() == crate::Code::LetterNotFound)
    }
}

fn deadline_of(attempt: Instant, has_default_timeout: bool) -> Instant {
    match has_default_timeout {
        true => attempt.min(Instant::now() + DEFAULT_TIMEOUT),
        false => attempt,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_gets_half_a_minute_unless_a_timeout_was_chosen() {
        let (before, second) = (Instant::now(), Duration::from_secs(1));
        let attempt = before + 3600 * second;
        let began = deadline_of(attempt, true) - 30 * second;
        assert!((before..=Instant::now()).contains(&began));
        assert_eq!(deadline_of(attempt, false), attempt);
        assert_eq!(deadline_of(before + second, true), before + second);
    }
}
