//! What differs between operating systems. Linux has the fast paths; the others are safe and plain.

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use portable::*;
#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::ops::Range;
    use std::path::Path;

    use memmap2::{Advice, MmapRaw};
    use rustix::fs::{FallocateFlags, fadvise, fallocate, fstatfs, syncfs};
    use rustix::io::{Errno, retry_on_intr};

    pub const MSYNC_REACHES_THE_MEDIUM: bool = true;

    /// btrfs, ZFS, bcachefs and NILFS, where rewriting a block needs a new one.
    const COPY_ON_WRITE: [u32; 4] = [0x9123_683e, 0x2fc1_2fc1, 0xca45_1a4e, 0x3434];

    /// Gives the range blocks of its own, or returns false if the file system cannot.
    pub fn allocate(file: &File, range: Range<usize>) -> io::Result<bool> {
        let (start, len) = (range.start as u64, range.len() as u64);
        match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), start, len)) {
            Err(Errno::OPNOTSUPP) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    pub fn rewrites_in_place(file: &File) -> io::Result<bool> {
        Ok(!COPY_ON_WRITE.contains(&(fstatfs(file)?.f_type as u32)))
    }

    /// A copy-on-write file system counts blocks as taken or freed only when it next commits.
    pub fn settle(dir: &Path) -> io::Result<()> {
        let dir = File::open(dir)?;
        if rewrites_in_place(&dir)? { Ok(()) } else { Ok(syncfs(dir)?) }
    }

    /// Read-ahead builds large pages, and one mapped store dirties a whole page.
    pub fn keep_pages_small(map: &MmapRaw) {
        let _ = map.advise(Advice::Random);
    }

    /// As [`keep_pages_small`], for reads of a file that will be mapped for writing.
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
            // If either is refused, the writer takes the faults itself.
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
    use std::path::Path;

    use memmap2::MmapRaw;

    pub const MSYNC_REACHES_THE_MEDIUM: bool = false;

    pub fn allocate(_: &File, _: Range<usize>) -> io::Result<bool> {
        Ok(false)
    }

    pub fn rewrites_in_place(_: &File) -> io::Result<bool> {
        Ok(false)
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

    pub const CAN_SYNC_DIRS: bool = true;

    pub fn available(dir: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(dir)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    pub fn counts_files(dir: &Path) -> bool {
        rustix::fs::statvfs(dir).is_ok_and(|volume| volume.f_files > 0)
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

    pub const CAN_SYNC_DIRS: bool = false;

    pub fn available(_: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn counts_files(_: &Path) -> bool {
        false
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
