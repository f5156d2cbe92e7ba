//! The parts of a subscription that are under its lock, and the steps that keep them in agreement.
//!
//! Every step of the scheduler goes through [`State::step`] or [`State::tell`], so that an error
//! from storage stops the subscription, whoever meets it.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::Waiters;
use ferrylog_storage::{Error, Result};
use futures_channel::oneshot;

use super::active::Active;
use super::lifecycle::{Lifecycle, Stop, UNSUBSCRIBED};
use super::mailbox::{Mailbox, Report};
use super::round::is_fatal;
use crate::delivery::{Delivery, Scope};
use crate::feed::Feed;
use crate::scheduler::{Place, Scheduler, Token, Wait, WaitUntil};
use crate::types::{Failure, Idle, Sends};

pub(super) type IdleAnswer = oneshot::Receiver<Result<Idle>>;

pub(super) struct State {
    /// This work waits for the lock's release, since waking or dropping a waker can run any code.
    pub deferred: Vec<Box<dyn FnOnce() + Send>>,
    /// This part is taken when the subscription ends.
    active: Option<Active>,
    lifecycle: Lifecycle,
    /// These waits are checked after each step of the scheduler, so they need no polling.
    idle_waits: Vec<(Wait, oneshot::Sender<Result<Idle>>)>,
    mailbox: Arc<Mailbox>,
    scope: Arc<Scope>,
}

impl State {
    pub fn new(scope: Arc<Scope>, mailbox: Arc<Mailbox>) -> Self {
        let lifecycle = Lifecycle::default();
        Self { deferred: vec![], active: None, lifecycle, idle_waits: vec![], mailbox, scope }
    }

    pub fn begin(&mut self, active: Active) {
        self.active = Some(active);
        tracing::info!(topic = self.scope.topic, group = self.scope.group, "subscribed");
    }

    /// Takes out what the subscription holds, for the caller to drop.
    pub fn end(&mut self) -> Option<Active> {
        let active = self.active.take()?;
        tracing::info!(topic = self.scope.topic, group = self.scope.group, "unsubscribed");
        Some(active)
    }

    #[inline]
    pub fn active(&mut self) -> Option<&mut Active> {
        self.active.as_mut()
    }

    /// Returns the active part, or the reason why the subscription has stopped.
    pub fn running(&mut self) -> Result<&mut Active> {
        self.lifecycle.result()?;
        self.active.as_mut().filter(|_| !self.lifecycle.has_stopped()).ok_or(UNSUBSCRIBED)
    }

    #[inline]
    pub fn scheduler(&mut self) -> Option<&mut Scheduler<Feed>> {
        self.active.as_mut()?.scheduler()
    }

    #[inline]
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// Runs a step of the subscription, unless it has ended.
    #[inline(always)]
    pub fn step<T>(&mut self, step: impl FnOnce(&mut Active) -> Result<T>) -> Option<T> {
        step(self.active.as_mut()?).map_err(|error| self.fail(error)).ok()
    }

    #[inline(always)]
    pub fn tell<T>(&mut self, step: impl FnOnce(&mut Scheduler<Feed>) -> Result<T>) -> Option<T> {
        step(self.scheduler()?).map_err(|error| self.fail(error)).ok()
    }

    /// Starts no more calls, and tells everybody who waits.
    pub fn stop(&mut self, reason: Stop) {
        self.lifecycle.stop(reason);
        self.scheduler().into_iter().for_each(Scheduler::stop);
        self.answer_idle_waits();
        let takers = self.mailbox.close(self.lifecycle.result().err().unwrap_or(UNSUBSCRIBED));
        self.deferred.push(Box::new(|| takers.wake()));
    }

    #[cold]
    pub fn fail(&mut self, error: Error) {
        if self.lifecycle.result().is_ok() {
            let Scope { topic, group, .. } = &*self.scope;
            tracing::error!(target: "ferrylog::stopped", topic, group, %error, "the subscription has stopped");
            self.stop(Stop::Failed(error));
        }
    }

    /// Opens the group if its topic has come to exist, which no worker may have noticed yet.
    pub fn attach(&mut self) {
        if !self.lifecycle.has_stopped() {
            self.step(Active::attach);
        }
    }

    /// Deals with whatever the subscription may have been woken for, other than messages.
    pub fn catch_up(&mut self) {
        self.attach();
        self.end_round_if_over();
        let Some(active) = &mut self.active else { return };
        let now = self.scope.clock.monotonic();
        active.timer.forget_if_fired(now);
        self.empty_mailbox(Some(now));
        if self.tell(|scheduler| scheduler.fire_timers(now)) != Some(false) {
            self.signal_cancelled();
        }
    }

    /// Goes on with the messages whose commits have ended, and answers their acknowledgements.
    pub fn end_round_if_over(&mut self) {
        let Some(results) = self.active().and_then(|it| it.committing.take_results()) else {
            return;
        };
        // The subscription stops first, so that no message whose fate is unknown is called again.
        let mut errors = results.iter().filter_map(|(_, result)| result.as_ref().err());
        if let Some(error) = errors.find(|error| is_fatal(error)) {
            self.fail(error.clone());
        }
        let parts = self.active.as_mut().and_then(Active::scheduler_and_committing);
        let Some((scheduler, committing)) = parts else { return };
        if let Err(error) = committing.end(results, scheduler, &mut self.deferred) {
            self.fail(error);
        }
    }

