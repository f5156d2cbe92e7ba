//! An open file holds a descriptor only while it is among the most recently opened.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::{fs, io};

use memmap2::MmapOptions;
use parking_lot::Mutex;

use super::mapping::{MappedWriter, Mapping, Region, shares_blocks};
use super::platform::Rewrites;
use super::truncation_guard::TruncationGuard;
use super::writeback::Watch;
use super::{Access, File, Map, MapShare, MapWriter, OsDisk, platform};
use crate::types::{Error, MAP, READ, Result, Timestamp};

const FILL_BYTES: usize = 256 << 10;
const ALLOCATION_STEP_BYTES: usize = 64 << 10;

pub(super) struct OsFile {
    state: Mutex<State>,
    disk: OsDisk,
    /// The bytes before this position are known to have blocks.
    allocated: AtomicUsize,
    /// This is true if the file's file system lets a copy share its blocks.
    can_be_cloned: AtomicBool,
}

struct State {
    path: PathBuf,
    descriptor: Weak<fs::File>,
    /// A reader keeps its descriptor here, since it cannot count on reopening: the store's owner
    /// may rename or remove the file. A file outside the store keeps its descriptor too, since the
    /// store checks only its own file system for failed writes. [`File::sync_or_defer`] covers the
    /// time after it is dropped.
    pinned: Option<Arc<fs::File>>,
    watch: Watch,
    /// Each mapping keeps its `OsFile`, so this guard lasts for as long as there can be a view.
    truncation_guard: Option<TruncationGuard>,
}

impl OsFile {
    pub fn new(disk: &OsDisk, path: &Path, file: fs::File, access: Access) -> Self {
        let file = Arc::new(file);
        let descriptor = Arc::downgrade(&file);
        let pinned = if access == Access::Write && disk.owned_dir_of(path).is_some() {
            disk.descriptors.keep(file);
            None
        } else {
            Some(file)
        };
        let (path, watch) = (path.into(), Watch::default());
        let state = Mutex::new(State { path, descriptor, pinned, watch, truncation_guard: None });
        Self { state, disk: disk.clone(), allocated: 0.into(), can_be_cloned: false.into() }
    }

    /// Every sync of the file goes through this method. `sync` uses the descriptor or a mapping of
    /// `opening`.
    pub fn sync_through(&self, opening: u64, sync: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let extra = self.state.lock().watch.take_extra_checks(opening);
        if self.disk.skips_syncs {
            return Ok(());
        }
        let check = || {
            sync()?;
            // A sync of any range reports the failures of the whole file.
            extra.mapping.map_or(Ok(()), |earlier| earlier.raw.flush_range(0, 1))?;
            match (extra.unwatched, self.disk.owned_dir()) {
                (Some(epoch), Some(dir)) => dir.check_writes(epoch),
                _ => Ok(()),
            }
        };
        check().map_err(|cause| self.sync_failed(cause))
    }

    fn sync_failed(&self, cause: io::Error) -> Error {
        let identity = self.identity();
        let mut state = self.state.lock();
        if state.watch.is_mapped() && state.truncation_guard.is_none() {
            state.truncation_guard = identity.ok().map(TruncationGuard::new);
        }
        Error::sync_failed(&state.path, cause)
    }

    fn descriptor(&self) -> Result<Arc<fs::File>> {
        let mut state = self.state.lock();
        if let Some(file) = state.descriptor.upgrade() {
            return Ok(file);
        }
        let file = Arc::new(self.disk.open_descriptor(&state.path, Access::Write)?);
        state.descriptor = Arc::downgrade(&file);
        state.watch.note_reopened();
        self.disk.descriptors.keep(file.clone());
        Ok(file)
    }

    /// The kernel would answer a file that passes the process's limit with a signal.
    fn check_size(&self, size: usize) -> Result<()> {
        if size > self.disk.max_file_bytes {
            return Err(Error::io("grow", &self.path(), io::ErrorKind::FileTooLarge.into()));
        }
        Ok(())
    }

    /// Grows the file to `size` with no holes, or returns false if the file system cannot.
    ///
    /// XFS refuses a range larger than its free space, even one whose blocks the file has already.
    /// So what the file holds is gone over once, and in small steps.
    fn allocate(&self, size: usize) -> Result<bool> {
        self.check_size(size)?;
        let held = self.size()?.min(size);
        let steps = (self.allocated.load(Relaxed)..held)
            .step_by(ALLOCATION_STEP_BYTES)
            .map(|start| start..held.min(start + ALLOCATION_STEP_BYTES));
        for range in steps.chain((held < size).then_some(held..size)) {
            if !self.call("grow", |file| platform::allocate(file, range))? {
                return Ok(false);
            }
        }
        self.allocated.fetch_max(size, Relaxed);
        Ok(true)
    }

    fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&fs::File) -> io::Result<T>,
    ) -> Result<T> {
        call(&*self.descriptor()?).map_err(|cause| Error::io(action, &self.path(), cause))
    }
}

impl File for OsFile {
    fn path(&self) -> PathBuf {
        self.state.lock().path.clone()
    }

    fn rename(&self, to: &Path) -> Result<()> {
        let mut state = self.state.lock();
        self.disk.rename(&state.path, to)?;
        state.path = to.into();
        Ok(())
    }

    fn identity(&self) -> Result<u64> {
        let metadata = self.call("examine", fs::File::metadata)?;
        let created = metadata.created().map_or(0, |time| Timestamp::from(time).0);
        Ok((created ^ platform::inode(&metadata)).max(1))
    }

