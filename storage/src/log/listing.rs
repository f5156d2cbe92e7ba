//! Listing a log's directory, also while its owner changes it.

use std::path::Path;

use crate::format::{Extent, FileKind, SegmentName};
use crate::fs::Disk;
use crate::types::Result;

/// What a log's directory holds.
#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<String>,
    /// The newest segment that surely has no unlisted one before it.
    pub last_named: Option<SegmentName>,
    pub extent: Option<Extent>,
}

impl Listing {
    pub fn read(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let entries = disk.list(dir)?;
        let last_named = FileKind::Named.among(&entries).pop();
        Ok(Self { extent: Extent::among(&entries), entries, last_named })
    }

    /// A listing can miss a file that the owner creates or renames meanwhile. So each step here
    /// finds all that the last one vouched for, and the final one says which of that was removed.
    pub fn beside_owner(disk: &dyn Disk, dir: &Path) -> Result<Self> {
        let before = Extent::beside_owner(disk, dir)?.unwrap_or_default();
        let Self { mut entries, last_named, .. } = Self::read(disk, dir)?;
        entries.extend(disk.list(dir)?);
        let extent = Extent::beside_owner(disk, dir)?
            .map(|after| Extent { end: before.end.max(after.first), ..after });
        Ok(Self { entries, last_named, extent })
    }
}
