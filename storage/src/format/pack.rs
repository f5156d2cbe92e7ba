//! A pack is what a sealed segment is rewritten into: its records, or some of them, and nothing else.
//!
//! A pack never changes, and its name says all that damage to its bytes must not be able to hide.
//! Its records have positions from [`FIRST_POSITION`] on, whatever the file makes of those.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::record::HEAD_BYTES;
use super::segment_header::FIRST_POSITION;
use super::segment_name::SegmentName;
use crate::types::Offset;

const INDEX_SUFFIX: &str = ".idx";
/// Even a segment of the largest size that ends with the largest batch has fewer bytes.
const MAX_BYTES: usize = i32::MAX as usize - FIRST_POSITION;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pack {
    pub name: SegmentName,
    /// Each offset from the segment's first up to this has a record here, or was removed.
    pub end: Offset,
    pub records: u64,
    /// The records take this many bytes, uncompressed.
    pub bytes: usize,
    pub is_compressed: bool,
}

impl Pack {
    /// Makes a *hole*: a pack with no records, which may stand for many segments.
    pub fn hole(name: SegmentName, end: Offset) -> Self {
        Self { name, end, records: 0, bytes: 0, is_compressed: false }
    }

    pub fn is_hole(self) -> bool {
        self.records == 0
    }

    /// Whether any of its offsets was removed.
    pub fn is_thinned(self) -> bool {
        self.records < self.end - self.name.base
    }

    pub fn offsets(self) -> Range<Offset> {
        self.name.base..self.end
    }

    pub fn end_position(self) -> usize {
        FIRST_POSITION + self.bytes
    }

    fn file_name(self) -> String {
        let Self { name, end, records, bytes, is_compressed } = self;
        let extension = if is_compressed { "lz4" } else { "pack" };
        format!("{}.{}-{records}-{bytes}.{extension}", name.stem(), end - name.base)
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.file_name())
    }

    pub fn index_path(self, dir: &Path) -> PathBuf {
        dir.join(self.file_name() + INDEX_SUFFIX)
    }

    /// Returns the pack that `entry` is the file of, or the index of.
    pub fn of_entry(entry: &str) -> Option<Self> {
        Self::parse(entry.strip_suffix(INDEX_SUFFIX).unwrap_or(entry))
    }

    fn parse(entry: &str) -> Option<Self> {
        let (stem, rest) = entry.split_once('.')?;
        let (numbers, extension) = rest.split_once('.')?;
        let (name, mut numbers) = (SegmentName::of_stem(stem)?, numbers.split('-'));
        let mut next = || numbers.next()?.parse::<u64>().ok();
        let (offsets, records, bytes) = (next()?, next()?, usize::try_from(next()?).ok()?);
        let end = Offset::stored((name.base + offsets).0)?;
        let pack = Self { name, end, records, bytes, is_compressed: extension == "lz4" };
        let is_possible = match records {
            0 => offsets > 0 && pack == Self::hole(name, end),
            _ => {
                let most = |bytes: usize| (bytes / HEAD_BYTES) as u64;
                bytes <= MAX_BYTES
                    && records <= most(bytes).min(offsets)
                    && offsets <= most(MAX_BYTES)
            }
        };
        (is_possible && pack.file_name() == entry).then_some(pack)
    }

    /// Each rewrite of a segment leaves fewer records, a wider hole, or the same records compressed.
    pub fn supersedes(self, other: Self) -> bool {
        self.progress() > other.progress()
    }

    fn progress(self) -> (Reverse<u64>, Offset, bool) {
        (Reverse(self.records), self.end, self.is_compressed)
    }

    /// Returns the packs among `entries` that no other supersedes, in order.
    pub fn among(entries: &[String]) -> Vec<Self> {
        let mut packs = Vec::from_iter(entries.iter().filter_map(|entry| Self::parse(entry)));
        packs.sort_unstable_by_key(|pack| (pack.name.base, Reverse(pack.progress())));
        packs.dedup_by(|later, earlier| later.name.base < earlier.end);
        packs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::SegmentId;

    fn pack(base: u64, end: u64, records: u64) -> Pack {
        let name = SegmentName { base: Offset(base), id: SegmentId(base + 1) };
        Pack { records, bytes: records as usize * 100, ..Pack::hole(name, Offset(end)) }
    }

    #[test]
    fn the_latest_rewrite_of_each_offset_counts() {
        let compressed = Pack { is_compressed: true, ..pack(0, 10, 3) };
        let all = [pack(0, 10, 5), compressed, pack(0, 10, 3), pack(10, 20, 0), pack(10, 40, 0)];
        let all = all.into_iter().chain([pack(20, 30, 2), pack(30, 40, 0), pack(40, 50, 10)]);
        let entries = Vec::from_iter(all.map(Pack::file_name));
        assert_eq!(Pack::among(&entries), [compressed, pack(10, 40, 0), pack(40, 50, 10)]);
    }

    #[test]
    fn a_name_that_no_rewrite_gives_is_no_pack() {
        let stem = pack(7, 8, 1).name.stem();
        assert!(Pack::parse(&format!("{stem}.10-2-48.pack")).is_some());
        for rest in ["0-0-0.pack", "1-2-48.pack", "10-2-47.pack", "10-0-24.pack", "10-0-0.lz4"] {
            assert_eq!(Pack::parse(&format!("{stem}.{rest}")), None, "{rest}");
        }
    }
}
