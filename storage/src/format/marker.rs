//! The file that says that a directory is a store, and of which format.

use std::io::ErrorKind;
use std::path::Path;

use super::block::{Magic, Tagged};
use super::journal::JOURNAL_FILES;
use crate::fs::{Disk, TOPICS_DIR};
use crate::types::{Error, Result, if_found};

pub(crate) const MARKER_FILE: &str = "ferrylog-store";
pub(crate) const LOCK_FILE: &str = "ferrylog-lock";
/// The version of this block is the store's format.
const MAGIC: Magic = Magic::first(b"ferrysto");
/// These may be in a directory before it is a store: a creation cut short, a fresh volume, or what
/// the Finder of macOS leaves.
const HARMLESS_ENTRIES: [&str; 4] = [LOCK_FILE, "ferrylog-store.tmp", "lost+found", ".DS_Store"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    One = 1,
    /// The store has a journal, and may have transactions and tagged settings.
    Two = 2,
}

impl Format {
    pub fn write_marker(self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        disk.replace_file(&dir.join(MARKER_FILE), &MAGIC.in_version(self as u32).encode(&[]))
    }

    fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        match MAGIC.in_version(Self::Two as u32).decode_with_version(bytes, path)? {
            (2, words) => Tagged::decode(&words, 0, path).map(|_| Self::Two),
            _ => Ok(Self::One),
        }
    }
}

pub(crate) enum Marker {
    /// A store could be created here.
    Vacant,
    Intact,
    Damaged(Error),
    /// It may be intact, and of a newer format.
    Unreadable(Error),
    /// It is missing, and all else looks like a store.
    Missing,
}

/// Fails if something other than a store is here, or one of a newer format. Where the marker does
/// not give the format, having a journal does.
pub(crate) fn read_marker(disk: &dyn Disk, dir: &Path) -> Result<(Marker, Format)> {
    let not_a_store = || Error::NotAStore { path: dir.to_owned() };
    let entries = match if_found(disk.list(dir)) {
        Err(error) if error.is_io(ErrorKind::NotADirectory) => return Err(not_a_store()),
        entries => entries?.unwrap_or_default(),
    };
    if entries.iter().all(|entry| HARMLESS_ENTRIES.contains(&entry.as_str())) {
        return Ok((Marker::Vacant, Format::One));
    }
    let path = dir.join(MARKER_FILE);
    let has = |name: &str| entries.iter().any(|entry| entry == name);
    let marker = match if_found(disk.read_file(&path).and_then(|it| Format::decode(&it, &path))) {
        Ok(Some(format)) => return Ok((Marker::Intact, format)),
        Ok(None) if has(LOCK_FILE) && has(TOPICS_DIR) => Marker::Missing,
        Ok(None) => return Err(not_a_store()),
        Err(damage @ Error::Damaged { .. }) => Marker::Damaged(damage),
        Err(error) if error.is_failure_to_read() => Marker::Unreadable(error),
        Err(error) => return Err(error),
    };
    Ok((marker, if JOURNAL_FILES.into_iter().all(has) { Format::Two } else { Format::One }))
}
