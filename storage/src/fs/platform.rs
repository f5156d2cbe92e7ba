//! This module holds what differs between operating systems. Linux has the fast paths; the others
//! are safe and plain.

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use portable::*;
#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

/// A file system does one of these when a block that a file has is written again.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux is asked"))]
pub(super) enum Rewrites {
    InPlace,
    /// A block that a clone of the file shares is copied first.
    InPlaceUnlessShared,
    /// A rewrite takes a new block, or may do so for all that is known.
    ByCopy,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::{self, File};
    use std::io;
    use std::ops::Range;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};
    use std::sync::LazyLock;

    use memmap2::{Advice, MmapRaw};
    use rustix::fs::{FallocateFlags, fadvise, fallocate, fstatfs, syncfs};
    use rustix::io::{Errno, retry_on_intr};
    use rustix::process::Resource;

    use super::{Rewrites, limit_on};

    pub const MSYNC_REACHES_THE_MEDIUM: bool = true;

    const BTRFS: u32 = 0x9123_683e;
    const EXT4: u32 = 0xef53;
    const F2FS: u32 = 0xf2f5_2010;
    const TMPFS: u32 = 0x0102_1994;
    const XFS: u32 = 0x5846_5342;
    const OVERLAY: u32 = 0x794c_7630;
    const DEFAULT_MAX_MAPPINGS: usize = 65_530;

    /// Gives the range blocks of its own, or returns false if the file system cannot.
    pub fn allocate(file: &File, range: Range<usize>) -> io::Result<bool> {
        let (start, len) = (range.start as u64, range.len() as u64);
        match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), start, len)) {
            Err(Errno::OPNOTSUPP) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    pub fn rewrites(file: &File) -> io::Result<Rewrites> {
        let volume = fstatfs(file)?;
        Ok(match volume.f_type as u32 {
            EXT4 | F2FS | TMPFS => Rewrites::InPlace,
            XFS => Rewrites::InPlaceUnlessShared,
            // An overlay hides what lies under it. But btrfs counts no inodes, and ZFS cannot say
            // which blocks are shared, so neither passes for ext4 or XFS.
            OVERLAY if volume.f_files > 0 => Rewrites::InPlaceUnlessShared,
            _ => Rewrites::ByCopy,
        })
    }

    /// A copy-on-write file system counts blocks as taken or freed only when it next commits.
    pub fn settle(dir: &Path) -> io::Result<()> {
        let dir = File::open(dir)?;
        if rewrites(&dir)? == Rewrites::ByCopy { sync_file_system(&dir) } else { Ok(()) }
    }

    /// Syncs the file system that holds `dir`. Since Linux 5.8, that reports any write there that
    /// has failed since `dir` was opened.
    pub fn sync_file_system(dir: &File) -> io::Result<()> {
        Ok(syncfs(dir)?)
    }

    /// Returns whether [`sync_file_system`] is known to report failed writes where `file` is. An
    /// overlay or FUSE may not pass on those of the file system under it.
    pub fn reports_failed_writes(file: &File) -> bool {
        static KERNEL_DOES: LazyLock<bool> = LazyLock::new(|| {
            let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
            release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([5, 8])
        });
        let is_known = |kind| matches!(kind, BTRFS | EXT4 | F2FS | TMPFS | XFS);
        *KERNEL_DOES && fstatfs(file).is_ok_and(|volume| is_known(volume.f_type as u32))
    }

    pub fn route_to(dir: &File) -> Option<PathBuf> {
        Some(format!("/proc/self/fd/{}", dir.as_raw_fd()).into())
    }

    pub fn max_mappings() -> usize {
        let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
        limit.trim().parse().unwrap_or(DEFAULT_MAX_MAPPINGS)
    }

    pub fn max_addresses() -> Option<usize> {
        limit_on(Resource::As)
    }

    pub fn used_addresses() -> usize {
        let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = sizes.split(' ').next().and_then(|pages| pages.parse::<usize>().ok());
        pages.unwrap_or(0).saturating_mul(rustix::param::page_size())
    }

    /// Turns off read-ahead for a mapping. Read-ahead builds large pages, and one mapped store
    /// dirties a whole page.
    pub fn keep_pages_small(map: &MmapRaw) {
        let _ = map.advise(Advice::Random);
    }

    /// Turns off read-ahead for a file that will be mapped for writing, so that its pages stay
    /// small.
    pub fn disable_read_ahead(file: &File) {
        let _ = fadvise(file, 0, None, rustix::fs::Advice::Random);
    }

    pub fn load(map: &MmapRaw, range: Range<usize>, reads_ahead: bool) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        if !reads_ahead {
            let _ = map.advise_range(Advice::WillNeed, range.start, range.len());
        }
        match map.advise_range(Advice::PopulateRead, range.start, range.len()) {
            // Kernels before 5.14 do not know this advice.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }

    pub fn prefault(map: &MmapRaw, range: Range<usize>) {
        if !range.is_empty() {
            // If either advice is refused, the writer takes the faults itself.
            let _ = map.advise_range(Advice::HugePage, range.start, range.len());
            let _ = map.advise_range(Advice::PopulateWrite, range.start, range.len());
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod portable {
    use std::fs::File;
    use std::io;
    use std::ops::Range;
    use std::path::{Path, PathBuf};

    use memmap2::MmapRaw;

    use super::Rewrites;

    pub const MSYNC_REACHES_THE_MEDIUM: bool = false;

    pub fn allocate(_: &File, _: Range<usize>) -> io::Result<bool> {
        Ok(false)
    }

    pub fn rewrites(_: &File) -> io::Result<Rewrites> {
        Ok(Rewrites::ByCopy)
    }

    pub fn sync_file_system(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub fn reports_failed_writes(_: &File) -> bool {
        false
    }

    pub fn route_to(_: &File) -> Option<PathBuf> {
        None
    }

    pub fn max_mappings() -> usize {
        1 << 16
    }

    pub fn max_addresses() -> Option<usize> {
        None
    }

    pub fn used_addresses() -> usize {
        0
    }

    pub fn settle(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn keep_pages_small(_: &MmapRaw) {}

    pub fn disable_read_ahead(_: &File) {}

    pub fn load(_: &MmapRaw, _: Range<usize>, _: bool) -> io::Result<()> {
        Ok(())
    }

    pub fn prefault(_: &MmapRaw, _: Range<usize>) {}
}

#[cfg(unix)]
mod unix {
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::unix::fs::{FileExt, MetadataExt};
    use std::path::Path;

    use rustix::process::{Resource, getrlimit};

    pub const CAN_OPEN_DIRS: bool = true;

    pub fn limit_on(resource: Resource) -> Option<usize> {
        getrlimit(resource).current.and_then(|limit| limit.try_into().ok())
    }

    pub fn max_file_bytes() -> Option<usize> {
        limit_on(Resource::Fsize)
    }

    pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
        (a.dev(), a.ino()) == (b.dev(), b.ino())
    }

    pub fn available(dir: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(dir)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    pub fn counts_files(dir: &Path) -> io::Result<bool> {
        Ok(rustix::fs::statvfs(dir)?.f_files > 0)
    }

    pub fn inode(metadata: &Metadata) -> u64 {
        metadata.ino()
    }

    pub fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        file.read_at(buffer, position)
    }

    pub fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        file.write_all_at(bytes, position)
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::windows::fs::FileExt;
    use std::path::Path;

    pub const CAN_OPEN_DIRS: bool = false;

    pub fn max_file_bytes() -> Option<usize> {
        None
    }

    pub fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
        false
    }

    pub fn available(_: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn counts_files(_: &Path) -> io::Result<bool> {
        Ok(false)
    }

    pub fn inode(_: &Metadata) -> u64 {
        0
    }

    pub fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        file.seek_read(buffer, position)
    }

    pub fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        let written = file.seek_write(bytes, position)?;
        if written == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}
