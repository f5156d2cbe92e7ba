//! [`OsDisk`] implements [`Disk`] on the operating system's file system.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::os_file::OsFile;
use super::owned_dir::OwnedDir;
use super::platform::{Sharing, without_links};
use super::recent::Recent;
use super::{Access, Disk, File, Lock, WriteCheck, network, parent, platform};
use crate::types::{Error, OPEN, Result, best_effort, if_found};

/// However many queues a store has, this many descriptors serve their writes.
const MAX_IDLE_DESCRIPTORS: usize = 64;

/// Each store has one such disk, and each of its files has a clone of it.
#[derive(Clone)]
pub(crate) struct OsDisk {
    pub(super) descriptors: Arc<Recent<fs::File>>,
    /// This refers to the store's directory for as long as its lock is held.
    owned: Arc<RwLock<Weak<OwnedDir>>>,
    pub(super) skips_syncs: bool,
    /// The kernel ends a process that writes beyond this size, with a signal.
    pub(super) max_file_bytes: usize,
}

impl OsDisk {
    pub fn new(skips_syncs: bool) -> Self {
        let descriptors = Arc::new(Recent::new(MAX_IDLE_DESCRIPTORS));
        let max_file_bytes = platform::max_file_bytes().unwrap_or(usize::MAX);
        Self { descriptors, owned: Arc::default(), skips_syncs, max_file_bytes }
    }

    pub(super) fn owned_dir(&self) -> Option<Arc<OwnedDir>> {
        self.owned.read().upgrade()
    }

    /// Returns the store's directory, if it is owned and holds `path`. It holds no backup's files.
    pub(super) fn owned_dir_of(&self, path: &Path) -> Option<Arc<OwnedDir>> {
        self.owned_dir().filter(|dir| dir.within(path).is_some())
    }

    /// Every call that takes a path is made through this method.
    fn at<T>(
        &self,
        action: &'static str,
        path: &Path,
        call: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T> {
        match self.owned_dir_of(path) {
            Some(dir) => dir.at(path, call),
            None => call(path),
        }
        .map_err(|cause| Error::io(action, path, cause))
    }

    fn sharing(&self, path: &Path) -> Sharing {
        self.owned_dir_of(path).map(|dir| dir.sharing).unwrap_or_default()
    }

    pub(super) fn open_descriptor(&self, path: &Path, access: Access) -> Result<fs::File> {
        let file = self.at(OPEN, path, |path| match access {
            Access::Read => fs::File::open(path),
            Access::Write => without_links(fs::File::options().read(true).write(true)).open(path),
        })?;
        platform::disable_read_ahead(&file);
        Ok(file)
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.at("rename", from, |from| match self.owned_dir_of(to) {
            Some(dir) => fs::rename(from, dir.locate(to)?),
            None => fs::rename(from, to),
        })
    }

    /// Locks the directory, which cannot be removed from under its owner as a file can. The file is
    /// locked as well, since release 0.1 knows no other lock.
    fn try_lock(&self, path: &Path) -> io::Result<Option<HeldLock>> {
        let Some(dir) = OwnedDir::lock(parent(path))? else { return Ok(None) };
        let file =
            dir.at(path, |path| dir.sharing.create_file(path, fs::File::options().write(true)))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(HeldLock { file, dir: Arc::new(dir) })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }
}

impl Disk for OsDisk {
    fn create_dir(&self, path: &Path) -> Result<()> {
        let sharing = self.sharing(path);
        match self.at("create", path, |path| sharing.create_dir(path)) {
            Err(error) if error.is_io(io::ErrorKind::AlreadyExists) => Ok(()),
            result => result,
        }
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        self.at("list", dir, |dir| fs::read_dir(dir)?.map(|entry| entry.map(name)).collect())
    }

    fn size(&self, path: &Path) -> Result<Option<u64>> {
        let metadata = self.at("measure", path, Path::metadata)?;
        Ok((!metadata.is_dir()).then_some(metadata.len()))
    }

    fn available(&self, dir: &Path) -> Result<u64> {
        self.at("measure the room in", dir, platform::available)
    }

    fn settle(&self, dir: &Path) -> Result<()> {
        self.at("measure the room in", dir, platform::settle)
    }

    fn counts_files(&self, dir: &Path) -> bool {
        self.at("measure the room in", dir, platform::counts_files).unwrap_or(false)
    }

    fn network_file_system(&self, dir: &Path) -> Option<String> {
        network::file_system_of(dir)
    }

    fn lend(&self, dir: &Path, work: &mut dyn FnMut(&Path)) -> Result<()> {
        self.at(OPEN, dir, |dir| {
            work(dir);
            Ok(())
        })
    }

    fn watch_writes(&self, dir: &Path) -> Result<WriteCheck> {
        let open = || self.at(OPEN, dir, |dir| fs::File::open(dir));
        let handle = (platform::CAN_OPEN_DIRS && !self.skips_syncs).then(open).transpose()?;
        let (handle, dir) = (handle.filter(platform::reports_failed_writes), dir.to_owned());
        Ok(Box::new(move || {
            let synced = handle.as_ref().map_or(Ok(()), platform::sync_file_system);
            synced.map_err(|cause| Error::sync_failed(&dir, cause))
        }))
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        self.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let remove = |path: &Path| {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        };
        if_found(self.at("remove", path, remove)).map(drop)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        if self.skips_syncs || !platform::CAN_OPEN_DIRS {
            return Ok(());
        }
        let handle = self.at(OPEN, dir, |dir| fs::File::open(dir))?;
        handle.sync_all().map_err(|cause| Error::sync_failed(dir, cause))
    }

    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        fs::canonicalize(path).map_err(|cause| Error::io("resolve", path, cause))
    }

    fn lock(&self, path: &Path) -> Result<Lock> {
        let failed = |cause: io::Error| Error::io("lock", path, cause);
        let Some(held) = self.try_lock(path).map_err(failed)? else {
            let pid = fs::read_to_string(path).ok().and_then(|pid| pid.trim().parse().ok());
            return Ok(Lock::Busy { pid });
        };
        // A fixed width replaces the last owner's pid in one write.
        let pid = format!("{:>10}\n", std::process::id());
        if pid.len() <= self.max_file_bytes {
            best_effort(platform::write_all_at(&held.file, pid.as_bytes(), 0).map_err(failed));
        }
        *self.owned.write() = Arc::downgrade(&held.dir);
        Ok(Lock::Acquired(Box::new(held)))
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let sharing = self.sharing(path);
        let file = self.at("create", path, |path| {
            sharing.create_file(path, fs::File::options().read(true).write(true).truncate(true))
        })?;
        Ok(Arc::new(OsFile::new(self, path, file, Access::Write)))
    }

    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile::new(self, path, self.open_descriptor(path, access)?, access)))
    }
}

struct HeldLock {
    file: fs::File,
    dir: Arc<OwnedDir>,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        let _ = self.file.set_len(0);
        // Closing the file is not enough while a child that is being spawned shares the descriptor.
        let _ = self.file.unlock();
        self.dir.unlock();
    }
}
