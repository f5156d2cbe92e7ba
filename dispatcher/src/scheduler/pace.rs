//! What puts the next call off: the rate limit, and an outage of the group's destination.

use std::time::{Duration, Instant};

use ferrylog_storage::Clock;

use crate::types::Policy;

/// This much of a rate limit can be made up for. Timers are late by less.
const RATE_SLACK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Pace {
    /// How many pauses the outage has had, and when the last ends with a probe.
    outage: Option<(u32, Instant)>,
    /// When the last call's share of the rate limit began, and how many messages it had.
    last_share: Option<(Instant, usize)>,
    /// The end of the wait for the next probe and for the rate limit, until that is seen to pass.
    not_before: Option<Instant>,
}

impl Pace {
    pub fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    /// Returns whether a call may start now.
    #[inline]
    pub fn end_wait_if_over(&mut self, clock: &dyn Clock) -> bool {
        self.not_before.take_if(|end| *end <= clock.monotonic());
        self.not_before.is_none()
    }

    /// Whether a call may start now, and would not put off the next one.
    #[inline]
    pub fn is_free(&self, policy: &Policy) -> bool {
        policy.rate.is_infinite() && self.not_before.is_none()
    }

    /// Counts a call that starts now against the rate limit.
    #[inline]
    pub fn spend(&mut self, policy: &Policy, now: Instant, messages: usize) {
        if policy.rate.is_finite() {
            let earliest = now.checked_sub(RATE_SLACK).unwrap_or(now);
            let start = self.end_of_share(policy).map_or(now, |end| end.max(earliest));
            self.last_share = Some((start, messages));
            self.update(policy);
            self.not_before.take_if(|end| *end <= now);
        }
    }

    pub fn update(&mut self, policy: &Policy) {
        self.not_before = self.end_of_share(policy).max(self.outage.map(|(_, probe)| probe));
    }

    fn end_of_share(&self, policy: &Policy) -> Option<Instant> {
        let ((start, messages), interval) = self.last_share.zip(policy.interval())?;
        Some(start + interval * messages as u32)
    }

    pub fn is_in_outage(&self) -> bool {
        self.outage.is_some()
    }

    /// How many pauses the outage has had, and how much is left of the last.
    pub fn outage_at(&self, now: Instant) -> (u32, Duration) {
        let (pauses, probe) = self.outage.unwrap_or((0, now));
        (pauses, probe.saturating_duration_since(now))
    }

    /// Puts the next probe off until `pause` from now. Returns whether that begins a new pause.
    pub fn prolong_outage(&mut self, policy: &Policy, now: Instant, pause: Duration) -> bool {
        let (pauses, left) = self.outage_at(now);
        self.outage = Some((pauses.saturating_add(left.is_zero().into()), now + pause));
        self.update(policy);
        left.is_zero()
    }

    pub fn end_outage(&mut self, policy: &Policy) {
        self.outage = None;
        self.update(policy);
    }
}

#[inline]
pub(crate) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.zip(other).map(|(one, other)| one.min(other)).or(one).or(other)
}
