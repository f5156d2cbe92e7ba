//! Each kind of system call reports its failure as the real disk does.

use std::io::{self, ErrorKind};
use std::path::Path;

use ferrylog_storage::Error;
use ferrylog_storage::seams::{OPEN, io_error, sync_error};

/// A call fails with this kind of error to say that the file could not be reopened for it.
pub const NO_DESCRIPTOR: ErrorKind = ErrorKind::ResourceBusy;

/// The spy tells these kinds of system call apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// The call creates a file or a directory.
    Create,
    /// The call grows a file.
    Reserve,
    /// The call maps a file.
    Map,
    /// The call writes to a file.
    Write,
    /// The call syncs a file or a mapping.
    Sync,
    /// The call syncs a directory.
    SyncDir,
    /// The call renames a file or a directory.
    Rename,
    /// The call truncates a file.
    Truncate,
    /// The call does anything else, such as a read or a removal.
    Other,
}

impl Call {
    pub(super) fn error(self, action: &'static str, path: &Path, cause: io::Error) -> Error {
        match (self, cause.kind()) {
            (_, NO_DESCRIPTOR)
            | (Self::Sync | Self::SyncDir, ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                io_error(OPEN, path, cause)
            }
            (Self::Sync | Self::SyncDir, _) => sync_error(path, cause),
            _ => io_error(action, path, cause),
        }
    }
}

pub(super) fn eio() -> io::Error {
    if cfg!(unix) { io::Error::from_raw_os_error(5) } else { io::Error::other("I/O error") }
}
