//! Decides, for one subscription, which message is tried next and what each outcome leads to.
//!
//! The scheduler is a state machine with no threads or locks. It reaches storage only through a
//! [`Backlog`] and time only through a [`Clock`], and so runs unchanged against a model.
//!
//! Each unfinished message that has been read is in exactly one place, and has its key from "ready"
//! on. [`Calls`] has those that are leased, and [`Pending`] has the rest.
//!
//! ```text
//! delayed ─> behind its key ─> ready ─> in the next batch ─> leased ─> finished
//!                                              ^                │
//!                                              └─ retry timer <─┘
//! ```
//!
//! A message whose success has sends stays leased until they are committed (`commits.rs`).
//!
//! [`Scheduler`] only coordinates its parts: `start.rs` starts calls, and `finish.rs` ends them.
//!
//! | To add | Change |
//! |---|---|
//! | an outcome of an attempt | `types/failure.rs` names it, `outcome.rs` decides it, `finish.rs` stores its status, `settle.rs` ends its lease, and `consumer/effects.rs` reports it |
//! | an outcome with no attempt, as of a filter or an expiry | `Class` in `outcome.rs` |
//! | a reason to put calls off | `pace.rs` |
//! | work that waits for the disk or runs a hook | `effect.rs` |

mod backlog;
mod calls;
mod commits;
mod effect;
mod finish;
mod key;
mod outcome;
mod pace;
mod pending;
mod settle;
mod start;
mod successors;
mod sweeps;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use ferrylog_storage::{Clock, QueueId, Result};

use crate::types::{Batching, Idle, Policy, SubscriptionStats};
pub(crate) use backlog::{Backlog, Place};
use calls::{CallState, Calls, Timeouts};
pub(crate) use calls::{LeaseId, Token};
use commits::Commits;
pub(crate) use commits::{Accepted, Refusal};
use effect::LossReports;
pub(crate) use effect::{Completion, Effect, FailedCall};
use key::KeyMaker;
use pace::Pace;
pub(crate) use pace::earlier;
use pending::Pending;
pub(crate) use pending::{Gathered, Offer, Wait, WaitUntil};
pub(crate) use start::{LONG_SEARCH, SHORT_SEARCH};
use successors::Successors;
use sweeps::Sweeps;

pub(crate) struct Scheduler<B: Backlog> {
    clock: Arc<dyn Clock>,
    policy: Policy,
    random: fastrand::Rng,
    pending: Pending<B>,
    calls: Calls,
    commits: Commits,
    successors: Successors,
    timeouts: Timeouts,
    pace: Pace,
    sweeps: Sweeps,
    losses: LossReports,
    effects: VecDeque<Effect>,
    is_paused: bool,
    is_stopped: bool,
    /// While nobody asks for a call, none is gathered ahead if another is running.
    has_demand: bool,
}

impl<B: Backlog> Scheduler<B> {
    /// The new scheduler reads nothing before [`Self::open_queue`].
    pub fn new(
        backlog: B,
        clock: Arc<dyn Clock>,
        policy: Policy,
        batching: Batching,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let maker = KeyMaker { order: policy.order, seed: [random.u64(..), random.u64(..)] };
        Self {
            pending: Pending::new(backlog, clock.clone(), maker, batching),
            calls: Calls::default(),
            commits: Commits::default(),
            successors: Successors::default(),
            timeouts: Timeouts::default(),
            pace: Pace::default(),
            sweeps: Sweeps::default(),
            losses: LossReports::default(),
            effects: VecDeque::new(),
            is_paused: false,
            is_stopped: false,
            has_demand: true,
            clock,
            policy,
            random,
        }
    }

    pub fn backlog(&self) -> &B {
        &self.pending.backlog
    }

    /// Starts reading a queue, with the holds and redrives of an earlier run in place.
    pub fn open_queue(&mut self, queue: QueueId) -> Result<()> {
        if self.pending.open_queue(queue)? {
            self.sweeps.restart(&self.policy, self.clock.monotonic());
        }
        Ok(())
    }

    /// Goes by another policy, which has the same order, from the next decision on.
    pub fn set_policy(&mut self, policy: Policy) {
        self.pace.update(&policy);
        self.sweeps.restart(&policy, self.clock.monotonic());
        self.policy = policy;
    }

    /// Starts no more calls. Those that are running still time out, return and are recorded.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Says whether anyone is asking for a call. A call that is gathered ahead passes over the
    /// messages of busy keys, which may be older and free by the time that it is asked for.
    pub fn set_demand(&mut self, has_taker: bool) {
        self.has_demand = has_taker;
    }

