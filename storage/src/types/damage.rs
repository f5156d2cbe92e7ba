//! What a check of every byte finds.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::id::Offset;
use super::loss::OffsetsText;

pub(crate) const MISSING_QUEUE: &str = "the queue's directory is missing, with any messages in it";

pub(crate) const UNREADABLE: &str = "the disk cannot read them";

/// Stored bytes that are missing, cannot be read, or fail their check.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Where in the file. It is empty if the bytes are missing.
    pub bytes: Range<u64>,
    /// The messages that are lost with them, if any are.
    pub offsets: Option<Range<Offset>>,
    what: &'static str,
    pub(crate) remedy: Remedy,
}

/// What a repair does to damaged bytes, once it has set a copy of them aside.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Remedy {
    Zero,
    Overwrite(Vec<u8>),
    /// Removes the file. The store can do without it, or makes it anew.
    Remove,
}

impl Damage {
    /// Whether messages are lost with it. If not, a repair restores all but a record of progress.
    pub fn costs_messages(&self) -> bool {
        self.offsets.is_some() || self.what == MISSING_QUEUE
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.what == UNREADABLE
    }

    pub(crate) fn new(
        path: &Path,
        bytes: Range<usize>,
        what: &'static str,
        remedy: Remedy,
    ) -> Self {
        Self {
            path: path.to_owned(),
            bytes: bytes.start as u64..bytes.end as u64,
            offsets: None,
            what,
            remedy,
        }
    }

    /// A whole file of metadata, which is `size` bytes long.
    pub(crate) fn of_file(path: &Path, size: u64, what: &'static str) -> Self {
        Self { bytes: 0..size, ..Self::new(path, 0..0, what, Remedy::Remove) }
    }

    pub(crate) fn of_records(path: &Path, bytes: Range<usize>, offsets: Range<Offset>) -> Self {
        let what =
            if bytes.is_empty() { "records are missing" } else { "records fail their checksums" };
        Self { offsets: Some(offsets), ..Self::new(path, bytes, what, Remedy::Zero) }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if !self.bytes.is_empty() {
            write!(f, ", bytes {} to {}", self.bytes.start, self.bytes.end - 1)?;
        }
        write!(f, ": {}", self.what)?;
        self.offsets.as_ref().map_or(Ok(()), |offsets| write!(f, " ({})", OffsetsText(offsets)))
    }
}

/// What [`StoreOptions::verify`](crate::StoreOptions::verify) read and found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// How many files were checked.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The intact messages and dead letters in them.
    pub records: u64,
    /// All that is wrong. A store is whole if this is empty.
    pub damage: Vec<Damage>,
}

impl Verification {
    pub(crate) fn count_file(&mut self, bytes: usize) {
        self.files += 1;
        self.bytes += bytes as u64;
    }

    /// Counts a file of metadata, which is damaged if there is a `fault`.
    pub(crate) fn note_file(&mut self, path: &Path, size: u64, fault: Option<&'static str>) {
        self.count_file(size as usize);
        self.damage.extend(fault.map(|what| Damage::of_file(path, size, what)));
    }

    pub(crate) fn absorb(&mut self, part: Self) {
        self.files += part.files;
        self.bytes += part.bytes;
        self.records += part.records;
        self.damage.extend(part.damage);
    }
}

/// What [`StoreOptions::repair`](crate::StoreOptions::repair) did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The damage that it dealt with.
    pub damage: Vec<Damage>,
    /// The directory that now holds the damaged bytes, if there were any.
    pub set_aside: Option<PathBuf>,
}
