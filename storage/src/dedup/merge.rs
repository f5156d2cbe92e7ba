//! Merging neighbouring tables into one, a slice at a time.
//!
//! Four tables of one size make one of the next, so the number of tables, and of the times that an
//! id is written, grows with the logarithm of the number of ids.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use super::bounds::Bounds;
use super::files::{DraftTable, IdFiles};
use super::tables::Listed;
use crate::format::{IdEntries, IdEntry, IdHead, IdTable, IdTableWriter, IdWords};
use crate::types::{Offset, Result};

const TABLES_PER_MERGE: u64 = 4;
/// This many are merged at most, when the background has fallen behind.
const MAX_TABLES_PER_MERGE: usize = 16;
/// A table stays for as long as its last id, so it takes at most one part in this many of a window.
const PARTS_OF_WINDOW: u32 = 2;
/// One step writes this many, so that the thread soon gets back to its other work.
const IDS_PER_STEP: usize = 200_000;

/// Returns some neighbours that are worth merging into a table that `fits`.
pub(super) fn pick(
    tables: &[Listed],
    bounds: Bounds,
    fits: impl Fn(u64) -> bool,
) -> Option<&[Listed]> {
    let is_short = |head: &IdHead| {
        let nanos = head.newest.0.saturating_sub(head.oldest.0);
        u128::from(nanos) <= (bounds.time / PARTS_OF_WINDOW).as_nanos()
            && head.ids <= bounds.ids / u64::from(PARTS_OF_WINDOW)
    };
    (0..tables.len()).find_map(|first| {
        let (tables, oldest) = (&tables[first..], &tables[first].table.head);
        let (mut head, mut worthy) = (oldest.clone(), None);
        for (at, next) in tables.iter().enumerate().take(MAX_TABLES_PER_MERGE).skip(1) {
            let follows = next.offsets().start == head.offsets.end;
            head = joined(head, next);
            if !follows || !is_short(&head) {
                break;
            }
            if head.ids >= TABLES_PER_MERGE * oldest.ids {
                if !fits(IdHead::max_file_bytes(head.ids)) {
                    break;
                }
                worthy = Some(&tables[..=at]);
            }
        }
        worthy
    })
}

fn joined(head: IdHead, next: &Listed) -> IdHead {
    let IdHead { offsets, ids, oldest, newest, .. } = &next.table.head;
    IdHead {
        offsets: head.offsets.start..offsets.end,
        ids: head.ids + ids,
        oldest: head.oldest.min(*oldest),
        newest: head.newest.max(*newest),
        seen: next.seen,
    }
}

struct Source {
    table: Arc<IdTable>,
    entries: IdEntries,
    /// How many ids the tables before it have.
    earlier: u64,
}

pub(super) struct Merge {
    pub offsets: Range<Offset>,
    pub draft: DraftTable,
    writer: IdTableWriter,
    sources: Vec<Source>,
    /// Each source has its next entry here.
    next: BinaryHeap<Reverse<(IdWords, usize)>>,
    /// Sources from this one on have not been read from yet.
    unread: usize,
    /// The source that was last read from, to which an error of reading belongs.
    reading: Option<usize>,
}

impl Merge {
    pub fn of(files: &IdFiles, tables: &[Listed]) -> Result<Option<Self>> {
        let Some((first, later)) = tables.split_first() else { return Ok(None) };
        let head = later.iter().fold(first.table.head.clone(), joined);
        Self::begin(files, &head, tables.iter().map(|listed| listed.table.clone())).map(Some)
    }

    /// Makes one that leaves out a table's ids from the offset `end` on.
    pub fn cutting(files: &IdFiles, table: IdTable, end: Offset) -> Result<Self> {
        let is_kept = |words| u64::from(IdEntry::from(words).id.offset() < end);
        let ids = table.entries().map(|entry| entry.map(is_kept)).sum::<Result<_>>()?;
        let head = IdHead { offsets: table.head.offsets.start..end, ids, ..table.head };
        Self::begin(files, &head, [Arc::new(table)].into_iter())
    }

    fn begin(
        files: &IdFiles,
        head: &IdHead,
        tables: impl Iterator<Item = Arc<IdTable>>,
    ) -> Result<Self> {
        let mut ids = 0;
        let sources = Vec::from_iter(tables.map(|table| {
            let earlier = ids;
            ids += table.head.ids;
            Source { entries: table.entries(), table, earlier }
        }));
        let (draft, writer) = files.begin(head)?;
        let (offsets, next) = (head.offsets.clone(), BinaryHeap::new());
        Ok(Self { offsets, draft, writer, sources, next, unread: 0, reading: None })
    }

    /// Returns whether all its sources are still among these.
    pub fn is_of(&self, tables: &[Listed]) -> bool {
        let is_listed = |it: &Source| tables.iter().any(|of| Arc::ptr_eq(&of.table, &it.table));
        self.sources.iter().all(is_listed)
    }

    /// The source that could not be read, if that is why a step has failed.
    pub fn failed_source(&self) -> Option<&Arc<IdTable>> {
        self.reading.map(|at| &self.sources[at].table)
    }

    /// Returns whether all entries have been written.
    pub fn step(&mut self) -> Result<bool> {
        while self.unread < self.sources.len() {
            self.read_from(self.unread)?;
            self.unread += 1;
        }
        for _ in 0..IDS_PER_STEP {
            let Some(Reverse((entry, source))) = self.next.pop() else { return Ok(true) };
            if IdEntry::from(entry).id.offset() < self.offsets.end {
                self.writer.push(entry)?;
            }
            self.read_from(source)?;
        }
        // Otherwise a large table would fill the cache with unwritten pages, and delay commits.
        self.draft.file.sync().map(|()| false)
    }

    /// Makes the new table durable. After an error, nothing is left of it.
    pub fn commit(self, files: &IdFiles) -> Result<IdTable> {
        files.commit(&self.draft, self.writer).inspect_err(|_| files.discard(&self.draft))
    }

    fn read_from(&mut self, at: usize) -> Result<()> {
        let source = &mut self.sources[at];
        let read = source.entries.next().transpose().inspect_err(|_| self.reading = Some(at))?;
        self.next.extend(read.map(IdEntry::from).map(|entry| {
            let rank = entry.rank.saturating_add(source.earlier);
            Reverse((IdEntry { rank, ..entry }.into(), at))
        }));
        Ok(())
    }
}
