//! A set of the offsets in one block.

use std::ops::Range;

use crate::format::MARK_OFFSETS;
use crate::types::Offset;

/// A bit for each offset of a short range. Any other offset is in no such set.
#[derive(Debug, Clone)]
pub struct OffsetSet {
    range: Range<Offset>,
    words: Vec<u32>,
}

impl OffsetSet {
    /// Makes an empty set.
    pub fn new(range: Range<Offset>) -> Self {
        Self { words: vec![0; (range.end - range.start).div_ceil(MARK_OFFSETS) as usize], range }
    }

    /// Where its range ends.
    pub fn end(&self) -> Offset {
        self.range.end
    }

    #[inline]
    fn place(&self, offset: Offset) -> Option<(usize, u32)> {
        let place = self.range.contains(&offset).then(|| offset - self.range.start)?;
        Some(((place / MARK_OFFSETS) as usize, 1 << (place % MARK_OFFSETS)))
    }

    /// Adds an offset of its range.
    #[inline]
    pub fn insert(&mut self, offset: Offset) {
        if let Some((word, bit)) = self.place(offset) {
            self.words[word] |= bit;
        }
    }

    #[inline]
    pub(super) fn contains(&self, offset: Offset) -> bool {
        self.place(offset).is_some_and(|(word, bit)| self.words[word] & bit != 0)
    }

    pub(super) fn len(&self) -> u64 {
        self.words.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// How many offsets are in both sets, which have the same range.
    pub(super) fn shared_with(&self, other: &Self) -> u64 {
        let both = self.words.iter().zip(&other.words).map(|(one, other)| one & other);
        both.map(|word| u64::from(word.count_ones())).sum()
    }

    /// Moves the offsets of a mark that it has to a set with the same range, a block's from its start.
    pub(super) fn move_marked(&mut self, (first, bits): (Offset, u32), to: &mut Self) {
        if let Some((word, _)) = self.place(first) {
            to.words[word] |= self.words[word] & bits;
            self.words[word] &= !bits;
        }
    }

    /// The first offset from `offset` on that is in the set, or outside its range.
    pub fn first_from(&self, offset: Offset) -> Offset {
        let Some((first, bit)) = self.place(offset) else { return offset };
        let found = (first..self.words.len()).find_map(|index| {
            let word = self.words[index] & if index == first { !(bit - 1) } else { u32::MAX };
            (word != 0).then(|| index as u64 * MARK_OFFSETS + u64::from(word.trailing_zeros()))
        });
        found.map_or(self.range.end, |place| self.range.start + place)
    }
}
