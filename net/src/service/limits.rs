//! The limits that several kinds of request share.

use std::time::Duration;

use crate::api::MAX_WAIT;

/// A reply takes no more messages once it has this much of them.
pub(super) const MAX_REPLY_BYTES: usize = 4 << 20;
/// The slowest link that the bodies of requests, and the leases in replies, allow for.
pub(crate) const LEAST_BYTES_A_SECOND: usize = 64 << 10;

pub(super) fn bounded_wait(millis: u64) -> Duration {
    Duration::from_millis(millis).min(MAX_WAIT)
}

/// How many items a caller gets who asks for so many.
pub(super) fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(100).min(10_000)
}
