//! This module maps memory, and holds all of the crate's `unsafe`.
//!
//! One number splits a mapping. Bytes before `published` are lent to any thread, and no store
//! reaches them. Bytes from there on belong to the mapping's only [`MappedWriter`].
//!
//! What no mapping can enforce is that a system call leaves the file under a view alone. The engine
//! lends out only records, and neither rewrites nor cuts off one that is published. A repair zeroes
//! the bytes between them. After a failed sync the kernel may forget records that are still viewed,
//! so that they read as zeros; their file is then [not cut short](super::truncation_guard).

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use memmap2::MmapRaw;

use super::os_file::OsFile;
use super::{File, Map, MapShare, MapWriter, platform};
use crate::types::{Error, READ, Result};

const LINE_BYTES: usize = 64;
/// A longer copy runs at full speed anyway.
const MAX_PREFETCH_BYTES: usize = 4 << 10;

/// A region owns the mapped addresses. Its file may keep it past the [`Mapping`], for a sync.
pub(super) struct Region {
    pub raw: MmapRaw,
    /// The region was mapped from the opening of the file that has this number.
    pub opening: u64,
    /// This count is at most `raw.len()`, and is never lowered.
    published: AtomicUsize,
    _share: MapShare,
}

impl Region {
    pub fn new(raw: MmapRaw, opening: u64, _share: MapShare) -> Arc<Self> {
        Arc::new(Self { raw, opening, published: AtomicUsize::new(0), _share })
    }
}

pub(super) struct Mapping {
    region: Arc<Region>,
    /// This many bytes were published when the last sync began.
    synced: AtomicUsize,
    /// This is true if the kernel reads ahead of a fault by itself.
    reads_ahead: bool,
    file: Arc<OsFile>,
}

impl Mapping {
    pub fn published(region: Arc<Region>, file: Arc<OsFile>) -> Self {
        region.published.store(region.raw.len(), Ordering::Release);
        Self { synced: region.raw.len().into(), region, reads_ahead: true, file }
    }

    /// Returns the published part of `range`.
    fn clip(&self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.region.published.load(Ordering::Acquire));
        range.start.min(end)..end
    }

    /// Returns the published bytes in `range`.
    fn bytes(&self, range: Range<usize>) -> &[u8] {
        let range = self.clip(range);
        // SAFETY: `clip` kept the range within the published bytes. They lie inside the mapping,
        // which lives as long as `self`; its acquiring load saw them written; no store follows.
        // The module's comment has why no system call changes them.
        unsafe {
            std::slice::from_raw_parts(self.region.raw.as_ptr().add(range.start), range.len())
        }
    }
}

impl Map for Mapping {
    fn view(self: Arc<Self>, range: Range<usize>) -> Result<Bytes> {
        Ok(Bytes::from_owner(View { range: self.clip(range), mapping: self }))
    }

    fn copy(&self, range: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(self.bytes(range));
        Ok(())
    }

    fn load(&self, range: Range<usize>) -> Result<()> {
        platform::load(&self.region.raw, self.clip(range), self.reads_ahead)
            .map_err(|cause| Error::io(READ, &self.file.path(), cause))
    }

    fn prefault(&self, range: Range<usize>) {
        let raw = &self.region.raw;
        platform::prefault(raw, range.start..range.end.min(raw.len()));
    }

    fn sync(&self, len: usize) -> Result<()> {
        let (raw, end) = (&self.region.raw, self.clip(0..len).end);
        self.file.sync_through(self.region.opening, || {
            forget_page_table_entries(raw, self.synced.swap(end, Ordering::Relaxed)..end);
            raw.flush_range(0, len.min(raw.len()))
        })?;
        if platform::MSYNC_REACHES_THE_MEDIUM { Ok(()) } else { self.file.sync() }
    }
}

/// A sync write-protects each page that was stored to, and interrupts the appender's core for every
/// one. Dropping the page table entries has the same effect with one interrupt.
#[cfg(target_os = "linux")]
fn forget_page_table_entries(raw: &MmapRaw, range: Range<usize>) {
    const MIN_BYTES: usize = 16 << 10;
    if range.len() >= MIN_BYTES {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the range is in bounds, and the mapping is shared with a file. Its pages stay in
        // the page cache, as dirty as they were, so no byte changes under a view, nor among the
        // unpublished ones that share a page with it.
        let _ = unsafe { raw.unchecked_advise_range(advice, range.start, range.len()) };
    }
}

