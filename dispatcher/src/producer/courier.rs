//! Runs the [`Transit`]: its lock, its timer, and the threads that do its jobs. No thread is
//! started before a send needs one.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Wake;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use ferrylog_storage::{Clock, Error, Result};
use parking_lot::Mutex;

use super::errors::{guarded, logging_panics, unavailable};
use super::throttle::Throttle;
use super::transit::{Common, Effects, Fetched, Job, Step, Transit};
use crate::broker::{
    Answer, Broker, BrokerName, Lookup, NameServer, Parcel, Request, Written, local,
};
use crate::routing::{Link, Table};
use crate::runtime::{Pool, Timer, Timers, pool};

pub(super) const GONE: Error = Error::Closed { what: "producer" };

pub(crate) struct Courier {
    pub common: Arc<Common>,
    /// The route cache. Senders read it without a lock; it changes only under that of `state`.
    pub tables: ArcSwap<BTreeMap<Arc<str>, Arc<Table>>>,
    clock: Arc<dyn Clock>,
    started: Instant,
    state: Mutex<State>,
    throttle: Mutex<Throttle>,
    threads: OnceLock<Threads>,
}

struct State {
    transit: Transit,
    name_server: Option<Arc<dyn NameServer>>,
    alarm: Option<Timer>,
}

struct Threads {
    pool: Pool,
    alarms: Timers,
}

impl Courier {
    pub fn new(
        name_server: Arc<dyn NameServer>,
        common: Common,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let common = Arc::new(common);
        let transit = Transit::new(common.clone());
        Arc::new(Self {
            common,
            tables: ArcSwap::default(),
            started: clock.monotonic(),
            clock,
            state: Mutex::new(State { transit, name_server: Some(name_server), alarm: None }),
            throttle: Mutex::default(),
            threads: OnceLock::new(),
        })
    }

    pub fn now(&self) -> Duration {
        self.clock.monotonic().saturating_duration_since(self.started)
    }

    /// Call this before any event that can lead to a job or a deadline.
    pub fn start_threads(&self) -> Result<()> {
        if self.threads.get().is_none() {
            let threads =
                Threads { pool: Pool::start()?, alarms: Timers::start(self.clock.clone())? };
            // Another thread may have been quicker.
            let _ = self.threads.set(threads);
        }
        Ok(())
    }

    /// Passes an event to the transit, and does what comes of it.
    pub fn act<T>(self: &Arc<Self>, event: impl FnOnce(&mut Transit, Duration) -> T) -> T {
        let (result, effects) = self.decide(event);
        self.carry_out(effects);
        result
    }

    fn decide<T>(
        self: &Arc<Self>,
        event: impl FnOnce(&mut Transit, Duration) -> T,
    ) -> (T, Effects) {
        let mut state = self.state.lock();
        let now = self.now();
        let result = event(&mut state.transit, now);
        let mut effects = state.transit.take_effects(now);
        if !effects.tables.is_empty() {
            let mut tables = BTreeMap::clone(&self.tables.load());
            for (topic, table) in effects.tables.drain(..) {
                let before = match table {
                    Some(table) => tables.insert(topic, table),
                    None => tables.remove(&topic),
                };
                before.iter().for_each(|before| before.retire());
            }
            effects.litter.push(Box::new(self.tables.swap(Arc::new(tables))));
        }
        if let Some((time, threads)) = effects.alarm.zip(self.threads.get()) {
            let timer = Arc::new(OnTimer(Arc::downgrade(self)));
            let alarm = threads.alarms.set(self.started + time, timer.into());
            state.alarm.replace(alarm).into_iter().for_each(|later| threads.alarms.cancel(later));
        }
        if effects.is_over {
            let brokers = (self.tables.swap(Arc::default()), state.name_server.take());
            effects.litter.push(Box::new(brokers));
        }
        (result, effects)
    }

    fn carry_out(self: &Arc<Self>, effects: Effects) {
        let jobs = effects.jobs.into_iter().filter_map(|job| self.throttle.lock().enter(job));
        for (job, threads) in jobs.filter_map(|job| Some((job, self.threads.get()?))) {
            threads.pool.submit(Arc::new(Errand { courier: self.clone(), job }));
        }
        // Before anybody is answered, so that whoever then drops a store's last handle closes it.
        effects
            .litter
            .into_iter()
            .for_each(|litter| logging_panics("a destructor", || drop(litter)));
        for (sender, outcome) in effects.replies {
            logging_panics("a waker", || {
                if let Err(Err(error)) = sender.send(outcome) {
                    tracing::warn!(%error, "a send failed, and its future has been dropped");
                }
            });
        }
        for waiter in effects.signals {
            // It may have given up.
            logging_panics("a waker", || waiter.send(()).unwrap_or_default());
        }
    }

