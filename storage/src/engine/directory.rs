//! The store's directory: telling that it is one, creating it, and owning it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::options::{Meter, StoreOptions};
use crate::format::{Magic, TopicDir, names_in, remove_staging};
use crate::fs::{Disk, Lock, OsDisk, TOPICS_DIR};
use crate::space::{Priority, Reserve};
use crate::types::{Error, Recovery, Result, if_found};

pub(crate) const MARKER_FILE: &str = "ferrylog-store";
/// This file is there from when an owner opens the store until it has closed it.
pub(crate) const OPEN_FLAG: &str = "ferrylog-open";
const LOCK_FILE: &str = "ferrylog-lock";
const MAGIC: Magic = Magic(b"ferrysto");
/// These may be in a directory before it is a store: a creation cut short, a fresh volume, or what
/// the Finder of macOS leaves.
const HARMLESS_ENTRIES: [&str; 4] = [LOCK_FILE, "ferrylog-store.tmp", "lost+found", ".DS_Store"];

/// The store's lock is held for as long as the store is owned.
pub(crate) type Ownership = Box<dyn Send + Sync>;

pub(crate) enum Marker {
    /// A store could be created here.
    Vacant,
    Intact,
    Damaged(Error),
    /// It may be intact, and of a newer format.
    Unreadable(Error),
    /// It is missing, and all else looks like a store.
    Missing,
}

#[derive(Clone)]
pub(crate) struct StoreDir {
    /// It is absolute, so that it holds if the program changes its working directory.
    pub path: PathBuf,
    pub disk: Arc<dyn Disk>,
    meter: Meter,
}

impl StoreDir {
    /// Checks the directory before touching it, and takes ownership unless `options` say read-only.
    pub fn enter(dir: &Path, options: &StoreOptions) -> Result<(Self, Option<Ownership>)> {
        if cfg!(windows) && options.min_free_bytes > 0 {
            let rule = "it is not supported on Windows".into();
            return Err(Error::InvalidSetting { setting: "least free space", rule });
        }
        let disk = match &options.simulation {
            Some(simulation) => simulation.disk.clone(),
            None => Arc::new(OsDisk::new(options.skip_syncs)),
        };
        if !(options.read_only || options.allow_network_fs)
            && let Some(file_system) = disk.network_file_system(dir)
        {
            return Err(Error::NetworkFileSystem { path: dir.to_owned(), file_system });
        }
        if let Marker::Vacant = read_marker(&*disk, dir)? {
            if options.read_only || !options.create {
                return Err(Error::StoreNotFound { path: dir.to_owned() });
            }
            disk.create_dirs(dir)?;
        }
        let path = disk.canonical(dir)?;
        let lock = || lock(&*disk, &path.join(LOCK_FILE), dir, options.wait_for_owner);
        let ownership = (!options.read_only).then(lock).transpose()?;
        Ok((Self { path, disk, meter: options.meter.clone() }, ownership))
    }

    pub fn topics(&self) -> PathBuf {
        self.path.join(TOPICS_DIR)
    }

    pub fn topic_names(&self) -> Result<Vec<String>> {
        names_in(&*self.disk, &self.topics())
    }

    pub fn topic(&self, name: &str) -> TopicDir {
        TopicDir::new(&self.topics(), name)
    }

    pub fn count_progress(&self, bytes: u64) {
        (self.meter)(bytes);
    }

    /// Reports how the directory was left, with no queues yet. An owner, who gives its `reserve`,
    /// also marks the store as open.
    pub(super) fn begin(&self, reserve: Option<&Reserve>) -> Result<Recovery> {
        let (disk, dir, flag) = (&*self.disk, &self.path, self.path.join(OPEN_FLAG));
        // It is read again, since another process may have created the store before it was locked.
        let marker = read_marker(disk, dir)?;
        let damage = match &marker {
            Marker::Unreadable(error) => return Err(error.clone()),
            Marker::Vacant | Marker::Intact => Vec::new(),
            Marker::Damaged(damage) => vec![damage.clone()],
            Marker::Missing => vec![Error::damaged(&dir.join(MARKER_FILE), "it is missing")],
        };
        let was_closed = if_found(disk.size(&flag))?.is_none();
        if let Some(reserve) = reserve {
            reserve.draw(Priority::Progress, || {
                if let Marker::Vacant | Marker::Missing = marker {
                    write_marker(disk, dir)?;
                }
                disk.create_dir(&self.topics())?;
                if was_closed { disk.create(&flag).map(drop) } else { Ok(()) }
            })?;
            // A killed owner may have left names that are not durable yet.
            disk.sync_dir(dir)?;
            disk.sync_dir(&self.topics())?;
            remove_staging(disk, &self.topics());
        }
        let was_created = matches!(marker, Marker::Vacant);
        Ok(Recovery { was_created, was_closed, queues: Vec::new(), damage })
    }

    /// Records that the owner has synced everything, and will write no more.
    pub(super) fn end(&self) -> Result<()> {
        self.disk.remove(&self.path.join(OPEN_FLAG))?;
        self.disk.sync_dir(&self.path)
    }
}

pub(crate) fn write_marker(disk: &dyn Disk, dir: &Path) -> Result<()> {
    disk.replace_file(&dir.join(MARKER_FILE), &MAGIC.encode(&[]))
}

/// Fails if something other than a store is here, or one of a newer format.
pub(crate) fn read_marker(disk: &dyn Disk, dir: &Path) -> Result<Marker> {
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
            Lock::Busy { .. } => thread::sleep(Duration::from_millis(10)),
        }
    }
}
