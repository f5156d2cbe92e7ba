//! The one seam between the engine and the file system.
//!
//! Nothing that is written or named through it is durable before the matching sync. It takes
//! writes and lends no writable memory, so an implementation sees every change.

mod budget;
mod growing;
#[allow(unsafe_code, reason = "the one module that touches mapped memory")]
mod mapping;
mod os;
mod os_file;
mod platform;
mod unmapped;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::Result;
pub(crate) use budget::{MapBudget, MapShare};
pub(crate) use growing::{GrowingFile, Way};
pub(crate) use os::OsDisk;

/// The unit that a disk writes whole or not at all.
pub(crate) const SECTOR_BYTES: usize = 512;
/// Twice the index of the largest segment.
const MAX_METADATA_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) enum Lock {
    /// Held until this is dropped or the process dies.
    Acquired(Box<dyn Send + Sync>),
    Busy {
        pid: Option<u32>,
    },
}

pub(crate) trait Disk: Send + Sync {
    /// Creates a directory unless it exists. Its parent must exist.
    fn create_dir(&self, path: &Path) -> Result<()>;
    fn list(&self, dir: &Path) -> Result<Vec<String>>;
    /// The size of a file, or `None` if this is a directory.
    fn size(&self, path: &Path) -> Result<Option<u64>>;
    /// The bytes that are free on the file system that holds `dir`.
    fn available(&self, dir: &Path) -> Result<u64>;
    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()>;
    /// Removes a file, or a directory with all that it holds.
    fn remove(&self, path: &Path) -> Result<()>;
    /// Makes the creations, renames and removals in a directory durable.
    fn sync_dir(&self, dir: &Path) -> Result<()>;
    /// The one absolute spelling of a path that exists.
    fn canonical(&self, path: &Path) -> Result<PathBuf>;
    fn lock(&self, path: &Path) -> Result<Lock>;
    /// Creates an empty file, in place of any other of that name.
    fn create(&self, path: &Path) -> Result<Arc<dyn File>>;
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>>;
}

impl dyn Disk + '_ {
    /// Reads a file of metadata. One that claims to be larger than any of ours is cut short.
    pub fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let file = self.open(path, Access::Read)?;
        file.read(0, file.size()?.min(MAX_METADATA_BYTES))
    }

    /// Gives `dir/name` these bytes durably, or leaves it as it was.
    pub fn replace_file(&self, dir: &Path, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.create(&dir.join(format!("{name}.new")))?;
        file.write(0, bytes)?;
        file.sync()?;
        file.rename(&dir.join(name))?;
        self.sync_dir(dir)
    }
}

pub(crate) trait File: Send + Sync {
    fn path(&self) -> PathBuf;
    fn rename(&self, to: &Path) -> Result<()>;
    /// A number other than zero that a copy of the file does not share.
    fn identity(&self) -> Result<u64>;
    fn size(&self) -> Result<usize>;
    /// Grows the file to `size`. Returns whether the blocks are now its own and are rewritten in
    /// place, for only then can a mapped store not meet a full disk.
    fn reserve(&self, size: usize) -> Result<bool>;
    /// Grows the file to `size` and makes it take up that much room, on any file system.
    fn occupy(&self, size: usize) -> Result<()>;
    fn truncate(&self, size: usize) -> Result<()>;
    /// Reads `len` bytes, or fewer at the end of the file.
    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>>;
    fn write(&self, position: usize, bytes: &[u8]) -> Result<()>;
    fn sync(&self) -> Result<()>;
    /// Maps as many bytes as `share` is for, all published: they must not change any more.
    fn map(self: Arc<Self>, share: MapShare) -> Result<Arc<dyn Map>>;
    /// Maps as many bytes as `share` is for, none published.
    fn map_for_writing(self: Arc<Self>, share: MapShare) -> Result<Box<dyn MapWriter>>;
}

/// The side of a mapping that any thread may use.
pub(crate) trait Map: Send + Sync {
    /// The published part of `range`.
    fn view(self: Arc<Self>, range: Range<usize>) -> Result<Bytes>;
    /// Reads the published part of `range` into memory, so that a bad sector is an error here
    /// rather than a signal later.
    fn load(&self, range: Range<usize>) -> Result<()>;
    /// Readies `range` for stores, in the largest pages available.
    fn prefault(&self, range: Range<usize>);
    /// Makes the file's size and first `len` bytes durable, however they were written.
    fn sync(&self, len: usize) -> Result<()>;
}

/// The side of a mapping that one thread at a time may use. It reaches unpublished bytes only.
pub(crate) trait MapWriter: Send {
    fn shared(&self) -> Arc<dyn Map>;
    fn store(&mut self, position: usize, bytes: &[u8]) -> Result<()>;
    /// Stores a little-endian word so that a killed process leaves all of it or none.
    fn store_word(&mut self, position: usize, word: u64) -> Result<()>;
    fn word(&self, position: usize) -> Result<u64>;
    /// Hands the bytes before `end` to readers, for good.
    fn publish(&mut self, end: usize);
}
