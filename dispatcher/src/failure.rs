//! How a handler fails, and what is said about it afterwards.

use std::fmt::Display;
use std::time::Duration;

use crate::{QueueId, Record};

/// A handler's answer that it did not handle the message.
///
/// `?` makes one from any error. It counts as a failed attempt, and the message is retried.
// Not `Display`, or the conversion from every `Display` would clash with the one from itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Error,
    Rejected,
    Unavailable,
}

impl Failure {
    /// No attempt will ever succeed. The message becomes a dead letter at once, and holds back
    /// nothing.
    pub fn reject(reason: impl Display) -> Self {
        Self { kind: FailureKind::Rejected, ..reason.into() }
    }

    /// The fault is not the message's: the group's destination is down. No attempt is spent. The
    /// group pauses, and probes with one message at a time, at the intervals of its backoff.
    pub fn unavailable(reason: impl Display) -> Self {
        Self { kind: FailureKind::Unavailable, ..reason.into() }
    }

    /// What went wrong.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        // The alternate form makes `anyhow` and its like include the causes.
        Self { kind: FailureKind::Error, reason: format!("{error:#}") }
    }
}

/// An attempt that failed, timed out or panicked, as
/// [`Subscription::on_failure`](crate::Subscription::on_failure) is told of it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// The message.
    pub record: Record,
    /// Its queue.
    pub queue: QueueId,
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// What went wrong.
    pub reason: String,
    /// What becomes of the message.
    pub next: Next,
}

/// What follows a failed attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Another attempt, after this wait.
    Retry(Duration),
    /// The same attempt again, after the whole group has paused this long.
    Pause(Duration),
    /// None: the message is a dead letter.
    Dead {
        /// Whether the messages that are ordered after it wait for it.
        holds: bool,
    },
}