#[cfg(not(target_os = "linux"))]
fn forget_page_table_entries(_: &MmapRaw, _: Range<usize>) {}

/// A view lends a published range, and keeps its mapping alive.
struct View {
    mapping: Arc<Mapping>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        self.mapping.bytes(self.range.clone())
    }
}

pub(super) struct MappedWriter {
    /// This is the mapping's region, which a store reaches from here with one cache miss fewer.
    region: Arc<Region>,
    mapping: Arc<Mapping>,
}

impl MappedWriter {
    /// `region` must have been mapped writable.
    pub fn new(region: Arc<Region>, file: Arc<OsFile>) -> Self {
        platform::keep_pages_small(&region.raw);
        let mapping =
            Mapping { region: region.clone(), synced: 0.into(), reads_ahead: false, file };
        Self { region, mapping: Arc::new(mapping) }
    }

    /// Returns a pointer to `len` unpublished bytes inside the mapping, aligned to `align`.
    #[inline]
    fn unpublished(&self, position: usize, len: usize, align: usize) -> Result<*mut u8> {
        let Region { raw, published, .. } = &*self.region;
        // Only this writer changes `published`. The mapping starts on a page boundary.
        if position >= published.load(Ordering::Relaxed)
            && position.checked_add(len).is_some_and(|end| end <= raw.len())
            && position.is_multiple_of(align)
        {
            Ok(raw.as_mut_ptr().wrapping_add(position))
        } else {
            Err(self.out_of_bounds())
        }
    }

    #[cold]
    fn out_of_bounds(&self) -> Error {
        let cause = io::ErrorKind::InvalidInput.into();
        Error::io("write outside the mapped part of", &self.mapping.file.path(), cause)
    }
}

impl MapWriter for MappedWriter {
    fn shared(&self) -> Arc<dyn Map> {
        self.mapping.clone()
    }

    fn prefetch(&self, range: Range<usize>) {
        let start = range.start - range.start % LINE_BYTES;
        let lines = (start..range.end.min(start + MAX_PREFETCH_BYTES)).step_by(LINE_BYTES);
        lines.for_each(|position| prefetch(self.region.raw.as_ptr().wrapping_add(position)));
    }

    fn store(&mut self, position: usize, bytes: &[u8]) -> Result<()> {
        let target = self.unpublished(position, bytes.len(), 1)?;
        // SAFETY: the target is in bounds and unpublished, so no reference covers it (`bytes`
        // included), and `&mut self` excludes any other access. The mapping is writable, and the
        // file backs it: `GrowingFile` reserves before it maps, and stores nothing after a cut.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        // The next store is likely to follow this one, and to be of its size.
        prefetch_after(target, bytes.len());
        Ok(())
    }

    fn store_word(&mut self, position: usize, word: u64) -> Result<()> {
        let target = self.unpublished(position, 8, 8)?;
        // SAFETY: the reasons in `store` hold, and the target is aligned.
        let target = unsafe { AtomicU64::from_ptr(target.cast()) };
        // An atomic store is one instruction even on 32-bit systems, so a kill cannot tear it.
        target.store(word.to_le(), Ordering::Relaxed);
        Ok(())
    }

    fn word(&self, position: usize) -> Result<u64> {
        let source = self.unpublished(position, 8, 8)?;
        // SAFETY: the source is in bounds and aligned, and `&self` excludes stores.
        Ok(u64::from_le(unsafe { source.cast::<u64>().read_volatile() }))
    }

    fn publish(&mut self, end: usize) {
        let Region { raw, published, .. } = &*self.region;
        published.store(end.clamp(published.load(Ordering::Relaxed), raw.len()), Ordering::Release);
    }
}

