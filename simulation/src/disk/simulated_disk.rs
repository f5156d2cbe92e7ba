//! [`SimulatedDisk`] is the handle by which a test opens stores on the disk, injects faults and
//! watches calls.

use std::sync::Arc;
use std::{fmt, io};

use ferrylog_storage::{Error, Result, Store, StoreOptions, seams};
use parking_lot::Mutex;

use super::blocks::{BLOCK_BYTES, Rewrites};
use super::call::{Call, NO_DESCRIPTOR};
use super::fault::Fault;
use super::machine::Machine;
use super::process::Process;
use super::spy::Spy;

/// This file system is in memory, and has absolute paths under a durable `/`. Clones share it.
#[derive(Clone)]
pub struct SimulatedDisk {
    pub(super) machine: Arc<Mutex<Machine>>,
    spy: Arc<Spy>,
}

impl SimulatedDisk {
    /// Makes an empty disk that rewrites blocks in place, as ext4 does.
    pub fn new(seed: u64) -> Self {
        Self::of(Machine::new(seed, Rewrites::InPlace))
    }

    /// Makes an empty disk that needs a free block to rewrite a synced one, as btrfs does.
    pub fn copy_on_write(seed: u64) -> Self {
        Self::of(Machine::new(seed, Rewrites::ByCopy))
    }

    fn of(machine: Machine) -> Self {
        Self { machine: Arc::new(Mutex::new(machine)), spy: Arc::default() }
    }

    /// Returns options that open a store on this disk, until the current process dies.
    pub fn options(&self) -> StoreOptions {
        let seed = self.machine.lock().random.u64(..);
        seams::options_on(Arc::new(self.process()), seed)
    }

    pub(super) fn process(&self) -> Process {
        Process::join(self.machine.clone(), self.spy.clone())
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

    /// Returns how many operations there have been, which is the index of the next. Every call that
    /// would be a system call and can fail is one, and so is every mapped store.
    pub fn operations(&self) -> u64 {
        self.machine.lock().faults.operations
    }

    /// Returns how many bytes have been read, by system calls and through mappings.
    pub fn bytes_read(&self) -> u64 {
        self.machine.lock().bytes_read
    }

    /// Arms a fault for the operation with this index, or for the next if that is past. It replaces
    /// any that is pending, and the death of the process disarms it.
    pub fn fail_at(&self, operation: u64, fault: Fault) {
        self.machine.lock().faults.armed = Some((operation, fault));
    }

    /// Runs `action` just before the first system call from this operation on, as another thread
    /// might. It must need no lock that the interrupted call holds.
    pub fn interrupt_at(&self, operation: u64, action: impl FnOnce() + Send + 'static) {
        self.spy.interrupt_at(operation, Box::new(action));
    }

    /// Runs `hook` before each system call, in place of any earlier hook. An error from it acts as
    /// [`Fault::Once`] does, except that [`NO_DESCRIPTOR`] leaves nothing
    /// half done.
    pub fn on_call(&self, hook: impl Fn(Call) -> io::Result<()> + Send + Sync + 'static) {
        self.spy.set_hook(Arc::new(hook));
    }

    /// Sets a hook that fails one call of this kind, after letting `skip` of them through.
    pub fn fail_once(&self, call: Call, skip: usize, kind: io::ErrorKind) {
        let seen = Mutex::new(0..);
        self.on_call(move |made| {
            if made == call && seen.lock().next() == Some(skip) { Err(kind.into()) } else { Ok(()) }
        });
    }

    /// Runs a checkpoint that fails for lack of a descriptor, unless it has nothing to sync. That
    /// loses nothing, and the commits that follow give the journal a second live generation.
    pub fn stall_checkpoint(&self, store: &Store) -> Result<()> {
        self.fail_once(Call::Sync, 0, NO_DESCRIPTOR);
        let outcome = seams::checkpoint(store);
        self.on_call(|_| Ok(()));
        match outcome {
            Err(Error::Io { cause, .. }) if cause.kind() == NO_DESCRIPTOR => Ok(()),
            outcome => outcome,
        }
    }

    /// Starts an empty record of the system calls. No record is kept by default, since a long run
    /// makes millions.
    pub fn record_calls(&self) {
        self.spy.restart_record();
    }

    /// Returns the calls that were recorded, and starts a new record.
    ///
    /// # Panics
    ///
    /// It panics unless [`Self::record_calls`] came first, so that no test passes on an empty list.
    #[allow(clippy::expect_used, reason = "the mistake is in the test that calls this")]
    pub fn take_calls(&self) -> Vec<Call> {
        self.spy.restart_record().expect("calls are being recorded")
    }

    /// Returns whether a [`Fault::Crash`] has struck since the last call of [`Self::options`].
    pub fn has_crashed(&self) -> bool {
        self.machine.lock().crashed
    }

    /// Limits the space, in whole blocks of 4 KiB. It may be less than is used.
    pub fn set_capacity(&self, bytes: u64) {
        self.machine.lock().capacity_blocks = Some(bytes / BLOCK_BYTES as u64);
    }

    /// Returns the bytes in use. Each file and directory takes a block itself, the root included,
    /// and a removed file counts for as long as it is mapped, viewed or open for reading.
    pub fn used(&self) -> u64 {
        self.machine.lock().tree.used_blocks() * BLOCK_BYTES as u64
    }

    /// Returns how many uses of a mapping could have killed a real process. Each also returned an
    /// error.
    pub fn signals(&self) -> u64 {
        self.machine.lock().signals
    }

    /// Returns an independent copy as [`Self::kill`] would leave it, with the unsynced state and
    /// the random generator.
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