    /// Takes the next effect. Effects come before calls, and need no free worker slot.
    #[inline]
    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Takes the effect that answering for a call with one message has just left, if any.
    pub fn effect_of(&mut self, token: Token) -> Option<Effect> {
        self.effects.back()?.is_for(token).then(|| self.effects.pop_back())?
    }

    #[inline]
    pub fn has_effect(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Whether [`Self::begin_round`] has anything to give.
    #[inline]
    pub fn has_round(&self) -> bool {
        self.commits.has_round()
    }

    /// Takes the successes that are to be committed next, in order. [`Self::end_round`] must follow.
    pub fn begin_round(&mut self) -> Option<Vec<Accepted>> {
        self.commits.begin_round()
    }

    pub fn has_commits(&self) -> bool {
        self.commits.len() > 0
    }

    pub fn is_committing(&mut self, call: Token) -> bool {
        self.calls.is_committing(call)
    }

    /// When [`Self::fire_timers`] and [`Self::gather`] should be called, whatever else happens.
    #[inline]
    pub fn next_timer(&self) -> Option<Instant> {
        // With no room for a call, whoever makes room will look at the timers.
        let start = || self.pending.next_start(self.pace.not_before(), self.limits());
        earlier(
            earlier(self.has_room().then(start).flatten(), self.calls.next_deadline()),
            earlier(self.sweeps.next(), self.pending.delays.next_clock_check()),
        )
    }

    /// Does what is due, other than starting calls. Returns whether it has cancelled any.
    pub fn fire_timers(&mut self, now: Instant) -> Result<bool> {
        let schedule = self.policy.redrive.filter(|_| !self.is_stopped);
        self.effects.extend(self.sweeps.start_if_due(schedule, now).map(Effect::Redrive));
        self.pending.delays.check_clock(now);
        self.time_out(now)
    }

    /// Takes in what others have done to the queues, and may wait for the disk. Call this before
    /// [`Self::next_effect`].
    #[inline]
    pub fn follow_changes(&mut self) -> Result<()> {
        while self.backlog().may_have_changes()
            && let Some((queue, changes)) = self.pending.backlog.take_changes()
        {
            self.effects.extend(self.losses.add(&changes.losses));
            self.pending.follow(queue, changes)?;
        }
        Ok(())
    }

    /// Whether [`Self::follow_changes`] has a loss to find.
    pub fn has_new_loss(&self) -> bool {
        self.backlog().may_have_changes() && self.backlog().is_losing()
    }

    #[inline]
    pub fn has_reached_limit(&self) -> bool {
        self.policy.limit.is_some_and(|limit| self.calls.counts().finished >= limit)
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.calls.counts().running > 0
    }

    pub fn cancelled(&self) -> impl Iterator<Item = Token> {
        self.calls.in_state(CallState::Cancelled).map(|(token, _)| token)
    }

    /// Whether every call has returned, every effect been taken, and every commit ended.
    pub fn is_quiet(&self) -> bool {
        !(self.is_running() || self.has_effect() || self.has_commits())
            && self.cancelled().next().is_none()
    }

    /// The messages that are leased, and the first of those whose loss is being reported.
    pub fn leased(&self) -> impl Iterator<Item = Place> {
        let leases = self.calls.leases().map(|(_, lease)| lease);
        let places = leases.map(|lease| Place::new(lease.claim.place.queue, lease.origin));
        places.chain(self.losses.reporting())
    }

    /// What is left, if the wait is over.
    #[inline]
    pub fn idle(&self, wait: &mut Wait) -> Option<Result<Idle>> {
        if wait.awaits_call(&self.calls, &self.pending) {
            return None;
        }
        let now = self.clock.monotonic();
        let is_paused = self.is_paused || !self.pace.outage_at(now).1.is_zero();
        let is_busy = self.losses.reporting().is_some()
            || self.backlog().may_have_changes()
            || self.sweeps.is_due(now)
            || (!(is_paused && wait.until == WaitUntil::Idle)
                && wait.awaits_start(&self.pending, self.limits(), now));
        // Losses are asked about last, since a drop that has changed the counts is known by then.
        let left = (!is_busy).then(|| wait.what_is_left(&self.calls, &self.pending));
        left.filter(|_| !self.backlog().is_losing())
    }

    pub fn describe(&mut self, stats: &mut SubscriptionStats) -> Result<()> {
        stats.overdue_calls = self.cancelled().count() as u64;
        stats.committing = self.commits.len() as u64;
        stats.timeout = self.timeout(0);
        stats.is_unavailable = self.pace.is_in_outage();
        stats.is_at_max_tracked = !self.can_track_more();
        self.pending.describe(stats)
    }
}
