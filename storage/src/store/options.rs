//! How a store is opened.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::directory::{self, Ownership};
use super::{repair, verify};
use crate::context::{Context, Meter};
use crate::disk::{Disk, OsDisk};
use crate::parallel::Parallel;
use crate::{Clock, Error, Repair, Result, Store, SystemClock, Verification};

/// Options for opening a [`Store`]. They are not stored.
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
    skip_syncs: bool,
    pub(super) flush_interval: Duration,
    pub(super) wait_for_owner: Duration,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) max_mapped_bytes: usize,
    pub(super) min_free_bytes: u64,
    pub(super) reserve_bytes: u64,
    meter: Option<Meter>,
    pub(super) simulation: Option<Simulation>,
}

/// Puts a store on another disk, with no threads and no randomness but this seed's.
#[derive(Clone)]
pub(super) struct Simulation {
    pub disk: Arc<dyn Disk>,
    pub seed: u64,
}

fn default_max_mapped_bytes() -> usize {
    // Windows will not shrink a mapped file, nor rename the directory that holds one.
    if cfg!(windows) { 0 } else { usize::try_from(64_u64 << 30).unwrap_or(1 << 30) }
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            create: true,
            read_only: false,
            allow_network_fs: false,
            skip_syncs: false,
            flush_interval: Duration::from_millis(100),
            wait_for_owner: Duration::ZERO,
            clock: Arc::new(SystemClock),
            max_mapped_bytes: default_max_mapped_bytes(),
            min_free_bytes: 0,
            reserve_bytes: 32 << 20,
            meter: None,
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

    /// Whether to own a store on NFS, SMB or another network file system; false by default, which
    /// makes that [`Error::NetworkFileSystem`]. No guarantee holds there unless one machine alone
    /// uses the store, and the server honours syncs. Reading and backing up need no leave.
    pub fn allow_network_fs(self, allow_network_fs: bool) -> Self {
        Self { allow_network_fs, ..self }
    }

    /// Makes every sync a no-op, for a store in a test that need not outlast the machine.
    #[doc(hidden)]
    pub fn skip_syncs(self, skip_syncs: bool) -> Self {
        Self { skip_syncs, ..self }
    }

    /// How soon after a write the background sync starts; 100 ms by default.
    pub fn flush_interval(self, flush_interval: Duration) -> Self {
        Self { flush_interval, ..self }
    }

    /// How long to wait for an outgoing owner before failing with
    /// [`Error::Locked`]; by default not at all.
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
    /// take more is [`Error::DiskFull`]. Finishing messages may still use it.
    /// Windows does not support this.
    pub fn min_free_bytes(self, min_free_bytes: u64) -> Self {
        Self { min_free_bytes, ..self }
    }

    /// The most room that the store holds back, so that it can be drained on a full disk; 32 MiB by
    /// default. It holds 1 MiB and a third of the size of its logs, up to this.
    pub fn reserve_bytes(self, reserve_bytes: u64) -> Self {
        Self { reserve_bytes, ..self }
    }

    /// Has verifying, repairing and backing up call `meter` with the size of each log file that they
    /// have got through, so that a program can show their progress.
    pub fn on_progress(self, meter: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { meter: Some(Arc::new(meter)), ..self }
    }

    /// Opens the store in the directory `path`, and recovers it if it was not closed.
    ///
    /// # Errors
    ///
    /// Those of [`Store::open`], and [`Error::StoreNotFound`] if it may not create one.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        let (context, path, ownership) = self.enter(path.as_ref())?;
        Store::open_entered(context, path, ownership, self)
    }

    /// Reads the whole store at `path`, and checks every byte that it relies on. This changes
    /// nothing, and works while another process owns the store.
    ///
    /// # Errors
    ///
    /// Only if it cannot look at all, as with [`Error::StoreNotFound`]. Damage is in the result.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<Verification> {
        let (context, path, _) = self.clone().read_only(true).enter(path.as_ref())?;
        verify::verify(&context, &path)
    }

    /// Makes the store at `path` whole again, as its owner for the while.
    ///
    /// Damaged bytes are copied to its directory `set-aside`, which is never emptied. The messages
    /// that they held become a [`Loss`](crate::Loss), and readers pass over them. Indexes are
    /// rebuilt. A topic that has lost its settings gets ones that sync every send and remove
    /// nothing, until it is given others.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`] while the store is open.
    pub fn repair(&self, path: impl AsRef<Path>) -> Result<Repair> {
        let (context, path, ownership) =
            self.clone().read_only(false).create(false).enter(path.as_ref())?;
        let repair = repair::mend_files(&context, &path)?;
        let store = Store::open_entered(context, path, ownership, self)?;
        store.pass_on_recovery();
        store
            .topics()?
            .iter()
            .try_for_each(|topic| repair::mend_topic(&topic.state, &repair.damage))?;
        store.close().map(|()| repair)
    }

    fn enter(&self, path: &Path) -> Result<(Context, PathBuf, Option<Ownership>)> {
        if cfg!(windows) && self.min_free_bytes > 0 {
            let rule = "it is not supported on Windows".into();
            return Err(Error::InvalidSetting { setting: "least free space", rule });
        }
        let (disk, parallel): (Arc<dyn Disk>, Parallel) = match &self.simulation {
            Some(simulation) => (simulation.disk.clone(), Parallel::NONE),
            None => (Arc::new(OsDisk::default().skipping_syncs(self.skip_syncs)), Parallel::WIDE),
        };
        let (path, ownership) = directory::enter(&*disk, path, self)?;
        let context = Context::read_only(disk, self.clock.clone(), parallel);
        Ok((Context { meter: self.meter.clone(), ..context }, path, ownership))
    }

    #[cfg(any(test, feature = "simulation"))]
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
