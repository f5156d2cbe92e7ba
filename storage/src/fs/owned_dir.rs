//! Every call on a path inside a store that this process owns goes through [`OwnedDir`].
//!
//! The directory is held open, and is reached through that descriptor. So if it is moved or
//! removed, and another store takes its name, this owner cannot write into that store.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::TOPICS_DIR;
use super::platform::{self, Sharing, User};
use super::writeback::FileSystemErrors;

pub(super) struct OwnedDir {
    /// The engine knows the directory by this path.
    path: PathBuf,
    /// There is no handle on Windows, which will not move a directory while a file in it is open.
    handle: Option<fs::File>,
    /// This path leads to `handle` wherever the directory is moved. Not every system has one.
    route: Option<PathBuf>,
    /// Calls are made with this user's rights, if this process is root and the store is another's.
    user: Option<User>,
    pub sharing: Sharing,
    errors: FileSystemErrors,
}

impl OwnedDir {
    /// Locks the directory, or returns `None` if another owner has.
    pub fn lock(path: &Path) -> io::Result<Option<Self>> {
        let handle = platform::CAN_OPEN_DIRS.then(|| fs::File::open(path)).transpose()?;
        // Any other error is from a file system that locks only files, so the lock file has to
        // suffice.
        if let Some(Err(TryLockError::WouldBlock)) = handle.as_ref().map(fs::File::try_lock) {
            return Ok(None);
        }
        let route = (handle.as_ref())
            .and_then(|handle| platform::route_to(handle).filter(|it| leads_to(it, handle)));
        let (sharing, errors) = (Sharing::default(), FileSystemErrors::default());
        let mut dir = Self { path: path.into(), handle, route, user: None, sharing, errors };
        // The directory itself may be older than the store, so its `topics` says better whose the
        // store is.
        let topics = path.join(TOPICS_DIR);
        dir.user = User::to_act_as(&dir.locate(path)?, &dir.locate(&topics)?)?;
        dir.sharing = dir.at(&topics, |topics| Ok(Sharing::like(topics)))?;
        Ok(Some(dir))
    }

    /// Unlocks the directory. Closing it is not enough while a child that is being spawned shares
    /// the descriptor.
    pub fn unlock(&self) {
        let _ = self.handle.as_ref().map(fs::File::unlock);
    }

    /// Returns the part of `path` below the directory. No path of the store's own has a `..`, but
    /// that of a backup may leave the directory by one.
    pub fn within<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let inside = path.strip_prefix(&self.path).ok()?;
        inside.components().all(|part| part != Component::ParentDir).then_some(inside)
    }

    /// Makes `call` with the rights of the store's user, on where `path` now is.
    pub fn at<T>(&self, path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.locate(path)?;
        let _acting = self.user.as_ref().map(User::act).transpose()?;
        call(&path)
    }

    pub fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        match (self.within(path), &self.route, &self.handle) {
            (Some(inside), Some(route), _) => Ok(route.join(inside)),
            (Some(_), None, Some(handle)) if !leads_to(&self.path, handle) => {
                Err(io::Error::other("the store's directory has been moved or removed"))
            }
            _ => Ok(path.into()),
        }
    }

    /// Returns the present epoch, to pass later to [`Self::check_writes`].
    pub fn epoch(&self) -> u64 {
        self.errors.epoch()
    }

    /// Fails if the file system may have lost a write that was made in `epoch` or earlier.
    pub fn check_writes(&self, epoch: u64) -> io::Result<()> {
        self.handle.as_ref().map_or(Ok(()), |handle| self.errors.check(handle, epoch))
    }
}

impl Drop for OwnedDir {
    fn drop(&mut self) {
        self.unlock();
    }
}

fn leads_to(path: &Path, handle: &fs::File) -> bool {
    matches!((path.metadata(), handle.metadata()), (Ok(a), Ok(b)) if platform::is_same_file(&a, &b))
}
