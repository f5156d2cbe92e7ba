//! A segment's sparse index. Its file only saves time: whatever that lacks is rebuilt from the
//! records.

use std::path::Path;
use std::sync::Arc;

use super::layout::Cursor;
use super::names::{FileKind, SegmentName};
use super::scan::Scan;
use super::segment::Content;
use crate::block::Magic;
use crate::clock::Timestamp;
use crate::disk::Disk;
use crate::{Error, Offset, Result};

const MAGIC: Magic = Magic(b"ferryidx");
/// A seek walks at most this far, and a full index is 0.3% of its segment.
pub(super) const STRIDE_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    cursor: Cursor,
    /// The highest timestamp before the cursor. Unlike timestamps, this never goes back.
    highest_before: Timestamp,
}

/// Picks the records that get an entry.
#[derive(Debug, Clone, Copy)]
pub(super) struct Indexer {
    next_position: usize,
    highest: Timestamp,
}

impl Indexer {
    fn from(entry: Entry) -> Self {
        Self { next_position: entry.cursor.position + STRIDE_BYTES, highest: entry.highest_before }
    }

    /// Call this for every record, in order.
    #[inline]
    pub fn note(&mut self, cursor: Cursor, timestamp: Timestamp) -> Option<Entry> {
        let entry = (cursor.position >= self.next_position).then(|| {
            self.next_position = cursor.position + STRIDE_BYTES;
            Entry { cursor, highest_before: self.highest }
        });
        self.highest = self.highest.max(timestamp);
        entry
    }
}

pub(super) struct Index {
    name: SegmentName,
    pub entries: Vec<Entry>,
    /// The state after the records that the index was made from. An appender goes on with a copy.
    pub indexer: Indexer,
}

impl Index {
    pub fn new(name: SegmentName) -> Self {
        Self { name, entries: Vec::new(), indexer: Indexer::from(Self::origin(name)) }
    }

    fn origin(name: SegmentName) -> Entry {
        Entry { cursor: Cursor::start_of(name), highest_before: Timestamp(0) }
    }

    /// Takes what the file has, and indexes the records from there up to `end`.
    pub fn restore(disk: &dyn Disk, content: &Arc<Content>, end: Offset) -> Result<Self> {
        let path = content.path(FileKind::Index);
        let mut index =
            Self::load(disk, content.name, &path).unwrap_or_else(|_| Self::new(content.name));
        index.entries.retain(|entry| entry.cursor.offset < end);
        let last = index.last_where(|_| true);
        index.indexer = Indexer::from(last);
        let mut scan = Scan::new(content.clone(), last.cursor);
        while let Some((cursor, head)) = scan.next_intact(end)? {
            index.entries.extend(index.indexer.note(cursor, head.timestamp));
        }
        Ok(index)
    }

    /// The last record with an entry, and the highest timestamp before it.
    pub fn last(&self) -> (Cursor, Timestamp) {
        let Entry { cursor, highest_before } = self.last_where(|_| true);
        (cursor, highest_before)
    }

    /// A record at or shortly before `offset`.
    pub fn near_offset(&self, offset: Offset) -> Cursor {
        self.last_where(|entry| entry.cursor.offset <= offset).cursor
    }

    /// A record at or shortly before the first one stamped `time` or later.
    pub fn near_time(&self, time: Timestamp) -> Cursor {
        self.last_where(|entry| entry.highest_before < time).cursor
    }

    fn last_where(&self, holds: impl Fn(&Entry) -> bool) -> Entry {
        let passing = &self.entries[..self.entries.partition_point(holds)];
        passing.last().copied().unwrap_or(Self::origin(self.name))
    }

    /// The file's bytes, for the records before `end`.
    pub fn encode(&self, end: Offset) -> Vec<u8> {
        let entries = self.entries.iter().take_while(|entry| entry.cursor.offset < end);
        let words = entries.flat_map(|Entry { cursor, highest_before }| {
            [(cursor.offset - self.name.base) | (cursor.position as u64) << 32, highest_before.0]
        });
        MAGIC.encode(&[self.name.id.0].into_iter().chain(words).collect::<Vec<u64>>())
    }

    pub fn load(disk: &dyn Disk, name: SegmentName, path: &Path) -> Result<Self> {
        let words = MAGIC.decode(&disk.read_file(path)?, path)?;
        let Some(words) = words.strip_prefix(&[name.id.0]) else {
            return Err(Error::damaged(path, "it is the index of another segment"));
        };
        let entries = words.as_chunks().0.iter().map(|&[place, highest]| Entry {
            cursor: Cursor {
                offset: name.base + u64::from(place as u32),
                position: (place >> 32) as usize,
            },
            highest_before: Timestamp(highest),
        });
        if !entries.clone().all(|entry| entry.cursor.is_possible_in(name)) {
            return Err(Error::damaged(path, "it claims more records than there is room for"));
        }
        Ok(Self { entries: entries.collect(), ..Self::new(name) })
    }
}
