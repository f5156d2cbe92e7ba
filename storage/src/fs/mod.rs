//! The engine reaches the file system only through the traits here. [`OsDisk`] implements them on
//! the operating system, and the crate `ferrylog-simulation` implements them in memory, so a new
//! call is added to both. What differs between operating systems goes in `platform`.
//!
//! Nothing that is written or named through these traits is durable before the matching sync. They
//! lend no writable memory, so an implementation sees every change.

mod budget;
mod growing;
#[allow(unsafe_code, reason = "the one module that touches mapped memory")]
mod mapping;
mod network;
mod os;
mod os_file;
mod overlay;
mod owned_dir;
mod platform;
mod recent;
mod truncation_guard;
mod unmapped;
mod writeback;

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::types::{Error, MAP, Result, best_effort, if_found};
pub use budget::MapShare;
pub(crate) use budget::{MapBudget, addresses_for_stores};
pub(crate) use growing::{GrowingFile, WriteMethod};
pub(crate) use mapping::prefetch_after;
pub(crate) use os::OsDisk;
pub(crate) use overlay::Overlay;

/// A disk writes a sector of this size whole or not at all.
pub const SECTOR_BYTES: usize = 512;
pub(crate) const COPY_BYTES: usize = 1 << 20;
/// No file of metadata is read beyond this size, which is twice the index of the largest segment.
pub(crate) const MAX_METADATA_BYTES: usize = 4 << 20;

/// A store keeps its topics in this directory.
pub(crate) const TOPICS_DIR: &str = "topics";
/// This suffix ends the name of a file that is being written, to replace another.
pub(crate) const DRAFT_SUFFIX: &str = ".tmp";
/// A directory is given this name before it is emptied. No topic or group starts with a dot.
pub(crate) const TRASH_DIR: &str = ".old";

/// A file is opened with one of these rights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The file may only be read.
    Read,
    /// The file may be read and written.
    Write,
}

/// A try to lock a store's directory has one of these outcomes.
#[allow(missing_debug_implementations, reason = "the held lock is opaque")]
pub enum Lock {
    /// The lock is held until this value is dropped or the process dies.
    Acquired(Box<dyn Send + Sync>),
    /// Another owner holds the lock.
    Busy {
        /// The owner has this process id, if the lock file gives one.
        pid: Option<u32>,
    },
}

/// A check fails if a write that it has watched for may be lost.
pub type WriteCheck = Box<dyn FnOnce() -> Result<()>>;

/// A disk makes the calls that take a path.
pub trait Disk: Send + Sync {
    /// Creates a directory unless it exists. Its parent must exist.
    fn create_dir(&self, path: &Path) -> Result<()>;
    /// Returns the names in a directory, in any order.
    fn list(&self, dir: &Path) -> Result<Vec<String>>;
    /// Returns the size of a file, or `None` if `path` is a directory.
    fn size(&self, path: &Path) -> Result<Option<u64>>;
    /// Returns the bytes that are free on the file system that holds `dir`.
    fn available(&self, dir: &Path) -> Result<u64>;
    /// Brings [`Self::available`] up to date where it lags, which may sync the whole file system.
    fn settle(&self, dir: &Path) -> Result<()>;
    /// Returns whether the file system of `dir` can run out of inodes, whatever room it has.
    fn counts_files(&self, dir: &Path) -> bool;
    /// Returns the name of the network file system that `dir` is or would be on, if any.
    fn network_file_system(&self, dir: &Path) -> Option<String>;
    /// Runs `work`, which bypasses this trait, with the disk's own path and rights for `dir`.
    fn lend(&self, dir: &Path, work: &mut dyn FnMut(&Path)) -> Result<()>;
    /// Starts to watch for writes that fail under `dir`, which is outside the store. The returned
    /// check reports the failures that [`File::sync_or_defer`] has deferred.
    fn watch_writes(&self, dir: &Path) -> Result<WriteCheck>;
    /// Renames a directory atomically.
    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()>;
    /// Removes a file, or a directory with all that it holds.
    fn remove(&self, path: &Path) -> Result<()>;
    /// Makes the creations, renames and removals in a directory durable.
    fn sync_dir(&self, dir: &Path) -> Result<()>;
    /// Returns the one absolute spelling of a path that exists.
    fn canonical(&self, path: &Path) -> Result<PathBuf>;
    /// Takes ownership of the directory that holds the lock file `path`, which is canonical.
    fn lock(&self, path: &Path) -> Result<Lock>;
    /// Creates an empty file, in place of any other of that name.
    fn create(&self, path: &Path) -> Result<Arc<dyn File>>;
    /// Opens a file that exists.
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>>;
}

