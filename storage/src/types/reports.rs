//! Opening, verifying and repairing a store each report what they found.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::error::Error;
use super::id::{Offset, QueueId};
use super::loss::OffsetsText;

pub(crate) const MISSING_QUEUE: &str = "the queue's directory is missing, with any messages in it";
pub(crate) const UNREADABLE: &str = "the disk cannot read them";

/// What opening a store found, and did about it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether there was no store, so that this one is new.
    pub was_created: bool,
    /// Whether the last owner closed the store. If not, each queue may have lost an unsynced end to
    /// a power cut. It is false too for a backup, and beside a live owner.
    pub was_closed: bool,
    /// Every queue, by topic.
    pub queues: Vec<QueueRecovery>,
    /// The damage that it came upon, and went on without. Opening reads little, so this is not all
    /// that [`verify`](crate::StoreOptions::verify) would find.
    pub damage: Vec<Error>,
}

/// Where one queue was found to end.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueRecovery {
    /// The queue's topic.
    pub topic: String,
    /// Its number.
    pub queue: QueueId,
    /// The last offset that survives, if the queue ever had one. All that was sent later is gone.
    pub last: Option<Offset>,
    /// How many messages were not known to be durable, and proved whole.
    pub salvaged: u64,
    /// Whether the remains of an incomplete append were cut off.
    pub torn: bool,
    /// How many segments were removed because they, or the end of the one before, never reached the
    /// disk.
    pub discarded_segments: u64,
}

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

/// A repair does one of these to damaged bytes, once it has set a copy of them aside.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Remedy {
    Zero,
    Overwrite(Vec<u8>),
    /// Removes the file. The store can do without it, or makes it anew.
    Remove,
    /// Leaves the journal to be replayed as far as it can be, which empties it.
    Replay,
    /// Leaves a pack to be written anew, without its damaged records.
    Rewrite,
}

impl Damage {
    /// Whether messages are lost with it. If not, a repair restores all but a record of progress.
    pub fn costs_messages(&self) -> bool {
        self.offsets.is_some() || self.what == MISSING_QUEUE
    }

    pub(crate) fn to_error(&self) -> Error {
        Error::damaged(&self.path, self.what)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.what == UNREADABLE
    }

    pub(crate) fn new(path: &Path, span: Range<usize>, what: &'static str, remedy: Remedy) -> Self {
        let bytes = span.start as u64..span.end as u64;
        Self { path: path.to_owned(), bytes, offsets: None, what, remedy }
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy, ..self }
    }

    /// Describes damage to a whole file of metadata, which is `size` bytes long.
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
