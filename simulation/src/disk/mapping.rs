//! [`Mapping`] and [`Writer`] implement the engine's calls on a mapping. An access that would raise
//! a signal is counted and fails.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use ferrylog_storage::Result;
use ferrylog_storage::seams::{File, Map, MapShare, MapWriter, READ, io_error};

use super::blocks::Rewrites;
use super::call::{Call, eio};
use super::machine::Machine;
use super::process::Pin;

const WORD_BYTES: usize = size_of::<u64>();

pub(super) struct Mapping {
    pin: Pin,
    /// This count is at most `share.bytes`, and is never lowered.
    published: AtomicUsize,
    file: Arc<dyn File>,
    share: MapShare,
}

impl Mapping {
    pub fn published(pin: Pin, file: Arc<dyn File>, share: MapShare) -> Self {
        Self { pin, published: AtomicUsize::new(share.bytes), file, share }
    }

    /// Returns the published part of `range`.
    fn clip(&self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.published.load(Ordering::Acquire));
        range.start.min(end)..end
    }

    /// Works on the mapped memory, which takes no system call.
    fn touch<T>(
        &self,
        action: &'static str,
        range: Range<usize>,
        work: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        let result = self.pin.process.machine().and_then(|mut machine| {
            if !range.is_empty() && range.end > machine.tree.file(self.pin.inode)?.size() {
                return Err(machine.signal("access beyond the end of the file"));
            }
            work(&mut machine)
        });
        result.map_err(|cause| io_error(action, &self.file.path(), cause))
    }
}

impl Map for Mapping {
    fn view(self: Arc<Self>, range: Range<usize>) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.copy(range, &mut bytes)?;
        Ok(Bytes::from_owner(View { bytes, _mapping: self }))
    }

    fn copy(&self, range: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let range = self.clip(range);
        self.touch(READ, range.clone(), |machine| {
            machine.bytes_read += range.len() as u64;
            out.extend(machine.tree.file(self.pin.inode)?.peek(range));
            Ok(())
        })
    }

    fn load(&self, range: Range<usize>) -> Result<()> {
        let range = self.clip(range);
        let loaded = self.pin.process.call(Call::Other, |machine| {
            let file = machine.tree.file(self.pin.inode)?;
            // This counts no signal, since the call exists to turn a signal into an error.
            if !range.is_empty() && range.end > file.size() {
                return Err(eio());
            }
            file.check_readable(range)
        });
        loaded.map_err(|cause| Call::Other.error(READ, &self.file.path(), cause))
    }

    fn prefault(&self, _: Range<usize>) {
        self.pin.process.advise();
    }

    fn sync(&self, len: usize) -> Result<()> {
        let (inode, len) = (self.pin.inode, len.min(self.share.bytes));
        let synced = self.pin.process.call_or_part(
            Call::Sync,
            |machine| machine.tree.file(inode).map(|file| file.sync(len)),
            |machine| machine.fail_sync(inode, len),
        );
        synced.map_err(|cause| Call::Sync.error("sync", &self.file.path(), cause))
    }
}

/// A view is a copy of a published range. Like a real view, it keeps its mapping alive.
struct View {
    bytes: Vec<u8>,
    _mapping: Arc<Mapping>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) struct Writer(Arc<Mapping>);

impl Writer {
    pub fn new(pin: Pin, file: Arc<dyn File>, share: MapShare) -> Self {
        Self(Arc::new(Mapping { pin, published: AtomicUsize::new(0), file, share }))
    }

    /// Works on `len` unpublished bytes inside the mapping, aligned to `align`.
    fn unpublished<T>(
        &self,
        action: &'static str,
        (position, len, align): (usize, usize, usize),
        work: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        let range = position..position.saturating_add(len);
        let is_allowed = position >= self.0.published.load(Ordering::Relaxed)
            && range.end <= self.0.share.bytes
            && position.is_multiple_of(align);
        self.0.touch(action, range, |machine| {
            if is_allowed {
                work(machine)
            } else {
                Err(machine.signal("access to published, unmapped or misaligned bytes"))
            }
        })
    }

    fn store_aligned(&self, position: usize, bytes: &[u8], align: usize) -> Result<()> {
        let inode = self.0.pin.inode;
        self.unpublished("write", (position, bytes.len(), align), |machine| {
            if machine.rewrites == Rewrites::ByCopy {
                return Err(machine.signal("store on a copy-on-write disk"));
            }
            if machine.faults.at_store() {
                // A word is a single store, which a kill cannot tear.
                if align != WORD_BYTES {
                    let _already_failing = machine.write_prefix(inode, position, bytes);
                }
                machine.crash();
                return Err(eio());
            }
            let stored = machine.write(inode, position, bytes);
            stored.map_err(|_| machine.signal("store into a hole on a full disk"))
        })
    }
}

impl MapWriter for Writer {
    fn shared(&self) -> Arc<dyn Map> {
        self.0.clone()
    }

    fn store(&mut self, position: usize, bytes: &[u8]) -> Result<()> {
        self.store_aligned(position, bytes, 1)
    }

    fn store_word(&mut self, position: usize, word: u64) -> Result<()> {
        self.store_aligned(position, &word.to_le_bytes(), WORD_BYTES)
    }

    fn word(&self, position: usize) -> Result<u64> {
        self.unpublished("read", (position, WORD_BYTES, WORD_BYTES), |machine| {
            let bytes = machine.tree.file(self.0.pin.inode)?.peek(position..position + WORD_BYTES);
            Ok(bytes.first_chunk().copied().map_or(0, u64::from_le_bytes))
        })
    }

    fn publish(&mut self, end: usize) {
        self.0.published.fetch_max(end.min(self.0.share.bytes), Ordering::Release);
    }
}
