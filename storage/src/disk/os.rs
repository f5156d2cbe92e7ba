//! The seam, on the operating system's file system.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::os_file::OsFile;
use super::{Access, Disk, File, Lock, platform};
use crate::error::OPEN;
use crate::error::{best_effort, if_found};
use crate::recent::Recent;
use crate::{Error, Result};

/// However many queues a store has, this many descriptors serve their writes.
const MAX_IDLE_DESCRIPTORS: usize = 64;

pub(crate) struct OsDisk {
    descriptors: Arc<Recent<fs::File>>,
}

impl Default for OsDisk {
    fn default() -> Self {
        Self { descriptors: Arc::new(Recent::new(MAX_IDLE_DESCRIPTORS)) }
    }
}

impl Disk for OsDisk {
    fn create_dir(&self, path: &Path) -> Result<()> {
        match fs::create_dir(path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(|cause| Error::io("create", path, cause)),
        }
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(dir)
            .and_then(|entries| entries.map(|entry| entry.map(name)).collect())
            .map_err(|cause| Error::io("list", dir, cause))
    }

    fn size(&self, path: &Path) -> Result<Option<u64>> {
        let metadata = fs::metadata(path).map_err(|cause| Error::io("measure", path, cause))?;
        Ok((!metadata.is_dir()).then_some(metadata.len()))
    }

    fn available(&self, dir: &Path) -> Result<u64> {
        platform::available(dir).map_err(|cause| Error::io("measure the room in", dir, cause))
    }

    fn settle(&self, dir: &Path) -> Result<()> {
        platform::settle(dir).map_err(|cause| Error::io("measure the room in", dir, cause))
    }

    fn counts_files(&self, dir: &Path) -> bool {
        platform::counts_files(dir)
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(|cause| Error::io("rename", from, cause))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        if_found(removed.map_err(|cause| Error::io("remove", path, cause))).map(drop)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        if !platform::CAN_SYNC_DIRS {
            return Ok(());
        }
        let handle = fs::File::open(dir).map_err(|cause| Error::io(OPEN, dir, cause))?;
        handle.sync_all().map_err(|cause| Error::sync_failed(dir, cause))
    }

    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        fs::canonicalize(path).map_err(|cause| Error::io("resolve", path, cause))
    }

    fn lock(&self, path: &Path) -> Result<Lock> {
        let failed = |cause: io::Error| Error::io("lock", path, cause);
        let file = fs::File::options().write(true).create(true).truncate(false).open(path);
        let file = file.map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {
                // A fixed width replaces the last owner's pid in one write.
                let pid = format!("{:>10}\n", std::process::id());
                best_effort(platform::write_all_at(&file, pid.as_bytes(), 0).map_err(failed));
                Ok(Lock::Acquired(Box::new(HeldLock(file))))
            }
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(path).ok().and_then(|pid| pid.trim().parse().ok());
                Ok(Lock::Busy { pid })
            }
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let file =
            fs::File::options().read(true).write(true).create(true).truncate(true).open(path);
        let file = file.map_err(|cause| Error::io("create", path, cause))?;
        Ok(Arc::new(OsFile::for_writing(path, file, &self.descriptors)))
    }

    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        let file = OsFile::open_descriptor(path, access)?;
        Ok(Arc::new(match access {
            Access::Read => OsFile::for_reading(path, file, &self.descriptors),
            Access::Write => OsFile::for_writing(path, file, &self.descriptors),
        }))
    }
}

struct HeldLock(fs::File);

impl Drop for HeldLock {
    fn drop(&mut self) {
        let _ = self.0.set_len(0);
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}
