//! How a store is opened.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Disk, OsDisk};
use crate::parallel::Parallel;
use crate::{Clock, Result, Store, SystemClock};

/// Options for opening a [`Store`]. They are not stored.
#[derive(Clone)]
#[must_use]
pub struct StoreOptions {
    pub(super) create: bool,
    pub(super) read_only: bool,
    pub(super) flush_interval: Duration,
    pub(super) wait_for_owner: Duration,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) max_mapped_bytes: usize,
    pub(super) simulation: Option<Simulation>,
}

/// Puts a store on another disk, with no threads and no randomness but this seed's.
#[derive(Clone)]
pub(super) struct Simulation {
    pub disk: Arc<dyn Disk>,
    pub seed: u64,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            create: true,
            read_only: false,
            flush_interval: Duration::from_millis(100),
            wait_for_owner: Duration::ZERO,
            clock: Arc::new(SystemClock),
            max_mapped_bytes: if cfg!(target_pointer_width = "64") {
                usize::MAX >> 28
            } else {
                1 << 30
            },
            simulation: None,
        }
    }
}

impl StoreOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to create the store if there is none; true by default.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Opens the messages stored at that moment, without taking the lock or changing a byte. It
    /// works while another process owns the store. Reads copy instead of mapping.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// How soon after a write the background sync starts; 100 ms by default.
    pub fn flush_interval(self, flush_interval: Duration) -> Self {
        Self { flush_interval, ..self }
    }

    /// How long to wait for an outgoing owner before failing with
    /// [`Error::Locked`](crate::Error::Locked); by default not at all.
    pub fn wait_for_owner(self, wait_for_owner: Duration) -> Self {
        Self { wait_for_owner, ..self }
    }

    /// The source of time, in place of [`SystemClock`].
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// How many bytes of its files the store may have mapped at once; 64 GiB by default, or 1 GiB
    /// on a 32-bit system. Beyond that it reads and writes by system calls, which is slower.
    pub fn max_mapped_bytes(self, max_mapped_bytes: usize) -> Self {
        Self { max_mapped_bytes, ..self }
    }

    /// Opens the store in the directory `path`, and recovers it if it was not closed.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        Store::open_on(self.disk(), path.as_ref(), self)
    }

    #[cfg(any(test, feature = "simulation"))]
    pub(crate) fn simulated(self, disk: Arc<dyn Disk>, seed: u64) -> Self {
        Self { simulation: Some(Simulation { disk, seed }), ..self }
    }

    pub(super) fn disk(&self) -> Arc<dyn Disk> {
        match &self.simulation {
            Some(simulation) => simulation.disk.clone(),
            None => Arc::new(OsDisk::default()),
        }
    }

    pub(super) fn parallel(&self) -> Parallel {
        if self.simulation.is_some() { Parallel::NONE } else { Parallel::WIDE }
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreOptions")
            .field("create", &self.create)
            .field("read_only", &self.read_only)
            .field("flush_interval", &self.flush_interval)
            .field("wait_for_owner", &self.wait_for_owner)
            .finish_non_exhaustive()
    }
}
