//! Latency fault avoidance: a broker that was slow or failed is avoided for a while.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrylog_storage::Error;
use parking_lot::Mutex;

use super::nanos;
use crate::broker::BrokerName;

/// How long a broker gets no send that could go elsewhere, after a slow or failed attempt.
///
/// | Latency of at least | 550 ms | 1.8 s | 3 s | 5 s, or a failure | 15 s |
/// |---|---|---|---|---|---|
/// | By default, avoided for | 2 s | 5 s | 6 s | 10 s | 30 s |
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct FaultAvoidance {
    /// The row with the highest latency comes first.
    rows: Vec<(Duration, Duration)>,
    after_failure: Duration,
}

impl Default for FaultAvoidance {
    fn default() -> Self {
        let rows = [(550, 2), (1800, 5), (3000, 6), (5000, 10), (15_000, 30)]
            .map(|(latency, time)| (Duration::from_millis(latency), Duration::from_secs(time)));
        Self::new(rows, Duration::from_secs(10))
    }
}

impl FaultAvoidance {
    /// A table of latencies, each with how long a broker is then avoided, in any order. The row with
    /// the highest latency that an attempt has reached applies.
    pub fn new(
        rows: impl IntoIterator<Item = (Duration, Duration)>,
        after_failure: Duration,
    ) -> Self {
        let mut rows = Vec::from_iter(rows);
        rows.sort_unstable_by(|one, other| other.cmp(one));
        Self { rows, after_failure }
    }

    /// Avoids no broker. A retry still prefers another broker.
    pub fn off() -> Self {
        Self::new([], Duration::ZERO)
    }
}

/// How a broker has been doing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BrokerStats {
    /// Its name.
    pub name: BrokerName,
    /// How much longer it is [avoided](FaultAvoidance), if it is.
    pub benched_for: Option<Duration>,
    /// How long its last attempt took; `None` if that failed, or if there has been none.
    pub latency: Option<Duration>,
    /// How many attempts have failed on it.
    pub failures: u64,
    /// Why the last of those failed.
    pub last_error: Option<Error>,
}

/// Stands for the latency of a failure, which so ranks last.
const FAILED: u64 = u64::MAX;

/// What a producer has seen of one broker, over all topics.
#[derive(Default)]
pub(crate) struct Health {
    avoidance: FaultAvoidance,
    latency: AtomicU64,
    avoided_until: AtomicU64,
    failures: Mutex<(u64, Option<Error>)>,
}

impl Health {
    pub fn new(avoidance: FaultAvoidance) -> Self {
        Self { avoidance, latency: AtomicU64::new(FAILED), ..Self::default() }
    }

    /// Notes that the broker has answered a call that began at `started`.
    pub fn note_latency(&self, started: Duration, now: Duration) {
        let latency = now.saturating_sub(started);
        self.latency.store(nanos(latency), Relaxed);
        let row = self.avoidance.rows.iter().find(|(least, _)| latency >= *least);
        self.avoid(row.map_or(Duration::ZERO, |&(_, time)| time), now);
    }

    pub fn note_failure(&self, error: &Error, now: Duration) {
        self.latency.store(FAILED, Relaxed);
        self.avoid(self.avoidance.after_failure, now);
        let mut failures = self.failures.lock();
        *failures = (failures.0 + 1, Some(error.clone()));
    }

    /// Avoidance is never cut short, since one quick answer says little.
    fn avoid(&self, time: Duration, now: Duration) {
        if !time.is_zero() {
            self.avoided_until.fetch_max(nanos(now.saturating_add(time)), Relaxed);
        }
    }

    pub(super) fn is_avoided(&self, now: Duration) -> bool {
        self.avoided_until.load(Relaxed) > nanos(now)
    }

    /// Orders brokers from the best to the worst.
    pub(super) fn rank(&self) -> (u64, u64) {
        (self.latency.load(Relaxed), self.avoided_until.load(Relaxed))
    }

    pub fn stats(&self, name: BrokerName, now: Duration) -> BrokerStats {
        let (latency, until) = self.rank();
        let (failures, last_error) = self.failures.lock().clone();
        let benched_for = (until > nanos(now)).then(|| Duration::from_nanos(until) - now);
        let latency = (latency != FAILED).then(|| Duration::from_nanos(latency));
        BrokerStats { name, benched_for, latency, failures, last_error }
    }
}
