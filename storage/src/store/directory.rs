//! The store's directory: telling that it is one, creating it, and owning it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use crate::block::Magic;
use crate::context::Context;
use crate::disk::{Disk, Lock};
use crate::error::if_found;
use crate::space::Need;
use crate::{Error, Result, StoreOptions};

pub(crate) const TOPICS_DIR: &str = "topics";
pub(super) const MARKER_FILE: &str = "ferrylog-store";
/// It is there from when an owner opens the store until it has closed it.
pub(super) const OPEN_FLAG_FILE: &str = "ferrylog-open";
const LOCK_FILE: &str = "ferrylog-lock";
const MAGIC: Magic = Magic(b"ferrysto");
/// What may be in a directory before it is a store: a creation cut short, a fresh volume, or what
/// the Finder of macOS leaves.
const HARMLESS_ENTRIES: [&str; 4] = [LOCK_FILE, "ferrylog-store.tmp", "lost+found", ".DS_Store"];
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Held for as long as the store is owned.
pub(super) type Ownership = Box<dyn Send + Sync>;

/// What a directory's marker says.
pub(super) enum Marker {
    /// A store could be created here.
    Vacant,
    Intact,
    Damaged(Error),
    /// It may be intact, and of a newer format.
    Unreadable(Error),
    /// It is missing, and all else looks like a store.
    Missing,
}

/// Checks the directory before touching it, and takes ownership unless `options` say read-only.
/// The path comes back absolute, so that it holds if the program changes its working directory.
pub(super) fn enter(
    disk: &dyn Disk,
    dir: &Path,
    options: &StoreOptions,
) -> Result<(PathBuf, Option<Ownership>)> {
    if !(options.read_only || options.allow_network_fs)
        && let Some(file_system) = disk.network_file_system(dir)
    {
        return Err(Error::NetworkFileSystem { path: dir.to_owned(), file_system });
    }
    if let Marker::Vacant = read_marker(disk, dir)? {
        if options.read_only || !options.create {
            return Err(Error::StoreNotFound { path: dir.to_owned() });
        }
        disk.create_dirs(dir)?;
    }
    let canonical = disk.canonical(dir)?;
    let lock = || lock(disk, &canonical.join(LOCK_FILE), dir, options.wait_for_owner);
    let ownership = (!options.read_only).then(lock).transpose()?;
    Ok((canonical, ownership))
}

/// How the directory was found.
pub(super) struct Beginning {
    pub was_created: bool,
    pub was_closed: bool,
    pub marker_damage: Option<Error>,
}

/// Readies the directory for its owner, if `context` is one's.
pub(super) fn begin(context: &Context, dir: &Path) -> Result<Beginning> {
    let (disk, flag) = (&*context.disk, dir.join(OPEN_FLAG_FILE));
    // Read again, since another process may have created the store before the lock was taken.
    let marker = match read_marker(disk, dir)? {
        Marker::Unreadable(error) => return Err(error),
        marker => marker,
    };
    let was_closed = if_found(disk.size(&flag))?.is_none();
    if !context.read_only {
        context.reserve.draw(Need::Progress, || {
            if let Marker::Vacant | Marker::Missing = marker {
                write_marker(disk, dir)?;
            }
            disk.create_dir(&dir.join(TOPICS_DIR))?;
            if was_closed { disk.create(&flag).map(drop) } else { Ok(()) }
        })?;
        // A killed owner may have left names that are not durable yet.
        disk.sync_dir(dir)?;
        disk.sync_dir(&dir.join(TOPICS_DIR))?;
    }
    let was_created = matches!(marker, Marker::Vacant);
    let marker_damage = match marker {
        Marker::Vacant | Marker::Intact => None,
        Marker::Damaged(damage) | Marker::Unreadable(damage) => Some(damage),
        Marker::Missing => Some(Error::damaged(&dir.join(MARKER_FILE), "it is missing")),
    };
    Ok(Beginning { was_created, was_closed, marker_damage })
}

/// Records that the owner has synced everything, and will write no more.
pub(super) fn end(disk: &dyn Disk, dir: &Path) -> Result<()> {
    disk.remove(&dir.join(OPEN_FLAG_FILE))?;
    disk.sync_dir(dir)
}

pub(super) fn write_marker(disk: &dyn Disk, dir: &Path) -> Result<()> {
    disk.replace_file(&dir.join(MARKER_FILE), &MAGIC.encode(&[]))
}

/// It is an error if something other than a store is here, or one of a newer format.
pub(super) fn read_marker(disk: &dyn Disk, dir: &Path) -> Result<Marker> {
    let not_a_store = || Error::NotAStore { path: dir.to_owned() };
    let entries = match if_found(disk.list(dir)) {
        Err(error) if error.is_io(ErrorKind::NotADirectory) => return Err(not_a_store()),
        entries => entries?.unwrap_or_default(),
    };
    if entries.iter().all(|entry| HARMLESS_ENTRIES.contains(&entry.as_str())) {
        return Ok(Marker::Vacant);
    }
    let path = dir.join(MARKER_FILE);
    let has = |name: &str| entries.iter().any(|entry| entry == name);
    match if_found(disk.read_file(&path).and_then(|bytes| MAGIC.decode(&bytes, &path))) {
        Ok(Some(_)) => Ok(Marker::Intact),
        Ok(None) if has(LOCK_FILE) && has(TOPICS_DIR) => Ok(Marker::Missing),
        Ok(None) => Err(not_a_store()),
        Err(damage @ Error::Damaged { .. }) => Ok(Marker::Damaged(damage)),
        Err(error) if error.is_failure_to_read() => Ok(Marker::Unreadable(error)),
        Err(error) => Err(error),
    }
}

fn lock(disk: &dyn Disk, file: &Path, dir: &Path, patience: Duration) -> Result<Ownership> {
    let started = Instant::now();
    loop {
        match disk.lock(file)? {
            Lock::Acquired(ownership) => return Ok(ownership),
            Lock::Busy { pid } if started.elapsed() >= patience => {
                return Err(Error::Locked { path: dir.to_owned(), pid });
            }
            // File locks have no wait that can time out.
            Lock::Busy { .. } => thread::sleep(LOCK_RETRY_INTERVAL),
        }
    }
}
