//! An overlay shows a disk as it would be after some writes, and makes none of them.
//!
//! A reader that may not write replays the journal onto one. Only bytes that differ from the
//! file's are kept, which beside a live owner is next to none. Once an owner has made the same
//! changes, the overlay forgets them, so that it hides nothing that the owner does afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};

use super::{Access, Disk, File, Lock, Map, MapShare, MapWriter, WriteCheck, parent};
use crate::types::{Error, MAP, Result, if_found};

pub(crate) struct Overlay {
    disk: Arc<dyn Disk>,
    changes: Arc<Changes>,
}

/// Says whether the disk may still lack the changes.
type IsNeeded = Box<dyn Fn() -> bool + Send + Sync>;

struct Changes {
    files: RwLock<BTreeMap<PathBuf, ChangedFile>>,
    /// Once this is set, writes go to the disk, as those of a backup to its copy must.
    is_complete: AtomicBool,
    is_needed: IsNeeded,
}

impl Changes {
    /// Forgets all changes if they are no longer needed. It asks only if `path` has any in it.
    fn expire(&self, path: &Path) {
        let has_any = || {
            let files = self.files.read();
            files.range(path.to_owned()..).next().is_some_and(|(first, _)| first.starts_with(path))
        };
        if self.is_complete.load(Ordering::Relaxed) && has_any() && !(self.is_needed)() {
            self.files.write().clear();
        }
    }
}

#[derive(Default)]
struct ChangedFile {
    origin: Origin,
    /// These bytes stand in for the file's, by position. None overlap.
    patches: BTreeMap<usize, Vec<u8>>,
    truncated_to: Option<usize>,
}

#[derive(Default, Clone, PartialEq, Eq)]
enum Origin {
    #[default]
    InPlace,
    Created,
    /// The disk has the file under this path, unless its owner has renamed it too by now.
    Renamed(PathBuf),
}

impl Overlay {
    /// Returns `disk` as `change` leaves it. That may create, write, truncate and rename files.
    pub fn after(
        disk: &Arc<dyn Disk>,
        is_needed: IsNeeded,
        change: impl FnOnce(&Arc<dyn Disk>) -> Result<()>,
    ) -> Result<Arc<dyn Disk>> {
        let (files, is_complete) = Default::default();
        let changes = Arc::new(Changes { files, is_complete, is_needed });
        let overlay: Arc<dyn Disk> =
            Arc::new(Self { disk: disk.clone(), changes: changes.clone() });
        change(&overlay)?;
        changes.is_complete.store(true, Ordering::Relaxed);
        Ok(overlay)
    }

    fn is_complete(&self) -> bool {
        self.changes.is_complete.load(Ordering::Relaxed)
    }

    fn origin(&self, path: &Path) -> Option<Origin> {
        self.changes.expire(path);
        self.changes.files.read().get(path).map(|file| file.origin.clone())
    }

    fn open_changed(&self, path: &Path, origin: Origin) -> Result<Arc<dyn File>> {
        let open = |path: &Path| self.disk.open(path, Access::Read);
        let file = match (if_found(open(path))?, origin) {
            (Some(file), _) => Some(file),
            (None, Origin::Created) => None,
            (None, Origin::Renamed(old)) => {
                Some(if_found(open(&old))?.map_or_else(|| open(path), Ok)?)
            }
            (None, Origin::InPlace) => Some(open(path)?),
        };
        let (path, changes) = (Mutex::new(path.to_owned()), self.changes.clone());
        Ok(Arc::new(OverlaidFile { file, path, changes }))
    }
}

