//! Runs the [`Pipeline`]: its lock, its timer, and its threads, which start once a send needs them.
//!
//! The pipeline's lock and the throttle's are never held together. The user's code (brokers, name
//! servers, callbacks, wakers, destructors) runs under neither. Only selectors run under the first.

use std::collections::BTreeSet;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::time::{Duration, Instant};

use ferrylog_storage::internals::Commit;
use ferrylog_storage::{Clock, Error, Result, TopicOptions};
use parking_lot::{Condvar, Mutex};

use super::options::ProducerOptions;
use super::pipeline::{Actions, Context, Job, JobKind, Pipeline, TopicPipeline};
use super::shared_commit::SharedCommit;
use super::throttle::Throttle;
use super::transaction::Attempts;
use crate::broker::{
    BrokerName, LinkedRoute, Lookup, NameServer, RouteChanges, RouteListener, guarded,
};
use crate::routing::{RouteCache, RouteTable};
use crate::runtime::{self, Pool, Timers, WakeTimer, caught, waker_fn};

pub(super) struct Driver {
    pub options: ProducerOptions,
    /// The cache changes only under the lock of `state`.
    pub routes: RouteCache,
    /// What [`Pipeline::has_room`] said after the last event.
    has_room: AtomicBool,
    clock: Arc<dyn Clock>,
    started: Instant,
    state: Mutex<State>,
    throttle: Mutex<Throttle>,
    /// The topics that the name server is being asked about.
    lookups: (Mutex<BTreeSet<Arc<str>>>, Condvar),
    pool: OnceLock<Pool>,
}

struct State {
    pipeline: Pipeline,
    name_server: Option<Arc<dyn NameServer>>,
    timer: Option<WakeTimer>,
}

impl Driver {
    pub fn new(
        pipeline: Pipeline,
        name_server: Arc<dyn NameServer>,
        options: ProducerOptions,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let state = State { pipeline, name_server: Some(name_server.clone()), timer: None };
        let (state, started) = (Mutex::new(state), clock.monotonic());
        let (routes, throttle, lookups, pool) = Default::default();
        let has_room = AtomicBool::new(true);
        let driver = Arc::new(Self {
            options,
            routes,
            has_room,
            clock,
            started,
            state,
            throttle,
            lookups,
            pool,
        });
        name_server.follow(RouteChanges(Arc::<Self>::downgrade(&driver)));
        driver
    }

    pub fn now(&self) -> Duration {
        self.clock.monotonic().saturating_duration_since(self.started)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.has_room.load(Relaxed)
    }

    /// Call this before any event that can lead to a job or a deadline.
    pub fn start_threads(self: &Arc<Self>) -> Result<()> {
        if self.pool.get().is_none() {
            let (pool, timers) = (Pool::start()?, Arc::new(Timers::start(self.clock.clone())?));
            // The timer's hold is weak, since whatever has a deadline keeps the driver alive.
            let driver = Arc::downgrade(self);
            let waker = waker_fn(move || _ = driver.upgrade().map(|it| it.apply(Pipeline::expire)));
            // Another thread may have been quicker.
            self.state.lock().timer.get_or_insert_with(|| WakeTimer::new(timers, waker));
            self.pool.get_or_init(|| pool);
        }
        Ok(())
    }

    /// Has the route fetched again if that is due. Returns the time, which it had to read.
    pub fn refresh_if_due(self: &Arc<Self>, table: &RouteTable) -> Duration {
        let now = self.now();
        if table.take_refresh(now) {
            // There are threads, since they have fetched this table.
            self.apply_to(&table.topic, |topic, _| topic.route.refresh());
        }
        now
    }

    /// Passes an event to the pipeline, and carries out its actions.
    pub fn apply<T>(self: &Arc<Self>, event: impl FnOnce(&mut Pipeline) -> T) -> T {
        let (result, actions) = self.decide(event);
        self.carry_out(actions);
        result
    }

