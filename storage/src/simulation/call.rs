//! The kinds of system call, and the errors that they report.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::Error;
use crate::error::OPEN;

/// A call fails with this to say that the file could not be reopened for it.
pub(crate) const NO_DESCRIPTOR: ErrorKind = ErrorKind::ResourceBusy;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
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

impl Call {
    pub(super) fn error(self, action: &'static str, path: &Path, cause: io::Error) -> Error {
        match (self, cause.kind()) {
            (_, NO_DESCRIPTOR)
            | (Self::Sync | Self::SyncDir, ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Error::io(OPEN, path, cause)
            }
            (Self::Sync | Self::SyncDir, _) => Error::sync_failed(path, cause),
            _ => Error::io(action, path, cause),
        }
    }
}

pub(super) fn eio() -> io::Error {
    if cfg!(unix) { io::Error::from_raw_os_error(5) } else { io::Error::other("I/O error") }
}
