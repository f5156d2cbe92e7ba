//! The lock on a subscription's state, and all the ways to let go of it for a while.
//!
//! It counts the threads that have let go and will come back, so that the subscription ends only
//! after the last of them, and no worker is woken for what one of them will do.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};

use super::active::Front;
use super::committing::Committing;
use super::round::Round;
use super::state::State;
use crate::runtime::{Event, caught, may_block, must_yield};
use crate::scheduler::{Effect, Gathered, LONG_SEARCH, Scheduler};

/// A thousand async calls that fail together must not start a thousand threads for their hooks.
const MAX_EFFECTS_RUNNING: usize = 64;

pub(super) struct StateLock {
    mutex: Mutex<Guarded>,
    /// This waker has a worker come to the subscription.
    pub waker: Waker,
    ended: Event,
    /// A filter runs under the lock, so a wait for the lock is then a wait for the program's code.
    has_filter: bool,
}

struct Guarded {
    state: State,
    workers: usize,
    effects_running: usize,
    /// A worker has stepped aside, and will come back if it is needed.
    has_standby: bool,
    /// A thread is reading past messages, and has only let go of the lock for a moment.
    is_searching: bool,
}

pub(super) struct Locked<'a> {
    guard: MutexGuard<'a, Guarded>,
    lock: &'a StateLock,
}

impl StateLock {
    pub fn new(state: State, waker: Waker, has_filter: bool) -> Self {
        let guarded = Guarded {
            state,
            workers: 0,
            effects_running: 0,
            has_standby: false,
            is_searching: false,
        };
        Self { mutex: Mutex::new(guarded), waker, ended: Event::default(), has_filter }
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        self.try_lock().unwrap_or_else(|| {
            self.before_waiting();
            Locked { guard: self.mutex.lock(), lock: self }
        })
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Locked<'_>> {
        Some(Locked { guard: self.mutex.try_lock()?, lock: self })
    }

    /// The event that is set once the subscription has let go of all that it held.
    pub fn ended(&self) -> &Event {
        &self.ended
    }

    #[inline]
    fn before_waiting(&self) {
        if self.has_filter {
            may_block();
        }
    }
}