impl dyn Disk + '_ {
    /// Reads a file of metadata. A file that is larger than any that a store writes is cut short.
    pub fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let file = self.open(path, Access::Read)?;
        file.read(0, file.size()?.min(MAX_METADATA_BYTES))
    }

    /// Returns the names in a directory, if there is one, where the owner may be replacing a file by
    /// one of another name. A listing can miss both, but then the next has the new one. Names repeat.
    pub fn list_beside_owner(&self, dir: &Path) -> Result<Vec<String>> {
        let list = || if_found(self.list(dir)).map(Option::unwrap_or_default);
        Ok([list()?, list()?].concat())
    }

    /// Gives `path` these bytes durably, or leaves it as it was.
    pub fn replace_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.swap_in(path, bytes)?;
        self.sync_dir(parent(path))
    }

    /// Gives `path` these bytes so that power loss leaves either them or the old ones.
    pub fn swap_in(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.swap_in_with(path, |file| file.write(0, bytes))
    }

    /// As `swap_in`, for whatever `fill` writes to an empty file.
    pub fn swap_in_with(
        &self,
        path: &Path,
        fill: impl FnOnce(&dyn File) -> Result<()>,
    ) -> Result<()> {
        let draft = draft_of(path);
        let swap = || {
            let file = self.create(&draft)?;
            fill(&*file)?;
            file.sync()?;
            file.rename(path)
        };
        swap().inspect_err(|_| best_effort(self.remove(&draft)))
    }

    /// Durably creates a directory and any missing parents.
    pub fn create_dirs(&self, dir: &Path) -> Result<()> {
        match if_found(self.size(parent(dir)))? {
            None if parent(dir) != dir => self.create_dirs(parent(dir))?,
            // A killed process may have created the parent without syncing its name.
            _ => self.sync_name(parent(dir))?,
        }
        self.create_dir(dir)?;
        self.sync_name(dir)
    }

    /// Makes a directory's own name durable. A directory above the store may be unreadable to this
    /// user, or read-only. The store did not create such a directory, so that is no error.
    fn sync_name(&self, dir: &Path) -> Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        match self.sync_dir(parent(dir)) {
            Err(Error::Io { cause, .. } | Error::SyncFailed { cause, .. })
                if matches!(cause.kind(), PermissionDenied | InvalidInput | ReadOnlyFilesystem) =>
            {
                Ok(())
            }
            synced => synced,
        }
    }

    /// Removes a directory so that a crash leaves all of it or none under its name.
    pub fn discard_dir(&self, dir: &Path) -> Result<()> {
        let trash = parent(dir).join(TRASH_DIR);
        self.remove(&trash)?;
        // The directory is gone already if an earlier try failed after this step.
        if_found(self.rename_dir(dir, &trash))?;
        self.sync_dir(parent(dir))?;
        self.remove(&trash)
    }

    /// Returns the bytes of all the files under `path`, except those that vanish meanwhile.
    pub fn tree_bytes(&self, path: &Path) -> Result<u64> {
        let Some(size) = if_found(self.size(path))? else { return Ok(0) };
        if let Some(of_file) = size {
            return Ok(of_file);
        }
        let names = if_found(self.list(path))?.unwrap_or_default();
        names.iter().map(|name| self.tree_bytes(&path.join(name))).sum()
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An open file makes the calls that take a descriptor.
pub trait File: Send + Sync {
    /// Returns the file's present path.
    fn path(&self) -> PathBuf;
    /// Renames the file atomically, in place of any other file of that name.
    fn rename(&self, to: &Path) -> Result<()>;
    /// Returns a number other than zero that a copy of the file does not share.
    fn identity(&self) -> Result<u64>;
    /// Returns the file's size in bytes.
    fn size(&self) -> Result<usize>;
    /// Grows the file to `size`. Returns whether the blocks are now its own and are rewritten in
    /// place, for only then can a mapped store not meet a full disk.
    fn reserve(&self, size: usize) -> Result<bool>;
    /// Returns whether the file has come to share blocks with a copy since [`Self::reserve`].
    fn has_been_cloned(&self) -> bool;
    /// Grows the file to `size` and makes it take up that much room, on any file system.
    fn occupy(&self, size: usize) -> Result<()>;
    /// Sets the file's size, and discards what lies beyond it.
    fn truncate(&self, size: usize) -> Result<()>;
    /// Reads `len` bytes, or fewer at the end of the file.
    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>>;
    /// Writes all of `bytes` with a system call. A failure may leave a prefix of them written.
    fn write(&self, position: usize, bytes: &[u8]) -> Result<()>;
    /// Makes the file's size and contents durable.
    fn sync(&self) -> Result<()>;
    /// Prepares a file to be closed, and reopened for its sync. That sync may miss a write that
    /// failed in between, so this syncs now unless [`Disk::watch_writes`] would report it.
    fn sync_or_defer(&self) -> Result<()>;
    /// Keeps the file's descriptor for as long as the file is open, however many others are used.
    fn keep_descriptor(&self) -> Result<()>;

    /// Spares the next sync from finding out whether the writes so far have failed.
    fn forget_writes(&self);
    /// Maps `share.bytes` bytes and publishes them all, so they must not change any more.
    fn map(self: Arc<Self>, share: MapShare) -> Result<Arc<dyn Map>>;
    /// Maps `share.bytes` bytes for writing, and publishes none of them yet.
    fn map_for_writing(self: Arc<Self>, share: MapShare) -> Result<Box<dyn MapWriter>>;
}

impl dyn File + '_ {
    /// Copies `range` to the same place in `target`, as far as this file reaches.
    pub fn copy_to(&self, target: &dyn File, range: Range<usize>) -> Result<()> {
        let end = range.end.min(self.size()?);
        (range.start..end).step_by(COPY_BYTES).try_for_each(|position| {
            target.write(position, &self.read(position, COPY_BYTES.min(end - position))?)
        })
    }

    /// Writes `range` over itself, so that the next sync covers it. A sync that failed in an
    /// earlier run left its pages marked clean, with their bytes in the cache and not on the disk.
    pub fn rewrite(&self, range: Range<usize>) -> Result<()> {
        self.forget_writes();
        match self.copy_to(self, range) {
            // A full copy-on-write disk must still open, or it could never be drained.
            Err(Error::DiskFull { .. }) => Ok(()),
            result => result,
        }
    }
}

