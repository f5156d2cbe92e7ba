//! Searching a table and walking through it. Each page is checked when it is read.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::head::TableHead;
use super::kind::TableKind;
use super::pages::{CRC_BYTES, PAGE_BYTES, Paged, page_check};
use crate::format::segment_name::{FileKind, SegmentName};
use crate::fs::{Access, Disk, File, MapBudget, unless_refused};
use crate::types::{Error, Result};

/// A search guesses this many times from the values, which finds a hash, and then halves.
const MAX_GUESSES: usize = 5;

/// After any error from a table, ask the log: the file may also have been replaced or removed.
pub(crate) struct Table<H = TableHead> {
    pub head: H,
    seed: u32,
    file: Arc<dyn File>,
    mapped: Option<Bytes>,
}

impl Table {
    /// Opens the table in a log's directory, and reads only its head.
    pub fn open(
        disk: &dyn Disk,
        dir: &Path,
        segment: SegmentName,
        kind: TableKind,
    ) -> Result<Self> {
        let path = segment.path(dir, FileKind::Table(kind));
        let file = disk.open(&path, Access::Read)?;
        let head = TableHead::decode(&file.read(0, PAGE_BYTES)?, segment, kind, &path)?;
        if file.size()? != head.file_bytes() {
            return Err(Error::damaged(&path, "it has the wrong length"));
        }
        Ok(Self::over(file, head))
    }
}

impl<H: Paged> Table<H> {
    pub(super) fn over(file: Arc<dyn File>, head: H) -> Self {
        Self { seed: head.seed(), head, file, mapped: None }
    }

    /// As [`Self::mapped`], with a copy in place of the mapping.
    pub(super) fn on_heap(self) -> Result<Self> {
        Ok(Self { mapped: Some(self.file.read(0, self.head.end_position())?.into()), ..self })
    }

    /// Returns an entry of a table that is in memory, and does not check its page.
    #[inline]
    pub(super) fn peek(&self, number: usize) -> Option<H::Entry> {
        let (full, words) = (self.head.entries_per_page(), self.head.entry_words());
        let start = self.head.position_of(number / full) + number % full * words * size_of::<u64>();
        self.mapped.as_ref()?.get(start..start + words * size_of::<u64>()).map(decode)
    }

    /// Maps the table and reads it in, if the budget allows, so that searches make no system call.
    pub fn mapped(self, budget: &MapBudget) -> Result<Self> {
        let all = 0..self.head.end_position();
        let Some(share) = budget.take(all.end) else { return Ok(self) };
        let Some(map) = unless_refused(self.file.clone().map(share))? else { return Ok(self) };
        map.load(all.clone())?;
        Ok(Self { mapped: Some(map.view(all)?), ..self })
    }

    /// Returns the entries in order, from the one with this number on.
    pub fn entries(self: &Arc<Self>, next: usize) -> Entries<H> {
        Entries { table: self.clone(), next, page: None }
    }

    /// Returns the entries in order, from the first whose first word is at least `wanted`.
    pub fn seek(self: &Arc<Self>, wanted: u64) -> Result<Entries<H>> {
        let head = &self.head;
        let (mut pages, mut values) = (0..head.pages(), head.first_words());
        for guesses in 0.. {
            if pages.is_empty() {
                break;
            }
            let step = if guesses < MAX_GUESSES {
                let part = u128::from(
                    wanted.clamp(values.start, values.end.max(values.start)) - values.start,
                );
                let whole = u128::from(values.end.saturating_sub(values.start)) + 1;
                (part * pages.len() as u128 / whole) as usize
            } else {
                pages.len() / 2
            };
            let page = self.page(pages.start + step)?;
            let (first, last) = (page.first_word(0), page.first_word(page.entries - 1));
            if last < wanted {
                (pages.start, values.start) = (page.number + 1, last);
            } else if first >= wanted {
                (pages.end, values.end) = (page.number, first);
            } else {
                let before = (0..page.entries).take_while(|&at| page.first_word(at) < wanted);
                let next = page.number * head.entries_per_page() + before.count();
                return Ok(Entries { page: Some(page), ..self.entries(next) });
            }
        }
        Ok(self.entries(head.entry_count().min(pages.start * head.entries_per_page())))
    }

    /// Checks every page.
    pub fn verify(&self) -> Result<()> {
        (0..self.head.pages()).try_for_each(|number| self.page(number).map(drop))
    }

    fn page(&self, number: usize) -> Result<Page> {
        let start = self.head.position_of(number);
        let in_file = self.head.first_page() + number;
        let bytes = match &self.mapped {
            Some(all) => all.slice(start.min(all.len())..(start + PAGE_BYTES).min(all.len())),
            None => self.file.read(start, PAGE_BYTES)?.into(),
        };
        match bytes.split_at_checked(PAGE_BYTES - CRC_BYTES) {
            Some((entries, check)) if check == page_check(self.seed, in_file, entries) => {}
            _ => return Err(Error::damaged(&self.file.path(), "a page fails its checksum")),
        }
        let full = self.head.entries_per_page();
        let entries = full.min(self.head.entry_count() - number * full);
        Ok(Page { number, bytes, entries, words: self.head.entry_words() })
    }
}

struct Page {
    number: usize,
    bytes: Bytes,
    entries: usize,
    words: usize,
}

impl Page {
    #[inline]
    fn word(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.bytes.as_chunks().0[index])
    }

    #[inline]
    fn first_word(&self, entry: usize) -> u64 {
        self.word(entry * self.words)
    }

    #[inline]
    fn entry<E: Default + AsMut<[u64]>>(&self, entry: usize) -> E {
        let bytes = self.words * size_of::<u64>();
        decode(&self.bytes[entry * bytes..][..bytes])
    }
}

/// The words of an entry that are not stored are zero.
#[inline]
fn decode<E: Default + AsMut<[u64]>>(stored: &[u8]) -> E {
    let mut entry = E::default();
    let words = entry.as_mut().iter_mut().zip(stored.as_chunks().0);
    words.for_each(|(word, bytes)| *word = u64::from_le_bytes(*bytes));
    entry
}

/// A place in a table, which holds one page. An error ends it.
pub(crate) struct Entries<H = TableHead> {
    table: Arc<Table<H>>,
    /// The number of the entry that comes next.
    pub next: usize,
    page: Option<Page>,
}

impl<H: Paged> Iterator for Entries<H> {
    type Item = Result<H::Entry>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let head = &self.table.head;
        if self.next >= head.entry_count() {
            return None;
        }
        let (number, at) =
            (self.next / head.entries_per_page(), self.next % head.entries_per_page());
        if self.page.as_ref().is_none_or(|page| page.number != number) {
            match self.table.page(number) {
                Ok(page) => self.page = Some(page),
                Err(error) => {
                    self.next = head.entry_count();
                    return Some(Err(error));
                }
            }
        }
        self.next += 1;
        self.page.as_ref().map(|page| Ok(page.entry(at)))
    }
}
