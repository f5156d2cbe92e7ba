//! Writing a table's pages, from entries that come in order.

use std::ops::Deref;

use super::head::TableHead;
use super::pages::{CRC_BYTES, PAGE_BYTES, Paged, page_check};
use crate::fs::File;
use crate::types::Result;

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct TableWriter<F> {
    file: F,
    words: usize,
    entries_per_page: usize,
    seed: u32,
    /// These bytes follow the `written` ones in the file.
    buffer: Vec<u8>,
    written: usize,
    entries_in_page: usize,
}

impl<F: Deref<Target: File>> TableWriter<F> {
    /// Starts a table, which must then be given just the entries that `head` has counted.
    pub fn new(file: F, head: &TableHead) -> Self {
        Self { buffer: head.encode(), written: 0, ..Self::of_pages(file, head) }
    }

    /// As [`Self::new`], and leaves the rest of the file to the caller.
    pub(super) fn of_pages(file: F, pages: &impl Paged) -> Self {
        let (words, entries_per_page) = (pages.entry_words(), pages.entries_per_page());
        let (seed, buffer, written) = (pages.seed(), Vec::new(), pages.position_of(0));
        Self { file, words, entries_per_page, seed, buffer, written, entries_in_page: 0 }
    }

    #[inline]
    pub fn push(&mut self, entry: &[u64]) -> Result<()> {
        entry[..self.words].iter().for_each(|word| self.buffer.extend(word.to_le_bytes()));
        self.entries_in_page += 1;
        if self.entries_in_page == self.entries_per_page {
            self.end_page();
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Writes what is left, with no sync.
    pub fn finish(mut self) -> Result<()> {
        if self.entries_in_page > 0 {
            self.end_page();
        }
        self.flush()
    }

    fn end_page(&mut self) {
        let start = self.buffer.len() / PAGE_BYTES * PAGE_BYTES;
        self.buffer.resize(start + PAGE_BYTES - CRC_BYTES, 0);
        let number = (self.written + start) / PAGE_BYTES - 1;
        self.buffer.extend(page_check(self.seed, number, &self.buffer[start..]));
        self.entries_in_page = 0;
    }

    fn flush(&mut self) -> Result<()> {
        self.file.write(self.written, &self.buffer)?;
        self.written += self.buffer.len();
        self.buffer.clear();
        Ok(())
    }
}
