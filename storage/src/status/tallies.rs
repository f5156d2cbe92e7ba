//! How many messages are not finished in each segment that retention has asked about.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::types::Offset;

#[derive(Default)]
pub(super) struct Tallies {
    /// By each segment's end, its first offset and the count.
    by_end: BTreeMap<Offset, (Offset, u64)>,
    /// None reaches further, so finishing a later message costs one comparison.
    end: Offset,
}

impl Tallies {
    /// Returns how far from its start a segment has been counted, and the count.
    pub fn get(&self, offsets: &Range<Offset>) -> (Offset, u64) {
        let known = self.by_end.range(..=offsets.end).next_back();
        let known = known.filter(|(_, (start, _))| *start == offsets.start);
        known.map_or((offsets.start, 0), |(&end, &(_, unfinished))| (end, unfinished))
    }

    pub fn insert(&mut self, offsets: &Range<Offset>, unfinished: u64) {
        // The last segment may have been counted when it was shorter.
        self.forget_in(offsets);
        self.by_end.insert(offsets.end, (offsets.start, unfinished));
        self.end = self.end.max(offsets.end);
    }

    #[inline(always)]
    pub fn note_finished(&mut self, offset: Offset) {
        if offset < self.end {
            self.count_down(offset);
        }
    }

    #[inline(never)]
    fn count_down(&mut self, offset: Offset) {
        if let Some((_, (start, unfinished))) = self.by_end.range_mut(offset + 1..).next()
            && *start <= offset
        {
            *unfinished = unfinished.saturating_sub(1);
        }
    }

    pub fn forget_in(&mut self, offsets: &Range<Offset>) {
        let ends = self.by_end.range(offsets.start + 1..=offsets.end).map(|(&end, _)| end);
        Vec::from_iter(ends).iter().for_each(|end| _ = self.by_end.remove(end));
    }

    /// Forgets the segments that have any offset before `first`.
    pub fn forget_with(&mut self, first: Offset) {
        while let Some(oldest) = self.by_end.first_entry().filter(|oldest| oldest.get().0 < first) {
            oldest.remove();
        }
    }

    pub fn forget_before(&mut self, floor: Offset) {
        while let Some(first) = self.by_end.first_entry().filter(|first| *first.key() <= floor) {
            first.remove();
        }
    }
}
