//! The real disk with a hook before each system call, for tests to count, hold up or fail them.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Access, Disk, File, Lock, Map, MapShare, MapWriter, OsDisk};
use crate::{Error, Result, Store, StoreOptions};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Create,
    Reserve,
    Map,
    Write,
    Sync,
    SyncDir,
    Rename,
    Truncate,
    Other,
}

/// A hook fails with this to say that the file could not be reopened for the call.
pub const NO_DESCRIPTOR: io::ErrorKind = io::ErrorKind::ResourceBusy;

type Hook = Arc<dyn Fn(Call) -> io::Result<()> + Send + Sync>;

#[derive(Default)]
pub struct Spy {
    calls: Mutex<Vec<Call>>,
    hook: Mutex<Option<Hook>>,
    /// Behave as a file system that cannot take mapped stores.
    copy_on_write: bool,
}

impl Spy {
    pub fn copy_on_write() -> Self {
        Self { copy_on_write: true, ..Self::default() }
    }

    /// Opens a store whose flusher never runs, so that every call is the test's own.
    pub fn open(self, dir: &Path) -> (Store, Arc<Self>) {
        let spy = Arc::new(self);
        (spy.try_open(dir).unwrap(), spy)
    }

    pub fn try_open(self: &Arc<Self>, dir: &Path) -> Result<Store> {
        let options = StoreOptions::new()
            .simulated(Arc::new(Spied(OsDisk::default(), self.clone())), fastrand::u64(..));
        options.open(dir)
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock())
    }

    pub fn on_call(&self, hook: impl Fn(Call) -> io::Result<()> + Send + Sync + 'static) {
        *self.hook.lock() = Some(Arc::new(hook));
    }

    /// Fails one call of this kind, after letting `skip` of them through.
    pub fn fail_once(&self, call: Call, skip: usize, kind: io::ErrorKind) {
        let seen = Mutex::new(0..);
        self.on_call(move |made| {
            if made == call && seen.lock().next() == Some(skip) { Err(kind.into()) } else { Ok(()) }
        });
    }

    fn see(&self, call: Call) -> Result<()> {
        self.calls.lock().push(call);
        let hook = self.hook.lock().clone();
        hook.map_or(Ok(()), |hook| hook(call)).map_err(|cause| match call {
            _ if cause.kind() == NO_DESCRIPTOR => Error::io("open", Path::new("spied"), cause),
            Call::Sync => Error::sync_failed(Path::new("spied"), cause),
            _ => Error::io("use", Path::new("spied"), cause),
        })
    }
}

struct Spied<T>(T, Arc<Spy>);

impl<T> Spied<T> {
    fn after(&self, call: Call) -> Result<&T> {
        self.1.see(call).map(|()| &self.0)
    }

    fn wrap<U>(&self, inner: U) -> Spied<U> {
        Spied(inner, self.1.clone())
    }
}

impl Disk for Spied<OsDisk> {
    fn create_dir(&self, path: &Path) -> Result<()> {
        self.after(Call::Create)?.create_dir(path)
    }
    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.after(Call::Other)?.list(dir)
    }
    fn size(&self, path: &Path) -> Result<Option<u64>> {
        self.after(Call::Other)?.size(path)
    }
    fn available(&self, path: &Path) -> Result<u64> {
        self.after(Call::Other)?.available(path)
    }
    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        self.after(Call::Rename)?.rename_dir(from, to)
    }
    fn remove(&self, path: &Path) -> Result<()> {
        self.after(Call::Other)?.remove(path)
    }
    fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.after(Call::SyncDir)?.sync_dir(dir)
    }
    fn canonical(&self, path: &Path) -> Result<PathBuf> {
        self.0.canonical(path)
    }
    fn lock(&self, path: &Path) -> Result<Lock> {
        self.0.lock(path)
    }
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        Ok(Arc::new(self.wrap(self.after(Call::Create)?.create(path)?)))
    }
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        Ok(Arc::new(self.wrap(self.after(Call::Other)?.open(path, access)?)))
    }
}

impl File for Spied<Arc<dyn File>> {
    fn path(&self) -> PathBuf {
        self.0.path()
    }
    fn rename(&self, to: &Path) -> Result<()> {
        self.after(Call::Rename)?.rename(to)
    }
    fn identity(&self) -> Result<u64> {
        self.after(Call::Other)?.identity()
    }
    fn size(&self) -> Result<usize> {
        self.after(Call::Other)?.size()
    }
    fn reserve(&self, size: usize) -> Result<bool> {
        // The answer is the test's, so that it means the same on any file system.
        self.after(Call::Reserve)?.reserve(size).map(|_| !self.1.copy_on_write)
    }
    fn occupy(&self, size: usize) -> Result<()> {
        self.after(Call::Reserve)?.occupy(size)
    }
    fn truncate(&self, size: usize) -> Result<()> {
        self.after(Call::Truncate)?.truncate(size)
    }
    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>> {
        self.after(Call::Other)?.read(position, len)
    }
    fn write(&self, position: usize, bytes: &[u8]) -> Result<()> {
        self.after(Call::Write)?.write(position, bytes)
    }
    fn sync(&self) -> Result<()> {
        self.after(Call::Sync)?.sync()
    }
    fn map(self: Arc<Self>, len: MapShare) -> Result<Arc<dyn Map>> {
        Ok(Arc::new(self.wrap(self.after(Call::Map)?.clone().map(len)?)))
    }
    fn map_for_writing(self: Arc<Self>, len: MapShare) -> Result<Box<dyn MapWriter>> {
        Ok(Box::new(self.wrap(self.after(Call::Map)?.clone().map_for_writing(len)?)))
    }
}

impl Map for Spied<Arc<dyn Map>> {
    fn view(self: Arc<Self>, range: Range<usize>) -> Result<Bytes> {
        self.0.clone().view(range)
    }
    fn load(&self, range: Range<usize>) -> Result<()> {
        self.after(Call::Other)?.load(range)
    }
    fn prefault(&self, range: Range<usize>) {
        self.1.calls.lock().push(Call::Other);
        self.0.prefault(range);
    }
    fn sync(&self, len: usize) -> Result<()> {
        self.after(Call::Sync)?.sync(len)
    }
}

impl MapWriter for Spied<Box<dyn MapWriter>> {
    fn shared(&self) -> Arc<dyn Map> {
        Arc::new(self.wrap(self.0.shared()))
    }
    fn store(&mut self, position: usize, bytes: &[u8]) -> Result<()> {
        assert!(!self.1.copy_on_write);
        self.0.store(position, bytes)
    }
    fn store_word(&mut self, position: usize, word: u64) -> Result<()> {
        assert!(!self.1.copy_on_write);
        self.0.store_word(position, word)
    }
    fn word(&self, position: usize) -> Result<u64> {
        self.0.word(position)
    }
    fn publish(&mut self, end: usize) {
        self.0.publish(end);
    }
}
