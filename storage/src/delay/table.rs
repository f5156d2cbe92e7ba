//! What a segment's table of due times has about one block.

use std::ops::Range;
use std::sync::Arc;

use super::Delayed;
use crate::format::{BLOCK_OFFSETS, DelayKind, DueBlock, Entry, Table, TableKind};
use crate::log::LogView;
use crate::segment::Span;
use crate::types::{Offset, Result, Timestamp};

pub(super) struct BlockTable {
    table: Arc<Table>,
    pub block: DueBlock,
    /// The table has every delayed message of these offsets.
    pub covered: Range<Offset>,
}

impl BlockTable {
    /// Opens the table, unless it cannot answer even for the first of these offsets.
    pub fn open(log: &LogView, span: &Span, offsets: Range<Offset>) -> Option<Self> {
        let table = Arc::new(log.dir().table(span.name(), TableKind::DueTimes).ok()?);
        let (block, damaged) =
            (DueBlock::of(offsets.start, span.offsets.start), &table.head.damaged);
        let mut end = offsets.end.min(span.offsets.end).min(block.start + BLOCK_OFFSETS);
        if !damaged.is_empty() && damaged.end > offsets.start {
            end = end.min(damaged.start);
        }
        let covered = offsets.start..end.min(table.head.end);
        (!covered.is_empty()).then_some(Self { table, block, covered })
    }

    /// The marks of the covered offsets.
    pub fn marks(&self) -> Result<impl Iterator<Item = Result<Entry>>> {
        let first = self.block.empty_mark(self.covered.start);
        self.between(first, self.block.due_entry(DelayKind::Duration, Timestamp(0), Offset(0)))
    }

    /// The block's delayed messages of one kind in order, from `from` on, covered or not.
    pub fn delayed(
        &self,
        kind: DelayKind,
        from: Delayed,
    ) -> Result<impl Iterator<Item = Result<Delayed>>> {
        let first = self.block.due_entry(kind, from.due.into(), from.offset);
        Ok(self.between(first, self.block.end_of(kind))?.map(|entry| entry.map(|it| self.read(it))))
    }

    /// The last of those messages. The block must have one.
    pub fn last(&self, kind: DelayKind) -> Result<Option<Delayed>> {
        let last = self.count_before(self.block.end_of(kind))?.saturating_sub(1);
        Ok(self.table.entries(last).next().transpose()?.map(|entry| self.read(entry)))
    }

    fn read(&self, entry: Entry) -> Delayed {
        let (due, offset) = self.block.read_due(entry);
        Delayed { due: due.into(), offset }
    }

    fn between(&self, first: Entry, end: Entry) -> Result<impl Iterator<Item = Result<Entry>>> {
        let entries = self.table.entries(self.count_before(first)?);
        Ok(entries.take_while(move |entry| !entry.as_ref().is_ok_and(|entry| *entry >= end)))
    }

    /// This compares whole entries, since all of a block may be due at one time.
    fn count_before(&self, wanted: Entry) -> Result<usize> {
        let mut numbers = 0..self.table.head.entries;
        while !numbers.is_empty() {
            let middle = numbers.start.midpoint(numbers.end);
            match self.table.entries(middle).next().transpose()? {
                Some(entry) if entry < wanted => numbers.start = middle + 1,
                _ => numbers.end = middle,
            }
        }
        Ok(numbers.start)
    }
}
