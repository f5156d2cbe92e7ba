//! The store's directory: telling that it is one, creating it, and owning it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::options::{Meter, StoreOptions};
use crate::format::{
    Format, LOCK_FILE, MARKER_FILE, Marker, TopicDir, names_in, read_marker, remove_staging,
};
use crate::fs::{Disk, Lock, OsDisk, TOPICS_DIR};
use crate::journal::{JournalContents, JournalReader};
use crate::space::{Priority, Reserve};
use crate::types::{Error, Recovery, Result, if_found};

/// This file is there from when an owner opens the store until it has closed it.
pub(crate) const OPEN_FLAG: &str = "ferrylog-open";

/// The store's lock is held for as long as the store is owned.
pub(crate) type Ownership = Box<dyn Send + Sync>;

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
        if let (Marker::Vacant, _) = read_marker(&*disk, dir)? {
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

    pub fn read_journal(&self, format: Format) -> Result<JournalContents> {
        JournalReader::new(&self.disk, &self.path, format).read()
    }

    /// Returns the same store as another disk shows it.
    pub(super) fn on(&self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self.clone() }
    }

    /// Reports how the directory was left, with no queues yet. An owner, who gives its `reserve`,
    /// also marks the store as open. A new store starts in format 1, and is upgraded like any other.
    pub(super) fn begin(&self, reserve: Option<&Reserve>) -> Result<(Recovery, Format)> {
        let (disk, dir, flag) = (&*self.disk, &self.path, self.path.join(OPEN_FLAG));
        // It is read again, since another process may have created the store before it was locked.
        let (marker, format) = read_marker(disk, dir)?;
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
                    format.write_marker(disk, dir)?;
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
        Ok((Recovery { was_created, was_closed, queues: Vec::new(), damage }, format))
    }

    /// Records that the owner has synced everything, and will write no more.
    pub(super) fn end(&self) -> Result<()> {
        self.disk.remove(&self.path.join(OPEN_FLAG))?;
        self.disk.sync_dir(&self.path)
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
