//! A table's first page says what it covers, and so how the other pages are laid out and checked.

use std::ops::Range;
use std::path::Path;

use super::kind::{Entry, TableKind};
use super::pages::{PAGE_BYTES, Paged, seed_of};
use crate::format::block::{Magic, wrong_length};
use crate::format::segment_name::SegmentName;
use crate::types::{Error, Offset, Result};

const MAGIC: Magic = Magic::first(b"ferrytab");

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

    pub fn file_bytes(&self) -> usize {
        self.end_position()
    }

    fn words(&self) -> Vec<u64> {
        let Self { segment, kind, end, damaged, entries, lowest, highest } = self;
        let identity = [segment.id.0, segment.base.0, kind.layout().field as u64];
        let extent = [end.0, damaged.start.0, damaged.end.0, *entries as u64];
        [&identity[..], &extent, lowest, highest].concat()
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
        let words: [u64; 11] = MAGIC.decode_array(page, path)?;
        let [_, _, _, end, damaged_start, damaged_end, entries, bounds @ ..] = words;
        let (&[lowest, highest], _) = bounds.as_chunks() else { return Err(wrong_length(path)) };
        let (end, damaged) = (Offset(end), Offset(damaged_start)..Offset(damaged_end));
        let head = Self { segment, kind, end, damaged, entries: entries as usize, lowest, highest };
        let places = [segment.base, head.damaged.start, head.damaged.end, end];
        // A record has an entry, and in some kinds a mark too.
        if head.words() != words || !places.is_sorted() || entries.div_ceil(2) > end - segment.base
        {
            return Err(Error::damaged(path, "it is not the table that its name says"));
        }
        Ok(head)
    }
}

impl Paged for TableHead {
    type Entry = Entry;

    fn first_page(&self) -> usize {
        0
    }

    fn entry_words(&self) -> usize {
        self.kind.layout().words
    }

    fn entry_count(&self) -> usize {
        self.entries
    }

    fn first_words(&self) -> Range<u64> {
        self.lowest[0]..self.highest[0]
    }

    fn seed(&self) -> u32 {
        seed_of(&self.words())
    }
}
