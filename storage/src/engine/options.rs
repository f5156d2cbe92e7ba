//! How a store is opened.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::fs::Disk;
use crate::types::{Clock, SystemClock};

/// Is told how many more bytes of messages have been checked or copied.
pub(crate) type Meter = Arc<dyn Fn(u64) + Send + Sync>;

/// Options for opening a [`Store`](crate::Store). They are not stored.
///
/// ```
/// # use ferrylog_storage::{Store, StoreOptions};
/// # let dir = tempfile::tempdir()?;
/// # let _owner = Store::open(dir.path())?;
/// // It works beside the store's owner, which may be another process.
/// let snapshot = StoreOptions::new().read_only(true).open(dir.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct StoreOptions {
    pub(super) create: bool,
    pub(super) read_only: bool,
    pub(super) allow_network_fs: bool,
    pub(super) skip_syncs: bool,
    /// A repair leaves the format as it is.
    pub(crate) upgrades: bool,
    pub(super) flush_interval: Duration,
    pub(super) wait_for_owner: Duration,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) max_mapped_bytes: usize,
    pub(super) min_free_bytes: u64,
    pub(super) reserve_bytes: u64,
    pub(super) meter: Meter,
    pub(super) simulation: Option<Simulation>,
}

/// A simulated store is on this disk, takes all its randomness from this seed, and has no threads.
#[derive(Clone)]
pub(super) struct Simulation {
    pub disk: Arc<dyn Disk>,
    pub seed: u64,
}

impl Default for StoreOptions {
    fn default() -> Self {
        let mappable = usize::try_from(64_u64 << 30).unwrap_or(1 << 30);
        Self {
            create: true,
            read_only: false,
            allow_network_fs: false,
            skip_syncs: false,
            upgrades: true,
            flush_interval: Duration::from_millis(100),
            wait_for_owner: Duration::ZERO,
            clock: Arc::new(SystemClock),
            // Windows will not shrink a mapped file, nor rename the directory that holds one.
            max_mapped_bytes: if cfg!(windows) { 0 } else { mappable },
            min_free_bytes: 0,
            reserve_bytes: 32 << 20,
            meter: Arc::new(|_| {}),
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
    /// works while another process owns the store. Reads copy instead of mapping. It fails with
    /// [`KeptChanging`](crate::Error::KeptChanging) if that owner outruns it 200 times.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether to own a store on NFS, SMB or another network file system; false by default, which
    /// makes that [`Error::NetworkFileSystem`](crate::Error::NetworkFileSystem). No guarantee holds
    /// there unless one machine alone uses the store, and the server honours syncs. Reading and
    /// backing up need no leave.
    pub fn allow_network_fs(self, allow_network_fs: bool) -> Self {
        Self { allow_network_fs, ..self }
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

    /// How many bytes of its files the store may have mapped at once; 64 GiB by default, 1 GiB on a
    /// 32-bit system, and none on Windows. Beyond that it reads and writes by system calls, which is
    /// slower. So it does once the stores of a process have a quarter of the mappings or addresses
    /// that the system allows it.
    pub fn max_mapped_bytes(self, max_mapped_bytes: usize) -> Self {
        Self { max_mapped_bytes, ..self }
    }

    /// How much of the disk to leave free for other programs; nothing by default. A send that would
    /// take more is [`Error::DiskFull`](crate::Error::DiskFull). Finishing messages may still use it.
    /// Windows does not support this.
    pub fn min_free_bytes(self, min_free_bytes: u64) -> Self {
        Self { min_free_bytes, ..self }
    }

    /// The most room that the store holds back, so that it can be drained on a full disk; 32 MiB by
    /// default. It holds 1 MiB and a third of the size of its logs, up to this. Unless this is zero, it
    /// also holds what a replay of its journal may need.
    pub fn reserve_bytes(self, reserve_bytes: u64) -> Self {
        Self { reserve_bytes, ..self }
    }

    /// Makes every sync a no-op, for a store in a test that need not outlast the machine.
    #[doc(hidden)]
    pub fn skip_syncs(self, skip_syncs: bool) -> Self {
        Self { skip_syncs, ..self }
    }

    /// Has verifying, repairing and backing up call `meter` with the size of each log file that they
    /// have got through, so that a program can show their progress.
    pub fn on_progress(self, meter: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { meter: Arc::new(meter), ..self }
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn simulated(self, disk: Arc<dyn Disk>, seed: u64) -> Self {
        Self { simulation: Some(Simulation { disk, seed }), ..self }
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
