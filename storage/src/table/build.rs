//! Extending a segment's tables over more of its records.
//!
//! One step reads records until it holds [`MAX_ENTRY_BYTES`] of entries, sorts those, and merges
//! them with the table so far into a new file. So the heap is bounded whatever the segment holds,
//! and work that a close cuts short is not lost.

use std::ops::Range;
use std::sync::Arc;

use crate::format::{Entry, Record, Table, TableHead, TableKind, TableWriter};
use crate::fs::File;
use crate::log::{Log, ReadHead};
use crate::segment::Span;
use crate::types::{Error, Offset, Result, best_effort, if_found};

/// The entries of all kinds take this much heap at most, and a growing buffer as much again.
const MAX_ENTRY_BYTES: usize = 8 << 20;
/// A step reads this much at most, so that the thread soon gets back to its other work.
const MAX_READ_BYTES: usize = 256 << 20;
/// A segment with tables has all but this much in its index file.
const MAX_INDEX_LAG_BYTES: usize = 128 << 10;
/// A step looks whether the log is closed once for this many entries that it writes.
const ENTRIES_PER_LOOK: usize = 1 << 14;

/// A table, and the entries that are to be added to it.
pub(super) struct Extension {
    old: Option<Arc<Table>>,
    pub head: TableHead,
    /// The stored words of the new entries, one entry after another.
    words: Vec<u64>,
    /// This mark is not among the entries yet, since the next records may add to it.
    mark: Option<Entry>,
}

impl Extension {
    /// Starts from the segment's table, or from nothing if that cannot be read.
    pub fn of(log: &Log, span: &Span, kind: TableKind) -> Self {
        let old = log.dir().table(span.name(), kind).ok();
        let old = old.filter(|old| fits(&old.head, span)).map(Arc::new);
        let head = old.as_ref().map_or(TableHead::empty(span.name(), kind), |old| old.head.clone());
        Self { old, head, words: Vec::new(), mark: None }
    }

    /// Adds what a record has for this table, and returns how many bytes that takes.
    #[inline]
    fn add(&mut self, record: &Record) -> usize {
        let TableHead { kind, segment, .. } = self.head;
        let Some(entry) = kind.entry(record, segment) else { return 0 };
        let complete = match (kind.mark(record, segment), &mut self.mark) {
            (Some(mark), Some(open)) if mark[0] == open[0] => {
                open[1] |= mark[1];
                None
            }
            (mark, open) => std::mem::replace(open, mark),
        };
        self.push(entry) + complete.map_or(0, |mark| self.push(mark))
    }

    #[inline]
    fn push(&mut self, entry: Entry) -> usize {
        let stored = &entry[..self.head.kind.layout().words];
        self.head.count(entry);
        self.words.extend_from_slice(stored);
        size_of_val(stored)
    }

    fn sort(&mut self) {
        match self.head.kind.layout().words {
            1 => self.words.sort_unstable(),
            _ => self.words.as_chunks_mut::<2>().0.sort_unstable(),
        }
    }

    fn save(mut self, log: &Log) -> Result<()> {
        if let Some(mark) = self.mark.take() {
            self.push(mark);
        }
        self.sort();
        let (tables, TableHead { segment, kind, .. }) = (&log.manifest.tables, self.head.clone());
        let saved = tables.save(&self.head, |file| self.merge_into(file, log));
        // A table that cannot be read back would be built over and over, with no pause.
        let read = saved.and_then(|()| if_found(log.dir().table(segment, kind)).map(drop));
        read.inspect_err(|error| {
            if matches!(error, Error::Damaged { .. }) || error.is_failure_to_read() {
                best_effort(tables.remove(segment, kind));
            }
        })
    }

    fn merge_into(&self, file: &dyn File, log: &Log) -> Result<()> {
        let mut writer = TableWriter::new(file, &self.head);
        let widen = |words: &[u64]| -> Entry {
            std::array::from_fn(|word| words.get(word).copied().unwrap_or(0))
        };
        let mut new = self.words.chunks(self.head.kind.layout().words).map(widen).peekable();
        for (count, old) in self.old.iter().flat_map(|old| old.entries(0)).enumerate() {
            let old = old?;
            while let Some(entry) = new.next_if(|entry| *entry < old) {
                writer.push(&entry)?;
            }
            writer.push(&old)?;
            if count % ENTRIES_PER_LOOK == 0 {
                log.check_open()?;
            }
        }
        new.try_for_each(|entry| writer.push(&entry))?;
        writer.finish()
    }
}

/// A table from before a thinning would keep the room of all that has gone. A record has an entry,
/// and at most one mark.
fn fits(head: &TableHead, span: &Span) -> bool {
    head.entries.div_ceil(2) as u64 <= span.records()
}

/// Takes one step toward `end`, in one reading for all the tables. The caller has the right to
/// build, and the records before `end` are durable, since a lost record's offset is used again.
pub(super) fn extend(
    log: &Log,
    span: &Span,
    mut tables: Vec<Extension>,
    end: Offset,
) -> Result<()> {
    let start = tables.iter().map(|table| table.head.end).min().unwrap_or(end);
    let reached = collect(log, &mut tables, start..end);
    if let Ok(reached) = reached {
        best_effort(save_index(log, span, reached));
    }
    if span.is_sealed {
        span.segment.close_once_idle();
    }
    let reached = reached?;
    for mut table in tables.into_iter().filter(|table| table.head.end < reached) {
        if !fits(&table.head, span) {
            return Err(Error::damaged(
                &span.segment.path(),
                "it has more records than its name says",
            ));
        }
        table.head.end = reached;
        table.save(log)?;
    }
    Ok(())
}

/// A table gives offsets, and another process would read far to find those that the index lacks.
fn save_index(log: &Log, Span { segment, .. }: &Span, end: Offset) -> Result<()> {
    if segment.pack.is_some() {
        return Ok(());
    }
    // An index that is loaded for an earlier end would lack the rest for other readers.
    let Some(span) = log.span_of(segment.name) else { return Ok(()) };
    let open = segment.open()?;
    drop(open.index(span.offsets.end)?);
    open.save_index(end, MAX_INDEX_LAG_BYTES)?;
    if segment.is_gone() { log.disk().remove(&segment.index_path()) } else { Ok(()) }
}

/// Gives the tables their entries for the first of these offsets, and returns how far it has got.
fn collect(log: &Log, tables: &mut [Extension], offsets: Range<Offset>) -> Result<Offset> {
    let (mut reader, mut entry_bytes, mut read_bytes) = (ReadHead::new(offsets.start), 0, 0);
    while reader.next < offsets.end && entry_bytes < MAX_ENTRY_BYTES && read_bytes < MAX_READ_BYTES
    {
        log.check_open()?;
        match reader.read_ref(log) {
            Ok(Some(record)) if record.offset() < offsets.end => {
                read_bytes += record.outline.len();
                for table in tables.iter_mut().filter(|table| record.offset() >= table.head.end) {
                    entry_bytes += table.add(record);
                }
            }
            Ok(_) => return Ok(offsets.end),
            Err(Error::Removed { .. }) => {}
            Err(Error::DamagedRecords { offsets: damaged, .. }) if damaged.start >= offsets.end => {
                return Ok(offsets.end);
            }
            Err(Error::DamagedRecords { offsets: damaged, .. }) => {
                reader.next = damaged.end.min(offsets.end);
                for table in tables.iter_mut().filter(|table| table.head.end < reader.next) {
                    table.head.note_damage(&(damaged.start..reader.next));
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(reader.next.min(offsets.end))
}
