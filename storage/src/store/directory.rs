//! The store's directory: telling that it is one, creating it, and owning it.

use std::io::ErrorKind;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::block::Magic;
use crate::disk::{Disk, Lock};
use crate::{Error, Result, StoreOptions};

pub(super) const TOPICS_DIR: &str = "topics";
const MARKER_FILE: &str = "ferrylog-store";
const LOCK_FILE: &str = "ferrylog-lock";
const MAGIC: Magic = Magic(b"ferrysto");
/// What may be in a directory before it is a store: a creation cut short, or a fresh volume.
const HARMLESS_ENTRIES: [&str; 3] = [LOCK_FILE, "ferrylog-store.new", "lost+found"];
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Held for as long as the store is owned.
pub(super) type Ownership = Box<dyn Send + Sync>;

/// Checks the directory before touching it, and takes ownership unless `options` say read-only.
pub(super) fn enter(
    disk: &dyn Disk,
    dir: &Path,
    options: &StoreOptions,
) -> Result<Option<Ownership>> {
    if !holds_store(disk, dir)? {
        if options.read_only || !options.create {
            return Err(Error::StoreNotFound { path: dir.to_owned() });
        }
        create_dirs(disk, dir)?;
    }
    if options.read_only {
        return Ok(None);
    }
    let ownership = lock(disk, dir, options.wait_for_owner)?;
    // Again, since another process may have created the store before the lock was taken.
    if !holds_store(disk, dir)? {
        disk.sync_dir(parent(dir))?;
        disk.replace_file(dir, MARKER_FILE, &MAGIC.encode(&[]))?;
    }
    disk.create_dir(&dir.join(TOPICS_DIR))?;
    // A killed owner may have left names that are not durable yet.
    disk.sync_dir(dir)?;
    disk.sync_dir(&dir.join(TOPICS_DIR))?;
    Ok(Some(ownership))
}

/// False if a store could be created here, and an error if something else is here.
fn holds_store(disk: &dyn Disk, dir: &Path) -> Result<bool> {
    let not_a_store = || Error::NotAStore { path: dir.to_owned() };
    let entries = match disk.list(dir) {
        Err(error) if error.is_io(ErrorKind::NotFound) => return Ok(false),
        Err(error) if error.is_io(ErrorKind::NotADirectory) => return Err(not_a_store()),
        entries => entries?,
    };
    if entries.iter().all(|entry| HARMLESS_ENTRIES.contains(&entry.as_str())) {
        return Ok(false);
    }
    let marker = dir.join(MARKER_FILE);
    match disk.read_file(&marker) {
        Err(error) if error.is_io(ErrorKind::NotFound) => Err(not_a_store()),
        bytes => MAGIC.decode(&bytes?, &marker).map(|_| true),
    }
}

fn create_dirs(disk: &dyn Disk, dir: &Path) -> Result<()> {
    match disk.create_dir(dir) {
        Err(error) if error.is_io(ErrorKind::NotFound) && parent(dir) != dir => {
            create_dirs(disk, parent(dir))?;
            disk.sync_dir(parent(parent(dir)))?;
            disk.create_dir(dir)
        }
        created => created,
    }
}

fn parent(dir: &Path) -> &Path {
    dir.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn lock(disk: &dyn Disk, dir: &Path, patience: Duration) -> Result<Ownership> {
    let started = Instant::now();
    loop {
        match disk.lock(&dir.join(LOCK_FILE))? {
            Lock::Acquired(ownership) => return Ok(ownership),
            Lock::Busy { pid } if started.elapsed() >= patience => {
                return Err(Error::Locked { path: dir.to_owned(), pid });
            }
            // File locks have no wait that can time out.
            Lock::Busy { .. } => thread::sleep(LOCK_RETRY_INTERVAL),
        }
    }
}