    /// Enters in the books a send that only waits for `commit`.
    pub fn add_written(self: &Arc<Self>, commit: Commit) -> Result<Arc<SharedCommit>> {
        let mut state = self.state.lock();
        if let Some(shared) = state.pipeline.join_written(self.now(), &commit) {
            self.has_room.store(state.pipeline.has_room(), Relaxed);
            return Ok(shared);
        }
        drop(state);
        self.start_threads()?;
        Ok(self.apply(|pipeline| pipeline.add_written(commit)))
    }

    fn apply_to<T>(
        self: &Arc<Self>,
        topic: &Arc<str>,
        event: impl FnOnce(&mut TopicPipeline, &mut Context) -> T,
    ) -> T {
        self.apply(|pipeline| pipeline.with_topic(topic, event))
    }

    /// Passes an event to the pipeline, and carries out only the actions that need its lock.
    fn decide<T>(&self, event: impl FnOnce(&mut Pipeline) -> T) -> (T, Actions) {
        let mut state = self.state.lock();
        let now = self.now();
        let (result, mut actions) = state.pipeline.handle(now, event);
        self.has_room.store(state.pipeline.has_room(), Relaxed);
        if !actions.tables.is_empty() {
            let old = self.routes.update(mem::take(&mut actions.tables));
            actions.drop_later(old);
        }
        if let Some(timer) = &mut state.timer {
            timer.forget_if_fired(self.started + now);
            timer.fire_by(actions.deadline.map(|time| self.started + time));
        }
        if actions.is_finished {
            actions.drop_later(state.name_server.take());
        }
        (result, actions)
    }

    fn carry_out(self: &Arc<Self>, actions: Actions) {
        let task = |job| Arc::new(Task { driver: self.clone(), job });
        for job in actions.jobs.into_iter().filter_map(|job| self.throttle.lock().enter(job)) {
            task(job).wake();
        }
        for (commit, job) in actions.after_commits {
            let task = task(job);
            if !commit.watch(&task.clone().into()) {
                task.wake();
            }
        }
        // Garbage goes before the answers, so that whoever then drops a store's last handle closes it.
        for garbage in actions.garbage {
            logging_panics("a destructor", || drop(garbage));
        }
        for (sender, outcome) in actions.replies {
            logging_panics("a waker", || {
                if let Err(Err(error)) = sender.send(outcome) {
                    log_unheard(&error);
                }
            });
        }
        actions.timed_out.into_iter().for_each(Wake::wake);
        actions.unheard.iter().for_each(log_unheard);
        for waiter in actions.signals {
            // The waiter may have given up.
            logging_panics("a waker", || waiter.send(()).unwrap_or_default());
        }
    }

    /// Does a job, and returns the actions of its last event.
    fn run(self: &Arc<Self>, job: &Job) -> Option<Actions> {
        match job {
            Job::Step(topic, JobKind::Fetch) => self.fetch(topic),
            Job::Step(topic, JobKind::Write(broker)) => self.write(topic, *broker),
            Job::Committed(Some(topic)) => {
                Some(self.decide(|it| it.with_topic(topic, TopicPipeline::end_commits)).1)
            }
            // Any event settles the direct path's sends.
            Job::Committed(None) => Some(self.decide(|_| {}).1),
            &Job::Transaction(number) => self.transact(number),
            &Job::TransactionCommitted(number) => {
                Some(self.decide(|pipeline| pipeline.end_commit_of_transaction(number)).1)
            }
            Job::Callbacks => {
                let callbacks = self.apply(|pipeline| pipeline.completions().start_callbacks());
                for (callback, outcome) in callbacks.into_values() {
                    logging_panics("the callback of a send", || callback(outcome));
                }
                Some(self.decide(|pipeline| pipeline.completions().end_callbacks()).1)
            }
        }
    }

