//! A store's API, as functions. `server` puts it on HTTP.

mod access;
mod acking;
mod groups;
mod leases;
mod letters;
mod limits;
mod managed;
pub(crate) mod memory;
mod metrics;
mod pulled;
mod reading;
mod receiving;
mod repeats;
mod resending;
mod room;
mod sending;
mod shared;
mod slot;
mod space;
mod transactions;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::{Store, Subscription};

use crate::{Error, Result, runtime};
use groups::Prepare;
pub(crate) use limits::LEAST_BYTES_A_SECOND;
pub use managed::Managed;
pub(crate) use reading::queues_once_grown;
pub(crate) use receiving::{Receiving, Thread};
pub(crate) use room::RoomWait;
pub(crate) use shared::Core;
pub(crate) use transactions::try_transaction;

/// What requests that are under way get, even when a shutdown has used its time on leases.
const LAST_GRACE: Duration = Duration::from_secs(1);

/// Offers a store to other processes: on a [socket in the store](Self::share), on
/// [an address](Self::listen), or as a [router](Self::router) in your own server. It is an
/// [`Access`](crate::Access) too, so that this process can share a group with others.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let store = ferrylog::Store::open(dir.path())?;
/// // The `ferrylog` command now works on the directory, for as long as this is kept.
/// let _socket = ferrylog_net::Service::new(&store).share()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Service(pub(crate) Arc<Core>);

/// The settings of a [`Service`].
#[derive(Clone, Default)]
#[must_use]
pub struct ServiceOptions {
    name: Option<String>,
    prepare: Option<Prepare>,
}

impl ServiceOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The broker's name, as a topic's route gives it.
    pub fn name(self, name: ferrylog::BrokerName) -> Self {
        Self { name: Some(name.to_string()), ..self }
    }

    /// Has a say in the subscription behind each group that consumers receive from, given its topic
    /// and its name. It can add hooks, or change defaults. An `on_loss` takes the place of telling
    /// the consumers.
    pub fn prepare_groups(
        self,
        prepare: impl Fn(&str, &str, Subscription) -> Subscription + Send + Sync + 'static,
    ) -> Self {
        Self { prepare: Some(Arc::new(prepare)), ..self }
    }
}

impl Service {
    /// A service with the default options. It starts no thread before it is used.
    pub fn new(store: &Store) -> Self {
        Self::with_options(store, ServiceOptions::new())
    }

    /// As [`Self::new`], with options.
    pub fn with_options(store: &Store, ServiceOptions { name, prepare }: ServiceOptions) -> Self {
        Self(Arc::new(Core::new(store, name, prepare)))
    }

    /// Takes a group for a handler of your own. Neither it nor its topic need exist yet.
    ///
    /// # Errors
    ///
    /// [`Code::GroupInUse`](crate::Code::GroupInUse) if it has consumers, or has been taken.
    pub fn manage(&self, topic: &str, group: &str) -> Result<Managed> {
        Managed::new(self.0.clone(), topic, group)
    }

    /// Drains it. Nothing more is leased or [pushed](Self::manage), and nothing waits. The leases
    /// and calls that are out get up to `timeout`, and the remaining leases are given back at no cost
    /// in attempts. Sends are taken until then, since a handler may make them. Then the listeners
    /// close once their requests have ended, and the store is synced.
    ///
    /// # Errors
    ///
    /// The sync's, or the error from the store that stopped a group. It is drained all the same.
    pub fn shutdown(&self, timeout: Duration) -> Result<()> {
        let (core, started) = (&self.0, Instant::now());
        core.closing.cancel();
        let stopped = core.groups.shut_down(timeout);
        core.closed.cancel();
        core.connections.close();
        let left = timeout.saturating_sub(started.elapsed()).max(LAST_GRACE);
        if !core.connections.is_empty() {
            let ended = async { tokio::time::timeout(left, core.connections.wait()).await };
            if runtime::block_on(ended)?.is_err() {
                tracing::warn!("some requests were still under way at the shutdown");
            }
        }
        let synced = core.store.check_owned().map_or(Ok(()), |()| core.store.flush());
        stopped.and(synced.map_err(Error::from))
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.0.store).finish()
    }
}

impl fmt::Debug for ServiceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceOptions").field("name", &self.name).finish_non_exhaustive()
    }
}
