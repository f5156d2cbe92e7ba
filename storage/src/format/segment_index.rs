//! A segment's sparse index only saves time: whatever its file lacks is rebuilt from the records.

use std::path::Path;

use super::block::Magic;
use super::record::FieldSet;
use super::segment_header::{Cursor, FIRST_POSITION};
use super::segment_name::SegmentName;
use crate::fs::Disk;
use crate::types::{Error, Offset, Result, Timestamp};

const MAGIC: Magic = Magic::first(b"ferryidx");
/// A seek walks at most this far, and a full index is 0.2% of its segment.
pub(crate) const STRIDE_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, Copy)]
pub(crate) struct IndexEntry {
    cursor: Cursor,
    /// The highest timestamp before the cursor. Unlike timestamps, this never goes back.
    highest_before: Timestamp,
}

/// An indexer picks the records that get an entry.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Indexer {
    next_position: usize,
    highest: Timestamp,
}

impl Indexer {
    fn after(entry: IndexEntry) -> Self {
        Self { next_position: entry.cursor.position + STRIDE_BYTES, highest: entry.highest_before }
    }

    /// Call this for every record, in order.
    #[inline]
    pub fn note(&mut self, cursor: Cursor, timestamp: Timestamp) -> Option<IndexEntry> {
        let entry = (cursor.position >= self.next_position).then(|| {
            self.next_position = cursor.position + STRIDE_BYTES;
            IndexEntry { cursor, highest_before: self.highest }
        });
        self.highest = self.highest.max(timestamp);
        entry
    }
}

pub(crate) struct Index {
    name: SegmentName,
    /// These are the file's words, which spares a copy: the segment's id, then two for each entry.
    words: Vec<u64>,
    /// The state after the records that the index was made from. An appender goes on with a copy.
    pub indexer: Indexer,
    /// The records that it was made from have no other fields than these.
    pub fields: FieldSet,
}

impl Index {
    pub fn new(name: SegmentName) -> Self {
        let indexer = Indexer::after(Self::origin(name));
        Self { name, words: vec![name.id.0], indexer, fields: FieldSet::default() }
    }

    fn origin(name: SegmentName) -> IndexEntry {
        IndexEntry { cursor: Cursor::start_of(name), highest_before: Timestamp(0) }
    }

    /// Drops the entries from `end` on, and returns the record with which indexing goes on.
    pub fn resume_before(&mut self, end: Offset) -> Cursor {
        self.words.truncate(self.words_before(end));
        let last = self.last_where(|_| true);
        self.indexer = Indexer::after(last);
        last.cursor
    }

    pub fn push(&mut self, IndexEntry { cursor, highest_before }: IndexEntry) {
        let place = (cursor.offset - self.name.base) | (cursor.position as u64) << 32;
        self.words.extend([place, highest_before.0]);
    }

    fn packed(&self) -> &[[u64; 2]] {
        self.words[1..].as_chunks().0
    }

    fn unpack(&self, &[place, highest]: &[u64; 2]) -> IndexEntry {
        let offset = self.name.base + u64::from(place as u32);
        let cursor = Cursor { offset, position: (place >> 32) as usize };
        IndexEntry { cursor, highest_before: Timestamp(highest) }
    }

    fn cursors(&self) -> impl Iterator<Item = Cursor> {
        self.packed().iter().map(|packed| self.unpack(packed).cursor)
    }

    fn words_before(&self, end: Offset) -> usize {
        1 + 2 * self.packed().partition_point(|packed| self.unpack(packed).cursor.offset < end)
    }

    /// Returns the last record with an entry, and the highest timestamp before it.
    pub fn last(&self) -> (Cursor, Timestamp) {
        let last = self.last_where(|_| true);
        (last.cursor, last.highest_before)
    }

    /// Returns a record at or shortly before `offset`.
    pub fn near_offset(&self, offset: Offset) -> Cursor {
        self.last_where(|entry| entry.cursor.offset <= offset).cursor
    }

    /// Returns a record at or shortly before the first one stamped `time` or later.
    pub fn near_time(&self, time: Timestamp) -> Cursor {
        self.last_where(|entry| entry.highest_before < time).cursor
    }

    fn last_where(&self, holds: impl Fn(&IndexEntry) -> bool) -> IndexEntry {
        let passing = self.packed().partition_point(|packed| holds(&self.unpack(packed)));
        self.packed()[..passing].last().map_or(Self::origin(self.name), |last| self.unpack(last))
    }

    pub fn encode(&self, end: Offset) -> Vec<u8> {
        MAGIC.encode(&[&self.words[..self.words_before(end)], &[self.fields.0.into()]].concat())
    }

    /// The offsets of a segment that `is_thinned` run ahead of its bytes.
    pub fn load(disk: &dyn Disk, name: SegmentName, path: &Path, is_thinned: bool) -> Result<Self> {
        let mut words = MAGIC.decode(&disk.read_file(path)?, path)?;
        if words.first() != Some(&name.id.0) {
            return Err(Error::damaged(path, "it is the index of another segment"));
        }
        // Release 0.1 neither writes nor reads the word after the entries.
        let flags = if words.len() % 2 == 0 { words.pop() } else { None };
        let fields = flags.map_or(FieldSet::ALL, |flags| FieldSet::default().with(flags as u32));
        let index = Self { words, fields, ..Self::new(name) };
        let is_possible = |cursor: Cursor| {
            cursor.position >= FIRST_POSITION && (is_thinned || cursor.is_possible_in(name))
        };
        if !index.cursors().all(is_possible) {
            return Err(Error::damaged(path, "it claims more records than there is room for"));
        }
        Ok(index)
    }
}
