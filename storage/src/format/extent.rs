//! The offsets that a log is known to have, kept as the name of an empty file.
//!
//! It tells a segment that was reclaimed from one that is missing, and carries the offsets on when
//! no segment is left. Changing it is a rename, which is atomic and needs no room on a full disk.

use std::path::{Path, PathBuf};

use crate::fs::{Access, Disk};
use crate::types::{Offset, Result, if_found};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Extent {
    /// All before this was removed on purpose. It is durable before any segment goes.
    pub first: Offset,
    /// All before this has been durable. It is raised at a roll and at close, and never synced.
    pub end: Offset,
}

impl Extent {
    fn file_name(self) -> String {
        format!("{:020}-{:020}.extent", self.first.0, self.end.0)
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.file_name())
    }

    /// Returns the newest extent among `entries`, which is the highest, since neither offset falls.
    pub fn among(entries: &[String]) -> Option<Self> {
        let parse = |entry: &String| {
            let (first, end) = entry.strip_suffix(".extent")?.split_once('-')?;
            let offset = |text: &str| Offset::stored(text.parse().ok()?);
            Some(Self { first: offset(first)?, end: offset(end)? })
                .filter(|extent| extent.file_name() == *entry)
        };
        entries.iter().filter_map(parse).max()
    }

    /// Finds the extent though the log's owner may be renaming it, which a listing can miss.
    pub fn beside_owner(disk: &dyn Disk, dir: &Path) -> Result<Option<Self>> {
        const MAX_LISTINGS: usize = 1000;
        /// A segment comes or goes between two renames, so these cannot all have missed it.
        const EQUAL_LISTINGS: usize = 3;
        let (mut last, mut equal) = (Vec::new(), 0);
        for _ in 0..MAX_LISTINGS {
            let mut entries = disk.list(dir)?;
            if let Some(extent) = Self::among(&entries) {
                return Ok(Some(extent));
            }
            entries.sort_unstable();
            equal = if entries == last { equal + 1 } else { 1 };
            if equal == EQUAL_LISTINGS {
                break;
            }
            last = entries;
        }
        Ok(None)
    }
}

pub(crate) struct ExtentFile {
    extent: Option<Extent>,
    durable_first: Offset,
}

impl ExtentFile {
    pub fn found(extent: Option<Extent>) -> Self {
        Self { extent, durable_first: Offset(0) }
    }

    /// Durably says that all before `first` may be gone.
    pub fn save_first(&mut self, disk: &dyn Disk, dir: &Path, first: Offset) -> Result<()> {
        if first > self.durable_first {
            self.raise(disk, dir, Extent { first, end: first })?;
            disk.sync_dir(dir)?;
            self.durable_first = first;
        }
        Ok(())
    }

    /// Raises either offset, or both, without a sync.
    pub fn raise(&mut self, disk: &dyn Disk, dir: &Path, to: Extent) -> Result<()> {
        let old = self.extent.unwrap_or_default();
        let new = Extent { first: old.first.max(to.first), end: old.end.max(to.end).max(to.first) };
        if new != old {
            let open = |old: Extent| if_found(disk.open(&old.path(dir), Access::Read));
            match self.extent.map_or(Ok(None), open)? {
                Some(file) => file.rename(&new.path(dir))?,
                None => drop(disk.create(&new.path(dir))?),
            }
            self.extent = Some(new);
        }
        Ok(())
    }
}
