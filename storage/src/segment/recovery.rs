//! Finds the end of a segment that may have been cut short.

use super::file::SegmentFile;
use super::open::{OpenSegment, SegmentDir};
use super::scan::Scan;
use crate::format::{Cursor, FIRST_POSITION, FileKind, Header, SegmentName, Watermark};
use crate::fs::Access;
use crate::space::Charges;
use crate::types::{Offset, Result, best_effort};

/// A segment, and the longest run of whole batches in it.
pub(crate) struct ScannedSegment {
    pub name: SegmentName,
    pub end: Cursor,
    pub file_bytes: usize,
    pub was_closed: bool,
    /// How many records lie beyond the watermark.
    pub salvaged: u64,
    /// Whether a part of an append follows the end.
    pub is_torn: bool,
    file: SegmentFile,
    header: Option<Header>,
    /// The bytes before this position are known to be on the disk.
    durable: usize,
}

impl ScannedSegment {
    /// Transactions before the offset `committed` are known to be so, whatever the watermark says.
    /// If the journal says that the segment has `reached` further than that, the scan starts there.
    pub fn open(
        dir: &SegmentDir,
        name: SegmentName,
        access: Access,
        (committed, reached): (Offset, Option<Cursor>),
    ) -> Result<Self> {
        let file = SegmentFile::open(dir, name, access)?;
        let header = Header::read(&*file.file, name)?;
        let watermark = file.watermark().filter(|mark| mark.end.offset > name.base);

        // Below the watermark a bad record is damage, for readers to report. Above, it is the end.
        let start = watermark.map_or(Cursor::start_of(name), |mark| mark.end);
        let start = reached.filter(|reached| reached.offset > start.offset).unwrap_or(start);
        let mut scan = Scan::new(OpenSegment::new(dir, name, None, None), start);
        let (mut end, mut committed) = (start, committed);
        while let Some(head) = scan.next()? {
            if head.is_in_transaction() && scan.cursor.offset > committed {
                // A page that the owner is writing can look damaged, but not twice.
                if has_intact_page(&file, name)? || has_intact_page(&file, name)? {
                    break;
                }
                committed = Offset::ALL.end;
            }
            if head.ends_batch() {
                end = scan.cursor;
            }
        }
        let (file_bytes, is_named) = (file.file.size()?, file.kind == FileKind::Named);
        let closed = Watermark { end, closed_file: Some(file.file.identity()?) };
        let is_trimmed = file_bytes == end.position && end.is_possible_in(name);
        let mut scanned = Self {
            name,
            end,
            file_bytes,
            was_closed: is_named && watermark == Some(closed) && is_trimmed,
            salvaged: end.offset - start.offset,
            is_torn: scan.cursor != end || scan.is_at_written_bytes()?,
            file,
            header,
            durable: watermark.map_or(0, |mark| mark.end.position),
        };
        if is_named && end.offset == name.base {
            // Its name says that its first append was durable, so that is damaged, not torn.
            scanned.extend_over_damage(scan.cursor.offset + 1);
        }
        Ok(scanned)
    }

    /// Whether it was created to follow `last`, and has a whole append.
    pub fn continues(&self, last: Option<&Self>) -> bool {
        let follows = |header: Header| last.is_none_or(|last| header.predecessor == last.name.id);
        self.header.is_some_and(follows) && self.end.offset > self.name.base
    }

    /// Takes the segment to reach `end`, and keeps all its bytes for readers to search.
    pub fn extend_over_damage(&mut self, end: Offset) {
        self.end = Cursor { offset: end, position: self.file_bytes.max(self.end.position) };
        (self.was_closed, self.is_torn) = (false, false);
    }

    /// Durably raises the watermark to its end, so that the transactions before that count.
    pub fn commit_transactions(&mut self) -> Result<()> {
        if self.salvaged == 0 {
            return Ok(());
        }
        self.file.file.rewrite(self.durable..self.end.position)?;
        self.file.file.sync()?;
        self.file.mark(self.end, None)?;
        self.file.file.sync()
    }

    /// The page cache outlives a killed process: what was just read may not be on the disk.
    pub fn make_durable(&mut self, dir: &SegmentDir, charges: &Charges) -> Result<()> {
        if self.was_closed {
            return Ok(());
        }
        self.file.file.rewrite(self.durable..self.end.position)?;
        self.file.file.sync()?;
        self.file.commit_name(dir, &charges.reserve)?;
        best_effort(self.file.mark(self.end, None));
        best_effort(self.file.trim(self.end, charges));
        self.file_bytes = self.file.file.size()?;
        Ok(())
    }
}

/// If the page with the watermark is damaged, nothing tells which transactions were committed.
fn has_intact_page(segment: &SegmentFile, name: SegmentName) -> Result<bool> {
    Header::is_intact_page(&segment.file.read(0, FIRST_POSITION)?, name, &segment.file.path())
}