    /// Follows removals and redrives, unless storage has failed.
    #[inline]
    pub fn follow_changes(&mut self) {
        if self.lifecycle.result().is_ok() {
            self.tell(Scheduler::follow_changes);
        }
    }

    /// Marks the controls of cancelled calls at once, so that no worker reuses one of them.
    pub fn signal_cancelled(&mut self) {
        let waiters = self.active.as_ref().map(Active::signal_cancelled).unwrap_or_default();
        self.deferred.push(Box::new(|| waiters.into_iter().for_each(Waiters::wake)));
        self.step(Active::void_expired_leases);
    }

    /// Sets the timer, stops at the limit, and ends the waits that are over.
    #[inline]
    pub fn settle(&mut self) {
        let Some(active) = &mut self.active else { return };
        active.keep_timer();
        if active.scheduler().is_some_and(|scheduler| scheduler.has_reached_limit()) {
            self.stop(Stop::LimitReached);
        }
        self.answer_idle_waits();
    }

    /// Whether [`Self::settle`] has nothing to do, now that this call has taken another's place.
    #[inline]
    pub fn is_settled_for(&mut self, call: &Delivery) -> bool {
        let place = Place::new(call.queue(), call.offset());
        self.active().is_some_and(|active| active.timer.fires_by(call.deadline))
            && self.idle_waits.iter().all(|(wait, _)| wait.covers(place))
    }

    pub fn begin_idle_wait(&mut self, until: WaitUntil) -> IdleAnswer {
        self.attach();
        let ends = self.scheduler().map(|scheduler| scheduler.backlog().ends()).unwrap_or_default();
        let (reply, answer) = oneshot::channel();
        self.idle_waits.push((Wait::new(ends, until), reply));
        self.answer_idle_waits();
        answer
    }

    /// Ends the waits that are over, and those that have been given up.
    #[inline]
    fn answer_idle_waits(&mut self) {
        for index in (0..self.idle_waits.len()).rev() {
            let (wait, reply) = &mut self.idle_waits[index];
            let is_open = !(reply.is_canceled() || self.lifecycle.has_stopped());
            let answer = match self.active.as_mut().and_then(Active::scheduler) {
                Some(scheduler) if is_open => scheduler.idle(wait),
                _ => Some(self.lifecycle.idle_answer()),
            };
            if let Some(answer) = answer {
                let (_, reply) = self.idle_waits.swap_remove(index);
                self.deferred.push(Box::new(|| drop(reply.send(answer))));
            } else if let Some(active) = &mut self.active {
                active.timer.fire_by(wait.next_look());
            }
        }
    }

    /// Takes back the calls that were to be collected by `now`, or all, and reads the reports.
    pub fn empty_mailbox(&mut self, now: Option<Instant>) {
        if let Some((calls, next)) = self.mailbox.recall(now) {
            self.active.iter_mut().for_each(|active| active.timer.fire_by(next));
            self.give_back(&calls);
        }
        self.read_reports();
    }

    /// Leaves calls in the mailbox for a taker, and sets the timer for their recall.
    pub fn deliver(&mut self, taker: u64, collect_within: Duration, calls: Vec<Delivery>) {
        // If no call has started, an error has stopped the subscription, and the taker knows.
        let Some(deadline) = calls.iter().map(|call| call.deadline).min() else { return };
        let until = deadline.min(self.scope.clock.monotonic() + collect_within);
        self.active.iter_mut().for_each(|active| active.timer.fire_by(Some(until)));
        match self.mailbox.deliver(taker, until, calls) {
            Ok(waker) => self.deferred.push(Box::new(|| waker.wake())),
            Err(calls) => self.give_back(&calls),
        }
    }

    fn give_back(&mut self, calls: &[Delivery]) {
        // The last call that is given back is the next to go.
        calls.iter().rev().for_each(|call| _ = self.tell(|it| it.give_back(call.token)));
    }

    #[inline]
    pub fn read_reports(&mut self) {
        if let Some(reports) = self.mailbox.take_reports() {
            reports.into_iter().for_each(|report| self.follow_report(report));
        }
    }

    fn follow_report(&mut self, report: Report) {
        match report {
            // An error has stopped the subscription, and is returned at its end.
            Report::Answer(token, outcome) => drop(self.answer(token, outcome)),
            Report::Extend(token, until) => _ = self.tell(|it| Ok(it.extend(token, until))),
            Report::GiveBack(token) => _ = self.tell(|it| it.give_back(token)),
        }
    }

    /// Takes the outcome of a call of one message. A success comes with what the call has sent.
    pub fn answer(&mut self, token: Token, outcome: Result<Vec<Sends>, Failure>) -> Result<()> {
        let answer = |scheduler: &mut Scheduler<Feed>| {
            let mut outcome = outcome.map(|sends| scheduler.attach(token, sends));
            scheduler.returned(token, |_| mem::replace(&mut outcome, Ok(())))
        };
        match self.tell(answer) {
            Some(true) => Ok(()),
            _ => self.lifecycle.result().and(Err(Error::LeaseExpired)),
        }
    }
}
