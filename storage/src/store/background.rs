//! The three threads of an owned store. All sleep until there is work.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select};
use parking_lot::Mutex;

use super::catalog::Catalog;
use crate::context::{Context, Prefault};
use crate::disk::MapBudget;
use crate::flusher::{Flusher, Rounds};
use crate::space::Reserve;
use crate::{Error, Result, StoreOptions};

/// More than this many requests are stale by the time they would be served.
const MAX_PREFAULT_REQUESTS: usize = 16;
/// Nothing tells the store when another program frees room, or a fault clears.
const RECLAIM_RETRY: Duration = Duration::from_secs(5);
/// The time of day can jump while the thread sleeps.
const MAX_RECLAIM_SLEEP: Duration = Duration::from_secs(3600);

/// The work that a writable context asks for.
pub(super) struct Chores {
    rounds: Rounds,
    prefaults: Receiver<Prefault>,
    reclaims: Receiver<()>,
}

pub(super) enum Background {
    /// Dropping this ends the threads. They need no joining: what they act on refuses work once
    /// closed.
    Threads { _stop: Sender<()> },
    /// The work waits for [`Background::step`].
    #[cfg_attr(
        not(any(test, feature = "simulation")),
        allow(dead_code, reason = "only tests step")
    )]
    Steps(Rounds),
}

/// Makes a context for the owner of the store in `dir`.
pub(super) fn make_writable(
    context: Context,
    dir: &Path,
    options: &StoreOptions,
) -> Result<(Context, Chores)> {
    let (flusher, rounds) = Flusher::new();
    let (prefaulter, prefaults) = crossbeam_channel::bounded(MAX_PREFAULT_REQUESTS);
    let (reclaimer, reclaims) = crossbeam_channel::bounded(1);
    // The standard hasher's keys come from the operating system, unlike the generator's own seed.
    let seed = options
        .simulation
        .as_ref()
        .map_or_else(|| RandomState::new().hash_one(0), |simulation| simulation.seed);
    let context = Context {
        read_only: false,
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        flusher,
        prefaulter,
        reclaimer,
        mappings: MapBudget::new(options.max_mapped_bytes),
        reserve: Reserve::open(
            context.disk.clone(),
            dir,
            options.reserve_bytes,
            options.min_free_bytes,
        )?,
        ..context
    };
    Ok((context, Chores { rounds, prefaults, reclaims }))
}

impl Background {
    pub fn start(chores: Chores, catalog: &Arc<Catalog>, options: &StoreOptions) -> Result<Self> {
        let Chores { rounds, prefaults, reclaims } = chores;
        if options.simulation.is_some() {
            return Ok(Self::Steps(rounds));
        }
        let (stop, stopped) = crossbeam_channel::bounded::<()>(0);
        let (context, interval, catalog) =
            (catalog.context.clone(), options.flush_interval, catalog.clone());
        // Whatever lets a segment go is a write, and so is followed by a round.
        spawn("ferrylog-flush", &stopped, move |stopped| {
            rounds.run(interval, stopped, || context.wake_reclaimer())
        })?;
        spawn("ferrylog-fault", &stopped, move |stopped| {
            while let Some((map, range)) =
                select! { recv(prefaults) -> request => request.ok(), recv(stopped) -> _ => None }
            {
                map.prefault(range);
            }
        })?;
        spawn("ferrylog-reclaim", &stopped, move |stopped| reclaim(&catalog, &reclaims, stopped))?;
        Ok(Self::Threads { _stop: stop })
    }

    /// Does what the threads would, if there are none.
    #[cfg(any(test, feature = "simulation"))]
    pub fn step(&self, catalog: &Catalog) {
        if let Self::Steps(rounds) = self {
            rounds.flush(None, catalog.context.parallel);
            crate::error::best_effort(catalog.reclaim().map(drop));
        }
    }
}

fn reclaim(catalog: &Catalog, requests: &Receiver<()>, stopped: &Receiver<()>) {
    let mut has_failed = false;
    loop {
        let pass = catalog.reclaim();
        if let Err(error) = &pass
            && !has_failed
            && !matches!(error, Error::Closed { .. })
        {
            tracing::warn!(%error, "cannot free room for now");
        }
        has_failed = pass.is_err();
        let due = pass.unwrap_or(Some(RECLAIM_RETRY));
        let timer = due.map_or_else(crossbeam_channel::never, |due| {
            crossbeam_channel::after(due.min(MAX_RECLAIM_SLEEP))
        });
        select! { recv(requests) -> _ => {}, recv(timer) -> _ => {}, recv(stopped) -> _ => return }
    }
}

fn spawn(
    name: &str,
    stopped: &Receiver<()>,
    work: impl FnOnce(&Receiver<()>) + Send + 'static,
) -> Result<()> {
    let stopped = stopped.clone();
    let spawned = thread::Builder::new().name(name.into()).spawn(move || work(&stopped));
    spawned.map(drop).map_err(|cause| Error::Thread { cause: Arc::new(cause) })
}
