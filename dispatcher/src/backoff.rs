//! How long a message waits between attempts.

use std::time::Duration;

use ferrylog_storage::Due;

use crate::{Error, Result};

/// Spreads out retries of messages that failed together.
const MAX_JITTER: f64 = 0.25;

/// The waits between attempts. By default they start at 100 ms and double up to 5 minutes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(100), Self::DEFAULT_LONGEST)
    }
}

impl Backoff {
    /// The longest wait by default.
    pub const DEFAULT_LONGEST: Duration = Duration::from_secs(5 * 60);
    /// With its jitter, this is still a delay that the status index can hold.
    const LIMIT: Duration = Duration::from_secs(Due::MAX_DELAY.as_secs() * 4 / 5 / 86_400 * 86_400);

    /// Waits that start at `first` and double up to `longest`, which is at most 19 days. Up to 25%
    /// is added to each at random.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    pub(crate) fn check(self) -> Result<()> {
        let rule = match self {
            Self { longest, .. } if longest > Self::LIMIT => "a wait can be at most 19 days",
            Self { first, longest } if first > longest => "the first wait is over the longest",
            _ => return Ok(()),
        };
        Err(Error::InvalidSetting { setting: "backoff", rule: rule.into() })
    }

    /// The wait after the given number of failures, from 1.
    pub(crate) fn delay(self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        let doublings = failures.saturating_sub(1).min(u64::BITS);
        let delay = (0..doublings).fold(self.first, |delay, _| (delay * 2).min(self.longest));
        delay + delay.mul_f64(random.f64() * MAX_JITTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_with_jitter_on_top() {
        let mut random = fastrand::Rng::with_seed(1);
        for (failures, millis) in
            [(1, 100), (2, 200), (12, 204_800), (13, 300_000), (u32::MAX, 300_000)]
        {
            let least = Duration::from_millis(millis);
            let delays: Vec<_> =
                (0..200).map(|_| Backoff::default().delay(failures, &mut random)).collect();
            assert!(delays.iter().all(|delay| (least..=least * 5 / 4).contains(delay)));
            assert!(delays.iter().any(|&delay| delay > least * 6 / 5));
        }
    }

    #[test]
    fn the_limit_is_the_one_stated() {
        assert_eq!(Backoff::LIMIT, Duration::from_secs(19 * 86_400));
    }
}
