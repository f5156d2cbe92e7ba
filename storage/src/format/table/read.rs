//! Searching a table and walking through it. Each page is checked when it is read.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::head::{CRC_BYTES, PAGE_BYTES, TableHead, page_check};
use super::kind::{Entry, TableKind};
use crate::format::segment_name::{FileKind, SegmentName};
use crate::fs::{Access, Disk, File, MapBudget, unless_refused};
use crate::types::{Error, Result};

/// A search guesses this many times from the values, which finds a hash, and then halves.
const MAX_GUESSES: usize = 5;

/// After any error from a table, ask the log: the file may also have been replaced or removed.
pub(crate) struct Table {
    pub head: TableHead,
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
        Ok(Self { seed: head.seed(), head, file, mapped: None })
    }

    /// Maps the table and reads it in, if the budget allows, so that searches make no system call.
    pub fn mapped(self, budget: &MapBudget) -> Result<Self> {
        let all = 0..self.head.file_bytes();
        let Some(share) = budget.take(all.end) else { return Ok(self) };
        let Some(map) = unless_refused(self.file.clone().map(share))? else { return Ok(self) };
        map.load(all.clone())?;
        Ok(Self { mapped: Some(map.view(all)?), ..self })
    }

    /// Returns the entries in order, from the one with this number on.
    pub fn entries(self: &Arc<Self>, next: usize) -> Entries {
        Entries { table: self.clone(), next, page: None }
    }

    /// Returns the entries in order, from the first whose first word is at least `wanted`.
    pub fn seek(self: &Arc<Self>, wanted: u64) -> Result<Entries> {
        let head = &self.head;
        let (mut pages, mut values) = (0..head.pages(), head.lowest[0]..head.highest[0]);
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
        Ok(self.entries(head.entries.min(pages.start * head.entries_per_page())))
    }

    /// Checks every page.
    pub fn verify(&self) -> Result<()> {
        (0..self.head.pages()).try_for_each(|number| self.page(number).map(drop))
    }

    fn page(&self, number: usize) -> Result<Page> {
        let start = (1 + number) * PAGE_BYTES;
        let bytes = match &self.mapped {
            Some(all) => all.slice(start.min(all.len())..(start + PAGE_BYTES).min(all.len())),
            None => self.file.read(start, PAGE_BYTES)?.into(),
        };
        match bytes.split_at_checked(PAGE_BYTES - CRC_BYTES) {
            Some((entries, check)) if check == page_check(self.seed, number, entries) => {}
            _ => return Err(Error::damaged(&self.file.path(), "a page fails its checksum")),
        }
        let full = self.head.entries_per_page();
        let entries = full.min(self.head.entries - number * full);
        Ok(Page { number, bytes, entries, words: self.head.kind.layout().words })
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
    fn entry(&self, entry: usize) -> Entry {
        let word = |word| if word < self.words { self.word(entry * self.words + word) } else { 0 };
        std::array::from_fn(word)
    }
}

/// A place in a table, which holds one page. An error ends it.
pub(crate) struct Entries {
    table: Arc<Table>,
    /// The number of the entry that comes next.
    pub next: usize,
    page: Option<Page>,
}

impl Iterator for Entries {
    type Item = Result<Entry>;

    #[inline]
    fn next(&mut self) -> Option<Result<Entry>> {
        let head = &self.table.head;
        if self.next >= head.entries {
            return None;
        }
        let (number, at) =
            (self.next / head.entries_per_page(), self.next % head.entries_per_page());
        if self.page.as_ref().is_none_or(|page| page.number != number) {
            match self.table.page(number) {
                Ok(page) => self.page = Some(page),
                Err(error) => {
                    self.next = head.entries;
                    return Some(Err(error));
                }
            }
        }
        self.next += 1;
        self.page.as_ref().map(|page| Ok(page.entry(at)))
    }
}