/// Returns whether any block of the file is another file's too, as after `cp --reflink`. A mapped
/// store there needs a new block. It is an error if the file system cannot tell.
#[cfg(target_os = "linux")]
pub(super) fn shares_blocks(file: &std::fs::File) -> io::Result<bool> {
    use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

    /// This mirrors the kernel's `struct fiemap`, with room for some extents.
    #[repr(C)]
    #[derive(Default)]
    struct Request {
        start: u64,
        length: u64,
        flags: u32,
        found: u32,
        room: u32,
        reserved: u32,
        extents: [Extent; EXTENTS],
    }

    /// This mirrors the kernel's `struct fiemap_extent`.
    #[repr(C)]
    #[derive(Default)]
    struct Extent {
        start: u64,
        physical: u64,
        length: u64,
        reserved: [u64; 2],
        flags: u32,
        more_reserved: [u32; 3],
    }

    const EXTENTS: usize = 32;
    const FIEMAP: Opcode = opcode::read_write::<[u64; 4]>(b'f', 11);
    const SHARED: u32 = 0x2000;
    let mut start = 0;
    loop {
        let length = u64::MAX - start;
        let mut request = Request { start, length, room: EXTENTS as u32, ..Request::default() };
        // SAFETY: the request has the layout that this opcode takes, and all the room for extents
        // that it says it has. The kernel writes only integers, and only there.
        unsafe { ioctl(file, Updater::<FIEMAP, _>::new(&mut request)) }?;
        if request.extents.iter().any(|extent| extent.flags & SHARED != 0) {
            return Ok(true);
        }
        let [.., last] = &request.extents;
        match last.start.saturating_add(last.length) {
            end if end > start => start = end,
            _ => return Ok(false),
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn shares_blocks(_: &std::fs::File) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Has the CPU fetch `len` bytes from a little beyond the `len` bytes at `start`, which the caller
/// has just used. By itself the CPU fetches too late, and stops at every 4 KiB.
#[inline(always)]
pub(crate) fn prefetch_after(start: *const u8, len: usize) {
    const LEAD_BYTES: usize = 768;
    let (ahead, mut done) = (start.wrapping_add(len.max(LEAD_BYTES)), 0);
    while done < len && len <= MAX_PREFETCH_BYTES {
        prefetch(ahead.wrapping_add(done));
        done += LINE_BYTES;
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 CPU has the instruction. It is a hint, which no address makes fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: *const u8) {}

#[cfg(test)]
mod tests {
    use crate::fs::{Disk, MapBudget, OsDisk};

    #[test]
    fn a_byte_is_either_writable_or_readable() {
        let dir = tempfile::tempdir().unwrap();
        let file = OsDisk::new(false).create(&dir.path().join("mapped")).unwrap();
        file.reserve(4096).unwrap();
        let mut writer = file.map_for_writing(MapBudget::new(4096).take(4096).unwrap()).unwrap();
        writer.store(0, b"hello world").unwrap();
        assert_eq!(writer.shared().view(0..11).unwrap(), "");

        writer.publish(5);
        writer.publish(2);
        let view = writer.shared().view(0..11).unwrap();
        assert!(writer.store(4, b"x").is_err());
        assert!(writer.store(4095, b"xx").is_err());
        assert!(writer.store_word(12, 1).is_err());
        drop(writer);
        assert_eq!(view, "hello");
    }

    #[test]
    fn a_sync_changes_no_byte_whether_published_or_not() {
        const LEN: usize = 256 << 10;
        let dir = tempfile::tempdir().unwrap();
        let file = OsDisk::new(false).create(&dir.path().join("mapped")).unwrap();
        file.reserve(LEN).unwrap();
        let share = MapBudget::new(LEN).take(LEN).unwrap();
        let mut writer = file.clone().map_for_writing(share).unwrap();
        let bytes = Vec::from_iter((0..LEN).map(|index| (index % 251) as u8));
        writer.store(0, &bytes).unwrap();
        for end in [100_001, 200_003, LEN] {
            writer.publish(end);
            let view = writer.shared().view(0..end).unwrap();
            writer.shared().sync(end).unwrap();
            assert!(view == bytes[..end] && file.read(0, LEN).unwrap() == bytes);
        }
    }
}
