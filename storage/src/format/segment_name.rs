//! The names in a log's directory. They say all that a damaged file must not be able to hide.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::table::TableKind;
use crate::fs::{Access, Disk, File};
use crate::types::{Offset, Result, SegmentId, if_found};

type Opened = (Arc<dyn File>, FileKind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// The segment's header, first append and predecessors are all durable.
    Named,
    /// The segment is not yet known to be durable, so power loss may leave any part of it.
    Pending,
    Index,
    Table(TableKind),
    /// The file holds one group's status for the segment's messages.
    Status,
}

impl FileKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Named => "log",
            Self::Pending => "new",
            Self::Index => "idx",
            Self::Table(kind) => kind.layout().extension,
            Self::Status => "status",
        }
    }

    /// Returns the segments that have a file of this kind among `entries`, in order.
    pub fn among(self, entries: &[String]) -> Vec<SegmentName> {
        let parse = |entry: &String| {
            let (base, id) =
                entry.strip_suffix(self.extension())?.strip_suffix('.')?.split_once('-')?;
            let id = SegmentId(u64::from_str_radix(id, 16).ok()?);
            let name = SegmentName { base: Offset::stored(base.parse().ok()?)?, id };
            (name.file_name(self) == *entry).then_some(name)
        };
        Vec::from_iter(BTreeSet::from_iter(entries.iter().filter_map(parse)))
    }
}

/// A segment has a random id in its name, so no file can speak for another segment that takes over
/// the same offsets after a power cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    /// The segment starts at this offset, where its predecessor ends.
    pub base: Offset,
    pub id: SegmentId,
}

impl SegmentName {
    fn file_name(self, kind: FileKind) -> String {
        format!("{:020}-{:016x}.{}", self.base.0, self.id.0, kind.extension())
    }

    pub fn path(self, dir: &Path, kind: FileKind) -> PathBuf {
        dir.join(self.file_name(kind))
    }

    /// Opens the segment, whichever kind it is.
    pub fn open(self, disk: &dyn Disk, dir: &Path, access: Access) -> Result<Opened> {
        let open = |kind| disk.open(&self.path(dir, kind), access).map(|file| (file, kind));
        // A pending segment may be given its name between any two of these tries.
        let kinds = [FileKind::Named, FileKind::Pending];
        let found = kinds.into_iter().find_map(|kind| if_found(open(kind)).transpose());
        found.unwrap_or_else(|| open(FileKind::Named))
    }
}