/// Turns a mapping that the system refuses into `None`, so that the caller uses system calls.
pub(crate) fn unless_refused<T>(mapped: Result<T>) -> Result<Option<T>> {
    match mapped {
        Err(Error::Io { action: MAP, .. }) => Ok(None),
        mapped => mapped.map(Some),
    }
}

/// Any thread may use this side of a mapping.
pub trait Map: Send + Sync {
    /// Returns the published part of `range`.
    fn view(self: Arc<Self>, range: Range<usize>) -> Result<Bytes>;
    /// Appends the published part of `range` to `out`.
    fn copy(&self, range: Range<usize>, out: &mut Vec<u8>) -> Result<()>;

    /// Reads in the published part of `range`, so a bad sector is an error now, not a signal later.
    fn load(&self, range: Range<usize>) -> Result<()>;
    /// Readies `range` for stores, in the largest pages available.
    fn prefault(&self, range: Range<usize>);
    /// Makes the file's size and first `len` bytes durable, however they were written.
    fn sync(&self, len: usize) -> Result<()>;
}

/// One thread at a time may use this side of a mapping. It reaches unpublished bytes only.
pub trait MapWriter: Send {
    /// Returns the side of the mapping that readers use.
    fn shared(&self) -> Arc<dyn Map>;
    /// Hints that `range` is about to be stored to.
    fn prefetch(&self, _range: Range<usize>) {}
    /// Copies `bytes` into the mapping.
    fn store(&mut self, position: usize, bytes: &[u8]) -> Result<()>;
    /// Stores a little-endian word so that a killed process leaves all of it or none.
    fn store_word(&mut self, position: usize, word: u64) -> Result<()>;
    /// Returns the little-endian word at `position`.
    fn word(&self, position: usize) -> Result<u64>;
    /// Hands the bytes before `end` to readers, for good.
    fn publish(&mut self, end: usize);
}

/// The name under which a file is written until it is whole.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT_SUFFIX);
    draft.into()
}
