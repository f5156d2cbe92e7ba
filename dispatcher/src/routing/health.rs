//! Latency fault avoidance: a broker that was slow or failed sits out for a while.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrylog_storage::Error;
use parking_lot::Mutex;

use super::nanos;
use crate::broker::BrokerName;
use crate::producer::BrokerStats;

/// How long a broker is benched after a slow or failed attempt. On the bench it gets no send that
/// could go elsewhere.
///
/// | Latency of at least | 550 ms | 1.8 s | 3 s | 5 s, or a failure | 15 s |
/// |---|---|---|---|---|---|
/// | By default, benched for | 2 s | 5 s | 6 s | 10 s | 30 s |
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct FaultAvoidance {
    /// The highest latency first.
    rows: Vec<(Duration, Duration)>,
    after_failure: Duration,
}

impl Default for FaultAvoidance {
    fn default() -> Self {
        let rows = [(550, 2), (1800, 5), (3000, 6), (5000, 10), (15_000, 30)]
            .map(|(latency, bench)| (Duration::from_millis(latency), Duration::from_secs(bench)));
        Self::new(rows, Duration::from_secs(10))
    }
}

impl FaultAvoidance {
    /// A table of latencies, each with how long it benches a broker, in any order. The row with the
    /// highest latency that an attempt has reached applies.
    pub fn new(
        rows: impl IntoIterator<Item = (Duration, Duration)>,
        after_failure: Duration,
    ) -> Self {
        let mut rows = Vec::from_iter(rows);
        rows.sort_unstable_by(|one, other| other.cmp(one));
        Self { rows, after_failure }
    }

    /// Benches nobody. A retry still prefers another broker.
    pub fn off() -> Self {
        Self::new([], Duration::ZERO)
    }

    fn bench_for(&self, latency: Duration) -> Duration {
        self.rows.iter().find(|(least, _)| latency >= *least).map_or(Duration::ZERO, |row| row.1)
    }
}

/// Stands for the latency of a failure, which so ranks last.
const FAILED: u64 = u64::MAX;

/// What a producer has seen of one broker, over all topics.
pub(crate) struct Health {
    avoidance: FaultAvoidance,
    latency: AtomicU64,
    benched_until: AtomicU64,
    failures: Mutex<(u64, Option<Error>)>,
}

impl Health {
    pub fn new(avoidance: FaultAvoidance) -> Self {
        let (benched_until, failures) = Default::default();
        Self { avoidance, latency: AtomicU64::new(FAILED), benched_until, failures }
    }

    pub fn note_latency(&self, latency: Duration, now: Duration) {
        self.latency.store(nanos(latency), Relaxed);
        self.bench(self.avoidance.bench_for(latency), now);
    }

    pub fn note_failure(&self, error: &Error, now: Duration) {
        self.latency.store(FAILED, Relaxed);
        self.bench(self.avoidance.after_failure, now);
        let mut failures = self.failures.lock();
        *failures = (failures.0 + 1, Some(error.clone()));
    }

    /// A bench is never cut short: one quick answer says little.
    fn bench(&self, time: Duration, now: Duration) {
        if !time.is_zero() {
            self.benched_until.fetch_max(nanos(now.saturating_add(time)), Relaxed);
        }
    }

    pub(super) fn is_benched(&self, now: Duration) -> bool {
        self.benched_until.load(Relaxed) > nanos(now)
    }

    /// Lower is better.
    pub(super) fn rank(&self) -> (u64, u64) {
        (self.latency.load(Relaxed), self.benched_until.load(Relaxed))
    }

    pub fn stats(&self, name: BrokerName, now: Duration) -> BrokerStats {
        let ((latency, until), (failures, last_error)) =
            (self.rank(), self.failures.lock().clone());
        BrokerStats {
            name,
            benched_for: Duration::from_nanos(until)
                .checked_sub(now)
                .filter(|left| !left.is_zero()),
            latency: (latency != FAILED).then(|| Duration::from_nanos(latency)),
            failures,
            last_error,
        }
    }
}
