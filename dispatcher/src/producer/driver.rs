//! Runs the [`Pipeline`]: its lock, its timer, and the threads that do its jobs. No thread is
//! started before a send needs one.
//!
//! The pipeline's lock and the throttle's are never held together. Brokers, name servers, callbacks,
//! wakers and destructors may be the user's code, and run under neither. Only a selector may run
//! under the pipeline's.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrylog_storage::{Clock, Result};
use parking_lot::Mutex;

use super::options::ProducerOptions;
use super::pipeline::{Context, Effects, Job, Pipeline, Step, TopicPipeline};
use super::throttle::Throttle;
use crate::broker::{
    BrokerName, LinkedRoute, Lookup, NameServer, RouteChanges, RouteListener, guarded,
};
use crate::routing::{RouteCache, RouteTable};
use crate::runtime::{self, Pool, Timer, Timers, caught, waker_fn};

pub(super) struct Driver {
    pub options: ProducerOptions,
    /// The cache changes only under the lock of `state`.
    pub routes: RouteCache,
    clock: Arc<dyn Clock>,
    started: Instant,
    state: Mutex<State>,
    throttle: Mutex<Throttle>,
    threads: OnceLock<(Pool, Timers)>,
}

struct State {
    pipeline: Pipeline,
    name_server: Option<Arc<dyn NameServer>>,
    timer: Option<Timer>,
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
        let (routes, throttle, threads) = Default::default();
        let driver = Arc::new(Self { options, routes, clock, started, state, throttle, threads });
        name_server.follow(RouteChanges(Arc::<Self>::downgrade(&driver)));
        driver
    }

    pub fn now(&self) -> Duration {
        self.clock.monotonic().saturating_duration_since(self.started)
    }

    /// Call this before any event that can lead to a job or a deadline.
    pub fn start_threads(&self) -> Result<()> {
        if self.threads.get().is_none() {
            // Another thread may have been quicker.
            let _ = self.threads.set((Pool::start()?, Timers::start(self.clock.clone())?));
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

    /// Passes an event to the pipeline, and carries out its effects.
    pub fn apply<T>(self: &Arc<Self>, event: impl FnOnce(&mut Pipeline) -> T) -> T {
        let (result, effects) = self.decide(event);
        self.carry_out(effects);
        result
    }

    fn apply_to<T>(
        self: &Arc<Self>,
        topic: &Arc<str>,
        event: impl FnOnce(&mut TopicPipeline, &mut Context) -> T,
    ) -> T {
        self.apply(|pipeline| pipeline.with_topic(topic, event))
    }

    /// Passes an event to the pipeline, and carries out only the effects that need its lock.
    fn decide<T>(self: &Arc<Self>, event: impl FnOnce(&mut Pipeline) -> T) -> (T, Effects) {
        let mut state = self.state.lock();
        let (result, mut effects) = state.pipeline.handle(self.now(), event);
        if !effects.tables.is_empty() {
            let old = self.routes.update(mem::take(&mut effects.tables));
            effects.drop_later(old);
        }
        if let Some((time, (_, timers))) = effects.deadline.zip(self.threads.get()) {
            // The timer's hold is weak, since whatever has a deadline keeps the driver alive.
            let driver = Arc::downgrade(self);
            let waker = waker_fn(move || _ = driver.upgrade().map(|it| it.apply(Pipeline::expire)));
            let timer = timers.set(self.started + time, waker);
            state.timer.replace(timer).into_iter().for_each(|later| timers.cancel(later));
        }
        if effects.is_finished {
            effects.drop_later(state.name_server.take());
        }
        (result, effects)
    }

    fn carry_out(self: &Arc<Self>, effects: Effects) {
        let jobs = effects.jobs.into_iter().filter_map(|job| self.throttle.lock().enter(job));
        for (job, (pool, _)) in jobs.filter_map(|job| Some((job, self.threads.get()?))) {
            pool.submit(Arc::new(Task { driver: self.clone(), job }));
        }
        // Garbage goes before the answers, so that whoever then drops a store's last handle closes it.
        for garbage in effects.garbage {
            logging_panics("a destructor", || drop(garbage));
        }
        for (sender, outcome) in effects.replies {
            logging_panics("a waker", || {
                if let Err(Err(error)) = sender.send(outcome) {
                    tracing::warn!(%error, "a send failed, and its future has been dropped");
                }
            });
        }
        for waiter in effects.signals {
            // The waiter may have given up.
            logging_panics("a waker", || waiter.send(()).unwrap_or_default());
        }
    }

    /// Does a job, and returns the effects of its last event.
    fn run(self: &Arc<Self>, job: &Job) -> Option<Effects> {
        match job {
            Job::Step(topic, Step::Fetch) => self.fetch(topic),
            Job::Step(topic, Step::Write(broker)) => self.write(topic, *broker),
            Job::Step(topic, Step::Sync(broker)) => self.sync(topic, *broker),
            Job::Callbacks => {
                let callbacks = self.apply(|pipeline| pipeline.completions().start_callbacks());
                for (callback, outcome) in callbacks.into_values() {
                    logging_panics("the callback of a send", || callback(outcome));
                }
                Some(self.decide(|pipeline| pipeline.completions().end_callbacks()).1)
            }
        }
    }

    fn fetch(self: &Arc<Self>, topic: &Arc<str>) -> Option<Effects> {
        let name_server = self.state.lock().name_server.clone()?;
        let (lookup, may_create) = self.apply_to(topic, TopicPipeline::start_fetch);
        let fetch = || {
            // A topic that exists anywhere is created everywhere, or its keys would move later.
            if lookup.create.is_some() && !may_create {
                drop(name_server.route(&Lookup { create: None, ..lookup.clone() })?);
            }
            LinkedRoute::new(name_server.route(&lookup)?, topic)
        };
        let route = guarded("the name server", fetch).flatten();
        if let Err(error) = &route {
            tracing::debug!(%topic, %error, "cannot fetch the route");
        }
        self.end_job(name_server, |pipeline, _| pipeline.set_route(topic, route, true))
    }

    fn write(self: &Arc<Self>, name: &Arc<str>, broker: BrokerName) -> Option<Effects> {
        let call = self.apply_to(name, |topic, cx| topic.start_write(broker, cx))?;
        let answers = call.link.write(&call.request);
        self.end_job(call, |pipeline, call| {
            pipeline.with_topic(name, |topic, cx| topic.end_write(broker, call, answers, cx));
        })
    }

    fn sync(self: &Arc<Self>, name: &Arc<str>, broker: BrokerName) -> Option<Effects> {
        let (link, queues) = self.apply_to(name, |topic, _| topic.start_sync(broker))?;
        let failures = link.sync(queues);
        self.end_job(link, |pipeline, _| {
            pipeline.with_topic(name, |topic, cx| topic.end_sync(broker, &failures, cx));
        })
    }

    /// Passes on a job's last event. What the job has `held` may be the last handle to a broker.
    fn end_job<H: Send + 'static>(
        self: &Arc<Self>,
        held: H,
        event: impl FnOnce(&mut Pipeline, &H),
    ) -> Option<Effects> {
        let ((), mut effects) = self.decide(|pipeline| event(pipeline, &held));
        effects.drop_later(held);
        Some(effects)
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

struct Task {
    driver: Arc<Driver>,
    job: Job,
}

impl runtime::Job for Task {
    fn run(self: Arc<Self>) {
        let (driver, mut next) = (&self.driver, Some(self.job.clone()));
        // This thread goes on with one of the jobs that follow, which saves waking another.
        while let Some(job) = next {
            let mut effects = driver.run(&job).unwrap_or_default();
            let mut throttle = driver.throttle.lock();
            next = throttle.leave(&job).or_else(|| throttle.enter(effects.jobs.pop()?));
            drop(throttle);
            driver.carry_out(effects);
        }
    }
}
