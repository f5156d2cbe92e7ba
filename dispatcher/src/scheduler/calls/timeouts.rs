//! How long a call may take, going by how long recent calls took.

use std::time::{Duration, Instant};

use ferrylog_storage::Clock;

use crate::types::Policy;

/// An adaptive timeout is `HEADROOM` times the 95th percentile of the last `WINDOW` successes.
const HEADROOM: u32 = 4;
const WINDOW: usize = 128;
/// The percentile is worked out again after this many successes.
const STEP: usize = 16;

#[derive(Default)]
pub(crate) struct Timeouts {
    recent: Vec<Duration>,
    seen: usize,
    percentile: Option<Duration>,
}

impl Timeouts {
    /// The timeout after this many failures. Each doubles an adaptive timeout, or a destination
    /// that has turned slow could never show that by a success.
    #[inline]
    pub fn after(&self, failures: u16, (least, most): (Duration, Duration)) -> Duration {
        let Some(percentile) = self.percentile.filter(|_| least < most) else { return most };
        let first = percentile.saturating_mul(HEADROOM).max(least);
        first.saturating_mul(1 << failures.min(31)).min(most)
    }

    /// Only successes count, or a destination that hangs would stretch every other's timeout.
    #[inline]
    pub fn note_success(&mut self, policy: &Policy, started: Instant, clock: &dyn Clock) {
        if policy.timeout.0 < policy.timeout.1 {
            self.add(clock.monotonic() - started);
        }
    }

    fn add(&mut self, took: Duration) {
        match self.recent.get_mut(self.seen % WINDOW) {
            Some(oldest) => *oldest = took,
            None => self.recent.push(took),
        }
        self.seen += 1;
        if self.seen.is_multiple_of(STEP) {
            let mut sorted = self.recent.clone();
            self.percentile = Some(*sorted.select_nth_unstable(self.recent.len() * 95 / 100).1);
        }
    }
}
