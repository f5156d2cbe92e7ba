//! Where a run of entries lies in a file, and how its pages are checked.

use std::ops::Range;

pub(super) const PAGE_BYTES: usize = 1 << 10;
pub(super) const CRC_BYTES: usize = 4;

/// This describes some pages of entries.
pub(crate) trait Paged {
    /// It has room for the stored words of an entry.
    type Entry: Default + AsRef<[u64]> + AsMut<[u64]>;

    /// Returns the number of the first page, counting from the first after the file's head.
    fn first_page(&self) -> usize;
    fn entry_words(&self) -> usize;
    fn entry_count(&self) -> usize;
    /// Returns the lowest and the highest that an entry's first word can be.
    fn first_words(&self) -> Range<u64>;
    /// The checks of the pages depend on the whole head, so no page passes in another table.
    fn seed(&self) -> u32;

    fn entries_per_page(&self) -> usize {
        (PAGE_BYTES - CRC_BYTES) / (self.entry_words() * size_of::<u64>())
    }

    fn pages(&self) -> usize {
        self.entry_count().div_ceil(self.entries_per_page())
    }

    /// Returns where in the file one of these pages starts.
    fn position_of(&self, page: usize) -> usize {
        (1 + self.first_page() + page).saturating_mul(PAGE_BYTES)
    }

    fn end_position(&self) -> usize {
        self.position_of(self.pages())
    }
}

/// Returns the seed for a head with these words.
pub(super) fn seed_of(words: &[u64]) -> u32 {
    crc32fast::hash(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
}

/// Returns the check of the page with this number, counting from the first after the head.
pub(super) fn page_check(seed: u32, number: usize, entries: &[u8]) -> [u8; CRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed ^ number as u32);
    hasher.update(entries);
    hasher.finalize().to_le_bytes()
}