    fn fetch(self: &Arc<Self>, topic: &Arc<str>) -> Option<Actions> {
        let name_server = self.state.lock().name_server.clone()?;
        let may_create = self.apply_to(topic, TopicPipeline::start_fetch);
        let create = self.options.new_topics;
        let fetch = || {
            // A topic that exists anywhere is created everywhere, or its keys would move later.
            if create.is_some() && !may_create {
                drop(self.look_up(&*name_server, topic, None)?);
            }
            self.look_up(&*name_server, topic, create)
        };
        let route = fetch();
        if let Err(error) = &route {
            tracing::debug!(%topic, %error, "cannot fetch the route");
        }
        Some(self.end_job(name_server, |pipeline, _| pipeline.set_route(topic, route, true)))
    }

    /// Asks the name server, once no other thread is asking about the same topic.
    pub fn look_up(
        &self,
        name_server: &dyn NameServer,
        topic: &Arc<str>,
        create: Option<TopicOptions>,
    ) -> Result<LinkedRoute> {
        let (topics, has_ended) = &self.lookups;
        has_ended.wait_while(&mut topics.lock(), |topics| !topics.insert(topic.clone()));
        let lookup =
            Lookup { topic: topic.to_string(), create, timeout: self.options.lookup_timeout() };
        let route = || LinkedRoute::new(name_server.route(&lookup)?, topic);
        let route = guarded("the name server", route).flatten();
        topics.lock().remove(topic);
        has_ended.notify_all();
        route
    }

    fn transact(self: &Arc<Self>, number: u64) -> Option<Actions> {
        let name_server = self.state.lock().name_server.clone()?;
        let mut call = self.apply(|pipeline| pipeline.start_transaction(number))?;
        let result = Attempts::new(self, &*name_server, &mut call).run();
        Some(self.end_job((name_server, call), |pipeline, (_, call)| {
            pipeline.end_transaction(call, result);
        }))
    }

    fn write(self: &Arc<Self>, name: &Arc<str>, broker: BrokerName) -> Option<Actions> {
        let call = self.apply_to(name, |topic, cx| topic.start_write(broker, cx))?;
        let answers = call.link.write(&call.request);
        Some(self.end_job(call, |pipeline, call| {
            pipeline.with_topic(name, |topic, cx| topic.end_write(call, answers, cx));
        }))
    }

    /// Passes on a job's `last` event. What the job has `held` may be the last handle to a broker.
    fn end_job<H: Send + 'static>(&self, held: H, last: impl FnOnce(&mut Pipeline, &H)) -> Actions {
        let ((), mut actions) = self.decide(|pipeline| last(pipeline, &held));
        actions.drop_later(held);
        actions
    }
}

impl RouteListener for Driver {
    fn invalidate(self: Arc<Self>, topic: Option<&str>) {
        self.apply(|pipeline| pipeline.invalidate(topic));
    }
}

/// Runs the user's code. A panic must not end the thread that serves other sends.
fn logging_panics(what: &str, code: impl FnOnce()) {
    if let Err(panic) = caught(code) {
        tracing::error!(reason = panic.reason(), "{what} failed");
    }
}

fn log_unheard(error: &Error) {
    tracing::warn!(%error, "a send failed, and its future has been dropped");
}

/// Waking it gives it to a thread.
struct Task {
    driver: Arc<Driver>,
    job: Job,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if let Some(pool) = self.driver.pool.get() {
            pool.submit(self.clone());
        }
    }
}

impl runtime::Job for Task {
    fn run(self: Arc<Self>) {
        let (driver, mut next) = (&self.driver, Some(self.job.clone()));
        // This thread goes on with one of the jobs that follow, which saves waking another.
        while let Some(job) = next {
            let mut actions = driver.run(&job).unwrap_or_default();
            let mut throttle = driver.throttle.lock();
            next = throttle.leave(&job).or_else(|| throttle.enter(actions.jobs.pop()?));
            drop(throttle);
            driver.carry_out(actions);
        }
    }
}
