//! The two threads of an owned store. Both sleep until there is work.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Sender, select};
use parking_lot::Mutex;

use crate::context::{Context, Prefault};
use crate::flusher::Flusher;
use crate::{Error, Result};

/// More than this many requests are stale by the time they would be served.
const MAX_PREFAULT_REQUESTS: usize = 16;

/// Dropping this ends the threads. They need no joining: what they act on refuses work once closed.
pub(super) struct Background {
    _stop: Sender<()>,
}

/// Starts the threads, and makes the context writable with their help.
pub(super) fn start(context: Context, flush_interval: Duration) -> Result<(Context, Background)> {
    let (stop, stopped) = crossbeam_channel::bounded::<()>(0);
    let (flusher, rounds) = Flusher::new();
    let (prefaulter, requests) = crossbeam_channel::bounded::<Prefault>(MAX_PREFAULT_REQUESTS);

    let flusher_stopped = stopped.clone();
    spawn("ferrylog-flush", move || rounds.run(flush_interval, &flusher_stopped))?;
    spawn("ferrylog-fault", move || {
        while let Some((map, range)) =
            select! { recv(requests) -> request => request.ok(), recv(stopped) -> _ => None }
        {
            map.prefault(range);
        }
    })?;

    // The standard hasher's keys come from the operating system, unlike the generator's own seed.
    let random = Mutex::new(fastrand::Rng::with_seed(RandomState::new().hash_one(0)));
    Ok((
        Context { read_only: false, random, flusher, prefaulter, ..context },
        Background { _stop: stop },
    ))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|cause| Error::Thread { cause: Arc::new(cause) })
}
