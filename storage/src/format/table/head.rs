//! A table's first page says what it covers, and so how the other pages are laid out and checked.

use std::ops::Range;
use std::path::Path;

use super::kind::{Entry, TableKind};
use crate::format::block::{Magic, wrong_length};
use crate::format::segment_name::SegmentName;
use crate::types::{Error, Offset, Result};

const MAGIC: Magic = Magic::first(b"ferrytab");
pub(super) const PAGE_BYTES: usize = 1 << 10;
pub(super) const CRC_BYTES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TableHead {
    pub segment: SegmentName,
    pub kind: TableKind,
    /// The table covers the segment's records before this offset.
    pub end: Offset,
    /// Records in this range may lack their entries, since they were damaged. It is usually empty.
    pub damaged: Range<Offset>,
    pub entries: usize,
    /// These two hold the lowest and the highest value of each word among the entries.
    pub lowest: Entry,
    pub highest: Entry,
}

impl TableHead {
    /// Makes the head of a table that covers nothing yet.
    pub fn empty(segment: SegmentName, kind: TableKind) -> Self {
        let (end, lowest, highest) = (segment.base, [u64::MAX; _], [0; _]);
        Self { segment, kind, end, damaged: end..end, entries: 0, lowest, highest }
    }

    #[inline]
    pub fn count(&mut self, entry: Entry) {
        self.entries += 1;
        self.lowest = std::array::from_fn(|word| self.lowest[word].min(entry[word]));
        self.highest = std::array::from_fn(|word| self.highest[word].max(entry[word]));
    }

    pub fn note_damage(&mut self, offsets: &Range<Offset>) {
        let start = if self.damaged.is_empty() { offsets.start } else { self.damaged.start };
        self.damaged = start..offsets.end;
    }

    pub(super) fn entry_bytes(&self) -> usize {
        self.kind.layout().words * size_of::<u64>()
    }

    pub(super) fn entries_per_page(&self) -> usize {
        (PAGE_BYTES - CRC_BYTES) / self.entry_bytes()
    }

    /// Returns how many pages follow the head.
    pub(super) fn pages(&self) -> usize {
        self.entries.div_ceil(self.entries_per_page())
    }

    pub fn file_bytes(&self) -> usize {
        (1 + self.pages()).saturating_mul(PAGE_BYTES)
    }

    fn words(&self) -> Vec<u64> {
        let Self { segment, kind, end, damaged, entries, lowest, highest } = self;
        let identity = [segment.id.0, segment.base.0, kind.layout().field as u64];
        let extent = [end.0, damaged.start.0, damaged.end.0, *entries as u64];
        [&identity[..], &extent, lowest, highest].concat()
    }

    /// The checks of the pages depend on the whole head, so no page passes in another table.
    pub(super) fn seed(&self) -> u32 {
        crc32fast::hash(&Vec::from_iter(self.words().into_iter().flat_map(u64::to_le_bytes)))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut page = MAGIC.encode(&self.words());
        page.resize(PAGE_BYTES, 0);
        page
    }

    pub(super) fn decode(
        page: &[u8],
        segment: SegmentName,
        kind: TableKind,
        path: &Path,
    ) -> Result<Self> {
        let words: [u64; 15] = MAGIC.decode_array(page, path)?;
        let [_, _, _, end, damaged_start, damaged_end, entries, bounds @ ..] = words;
        let (&[lowest, highest], _) = bounds.as_chunks() else { return Err(wrong_length(path)) };
        let (end, damaged) = (Offset(end), Offset(damaged_start)..Offset(damaged_end));
        let head = Self { segment, kind, end, damaged, entries: entries as usize, lowest, highest };
        let places = [segment.base, head.damaged.start, head.damaged.end, end];
        if head.words() != words || !places.is_sorted() || entries > end - segment.base {
            return Err(Error::damaged(path, "it is not the table that its name says"));
        }
        Ok(head)
    }
}

/// Returns the check of the page with this number, counting from the first after the head.
pub(super) fn page_check(seed: u32, number: usize, entries: &[u8]) -> [u8; CRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed ^ number as u32);
    hasher.update(entries);
    hasher.finalize().to_le_bytes()
}