impl Locked<'_> {
    #[inline(always)]
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let mut deferred = (!self.deferred.is_empty()).then(|| mem::take(&mut self.deferred));
        self.lock.before_waiting();
        MutexGuard::unlocked(&mut self.guard, || {
            if let Some(deferred) = &mut deferred {
                deferred.drain(..).for_each(|work| work());
            }
            work()
        })
    }

    #[inline]
    fn run_deferred(&mut self) {
        if !self.deferred.is_empty() {
            self.unlocked(|| {});
        }
    }

    /// Counts this thread as a worker while it serves the subscription.
    pub fn work(mut self, serve: impl FnOnce(&mut Self)) {
        self.guard.workers += 1;
        self.catch_up();
        serve(&mut self);
        self.guard.workers -= 1;
        self.end_if_stopped();
    }

    /// Whether another worker is making calls too.
    #[inline]
    pub fn has_company(&self) -> bool {
        self.guard.workers > 1 + usize::from(self.guard.has_standby)
    }

    /// Writes the commits, runs the effects, and gathers. Returns whether a call may start.
    #[inline]
    pub fn prepare_call(&mut self, has_taker: impl Fn() -> bool) -> bool {
        loop {
            self.read_reports();
            self.follow_changes();
            if self.has_round_to_write() {
                self.write_round();
            } else if self.has_effect_to_run()
                && let Some(effect) = self.scheduler().and_then(Scheduler::next_effect)
            {
                self.run_effect(effect);
            } else {
                match self.step(|active| active.gather(has_taker(), LONG_SEARCH)) {
                    Some(Gathered::Call { .. }) => return true,
                    Some(Gathered::Yield) if !self.guard.is_searching => self.pause_search(),
                    _ => break,
                }
            }
            if self.requeue_if_others_wait() {
                break;
            }
        }
        self.after_change();
        false
    }

    /// Returns whether this worker must leave, so that other subscriptions get its thread.
    pub fn requeue_if_others_wait(&self) -> bool {
        must_yield().then(|| self.lock.waker.wake_by_ref()).is_some()
    }

    /// Lets any thread that waits for the lock have it first. A worker that comes meanwhile leaves
    /// the search to this thread, since one search at a time is as fast as many.
    pub fn pause_search(&mut self) {
        self.after_change();
        self.guard.is_searching = true;
        self.run_deferred();
        self.lock.before_waiting();
        MutexGuard::bump(&mut self.guard);
        self.guard.is_searching = false;
    }

    pub fn hand_over_search(&self) {
        if !self.guard.is_searching {
            self.lock.waker.wake_by_ref();
        }
    }

    #[inline]
    fn has_effect_to_run(&mut self) -> bool {
        self.scheduler().is_some_and(|scheduler| scheduler.has_effect())
            && self.guard.effects_running < MAX_EFFECTS_RUNNING
    }

    #[cold]
    pub fn run_effect(&mut self, effect: Effect) -> Option<()> {
        // The handler's guard is kept until the scheduler has been told.
        let _guard = effect.failed_call().and_then(|call| call.failure.guard());
        let active = self.active()?;
        let letters = active.scheduler()?.backlog().dead_letters();
        let effects = active.effects.clone();
        active.release_isolation_if_idle();
        self.guard.effects_running += 1;
        self.wake_if_there_is_work();
        self.after_change();
        let completion = self.unlocked(move || effects.run(effect, &letters));
        self.guard.effects_running -= 1;
        self.tell(|scheduler| scheduler.complete(completion?))
    }

    #[inline]
    fn has_round_to_write(&mut self) -> bool {
        self.scheduler().is_some_and(|scheduler| scheduler.has_round())
    }

    /// Writes the successes that have been accepted, unless an earlier round is under way.
    pub fn write_round(&mut self) -> Option<()> {
        let active = self.active()?;
        let accepted = active.scheduler()?.begin_round()?;
        let progress = active.scheduler()?.backlog().progress_of_all();
        let destinations = active.committing.destinations.clone();
        let patience = Committing::patience(matches!(active.front, Front::Pull));
        active.release_isolation_if_idle();
        self.wake_if_there_is_work();
        self.after_change();
        let round =
            self.unlocked(move || Round::write(&accepted, &progress, &destinations, patience));
        self.active()?.committing.begin(round);
        self.end_round_if_over();
        Some(())
    }

    /// Stands by until `wait` returns, unless another worker does. Returns whether to go on.
    #[cold]
    pub fn step_aside(&mut self, wait: impl FnOnce()) -> bool {
        if !self.scheduler().is_some_and(|scheduler| scheduler.is_running()) {
            return true;
        }
        self.after_change();
        if mem::replace(&mut self.guard.has_standby, true) {
            return false;
        }
        self.unlocked(wait);
        self.guard.has_standby = false;
        true
    }

    /// A thread that is about to let go of the lock calls this, so that no work waits for its return.
    #[inline(always)]
    pub fn wake_if_there_is_work(&mut self) {
        if !self.guard.has_standby && self.scheduler().is_some_and(|it| it.has_work()) {
            self.lock.waker.wake_by_ref();
        }
    }

    /// Sees to it that nothing waits unnoticed. It follows every change to the scheduler.
    #[inline]
    pub fn after_change(&mut self) {
        if self.has_effect_to_run() || self.has_round_to_write() {
            self.lock.waker.wake_by_ref();
        }
        self.settle();
    }

    /// Ends a subscription that has stopped, once no call, effect or worker is left.
    pub fn end_if_stopped(mut self) {
        if !self.lifecycle().has_stopped() {
            return;
        }
        self.empty_mailbox(None);
        self.after_change();
        let is_in_use = self.guard.workers + self.guard.effects_running > 0;
        if is_in_use || self.scheduler().is_some_and(|scheduler| !scheduler.is_quiet()) {
            return;
        }
        // A loss that a taker has come upon is still to be reported, which a worker does.
        let has_loss = self.scheduler().is_some_and(|scheduler| scheduler.has_new_loss());
        if has_loss && self.lifecycle().result().is_ok() {
            return self.lock.waker.wake_by_ref();
        }
        let (lock, Some(active)) = (self.lock, self.end()) else { return };
        // The lock is released first, since the handler may own anything, even its dispatcher.
        drop(self);
        if active.has_program_code() {
            may_block();
        }
        let _ = caught(|| drop(active));
        lock.ended.set().wake();
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.run_deferred();
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.guard.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.guard.state
    }
}
