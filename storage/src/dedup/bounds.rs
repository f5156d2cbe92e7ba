//! Which ids count at some moment.

use std::time::Duration;

use crate::space::Quota;
use crate::types::Timestamp;

#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub now: Timestamp,
    pub time: Duration,
    /// An id counts only while fewer than this many have followed it.
    pub ids: u64,
    /// The topic's settings are lost, so the true window may need any table.
    pub is_guess: bool,
}

impl Bounds {
    pub fn new(quota: &Quota, now: Timestamp) -> Self {
        let (options, is_guess) = quota.options_or_guess();
        Self { now, time: options.dedup_for, ids: options.dedup_limit() as u64, is_guess }
    }

    pub fn is_off(self) -> bool {
        self.time.is_zero() || self.ids == 0
    }

    /// How much longer an id with this stamp counts. The clock has been as low as `seen` since.
    pub fn remaining(self, stamp: Timestamp, seen: Timestamp) -> Option<Duration> {
        // The clock has been set back, and may take years to reach the stamp again.
        let since = if stamp > self.now { seen } else { stamp };
        let ends = since.0.saturating_add(self.time.as_nanos() as u64);
        (ends > self.now.0 && !self.is_off()).then(|| Duration::from_nanos(ends - self.now.0))
    }

    /// The earliest stamp that counts.
    pub fn start(self) -> Timestamp {
        Timestamp(self.now.0.saturating_add(1).saturating_sub(self.time.as_nanos() as u64))
    }
}