impl Disk for Overlay {
    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.changes.expire(dir);
        let mut names = BTreeSet::from_iter(self.disk.list(dir)?);
        let files = self.changes.files.read();
        let below = files.range(dir.to_owned()..).take_while(|(path, _)| path.starts_with(dir));
        for (path, file) in below.filter(|(path, _)| parent(path) == dir) {
            let is_listed = match &file.origin {
                Origin::InPlace => false,
                Origin::Created => true,
                Origin::Renamed(old) => names.remove(&name(old)),
            };
            names.extend(is_listed.then(|| name(path)));
        }
        Ok(Vec::from_iter(names))
    }

    fn size(&self, path: &Path) -> Result<Option<u64>> {
        match self.origin(path) {
            Some(origin) => Ok(Some(self.open_changed(path, origin)?.size()? as u64)),
            None => self.disk.size(path),
        }
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        if self.is_complete() {
            return self.disk.create(path);
        }
        let created = ChangedFile { origin: Origin::Created, ..ChangedFile::default() };
        self.changes.files.write().insert(path.to_owned(), created);
        self.open_changed(path, Origin::Created)
    }

    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        match self.origin(path) {
            None if self.is_complete() => self.disk.open(path, access),
            origin => self.open_changed(path, origin.unwrap_or_default()),
        }
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        if self.is_complete() { self.disk.sync_dir(dir) } else { Ok(()) }
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        self.disk.create_dir(path)
    }

    fn available(&self, dir: &Path) -> Result<u64> {
        self.disk.available(dir)
    }

    fn settle(&self, dir: &Path) -> Result<()> {
        self.disk.settle(dir)
    }

    fn counts_files(&self, dir: &Path) -> bool {
        self.disk.counts_files(dir)
    }

    fn network_file_system(&self, dir: &Path) -> Option<String> {
        self.disk.network_file_system(dir)
    }

    fn lend(&self, dir: &Path, work: &mut dyn FnMut(&Path)) -> Result<()> {
        self.disk.lend(dir, work)
    }

    fn watch_writes(&self, dir: &Path) -> Result<WriteCheck> {
        self.disk.watch_writes(dir)
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename_dir(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.disk.remove(path)
    }

    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        self.disk.canonical(path)
    }

    fn lock(&self, path: &Path) -> Result<Lock> {
        self.disk.lock(path)
    }
}

struct OverlaidFile {
    /// There is none if only the overlay has the file.
    file: Option<Arc<dyn File>>,
    path: Mutex<PathBuf>,
    changes: Arc<Changes>,
}

impl OverlaidFile {
    fn patched_size(&self) -> usize {
        let files = self.changes.files.read();
        let last = files.get(&self.path()).and_then(|file| file.patches.last_key_value());
        last.map_or(0, |(start, bytes)| start + bytes.len())
    }
}

impl File for OverlaidFile {
    fn path(&self) -> PathBuf {
        self.path.lock().clone()
    }

    fn rename(&self, to: &Path) -> Result<()> {
        let old = mem::replace(&mut *self.path.lock(), to.to_owned());
        let mut files = self.changes.files.write();
        let changed = files.remove(&old).unwrap_or_default();
        files.insert(to.to_owned(), ChangedFile { origin: Origin::Renamed(old), ..changed });
        Ok(())
    }

    fn identity(&self) -> Result<u64> {
        self.file.as_ref().map_or(Ok(u64::MAX), |file| file.identity())
    }

    fn size(&self) -> Result<usize> {
        let size = self.file.as_ref().map_or(Ok(0), |file| file.size())?.max(self.patched_size());
        let limit = self.changes.files.read().get(&self.path()).and_then(|file| file.truncated_to);
        Ok(limit.map_or(size, |limit| size.min(limit)))
    }

    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>> {
        self.changes.expire(&self.path());
        let mut bytes = self.file.as_ref().map_or(Ok(Vec::new()), |it| it.read(position, len))?;
        bytes.resize(self.patched_size().saturating_sub(position).clamp(bytes.len(), len), 0);
        let (files, end) = (self.changes.files.read(), position + bytes.len());
        let patches =
            files.get(&self.path()).into_iter().flat_map(|it| it.patches.range(..end).rev());
        for (&start, patch) in patches.take_while(|(start, patch)| *start + patch.len() > position)
        {
            let (from, to) = (start.max(position), end.min(start + patch.len()));
            bytes[from - position..to - position].copy_from_slice(&patch[from - start..to - start]);
        }
        Ok(bytes)
    }

    fn write(&self, position: usize, bytes: &[u8]) -> Result<()> {
        if self.read(position, bytes.len())? != bytes {
            let mut files = self.changes.files.write();
            files.entry(self.path()).or_default().patches.insert(position, bytes.to_vec());
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn sync_or_defer(&self) -> Result<()> {
        Ok(())
    }

    fn keep_descriptor(&self) -> Result<()> {
        Ok(())
    }

    fn forget_writes(&self) {}

    fn has_been_cloned(&self) -> bool {
        false
    }

    fn reserve(&self, _: usize) -> Result<bool> {
        Err(Error::ReadOnly)
    }

    fn occupy(&self, _: usize) -> Result<()> {
        Err(Error::ReadOnly)
    }

    fn truncate(&self, size: usize) -> Result<()> {
        self.changes.files.write().entry(self.path()).or_default().truncated_to = Some(size);
        Ok(())
    }

    fn map(self: Arc<Self>, _: MapShare) -> Result<Arc<dyn Map>> {
        Err(Error::io(MAP, &self.path(), ErrorKind::Unsupported.into()))
    }

    fn map_for_writing(self: Arc<Self>, _: MapShare) -> Result<Box<dyn MapWriter>> {
        Err(Error::ReadOnly)
    }
}