    fn size(&self) -> Result<usize> {
        self.call("measure", |file| {
            usize::try_from(file.metadata()?.len()).map_err(io::Error::other)
        })
    }

    fn reserve(&self, size: usize) -> Result<bool> {
        self.check_size(size)?;
        let rewrites = self.call("grow", platform::rewrites)?;
        if rewrites == Rewrites::ByCopy || !self.allocate(size)? {
            return self.call("grow", |file| file.set_len(size as u64)).map(|()| false);
        }
        let can_be_cloned = rewrites == Rewrites::InPlaceUnlessShared;
        self.can_be_cloned.store(can_be_cloned, Relaxed);
        Ok(!can_be_cloned || matches!(shares_blocks(&*self.descriptor()?), Ok(false)))
    }

    fn has_been_cloned(&self) -> bool {
        // If no descriptor is available, a system call would fail where a store can still succeed.
        self.can_be_cloned.load(Relaxed)
            && self.descriptor().is_ok_and(|file| shares_blocks(&file).unwrap_or(true))
    }

    fn occupy(&self, size: usize) -> Result<()> {
        if self.allocate(size)? {
            return Ok(());
        }
        // The filling is random, since a file system that compresses finds no room for zeros.
        let mut filling = vec![0; FILL_BYTES];
        fastrand::fill(&mut filling);
        (self.size()?..size).step_by(FILL_BYTES).try_for_each(|position| {
            self.write(position, &filling[..FILL_BYTES.min(size - position)])
        })
    }

    fn truncate(&self, size: usize) -> Result<()> {
        if TruncationGuard::protects(|| self.identity().ok()) {
            let cause = io::Error::other("records in it may be in use since a sync failed");
            return Err(Error::io("truncate", &self.path(), cause));
        }
        self.allocated.fetch_min(size, Relaxed);
        self.call("truncate", |file| file.set_len(size as u64))
    }

    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>> {
        self.call(READ, |file| {
            let mut bytes = vec![0; len];
            let mut filled = 0;
            while filled < len {
                match platform::read_at(file, &mut bytes[filled..], (position + filled) as u64) {
                    Ok(0) => break,
                    Ok(read) => filled += read,
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    Err(cause) => return Err(cause),
                }
            }
            bytes.truncate(filled);
            Ok(bytes)
        })
    }

    fn write(&self, position: usize, bytes: &[u8]) -> Result<()> {
        self.check_size(position.saturating_add(bytes.len()))?;
        self.call("write", |file| {
            let written = platform::write_all_at(file, bytes, position as u64);
            let watch = &mut self.state.lock().watch;
            // A mapping reports every failure, so the usual write need not be remembered.
            if !watch.is_mapped() {
                watch.note_written(self.disk.owned_dir().map_or(0, |dir| dir.epoch()));
            }
            written
        })
    }

    fn sync(&self) -> Result<()> {
        let file = self.descriptor()?;
        let opening = self.state.lock().watch.opening();
        self.sync_through(opening, || file.sync_data())
    }

    fn sync_or_defer(&self) -> Result<()> {
        if platform::reports_failed_writes(&*self.descriptor()?) { Ok(()) } else { self.sync() }
    }

    fn keep_descriptor(&self) -> Result<()> {
        let file = self.descriptor()?;
        self.disk.descriptors.forget(&*file);
        self.state.lock().pinned = Some(file);
        Ok(())
    }

    fn forget_writes(&self) {
        self.state.lock().watch.forget_writes();
    }

    fn map(self: Arc<Self>, share: MapShare) -> Result<Arc<dyn Map>> {
        let raw =
            self.call(MAP, |file| MmapOptions::new().len(share.bytes).map_raw_read_only(file))?;
        let mut state = self.state.lock();
        // The mapping keeps the file open without a descriptor.
        state.pinned = None;
        let region = Region::new(raw, state.watch.opening(), share);
        Ok(Arc::new(Mapping::published(region, self.clone())))
    }

    fn map_for_writing(self: Arc<Self>, share: MapShare) -> Result<Box<dyn MapWriter>> {
        self.call(MAP, |file| {
            let raw = MmapOptions::new().len(share.bytes).map_raw(file)?;
            let watch = &mut self.state.lock().watch;
            let region = Region::new(raw, watch.opening(), share);
            watch.note_mapped(region.clone());
            Ok(Box::new(MappedWriter::new(region, self.clone())) as Box<dyn MapWriter>)
        })
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        if let (None, Some(file)) = (&state.pinned, state.descriptor.upgrade()) {
            self.disk.descriptors.forget(&*file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::MapBudget;

    #[test]
    fn a_file_whose_sync_failed_is_not_cut_short_while_it_can_be_viewed() {
        const LEN: usize = 256 << 10;
        let (named, disk) = (tempfile::NamedTempFile::new().unwrap(), OsDisk::new(false));
        let open = || {
            let file = disk.open_descriptor(named.path(), Access::Write).unwrap();
            Arc::new(OsFile::new(&disk, named.path(), file, Access::Write))
        };
        let (file, share) = (open(), MapBudget::new(LEN).take(LEN).unwrap());
        file.write(0, &[7; LEN]).unwrap();
        let mut writer = file.clone().map_for_writing(share).unwrap();
        writer.publish(LEN);
        let view = writer.shared().view(0..LEN).unwrap();
        file.sync_failed(io::ErrorKind::Other.into());
        drop((file, writer));

        assert!(open().truncate(0).is_err());
        assert_eq!(view.last(), Some(&7));
        drop(view);
        open().truncate(0).unwrap();
    }
}
