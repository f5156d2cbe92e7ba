//! These stand in for the calls that only Unix has.

use std::fs::{self, File, Metadata, OpenOptions};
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

/// What is new inherits the rights of its directory.
#[derive(Clone, Copy, Default)]
pub struct Sharing {}

impl Sharing {
    pub fn like(_: &Path) -> Self {
        Self {}
    }

    pub fn create_dir(self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    pub fn create_file(self, path: &Path, how: &mut OpenOptions) -> io::Result<File> {
        how.create(true).open(path)
    }
}

pub fn without_links(how: &mut OpenOptions) -> &mut OpenOptions {
    how
}

pub struct User;

impl User {
    pub fn to_act_as(_: &Path, _: &Path) -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub fn act(&self) -> io::Result<&Self> {
        Ok(self)
    }
}
