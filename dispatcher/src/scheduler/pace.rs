//! Whether a call may start: free slots, a pause, an outage, the rate limit, and a limit on
//! messages.

use std::time::{Duration, Instant};

use super::Scheduler;
use super::backlog::Backlog;
use super::calls::{Call, CallState, Token};

/// Probes cost no attempts, so with no backoff nothing else would bound them.
pub(super) const MIN_PAUSE: Duration = Duration::from_millis(50);
/// How much of a rate limit can be made up for. Timers are late by less.
const RATE_SLACK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Pace {
    /// The calls that are running and not cancelled.
    running: usize,
    /// How many of those are retries.
    pub running_retries: usize,
    /// How many are probes.
    running_probes: usize,
    pub outage: Option<Outage>,
    /// When the last call's share of the rate limit began, and how many messages it had.
    last_share: Option<(Instant, usize)>,
    /// The end of the wait for the next probe and for the rate limit, until that is seen to pass.
    pub not_before: Option<Instant>,
    pub is_paused: bool,
    pub is_stopped: bool,
    /// No call is gathered ahead while another is running.
    pub lacks_demand: bool,
    /// The next call is for a consumer that has one already, and works on one at a time.
    pub is_looking_behind: bool,
}

impl Pace {
    #[inline]
    pub fn count_start(&mut self, call: &Call) {
        self.running += 1;
        self.running_retries += usize::from(call.is_retry);
        self.running_probes += usize::from(call.is_probe);
    }

    /// The call has returned, or has been cancelled.
    #[inline]
    pub fn count_end(&mut self, call: &Call) {
        self.running -= 1;
        self.running_retries -= usize::from(call.is_retry);
        self.running_probes -= usize::from(call.is_probe);
    }
}

/// A time when the group's destination is down.
#[derive(Debug, Clone, Copy)]
pub(super) struct Outage {
    probes: u32,
    pub next_probe: Instant,
}

impl<B: Backlog> Scheduler<B> {
    /// How many calls there could be at once. Of those who pull, only the next is known to exist.
    #[inline]
    pub(super) fn slots(&self) -> usize {
        if self.policy.is_pulled { self.pace.running + 1 } else { self.policy.workers }
    }

    /// Starts no more calls. Those that are running still time out, return and are filed.
    pub fn stop(&mut self) {
        self.pace.is_stopped = true;
    }

    /// As [`Self::stop`], until it is undone.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.pace.is_paused = is_paused;
    }

    /// Whether as many messages are finished as the subscription asked for.
    #[inline]
    pub fn has_reached_limit(&self) -> bool {
        self.policy.limit.is_some_and(|limit| self.finished >= limit)
    }

    /// Whether a call is running that has not been cancelled.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.pace.running > 0
    }

    /// The calls that have been told to return, and have not.
    pub fn cancelled(&self) -> impl Iterator<Item = Token> {
        self.calls.in_state(CallState::Cancelled).map(|(token, _)| token)
    }

    /// Whether every call has returned, and every effect been taken.
    pub fn is_quiet(&self) -> bool {
        !self.is_running() && !self.has_effect() && self.cancelled().next().is_none()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        let Pace { running, running_probes, is_paused, is_stopped, .. } = &self.pace;
        let workers = self.policy.workers + usize::from(self.pace.is_looking_behind);
        !is_stopped
            && !is_paused
            && *running < if self.pace.lacks_demand { 1 } else { workers }
            && (*running_probes == 0 || self.pace.outage.is_none())
            && self.calls.len() < workers + self.policy.stand_ins.unwrap_or(workers)
    }

    /// Whether there is room for a call, and neither the rate limit nor an outage puts it off.
    #[inline]
    pub(super) fn may_start(&self) -> bool {
        self.has_room() && self.pace.not_before.is_none_or(|end| end <= self.clock.monotonic())
    }

    /// Says whether anyone is asking for a call. One that is gathered ahead passes over the messages
    /// of the keys that are out, which may be older and free by the time that it is asked for.
    pub fn set_demand(&mut self, has_taker: bool) {
        self.pace.lacks_demand = !has_taker;
    }

    /// Whether the limit on messages allows one more, besides those that are staged or out.
    #[inline]
    pub(super) fn is_below_limit(&self, others: usize) -> bool {
        let taken_up = || self.calls.open_leases() + self.staging.len() + others;
        self.policy.limit.is_none_or(|limit| self.finished + (taken_up() as u64) < limit)
    }

    #[inline]
    pub fn can_track_more(&self) -> bool {
        let ready = self.ready.len() + self.letters.ready.len();
        let tracked = self.keys.len() + self.delays.len() + ready + self.timers.len();
        // Redriven letters have a limit of their own.
        tracked.saturating_sub(self.letters.taken.len()) < self.policy.max_tracked
    }

    /// Counts a call that starts now against the rate limit.
    pub(super) fn spend_rate(&mut self, now: Instant, messages: usize) {
        let earliest = now.checked_sub(RATE_SLACK).unwrap_or(now);
        let start = self.end_of_share().map_or(now, |end| end.max(earliest));
        self.pace.last_share = Some((start, messages));
        self.follow_rate();
        self.pace.not_before.take_if(|end| *end <= now);
    }

    fn end_of_share(&self) -> Option<Instant> {
        let ((start, messages), interval) = self.pace.last_share.zip(self.policy.interval())?;
        Some(start + interval * messages as u32)
    }

    pub(super) fn follow_rate(&mut self) {
        self.pace.not_before =
            self.end_of_share().max(self.pace.outage.map(|outage| outage.next_probe));
    }

    /// Returns when the next probe is due.
    pub(super) fn prolong_outage(&mut self, now: Instant, asked: Option<Duration>) -> Instant {
        let (probes, next_probe) = match self.pace.outage {
            // Calls that were running together report one and the same outage.
            Some(Outage { probes, next_probe }) if now < next_probe => {
                (probes, next_probe.max(now + asked.unwrap_or_default()))
            }
            outage => {
                let probes = outage.map_or(1, |outage| outage.probes.saturating_add(1));
                let pause =
                    asked.unwrap_or_else(|| self.policy.backoff.delay(probes, &mut self.random));
                (probes, now + pause.max(MIN_PAUSE))
            }
        };
        self.pace.outage = Some(Outage { probes, next_probe });
        self.follow_rate();
        next_probe
    }

    pub(super) fn end_outage(&mut self) {
        self.pace.outage = None;
        self.follow_rate();
    }
}
