//! What comes before the records of a segment.

use std::path::Path;

use super::block::Magic;
use super::record::HEAD_BYTES;
use super::segment_name::SegmentName;
use super::slots::{SlotValue, Slots};
use crate::fs::{File, SECTOR_BYTES};
use crate::types::{Offset, Result, SegmentId, if_intact};

const MAGIC: Magic = Magic::first(b"ferrylog");
pub(crate) const WATERMARK_POSITION: usize = SECTOR_BYTES;
/// Records start on a page of their own, so writing the watermark never disturbs them.
pub const FIRST_POSITION: usize = 4096;

/// A cursor holds a record's offset, and its byte position in its segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub offset: Offset,
    pub position: usize,
}

impl Cursor {
    pub fn start_of(name: SegmentName) -> Self {
        Self { offset: name.base, position: FIRST_POSITION }
    }

    /// Returns whether the earlier records of the segment `name` have room in the earlier bytes.
    pub fn is_possible_in(self, name: SegmentName) -> bool {
        let room = self.position.saturating_sub(FIRST_POSITION) / HEAD_BYTES;
        self.offset - name.base <= room as u64
    }

    #[inline]
    pub fn after(self, len: usize) -> Self {
        Self { offset: self.offset + 1, position: self.position + len }
    }
}

/// Only a pending segment depends on its header: the name is enough to read the records.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub name: SegmentName,
    /// The id is zero if the log had no segment.
    pub predecessor: SegmentId,
}

impl Header {
    fn encode(self) -> Vec<u8> {
        MAGIC.encode(&[self.name.id.0, self.name.base.0, self.predecessor.0])
    }

    pub fn write(self, file: &dyn File) -> Result<()> {
        file.write(0, &self.encode())
    }

    /// Returns the header of the segment `name`, unless it is damaged. A newer format is an error.
    pub fn read(file: &dyn File, name: SegmentName) -> Result<Option<Self>> {
        Self::decode(&file.read(0, SECTOR_BYTES)?, name, &file.path())
    }

    fn decode(sector: &[u8], name: SegmentName, path: &Path) -> Result<Option<Self>> {
        let words = if_intact(MAGIC.decode_array(sector, path))?;
        let own = words.filter(|&[id, base, _]| (id, base) == (name.id.0, name.base.0));
        Ok(own.map(|[.., predecessor]| Self { name, predecessor: SegmentId(predecessor) }))
    }

    /// Returns all that comes before the records, for a segment that is durable up to `end`.
    pub fn page(self, end: Cursor) -> Vec<u8> {
        let mut page = self.encode();
        page.resize(WATERMARK_POSITION, 0);
        page.extend(Slots::first_write(Watermark { end, closed_file: None }.encode()));
        page.resize(FIRST_POSITION, 0);
        page
    }

    pub fn is_intact_page(page: &[u8], name: SegmentName, path: &Path) -> Result<bool> {
        if page.len() != FIRST_POSITION {
            return Ok(false);
        }
        let (header, rest) = page.split_at(WATERMARK_POSITION);
        let (slots, padding) = rest.split_at(Slots::BYTES);
        Ok(Self::decode(header, name, path)?.is_some()
            && Slots::are_intact(slots)
            && padding.iter().all(|&byte| byte == 0))
    }
}

/// A watermark says how far a segment is durable. It is written after the sync that it describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub end: Cursor,
    /// The file had this identity when it was closed. Nothing was ever written to that file beyond
    /// `end`, so writing may go on there. In a copy it may not: its status files could be newer.
    pub closed_file: Option<u64>,
}

impl Watermark {
    pub fn encode(self) -> SlotValue {
        [self.end.offset.0, self.end.position as u64, self.closed_file.unwrap_or(0)]
    }

    pub fn decode([offset, position, closed]: SlotValue) -> Option<Self> {
        let position = usize::try_from(i32::try_from(position).ok()?).ok()?;
        let end = Cursor { offset: Offset::stored(offset)?, position };
        (position >= FIRST_POSITION)
            .then_some(Self { end, closed_file: (closed != 0).then_some(closed) })
    }
}
