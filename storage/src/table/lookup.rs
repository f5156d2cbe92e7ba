//! Finding the records of some keys or ids, in the order of their offsets.
//!
//! A lookup only says which offsets a reader may skip. The reader reads the rest as usual, and
//! compares each record, since hashes collide. So a lookup cannot fail: where no table answers it
//! skips nothing, and damage to a record that may be wanted is met as in any other reading.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use super::recent::recent_offsets;
use super::selection::Selection;
use crate::format::{Entries, Record, Table, TableKind};
use crate::log::{LogView, ReadHead};
use crate::segment::Span;
use crate::types::{Error, LogKind, Offset, Result};

/// With more keys or ids than this, reading a segment is about as quick as searching for each.
const MAX_VALUES: usize = 1000;

/// A search through one log, which is quickest if it only goes forward.
#[allow(missing_debug_implementations, reason = "it is opaque")]
pub struct Lookup {
    kind: TableKind,
    hashes: Vec<u64>,
    /// The source answers for these offsets.
    covered: Range<Offset>,
    source: Source,
}

enum Source {
    /// Every record must be read.
    Log,
    Table(Vec<Cursor>),
    /// These are the only candidates, in order.
    Listed(Vec<Offset>),
}

impl Lookup {
    /// Returns `None` if tables of this kind of log cannot narrow the selection.
    pub(crate) fn new(selection: &Selection, log: LogKind) -> Option<Self> {
        let (kind, mut hashes) = match selection {
            Selection { ids: Some(ids), .. } if log == LogKind::DeadLetters => {
                let hashes = ids.iter().map(|id| TableKind::hash(&id.to_bits().to_le_bytes()));
                (TableKind::Originals, Vec::from_iter(hashes))
            }
            Selection { keys: Some(keys), .. } if !keys.contains("") => {
                (TableKind::Keys, keys.iter().map(|key| TableKind::hash(key.as_bytes())).collect())
            }
            _ => return None,
        };
        hashes.sort_unstable();
        let covered = Offset(0)..Offset(0);
        (hashes.len() <= MAX_VALUES).then_some(Self { kind, hashes, covered, source: Source::Log })
    }

    /// Returns the first offset from `from` on whose record may be wanted, or else the log's end.
    /// It passes removed offsets only among those that the reader has been `told` of.
    pub(crate) fn next_candidate(
        &mut self,
        log: &LogView,
        mut from: Offset,
        told: &Range<Offset>,
    ) -> Offset {
        loop {
            if !self.covered.contains(&from) {
                // What has been removed, and a log that is closed, are for the reader to report.
                let is_readable = from >= log.first() && log.check_open().is_ok();
                let Some(span) = log.span(from).filter(|_| is_readable) else { return from };
                if span.segment.is_thinned() && !told.contains(&from) {
                    return from;
                }
                let (source, end) = self.choose_source(log, &span, from);
                (self.source, self.covered) = (source, from..end.min(span.offsets.end));
            }
            self.covered.start = from;
            let found = match &mut self.source {
                Source::Log => return from,
                Source::Table(cursors) => earliest(cursors, from),
                Source::Listed(offsets) => {
                    Ok(offsets.get(offsets.partition_point(|&offset| offset < from)).copied())
                }
            };
            match found {
                Ok(Some(offset)) if offset < self.covered.end => return offset,
                Ok(_) => from = self.covered.end,
                Err(_) => self.source = Source::Log,
            }
        }
    }

    /// Returns what answers for the segment's records from `from` on, and up to which offset.
    fn choose_source(&self, log: &LogView, span: &Span, from: Offset) -> (Source, Offset) {
        let table = log.dir().table(span.name(), self.kind).ok().map(Arc::new);
        if let Some(table) = table.as_ref().filter(|table| from < table.head.end) {
            let (damaged, end) = (&table.head.damaged, table.head.end);
            if damaged.contains(&from) {
                return (Source::Log, damaged.end);
            }
            let cursors = self.hashes.iter().map(|&hash| Cursor::seek(table, hash, from));
            let source = cursors.collect::<Result<_>>().map_or(Source::Log, Source::Table);
            return (source, if from < damaged.start { damaged.start } else { end });
        }
        let field = self.kind.layout().field;
        if table.is_none() && span.fields().is_ok_and(|fields| !fields.has(field)) {
            return (Source::Listed(Vec::new()), span.offsets.end);
        }
        let start = table.map_or(span.offsets.start, |table| table.head.end);
        match recent_offsets(log, span, (self.kind, &self.hashes), start) {
            Some((offsets, end)) if from < end => (Source::Listed(offsets), end),
            _ => (Source::Log, span.offsets.end),
        }
    }
}

/// A place among the entries of one hash.
struct Cursor {
    entries: Entries,
    hash: u64,
    base: Offset,
    /// It is `None` after the hash's last entry.
    offset: Option<Offset>,
}

impl Cursor {
    fn seek(table: &Arc<Table>, hash: u64, from: Offset) -> Result<Self> {
        let base = table.head.segment.base;
        let entries = table.seek(hash | (from - base).min(u32::MAX.into()))?;
        let mut cursor = Self { entries, hash, base, offset: None };
        cursor.advance().map(|()| cursor)
    }

    fn advance(&mut self) -> Result<()> {
        let parts = self.entries.next().transpose()?.map(|[word, ..]| TableKind::split(word));
        self.offset = parts.filter(|&(hash, _)| hash == self.hash).map(|(_, at)| self.base + at);
        Ok(())
    }
}

fn earliest(cursors: &mut [Cursor], from: Offset) -> Result<Option<Offset>> {
    for cursor in &mut *cursors {
        while cursor.offset.is_some_and(|offset| offset < from) {
            cursor.advance()?;
        }
    }
    Ok(cursors.iter().filter_map(|cursor| cursor.offset).min())
}

/// As [`LogView::records`], but only those that are selected.
pub(crate) fn selected_records(
    log: &Arc<LogView>,
    offsets: Range<Offset>,
    selection: &Selection,
) -> impl Iterator<Item = Result<Record>> + use<> {
    let (mut lookup, mut head) = (Lookup::new(selection, log.kind), ReadHead::new(offsets.start));
    let (log, selection) = (log.clone(), selection.clone());
    iter::from_fn(move || {
        loop {
            if let Some(lookup) = lookup.as_mut().filter(|_| head.next < offsets.end) {
                head.next = lookup.next_candidate(&log, head.next, &Offset::ALL);
            }
            if head.next >= offsets.end {
                return None;
            }
            match head.read_ref(&log) {
                Ok(record) => {
                    let record = record.filter(|record| record.offset() < offsets.end)?;
                    if selection.matches(record) {
                        return Some(Ok(record.clone()));
                    }
                }
                Err(Error::Removed { .. }) => {}
                Err(error) => {
                    head.next = match &error {
                        Error::DamagedRecords { offsets: damaged, .. } => damaged.end,
                        _ => offsets.end,
                    };
                    return Some(Err(error));
                }
            }
        }
    })
}
