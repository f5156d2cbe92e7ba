//! How a handler fails, and what is said about it afterwards.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, QueueId, Record};

use super::backoff::Backoff;
use crate::runtime::caught;

/// A handler's answer that it did not handle the message.
///
/// `?` makes one from any error. It counts as a failed attempt, and the message is retried. The
/// constructors ask for other outcomes:
///
/// ```
/// use ferrylog::{Delivery, Failure};
///
/// # fn charge(_: u64) -> std::io::Result<()> { Ok(()) }
/// fn bill(delivery: &Delivery) -> Result<(), Failure> {
///     let cents = str::from_utf8(delivery.body())?.parse().map_err(Failure::give_up)?;
///     charge(cents).map_err(|error| match error.kind() {
///         std::io::ErrorKind::ConnectionRefused => Failure::unavailable(error),
///         _ => Failure::new(error),
///     })
/// }
/// ```
///
/// Anything that is `Display` converts into it, so it cannot be that itself. Print its
/// [`reason`](Self::reason).
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "a handler must return it"]
pub struct Failure(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    kind: FailureKind,
    reason: String,
    delay: Option<Duration>,
    is_delay_a_minimum: bool,
    guard: Option<Arc<()>>,
}

/// How a [`Failure`] was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// By [`Failure::new`], or from an error.
    Error,
    /// By [`Failure::give_up`].
    GiveUp,
    /// By [`Failure::reject`].
    Reject,
    /// By [`Failure::unavailable`].
    Unavailable,
    /// By [`Failure::key_unavailable`].
    KeyUnavailable,
}

impl Failure {
    /// This attempt has failed, and another may succeed.
    pub fn new(reason: impl Display) -> Self {
        Self::of(FailureKind::Error, reason)
    }

    /// More attempts are pointless until something is mended. The message becomes a dead letter as
    /// if they had run out, and so by default [holds back](crate::OnDead) the rest of its key.
    pub fn give_up(reason: impl Display) -> Self {
        Self::of(FailureKind::GiveUp, reason)
    }

    /// The message can be done without. It becomes a dead letter at once, and **the rest of its key
    /// goes on**, whatever [`OnDead`](crate::OnDead) says.
    pub fn reject(reason: impl Display) -> Self {
        Self::of(FailureKind::Reject, reason)
    }

    /// The fault is not the message's: the group's destination is down. No attempt is spent. The
    /// group pauses, and probes with one call at a time, at the intervals of its backoff.
    pub fn unavailable(reason: impl Display) -> Self {
        Self::of(FailureKind::Unavailable, reason)
    }

    /// As [`Self::unavailable`], but only this message pauses, with all that is ordered after it.
    pub fn key_unavailable(reason: impl Display) -> Self {
        Self::of(FailureKind::KeyUnavailable, reason)
    }

    /// What it means for an attempt that the store has refused its sends with this error.
    #[doc(hidden)]
    pub fn of_refused_sends(error: &Error) -> Self {
        let kind = match error {
            Error::TooLarge { .. } | Error::ContainsNul { .. } => FailureKind::GiveUp,
            Error::QueueNotFound { .. } => FailureKind::Error,
            // A full topic or disk is back-pressure, and must not turn a backlog into dead letters.
            _ => FailureKind::Unavailable,
        };
        Self::of(kind, format_args!("its sends were refused: {error}"))
    }

    fn of(kind: FailureKind, reason: impl Display) -> Self {
        // The alternate form makes `anyhow` and its like include the causes.
        let reason = format!("{reason:#}");
        let details = Details { kind, reason, delay: None, is_delay_a_minimum: false, guard: None };
        Self(Box::new(details))
    }

    /// Waits this long, up to 19 days, in place of the backoff.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        (self.0.delay, self.0.is_delay_a_minimum) = (Some(delay.min(Backoff::LIMIT)), false);
        self
    }

    /// Waits this long, up to 19 days, or for the message's own backoff if that is longer.
    pub fn wait_at_least(mut self, delay: Duration) -> Self {
        (self.0.delay, self.0.is_delay_a_minimum) = (Some(delay.min(Backoff::LIMIT)), true);
        self
    }

    /// The subscription keeps `guard` until it has recorded this failure. So a handler can tell
    /// from a `Weak` whether a dead letter may still be on its way.
    #[doc(hidden)]
    pub fn with_guard(mut self, guard: Arc<()>) -> Self {
        self.0.guard = Some(guard);
        self
    }

    /// Which constructor made the failure.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// What went wrong.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The wait that the failure asks for, if it asks for one.
    pub fn delay(&self) -> Option<Duration> {
        self.0.delay
    }

    /// Whether a longer backoff wins over its [delay](Self::delay).
    #[doc(hidden)]
    pub fn is_delay_a_minimum(&self) -> bool {
        self.0.is_delay_a_minimum
    }

    /// The wait that follows this failure.
    pub(crate) fn wait(&self, backoff: impl FnOnce() -> Duration) -> Duration {
        match self.0.delay {
            Some(least) if self.0.is_delay_a_minimum => least.max(backoff()),
            delay => delay.unwrap_or_else(backoff),
        }
    }

    /// Runs the program's code, and turns a panic in it into a failure.
    #[inline]
    pub(crate) fn catch<T>(code: impl FnOnce() -> T) -> Result<T, Self> {
        caught(code).map_err(|panic| panic.reason().into())
    }

    pub(crate) fn guard(&self) -> Option<Arc<()>> {
        self.0.guard.clone()
    }

    pub(crate) fn into_reason(self) -> String {
        self.0.reason
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

/// An attempt that failed, timed out or panicked, as
/// [`Subscription::on_failure`](crate::Subscription::on_failure) is told of it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// The message.
    pub record: Record,
    /// The message's queue.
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
    /// The same attempt again, after its key has paused this long.
    PauseKey(Duration),
    /// No attempt follows: the message is a dead letter.
    Dead {
        /// Whether the messages that are ordered after it wait for it.
        holds: bool,
    },
}
