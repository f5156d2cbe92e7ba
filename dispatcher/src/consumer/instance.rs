//! One subscription as its handles, its leases, its store and the pool see it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, MessageId, Result, Store, Topic};
use parking_lot::Mutex;

use super::active::{Active, Front, Resources};
use super::lifecycle::{Lifecycle, RunningCall, Stop};
use super::lock::StateLock;
use super::mailbox::{Mailbox, Report};
use super::pull::PullFront;
use super::push::PushFront;
use super::standby::Starts;
use super::state::{IdleAnswer, State};
use crate::delivery::{Delivery, Owner, Scope};
use crate::feed::ClaimedGroup;
use crate::runtime::{BoundedPool, Job, waker_fn};
use crate::scheduler::{Place, Scheduler, Token, WaitUntil};
use crate::types::{Subscription, SubscriptionStats};

pub(crate) struct Consumer {
    scope: Arc<Scope>,
    state: StateLock,
    mailbox: Arc<Mailbox>,
    /// The consumer is in the pool's queue, and no worker has picked it up yet.
    is_woken: AtomicBool,
    /// Whether the calls run in a task, which must not wait for `state`.
    is_async: bool,
    starts: Starts,
    /// This lock is held from reading the settings to replacing them.
    reconfiguring: Mutex<()>,
}

impl Consumer {
    pub(super) fn start(
        store: &Store,
        resources: Resources,
        settings: Subscription,
        front: Front,
    ) -> Result<Arc<Self>> {
        let consumer = Arc::new_cyclic(|this: &Weak<Self>| {
            let (topic, group) = (settings.topic.clone(), settings.group.clone());
            let (clock, owner) = (store.clock(), Some(this.clone() as Weak<dyn Owner>));
            let has_default_timeout = AtomicBool::new(!settings.has_chosen_timeout);
            let destinations = Arc::downgrade(&resources.destinations);
            let scope =
                Arc::new(Scope { topic, group, clock, has_default_timeout, owner, destinations });
            let mailbox = Arc::<Mailbox>::default();
            let (this, pool) = (this.clone(), Arc::downgrade(&resources.pool));
            let waker =
                waker_fn(move || this.upgrade().into_iter().for_each(|it| it.submit(&pool)));
            let state = State::new(scope.clone(), mailbox.clone());
            let state = StateLock::new(state, waker, settings.hooks.filter.is_set());
            let (is_woken, starts, reconfiguring) = Default::default();
            let is_async = matches!(front, Front::Async);
            Self { scope, state, mailbox, is_woken, is_async, starts, reconfiguring }
        });
        let (this, waker) = (Arc::downgrade(&consumer), &consumer.state.waker);
        let on_close = waker_fn(move || this.upgrade().iter().for_each(|it| it.on_close()));
        let claim = ClaimedGroup::new(store, &settings, waker.clone(), on_close)?;
        let mut active = Active::new(claim, settings, front, &consumer.scope, resources, waker);
        // The group is opened here and not on a worker, so that a failure is the caller's error.
        active.attach()?;
        consumer.state.lock().begin(active);
        waker.wake_by_ref();
        Ok(consumer)
    }

    fn submit(self: Arc<Self>, pool: &Weak<BoundedPool>) {
        if !self.is_woken.swap(true, Ordering::AcqRel)
            && let Some(pool) = pool.upgrade()
        {
            pool.submit(self);
        }
    }

    fn on_close(&self) {
        let mut state = self.state.lock();
        state.empty_mailbox(None);
        state.tell(Scheduler::unmark_running);
        if !state.lifecycle().has_stopped() {
            state.fail(Error::Closed { what: "store" });
        }
        // A worker ends the subscription, since the handler's destructor may use the store.
        self.wake();
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(super) fn wake(&self) {
        self.state.waker.wake_by_ref();
    }

    /// Leaves a report for a worker, without waiting for the lock.
    pub(super) fn post(&self, report: Report) {
        self.mailbox.post(report);
        self.wake();
    }

    /// Takes or answers calls on this thread, and then serves the takers who wait.
    pub fn pull<T>(&self, step: impl FnOnce(&mut PullFront<'_, '_>) -> T) -> T {
        let mut state = self.state.lock();
        let mut front = PullFront { state: &mut state, mailbox: &self.mailbox };
        let result = step(&mut front);
        front.serve_briefly();
        state.end_if_stopped();
        result
    }

    /// Takes the call that the last answer got ready, which saves a task two changes of thread.
    pub fn take_at_once(&self) -> Option<Delivery> {
        self.state.try_lock()?.active()?.start_at_once()
    }

    pub(super) fn shorten(&self, call: Token, time: Duration) -> Option<Instant> {
        let mut state = self.state.lock();
        let deadline = state.scheduler()?.shorten(call, time);
        state.after_change();
        deadline
    }

    pub fn reconfigure(&self, change: impl FnOnce(Subscription) -> Subscription) -> Result<()> {
        let _reconfiguring = self.reconfiguring.lock();
        let old = self.state.lock().running()?.settings();
        let new = change(old.clone()).replacing(&old)?;
        self.state.lock().running()?.set_settings(new.clone());
        self.wake();
        tracing::info!(topic = new.topic, group = new.group, settings = ?new.policy, "reconfigured");
        Ok(())
    }

    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        let mut state = self.state.lock();
        state.running()?.set_paused(is_paused);
        if is_paused {
            state.empty_mailbox(None);
        }
        self.wake();
        Ok(())
    }

