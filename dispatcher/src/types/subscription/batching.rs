//! How many messages one call gets.

use std::time::Duration;

use crate::runtime::FOREVER;

/// When a batch goes to its handler: once it is full, by count or by bytes, or has waited long
/// enough for more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Batching {
    pub(crate) max_messages: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
}

impl Batching {
    pub(crate) const SINGLE: Self = Self::up_to(1);
    pub(super) const MAX_MESSAGES: usize = 100_000;

    /// Batches of up to this many messages, at most 100,000. Unless told to wait, a batch is
    /// whatever is there.
    pub const fn up_to(max_messages: usize) -> Self {
        Self { max_messages, max_bytes: usize::MAX, max_wait: Duration::ZERO }
    }

    /// The most that a batch's bodies come to. A message that is larger goes alone.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// How long the first message of a batch waits for others.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait: max_wait.min(FOREVER), ..self }
    }
}
