//! Only Linux has these calls. `portable` has a stand-in for each.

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

/// Returns the process's limit on addresses and how many it uses, if it has a limit.
pub fn address_limit_and_use() -> Option<(usize, usize)> {
    let limit = limit_on(Resource::As)?;
    let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = sizes.split(' ').next().and_then(|pages| pages.parse::<usize>().ok());
    Some((limit, pages.unwrap_or(0).saturating_mul(rustix::param::page_size())))
}

/// Turns off read-ahead, since it builds large pages and one mapped store dirties a whole page.
pub fn keep_pages_small(map: &MmapRaw) {
    let _ = map.advise(Advice::Random);
}

/// Turns off read-ahead for a file that will be mapped for writing, to keep its pages small.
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
