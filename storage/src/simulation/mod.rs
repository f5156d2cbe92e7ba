//! A disk in memory that loses power, fills up and fails. It is for tests only.
//!
//! The engine runs on it unchanged, but without threads: [`step_background`] does their work. The
//! same seed and the same calls give the same results, if the store is given a [`Clock`](crate::Clock)
//! that repeats too.
//!
//! A [`GroupClaim`](crate::GroupClaim) belongs to the real process and goes by the store's path. So
//! tests that run at once need different paths, and a killed store's claims last until dropped.
//!
//! ```
//! use ferrylog_storage::simulation::SimulatedDisk;
//! use ferrylog_storage::{Message, TopicOptions};
//!
//! let disk = SimulatedDisk::new(7);
//! let store = disk.options().open("/store")?;
//! let topic = store.ensure_topic("readings", TopicOptions::new())?;
//! topic.queues()[0].append(Message::new("synced"))?;
//! topic.queues()[0].append_deferred(Message::new("may be lost"))?;
//!
//! disk.cut_power();
//!
//! let store = disk.options().open("/store")?;
//! let queue = store.topic("readings")?.queues()[0].clone();
//! let first = queue.reader(queue.first()).read()?;
//! assert!(first.is_some_and(|record| record.body() == b"synced"));
//! assert_eq!(disk.signals(), 0);
//! # Ok::<(), ferrylog_storage::Error>(())
//! ```

mod blocks;
mod call;
mod contents;
mod disk;
mod fault;
mod file;
pub mod fuzzing;
mod image;
mod journal;
mod machine;
mod mapping;
mod odds;
mod process;
#[cfg(test)]
mod spy;
mod tamper;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Store, StoreOptions};
use blocks::{BLOCK_BYTES, Rewrites};
#[cfg(test)]
pub(crate) use call::{Call, NO_DESCRIPTOR};
pub use fault::Fault;
use machine::Machine;
use process::Process;

/// Does one round of the work that a store on a real disk leaves to its threads.
pub fn step_background(store: &Store) {
    store.step_background();
}

/// The index of an operation, and what to do before it.
type Interruption = (u64, Box<dyn FnOnce() + Send>);

/// A file system in memory, with absolute paths under a durable `/`. Clones share it.
#[derive(Clone)]
pub struct SimulatedDisk {
    machine: Arc<Mutex<Machine>>,
    interruption: Arc<Mutex<Option<Interruption>>>,
    #[cfg(test)]
    spy: Arc<spy::Spy>,
}

impl SimulatedDisk {
    /// An empty disk that rewrites blocks in place, as ext4 does.
    pub fn new(seed: u64) -> Self {
        Self::of(Machine::new(seed, Rewrites::InPlace))
    }

    /// An empty disk that needs a free block to rewrite a synced one, as btrfs does.
    pub fn copy_on_write(seed: u64) -> Self {
        Self::of(Machine::new(seed, Rewrites::ByCopy))
    }

    fn of(machine: Machine) -> Self {
        Self {
            machine: Arc::new(Mutex::new(machine)),
            interruption: Arc::default(),
            #[cfg(test)]
            spy: Arc::default(),
        }
    }

    /// Options that open a store on this disk, until the current process dies.
    pub fn options(&self) -> StoreOptions {
        let seed = self.machine.lock().random.u64(..);
        StoreOptions::new().simulated(Arc::new(Process::join(self)), seed)
    }

    /// Ends the process: its locks are freed, and every call through its handles fails and changes
    /// nothing. Records that were read stay valid, and what was unsynced stays in the cache.
    pub fn kill(&self) {
        self.machine.lock().kill();
    }

    /// Kills the process, and loses any part of what was unsynced.
    ///
    /// Each 512-byte sector is left with any version that it had since its last sync. Each change
    /// of size, creation, rename and removal is kept or lost by itself, except that one that is
    /// kept keeps the earlier ones on the same name.
    pub fn cut_power(&self) {
        self.machine.lock().cut_power();
    }

    /// How many operations there have been, which is the index of the next. Every call that would
    /// be a system call and can fail is one, and so is every mapped store.
    pub fn operations(&self) -> u64 {
        self.machine.lock().faults.operations
    }

    /// Arms a fault for the operation with this index, or for the next if that is past. It replaces
    /// any that is pending, and the death of the process disarms it.
    pub fn fail_at(&self, operation: u64, fault: Fault) {
        self.machine.lock().faults.armed = Some((operation, fault));
    }

    /// Runs `action` just before the first system call from this operation on, as another thread
    /// might. It must need no lock that the interrupted call holds.
    pub fn interrupt_at(&self, operation: u64, action: impl FnOnce() + Send + 'static) {
        *self.interruption.lock() = Some((operation, Box::new(action)));
    }

    /// Whether a [`Fault::Crash`] has struck since the last call of [`Self::options`].
    pub fn has_crashed(&self) -> bool {
        self.machine.lock().crashed
    }

    /// Limits the space, in whole blocks of 4 KiB. It may be less than is used.
    pub fn set_capacity(&self, bytes: u64) {
        self.machine.lock().capacity_blocks = Some(bytes / BLOCK_BYTES as u64);
    }

    /// The bytes in use. Each file and directory takes a block itself, the root included, and a
    /// removed file counts for as long as it is mapped, viewed or open for reading.
    pub fn used(&self) -> u64 {
        self.machine.lock().tree.used_blocks() * BLOCK_BYTES as u64
    }

    /// How many uses of a mapping could have killed a real process. Each also returned an error.
    pub fn signals(&self) -> u64 {
        self.machine.lock().signals
    }

    /// An independent copy as [`Self::kill`] would leave it, with the unsynced state and the
    /// random generator.
    pub fn snapshot(&self) -> Self {
        let mut machine = self.machine.lock().clone();
        machine.kill();
        Self::of(machine)
    }
}

impl fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulatedDisk")
            .field("operations", &self.operations())
            .field("used", &self.used())
            .finish_non_exhaustive()
    }
}
