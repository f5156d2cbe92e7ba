//! How long a message waits between attempts.

use std::time::Duration;

use ferrylog_storage::Due;

/// Jitter spreads out the retries of messages that failed together.
const MAX_JITTER: f64 = 0.25;

/// The waits between attempts, of at most 19 days. By default they double from 100 ms to 5 minutes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backoff(Shape);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Shape {
    Exponential { first: Duration, longest: Duration },
    List(Vec<Duration>),
}

impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(100), Self::DEFAULT_LONGEST)
    }
}

impl Backoff {
    /// The longest wait by default.
    #[doc(hidden)]
    pub const DEFAULT_LONGEST: Duration = Duration::from_secs(5 * 60);
    /// With its jitter, this is still a delay that the status index can hold.
    pub(crate) const LIMIT: Duration =
        Duration::from_secs(Due::MAX_DELAY.as_secs() * 4 / 5 / 86_400 * 86_400);

    /// Waits that double from `first` up to `longest`. Up to 25% is added to each at random.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        Self(Shape::Exponential { first, longest })
    }

    /// The same wait every time.
    pub fn fixed(wait: Duration) -> Self {
        Self::list([wait])
    }

    /// Exactly these waits, and then the last of them again.
    pub fn list(waits: impl IntoIterator<Item = Duration>) -> Self {
        Self(Shape::List(waits.into_iter().collect()))
    }

    pub(super) fn fault(&self) -> Option<&'static str> {
        let too_long = |wait| (wait > &Self::LIMIT).then_some("a wait can be at most 19 days");
        match &self.0 {
            Shape::Exponential { first, longest } if first <= longest => too_long(longest),
            Shape::Exponential { .. } => Some("the first wait is over the longest"),
            Shape::List(waits) if waits.is_empty() => Some("the list of waits is empty"),
            Shape::List(waits) => waits.iter().find_map(too_long),
        }
    }

    /// The wait after the given number of failures, from 1.
    pub(crate) fn delay(&self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        let earlier = failures.saturating_sub(1);
        match &self.0 {
            Shape::List(waits) => {
                waits.get(earlier as usize).or(waits.last()).copied().unwrap_or_default()
            }
            &Shape::Exponential { first, longest } => {
                let delay =
                    (0..earlier.min(u64::BITS)).fold(first, |delay, _| (delay * 2).min(longest));
                delay + delay.mul_f64(random.f64() * MAX_JITTER)
            }
        }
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
    fn a_list_is_followed_exactly_and_its_last_wait_repeats() {
        let (backoff, mut random) =
            (Backoff::list([5, 1, 9].map(Duration::from_secs)), fastrand::Rng::new());
        assert_eq!(
            [1, 2, 3, 4, 900].map(|failures| backoff.delay(failures, &mut random).as_secs()),
            [5, 1, 9, 9, 9]
        );
    }

    #[test]
    fn the_limit_is_the_one_stated() {
        assert_eq!(Backoff::LIMIT, Duration::from_secs(19 * 86_400));
    }
}
