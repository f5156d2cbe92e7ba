//! An overlay shows a disk as it would be after some writes, and makes none of them.
//!
//! A reader that may not write replays the journal onto one. Only bytes that differ from the
//! file's are kept, which beside a live owner is next to none. Once an owner has made the same
//! changes, the overlay forgets them, so that it hides nothing that the owner does afterwards.
//! A file that only the overlay has keeps its bytes while it is open, as one that is removed does.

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
    files: RwLock<BTreeMap<PathBuf, Arc<ChangedFile>>>,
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

    fn of(&self, path: &Path) -> Option<Arc<ChangedFile>> {
        self.expire(path);
        self.files.read().get(path).cloned()
    }

    fn edit(&self, path: PathBuf, edit: impl FnOnce(&mut ChangedFile)) {
        edit(Arc::make_mut(self.files.write().entry(path).or_default()));
    }
}

#[derive(Default, Clone)]
struct ChangedFile {
    origin: Origin,
    /// These bytes stand in for the file's, by position. None overlap.
    patches: BTreeMap<usize, Vec<u8>>,
    truncated_to: Option<usize>,
}

impl ChangedFile {
    fn patched_size(&self) -> usize {
        self.patches.last_key_value().map_or(0, |(start, bytes)| start + bytes.len())
    }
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

    fn open_changed(&self, path: &Path, changed: Arc<ChangedFile>) -> Result<Arc<dyn File>> {
        let open = |path: &Path| self.disk.open(path, Access::Read);
        let file = match (if_found(open(path))?, &changed.origin) {
            (Some(file), _) => Some(file),
            (None, Origin::Created) => None,
            (None, Origin::Renamed(old)) => {
                Some(if_found(open(old))?.map_or_else(|| open(path), Ok)?)
            }
            (None, Origin::InPlace) => Some(open(path)?),
        };
        let (path, changes) = (Mutex::new(path.to_owned()), self.changes.clone());
        let kept = (file.is_none() && self.is_complete()).then_some(changed);
        Ok(Arc::new(OverlaidFile { file, kept, path, changes }))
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
        match self.changes.of(path) {
            Some(changed) => Ok(Some(self.open_changed(path, changed)?.size()? as u64)),
            None => self.disk.size(path),
        }
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        if self.is_complete() {
            return self.disk.create(path);
        }
        let created = Arc::new(ChangedFile { origin: Origin::Created, ..ChangedFile::default() });
        self.changes.files.write().insert(path.to_owned(), created.clone());
        self.open_changed(path, created)
    }

    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        match self.changes.of(path) {
            None if self.is_complete() => self.disk.open(path, access),
            changed => self.open_changed(path, changed.unwrap_or_default()),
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
    /// It has these bytes then, even once the overlay has forgotten them.
    kept: Option<Arc<ChangedFile>>,
    path: Mutex<PathBuf>,
    changes: Arc<Changes>,
}

impl OverlaidFile {
    /// Call this before reading the file, which has all the changes by the time that they are gone.
    fn changed(&self) -> Arc<ChangedFile> {
        self.kept.clone().or_else(|| self.changes.of(&self.path())).unwrap_or_default()
    }
}

impl File for OverlaidFile {
    fn path(&self) -> PathBuf {
        self.path.lock().clone()
    }

    fn rename(&self, to: &Path) -> Result<()> {
        let old = mem::replace(&mut *self.path.lock(), to.to_owned());
        let mut files = self.changes.files.write();
        let mut changed = files.remove(&old).unwrap_or_default();
        Arc::make_mut(&mut changed).origin = Origin::Renamed(old);
        files.insert(to.to_owned(), changed);
        Ok(())
    }

    fn identity(&self) -> Result<u64> {
        self.file.as_ref().map_or(Ok(u64::MAX), |file| file.identity())
    }

    fn size(&self) -> Result<usize> {
        let changed = self.changed();
        let size = self.file.as_ref().map_or(Ok(0), |it| it.size())?.max(changed.patched_size());
        Ok(changed.truncated_to.map_or(size, |limit| size.min(limit)))
    }

    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>> {
        let changed = self.changed();
        let mut bytes = self.file.as_ref().map_or(Ok(Vec::new()), |it| it.read(position, len))?;
        bytes.resize(changed.patched_size().saturating_sub(position).clamp(bytes.len(), len), 0);
        let end = position + bytes.len();
        let patches = changed.patches.range(..end).rev();
        for (&start, patch) in patches.take_while(|(start, patch)| *start + patch.len() > position)
        {
            let (from, to) = (start.max(position), end.min(start + patch.len()));
            bytes[from - position..to - position].copy_from_slice(&patch[from - start..to - start]);
        }
        Ok(bytes)
    }

    fn write(&self, position: usize, bytes: &[u8]) -> Result<()> {
        if self.read(position, bytes.len())? != bytes {
            self.changes.edit(self.path(), |it| _ = it.patches.insert(position, bytes.to_vec()));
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
        self.changes.edit(self.path(), |it| it.truncated_to = Some(size));
        Ok(())
    }

    fn map(self: Arc<Self>, _: MapShare) -> Result<Arc<dyn Map>> {
        Err(Error::io(MAP, &self.path(), ErrorKind::Unsupported.into()))
    }

    fn map_for_writing(self: Arc<Self>, _: MapShare) -> Result<Box<dyn MapWriter>> {
        Err(Error::ReadOnly)
    }
}
