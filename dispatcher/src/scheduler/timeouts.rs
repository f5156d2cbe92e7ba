//! How long a call may take, and what follows when it takes longer.

use std::time::{Duration, Instant};

use ferrylog_storage::Result;

use super::backlog::Backlog;
use super::calls::{CallState, Lease, LeaseId, Token};
use super::gather::earlier;
use super::{Scheduler, waiting};
use crate::runtime::FOREVER;
use crate::types::{Failure, OnTimeout};

/// An adaptive timeout goes by this many successful calls.
const WINDOW: usize = 128;
/// It is worked out again after this many.
const STEP: usize = 16;
/// It is this many times their 95th percentile.
const HEADROOM: u32 = 4;

#[derive(Default)]
pub(super) struct Timeouts {
    /// No running call times out before this.
    pub earliest: Option<Instant>,
    recent: Vec<Duration>,
    seen: usize,
    percentile: Option<Duration>,
}

impl Timeouts {
    /// Only successes count, or a destination that hangs would stretch every other's timeout.
    fn note_success(&mut self, took: Duration) {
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

impl<B: Backlog> Scheduler<B> {
    /// For a message that has failed this often. Each failure doubles an adaptive timeout, or a
    /// destination that has turned slow could never show that by a success. A probe counts no
    /// failures, and so gets the longest.
    #[inline]
    pub fn timeout(&self, failures: u16) -> Duration {
        let (least, most) = self.policy.timeout;
        let adapts = least < most && self.pace.outage.is_none();
        let Some(percentile) = self.timeouts.percentile.filter(|_| adapts) else {
            return most;
        };
        let first = percentile.saturating_mul(HEADROOM).max(least);
        first.saturating_mul(1 << failures.min(31)).min(most)
    }

    /// For a call that began at `started`.
    #[inline]
    pub(super) fn note_success(&mut self, started: Instant) {
        if self.policy.timeout.0 < self.policy.timeout.1 {
            self.timeouts.note_success(self.clock.monotonic() - started);
        }
    }

    /// Moves a running call's deadline to `until`, unless it is later, and returns it.
    pub fn extend(&mut self, token: Token, until: Instant) -> Option<Instant> {
        let (call, _) =
            self.calls.call(token).filter(|(call, _)| call.state == CallState::Running)?;
        call.deadline = call.deadline.max(until);
        Some(call.deadline)
    }

    /// Moves a running call's deadline to at most `time` from now, and returns it.
    pub fn shorten(&mut self, token: Token, time: Duration) -> Option<Instant> {
        let (call, _) =
            self.calls.call(token).filter(|(call, _)| call.state == CallState::Running)?;
        call.deadline = call.deadline.min(self.clock.monotonic() + time.min(FOREVER));
        self.timeouts.earliest = earlier(self.timeouts.earliest, Some(call.deadline));
        Some(call.deadline)
    }

    /// Counts the calls that are past their deadline as failed, and cancels them. Returns
    /// whether there were any.
    pub(super) fn expire(&mut self, now: Instant) -> Result<bool> {
        if self.timeouts.earliest.is_none_or(|earliest| now < earliest) {
            return Ok(false);
        }
        let running = self.calls.in_state(CallState::Running).map(|(token, &call)| (token, call));
        let (late, on_time): (Vec<_>, Vec<_>) = running.partition(|(_, call)| call.deadline <= now);
        self.timeouts.earliest = on_time.into_iter().map(|(_, call)| call.deadline).min();
        // All are cancelled before any status is written, which can fail.
        let late: Vec<_> =
            late.into_iter().map(|(token, call)| (self.cancel(token), call)).collect();
        let has_cancelled = !late.is_empty();
        for (leases, call) in late {
            let reason = format!("timed out after {:?}", call.deadline - call.started);
            let timed_out = match self.policy.on_timeout {
                OnTimeout::Fail => Failure::new(reason),
                OnTimeout::Unavailable => Failure::unavailable(reason),
            };
            for id in leases {
                match self.calls.lease(id) {
                    // Left in flight, it would count as having crashed.
                    Some(lease) if lease.is_follower => {
                        let place = lease.turn.place;
                        self.backlog.set_status(place, waiting(place, lease.unspent()))?;
                    }
                    _ => self.fail(id, timed_out.clone())?,
                }
            }
        }
        Ok(has_cancelled)
    }

    /// Cancels one running call, or all, at no cost to their messages.
    pub fn abandon(&mut self, only: Option<Token>) -> Result<()> {
        let running = self.calls.in_state(CallState::Running).map(|(token, _)| token);
        let tokens: Vec<Token> =
            running.filter(|&token| only.is_none_or(|only| only == token)).collect();
        let leases: Vec<LeaseId> =
            tokens.into_iter().flat_map(|token| self.cancel(token)).collect();
        leases.into_iter().try_for_each(|id| {
            self.recall_successor(id)?;
            let lease = self.calls.lease(id).filter(|lease| !lease.fate.is_detached());
            let Some(lease) = lease else { return Ok(()) };
            self.backlog.set_status(lease.turn.place, waiting(lease.turn.place, lease.tries))
        })
    }

    /// Ends a call that nobody is running, at no cost to its message, which is the next to go.
    pub fn give_back(&mut self, token: Token) -> Result<()> {
        self.abandon(Some(token))?;
        self.returned(token, |_| Err("given back".into())).map(drop)
    }

    /// Takes back the marks of the running calls, so that the end of the process is not held against
    /// their messages. Their outcomes still count.
    pub fn unmark_running(&mut self) -> Result<()> {
        let running = (self.calls.leases())
            .filter(|(call, lease)| call.state == CallState::Running && !lease.fate.is_detached());
        running.map(|(_, lease)| lease).try_for_each(|Lease { turn, tries, .. }| {
            self.backlog.set_status(turn.place, waiting(turn.place, *tries))
        })
    }

    fn cancel(&mut self, token: Token) -> impl Iterator<Item = LeaseId> + use<B> {
        let leases = self.calls.call(token).map_or(0, |(call, leases)| {
            call.state = CallState::Cancelled;
            self.pace.count_end(call);
            leases
        });
        (0..leases).map(move |index| LeaseId(token, index))
    }
}
