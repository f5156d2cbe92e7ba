//! Where the socket of a store is.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub(crate) const FILE_NAME: &str = "ferrylog-socket";
/// The least that any system allows in a socket's address.
const MAX_ADDRESS_BYTES: usize = 103;

/// A path to the socket that is short enough to bind or connect to, for as long as this lives.
pub(crate) struct Address {
    pub path: PathBuf,
    _directory: Option<File>,
}

impl Address {
    pub fn of(store: &Path) -> io::Result<Self> {
        let path = store.join(FILE_NAME);
        if path.as_os_str().len() <= MAX_ADDRESS_BYTES || !cfg!(target_os = "linux") {
            return Ok(Self { path, _directory: None });
        }
        let directory = File::open(store)?;
        let path = format!("/proc/self/fd/{}/{FILE_NAME}", directory.as_raw_fd()).into();
        Ok(Self { path, _directory: Some(directory) })
    }
}
