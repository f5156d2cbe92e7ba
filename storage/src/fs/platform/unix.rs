//! Every Unix has these calls. `windows` has a stand-in for each.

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