    pub fn stats(&self) -> Result<SubscriptionStats> {
        let mut state = self.state.lock();
        state.attach();
        let (store, mut stats) = (state.running()?.store(), state.running()?.stats()?);
        drop(state);
        let Scope { topic, group, clock, .. } = &*self.scope;
        match store.topic(topic).and_then(|topic| topic.group(group)?.stats()) {
            Err(missing @ (Error::TopicNotFound { .. } | Error::GroupNotFound { .. })) => {
                stats.is_waiting_for_topic = matches!(missing, Error::TopicNotFound { .. });
                stats.group.name = group.clone();
            }
            group => stats.group = group?,
        }
        let age = |sent| clock.wall().duration_since(sent).unwrap_or_default();
        stats.oldest_age = stats.group.oldest.map(age);
        Ok(stats)
    }

    /// Returns the topic, or `None` once the subscription has ended.
    pub(super) fn topic(&self) -> Option<Result<Topic>> {
        let store = self.state.lock().active()?.store();
        Some(store.topic(&self.scope.topic))
    }

    pub(super) fn begin_idle_wait(&self, until: WaitUntil) -> IdleAnswer {
        let mut state = self.state.lock();
        let answer = state.begin_idle_wait(until);
        state.end_if_stopped();
        answer
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stop(Stop::Requested);
        state.active().into_iter().for_each(Active::release_isolation_if_idle);
        state.end_if_stopped();
    }

    /// Says that the program may end before the running calls do, which is no crash.
    pub(super) fn unmark_running(&self) {
        // A store that has closed has done this already.
        let _ = self.state.lock().scheduler().map(Scheduler::unmark_running);
    }

    /// Waits until no success is left to commit. Like a sync, that takes as long as the disk does.
    pub(super) fn wait_for_commits(&self) {
        let mut state = self.state.lock();
        state.read_reports();
        state.after_change();
        let parts = state.active().and_then(Active::scheduler_and_committing);
        let wait = parts.filter(|(it, _)| it.has_commits()).map(|(_, waits)| waits.await_all());
        drop(state);
        wait.into_iter().for_each(|wait| _ = block_on(wait, Duration::MAX));
    }

    /// Cancels the calls that are still running, and lists them.
    pub(super) fn abandon(&self) -> Vec<RunningCall> {
        let (mut state, Scope { topic, group, .. }) = (self.state.lock(), &*self.scope);
        state.empty_mailbox(None);
        state.tell(|scheduler| scheduler.abandon(None));
        let places = state.scheduler().into_iter().flat_map(|scheduler| scheduler.leased());
        let calls = Vec::from_iter(places.map(|Place { queue, offset, .. }| {
            let (topic, group) = (topic.clone(), group.clone());
            RunningCall { topic, group, queue, offset }
        }));
        state.signal_cancelled();
        state.end_if_stopped();
        calls
    }

    pub fn lifecycle<T>(&self, look: impl FnOnce(&Lifecycle) -> T) -> T {
        look(self.state.lock().lifecycle())
    }

    pub fn ended(&self) -> impl Future<Output = ()> {
        self.state.ended().wait()
    }

    /// Whether the subscription is known to have ended, with no error left to report.
    pub(super) fn is_over(&self) -> bool {
        self.state.ended().is_set()
            && self.state.try_lock().is_some_and(|state| state.lifecycle().result().is_ok())
    }
}

impl Job for Consumer {
    fn run(self: Arc<Self>) {
        let mut state = self.state.lock();
        // The flag is cleared before the worker looks, so that any later change wakes another. The
        // swap sees all that was done by those who found the flag set, and so submitted no job.
        self.is_woken.swap(false, Ordering::AcqRel);
        let Some(front) = state.active().map(|active| active.front.clone()) else { return };
        let Self { scope, mailbox, starts, .. } = &*self;
        state.work(|state| match front {
            Front::Single(handler) => PushFront::new(state).serve_singly(handler, scope, starts),
            Front::Batch(handler, _) => PushFront::new(state).serve_batches(handler, scope),
            Front::Pull | Front::Async => PullFront { state, mailbox }.serve(),
        });
    }
}

impl Owner for Consumer {
    fn extend(&self, call: Token, until: Instant) -> Option<Instant> {
        if !self.is_async {
            return self.state.lock().scheduler()?.extend(call, until);
        }
        // A worker reads the report before it looks for timeouts.
        self.post(Report::Extend(call, until));
        Some(until)
    }

    fn has_letter(&self, id: MessageId) -> Result<bool> {
        let topic = self.topic().ok_or(Error::LeaseExpired)??;
        let found = topic.group(&self.scope.group)?.dead_letters().find(|letter| match letter {
            Ok(letter) => letter.record.id() == id,
            Err(error) => !matches!(error, Error::DamagedRecords { .. }),
        });
        Ok(found.transpose()?.is_some())
    }
}
