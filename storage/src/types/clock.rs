//! The clock is injected so that tests can control time.

use std::fmt::Debug;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

/// A clock is the source of time for a store and its dispatchers.
pub trait Clock: Debug + Send + Sync {
    /// Returns the time of day, for what is stored. It may step in either direction.
    fn wall(&self) -> SystemTime;

    /// Returns [`Self::wall`] in nanoseconds since 1970. Every append asks for it, so a clock may
    /// have a shorter way to it than this default.
    #[doc(hidden)]
    fn wall_nanos(&self) -> u64 {
        Timestamp::from(self.wall()).0
    }

    /// Returns a time that never steps, for timeouts and backoff.
    fn monotonic(&self) -> Instant;

    /// Arranges to wake `waker` whenever [`Self::monotonic`] jumps ahead, as a test's clock does.
    fn watch(&self, _waker: Waker) {}
}

/// This clock reads the operating system's clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    /// Reads the clock directly, since taking a `SystemTime` apart costs a tenth of an append.
    #[cfg(target_os = "linux")]
    fn wall_nanos(&self) -> u64 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        let nanos =
            |seconds: u64| seconds.saturating_mul(1_000_000_000).saturating_add(now.tv_nsec as u64);
        u64::try_from(now.tv_sec).map_or(0, nanos)
    }

    fn monotonic(&self) -> Instant {
        Instant::now()
    }
}

/// A timestamp is stored as nanoseconds since 1970. Times outside the range are clamped to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub u64);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(u64::try_from(elapsed.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(timestamp: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_nanos(timestamp.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_time_of_day_agree() {
        let wall = || Timestamp::from(SystemClock.wall()).0;
        assert!([wall(), SystemClock.wall_nanos(), wall()].is_sorted());
    }
}