    /// Returns what comes of the job's last event.
    fn run(self: &Arc<Self>, job: &Job) -> Option<Effects> {
        match job {
            Job::Step(topic, Step::Fetch) => self.fetch(topic),
            Job::Step(topic, Step::Write(broker)) => self.write(topic, *broker),
            Job::Step(topic, Step::Sync(broker)) => self.sync(topic, *broker),
            Job::Callbacks => {
                for (callback, outcome) in
                    self.act(|transit, _| transit.take_callbacks()).into_values()
                {
                    logging_panics("the callback of a send", || callback(outcome));
                }
                self.conclude((), |transit, (), _| transit.end_callbacks())
            }
        }
    }

    fn fetch(self: &Arc<Self>, topic: &Arc<str>) -> Option<Effects> {
        let name_server = self.state.lock().name_server.clone()?;
        let (lookup, is_wanted) =
            self.act(|transit, _| transit.with_outlet(topic, |outlet| outlet.start_fetch()));
        let fetch = || {
            // If it exists anywhere it is wanted everywhere, or keys would move once it is.
            if lookup.create.is_some() && !is_wanted {
                drop(name_server.route(&Lookup { create: None, ..lookup.clone() })?);
            }
            Fetched::of(name_server.route(&lookup)?, topic)
        };
        let route = guarded("the name server", fetch).flatten();
        if let Err(error) = &route {
            tracing::debug!(%topic, %error, "cannot fetch the route");
        }
        self.conclude(name_server, |transit, _, now| transit.take_route(topic, route, true, now))
    }

    fn write(self: &Arc<Self>, topic: &Arc<str>, broker: BrokerName) -> Option<Effects> {
        let call = self.act(|transit, now| {
            transit.with_outlet(topic, |outlet| outlet.start_write(broker, now))
        })?;
        let answers = match &*call.link {
            Link::Local(topic) => Ok(local::write(topic, &call.request)),
            Link::Other(broker) => ask(&**broker, &call.request),
        };
        self.conclude(call, |transit, call, now| {
            transit.with_outlet(topic, |outlet| outlet.end_write(broker, call, answers, now));
        })
    }

    fn sync(self: &Arc<Self>, topic: &Arc<str>, broker: BrokerName) -> Option<Effects> {
        let (link, queues) =
            self.act(|transit, _| transit.with_outlet(topic, |outlet| outlet.start_sync(broker)))?;
        let failures = match &*link {
            Link::Local(topic) => local::sync(topic, queues),
            Link::Other(_) => BTreeMap::new(),
        };
        self.conclude(link, |transit, _, now| {
            transit.with_outlet(topic, |outlet| outlet.end_sync(broker, &failures, now));
        })
    }

    /// Passes on a job's last event. What the job has `held` may be the last handle to something.
    fn conclude<H: Send + 'static>(
        self: &Arc<Self>,
        held: H,
        event: impl FnOnce(&mut Transit, &H, Duration),
    ) -> Option<Effects> {
        let ((), mut effects) = self.decide(|transit, now| event(transit, &held, now));
        effects.litter.push(Box::new(held));
        Some(effects)
    }
}

/// Calls a broker that is not a local store, and trusts no answer that cannot be right.
fn ask(broker: &dyn Broker, request: &Request) -> Result<Vec<Result<Written>>> {
    let answers = guarded("the broker", || broker.send(request)).map_err(Error::into_unknown)??;
    let fits = |(parcel, answer): (&Parcel, &Answer)| {
        answer.as_ref().ok().is_none_or(|places| places.len() == parcel.messages().len())
    };
    let parcels = request.parcels();
    if !(1..=parcels.len()).contains(&answers.len()) || !parcels.iter().zip(&answers).all(fits) {
        return Err(
            unavailable("the broker", "its answers do not match what it was sent").into_unknown()
        );
    }
    let written = |answer: Answer| answer.map(|places| Written { places, owes_sync: false });
    Ok(answers.into_iter().map(written).collect())
}

struct Errand {
    courier: Arc<Courier>,
    job: Job,
}

impl pool::Job for Errand {
    fn run(self: Arc<Self>) {
        let (courier, mut next) = (&self.courier, Some(self.job.clone()));
        // This thread goes on with one of the jobs that follow, which saves waking another.
        while let Some(job) = next {
            let mut effects = courier.run(&job).unwrap_or_default();
            let mut throttle = courier.throttle.lock();
            next = throttle.leave(&job).or_else(|| throttle.enter(effects.jobs.pop()?));
            drop(throttle);
            courier.carry_out(effects);
        }
    }
}

/// It is weak, since whatever has a deadline keeps the courier alive by itself.
struct OnTimer(Weak<Courier>);

impl Wake for OnTimer {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().iter().for_each(|courier| courier.act(Transit::expire));
    }
}
