//! The two threads of an owned store. Both sleep until there is work.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Sender, select};
use parking_lot::Mutex;

use crate::context::{Context, Prefault};
use crate::disk::MapBudget;
use crate::flusher::{Flusher, Rounds};
use crate::parallel::Parallel;
use crate::{Error, Result, StoreOptions};

/// More than this many requests are stale by the time they would be served.
const MAX_PREFAULT_REQUESTS: usize = 16;

pub(super) enum Background {
    /// Dropping this ends the threads. They need no joining: what they act on refuses work once
    /// closed.
    Threads { _stop: Sender<()> },
    /// The work waits for [`Background::step`].
    Steps(Rounds),
}

impl Background {
    /// Does what the threads would, if there are none.
    pub fn step(&self) {
        if let Self::Steps(rounds) = self {
            rounds.flush(None, Parallel::NONE);
        }
    }
}

/// Starts the threads, and makes the context writable with their help.
pub(super) fn start(context: Context, options: &StoreOptions) -> Result<(Context, Background)> {
    let (flusher, rounds) = Flusher::new();
    let (prefaulter, requests) = crossbeam_channel::bounded::<Prefault>(MAX_PREFAULT_REQUESTS);
    let mappings = MapBudget::new(options.max_mapped_bytes);
    // The standard hasher's keys come from the operating system, unlike the generator's own seed.
    let seed = options
        .simulation
        .as_ref()
        .map_or_else(|| RandomState::new().hash_one(0), |simulation| simulation.seed);
    let random = Mutex::new(fastrand::Rng::with_seed(seed));
    let context = Context { read_only: false, random, flusher, prefaulter, mappings, ..context };
    if options.simulation.is_some() {
        return Ok((context, Background::Steps(rounds)));
    }

    let (stop, stopped) = crossbeam_channel::bounded::<()>(0);
    let (flusher_stopped, flush_interval) = (stopped.clone(), options.flush_interval);
    spawn("ferrylog-flush", move || rounds.run(flush_interval, &flusher_stopped))?;
    spawn("ferrylog-fault", move || {
        while let Some((map, range)) =
            select! { recv(requests) -> request => request.ok(), recv(stopped) -> _ => None }
        {
            map.prefault(range);
        }
    })?;
    Ok((context, Background::Threads { _stop: stop }))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|cause| Error::Thread { cause: Arc::new(cause) })
}
