//! An open file that holds a descriptor only while it is among the most recently opened.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::{fs, io};

use memmap2::MmapOptions;
use parking_lot::Mutex;

use super::mapping::{Mapping, Writer};
use super::stranded::Stranded;
use super::{Access, File, Map, MapShare, MapWriter, platform};
use crate::clock::Timestamp;
use crate::error::{OPEN, READ};
use crate::recent::Recent;
use crate::{Error, Result};

const FILL_BYTES: usize = 256 << 10;
const ALLOCATION_STEP_BYTES: usize = 64 << 10;

pub(super) struct OsFile {
    state: Mutex<State>,
    descriptors: Arc<Recent<fs::File>>,
    /// The bytes before this are known to have blocks.
    allocated: AtomicUsize,
}

struct State {
    path: PathBuf,
    descriptor: Weak<fs::File>,
    /// A reader cannot count on reopening, as the store's owner may rename or remove the file.
    pinned: Option<Arc<fs::File>>,
    was_mapped: bool,
    /// Each mapping keeps its `OsFile`, so this lasts for as long as there can be a view.
    stranded: Option<Stranded>,
}

impl OsFile {
    pub fn open_descriptor(path: &Path, access: Access) -> Result<fs::File> {
        let file = fs::File::options().read(true).write(access == Access::Write).open(path);
        let file = file.map_err(|cause| Error::io(OPEN, path, cause))?;
        platform::disable_read_ahead(&file);
        Ok(file)
    }

    pub fn for_reading(path: &Path, file: fs::File, descriptors: &Arc<Recent<fs::File>>) -> Self {
        let file = Arc::new(file);
        let state = State {
            path: path.into(),
            descriptor: Arc::downgrade(&file),
            pinned: Some(file),
            was_mapped: false,
            stranded: None,
        };
        Self { state: Mutex::new(state), descriptors: descriptors.clone(), allocated: 0.into() }
    }

    pub fn for_writing(path: &Path, file: fs::File, descriptors: &Arc<Recent<fs::File>>) -> Self {
        let mut opened = Self::for_reading(path, file, descriptors);
        if let Some(file) = opened.state.get_mut().pinned.take() {
            descriptors.keep(file);
        }
        opened
    }

    /// Every failure to sync it, in whatever way, comes through here.
    pub fn sync_failed(&self, cause: io::Error) -> Error {
        let identity = self.identity();
        let mut state = self.state.lock();
        if state.was_mapped && state.stranded.is_none() {
            state.stranded = identity.ok().map(Stranded::new);
        }
        Error::sync_failed(&state.path, cause)
    }

    fn descriptor(&self) -> Result<Arc<fs::File>> {
        let mut state = self.state.lock();
        if let Some(file) = state.descriptor.upgrade() {
            return Ok(file);
        }
        let file = Arc::new(Self::open_descriptor(&state.path, Access::Write)?);
        state.descriptor = Arc::downgrade(&file);
        self.descriptors.keep(file.clone());
        Ok(file)
    }

    /// Grows the file to `size` with no holes, or returns false if the file system cannot.
    ///
    /// XFS refuses a range larger than its free space, even one whose blocks the file has already.
    /// So what the file holds is gone over once, and in small steps.
    fn allocate(&self, size: usize) -> Result<bool> {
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
        fs::rename(&state.path, to).map_err(|cause| Error::io("rename", &state.path, cause))?;
        state.path = to.into();
        Ok(())
    }

    fn identity(&self) -> Result<u64> {
        let metadata = self.call("examine", fs::File::metadata)?;
        let born = metadata.created().map_or(0, |time| Timestamp::from(time).0);
        Ok((born ^ platform::inode(&metadata)).max(1))
    }

    fn size(&self) -> Result<usize> {
        self.call("measure", |file| {
            usize::try_from(file.metadata()?.len()).map_err(io::Error::other)
        })
    }

    fn reserve(&self, size: usize) -> Result<bool> {
        if self.call("grow", platform::rewrites_in_place)? && self.allocate(size)? {
            return Ok(true);
        }
        self.call("grow", |file| file.set_len(size as u64)).map(|()| false)
    }

    fn occupy(&self, size: usize) -> Result<()> {
        if self.allocate(size)? {
            return Ok(());
        }
        // Random, since a file system that compresses finds no room for zeros.
        let mut filling = vec![0; FILL_BYTES];
        fastrand::fill(&mut filling);
        (self.size()?..size).step_by(FILL_BYTES).try_for_each(|position| {
            self.write(position, &filling[..FILL_BYTES.min(size - position)])
        })
    }

    fn truncate(&self, size: usize) -> Result<()> {
        if Stranded::includes(|| self.identity().ok()) {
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
        self.call("write", |file| platform::write_all_at(file, bytes, position as u64))
    }

    fn sync(&self) -> Result<()> {
        self.descriptor()?.sync_data().map_err(|cause| self.sync_failed(cause))
    }

    fn map(self: Arc<Self>, share: MapShare) -> Result<Arc<dyn Map>> {
        let raw =
            self.call("map", |file| MmapOptions::new().len(share.bytes).map_raw_read_only(file))?;
        // The mapping keeps the file open without a descriptor.
        self.state.lock().pinned = None;
        Ok(Arc::new(Mapping::published(raw, self, share)))
    }

    fn map_for_writing(self: Arc<Self>, share: MapShare) -> Result<Box<dyn MapWriter>> {
        let raw = self.call("map", |file| MmapOptions::new().len(share.bytes).map_raw(file))?;
        self.state.lock().was_mapped = true;
        Ok(Box::new(Writer::new(raw, self, share)))
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        if let (None, Some(file)) = (&state.pinned, state.descriptor.upgrade()) {
            self.descriptors.forget(&*file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::MapBudget;

    #[test]
    fn a_file_whose_sync_failed_is_not_cut_short_while_it_can_be_viewed() {
        const LEN: usize = 256 << 10;
        let (named, descriptors) =
            (tempfile::NamedTempFile::new().unwrap(), Arc::new(Recent::new(1)));
        let open = || {
            let file = OsFile::open_descriptor(named.path(), Access::Write).unwrap();
            Arc::new(OsFile::for_writing(named.path(), file, &descriptors))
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
