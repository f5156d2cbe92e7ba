//! Reading a log by offset and by time.

use std::sync::Arc;

use super::Log;
use super::layout::FileKind;
use super::scan::Scan;
use crate::clock::Timestamp;
use crate::record::Unreadable;
use crate::{Error, Offset, Record, Result};

/// A place in a log, with whatever makes reading on from there cheap.
#[derive(Clone)]
pub(crate) struct ReadHead {
    pub next: Offset,
    scan: Option<Scan>,
    /// The scan's segment has readable records before this offset.
    scan_end: Offset,
}

impl ReadHead {
    pub fn new(next: Offset) -> Self {
        Self { next, scan: None, scan_end: Offset(0) }
    }

    /// The next record, or `None` at the end of the log.
    #[inline]
    pub fn read(&mut self, log: &Log) -> Result<Option<Record>> {
        let is_in_place = self.next < self.scan_end
            && self.scan.as_ref().is_some_and(|scan| scan.cursor.offset == self.next);
        if !is_in_place && !self.reposition(log)? {
            return Ok(None);
        }
        let Some(scan) = &mut self.scan else { return Ok(None) };
        let offset = self.next;
        let Some((head, bytes)) = scan.next()? else { return Err(damage(scan, offset)) };
        let record = Record::decode(bytes, head, scan.content.header.id, offset).map_err(
            |why| match why {
                Unreadable::UnknownFlag { bit } => Error::NewerFormat {
                    path: scan.content.path(FileKind::Named),
                    feature: format!("record flag {bit}, at offset {offset}"),
                },
                Unreadable::MalformedField => damage(scan, offset),
            },
        )?;
        self.next = offset + 1;
        Ok(Some(record))
    }

    /// Puts the scan at `next`. Returns false if there is no record there yet.
    fn reposition(&mut self, log: &Log) -> Result<bool> {
        log.check_open()?;
        let visible_end = log.visible_end();
        self.next = self.next.max(log.first());
        if self.next >= visible_end {
            return Ok(false);
        }
        let (segment, segment_end) = log.segment_at(self.next)?;
        let end = segment_end.map_or(visible_end, |end| end.min(visible_end));
        let mut scan = match self.scan.take() {
            Some(scan) if scan.content.header.base == segment.base => scan,
            _ => {
                let content = segment.content(&log.context, &log.dir)?;
                let start = content.header.start();
                Scan::new(content, start)
            }
        };
        if scan.cursor.offset != self.next {
            let near = scan.content.index(&*log.context.disk, end)?.near_offset(self.next);
            if !(near.offset..self.next).contains(&scan.cursor.offset) {
                scan.cursor = near;
            }
            scan.skip_to(self.next)?;
            if scan.cursor.offset != self.next {
                return Err(damage(&scan, scan.cursor.offset));
            }
        }
        (self.scan, self.scan_end) = (Some(scan), end);
        Ok(true)
    }
}

impl Log {
    /// The offset of the first record stamped `time` or later, or else the end.
    pub fn offset_at(&self, time: Timestamp) -> Result<Offset> {
        self.check_open()?;
        let visible_end = self.visible_end();
        let mut start = self.first();
        while start < visible_end {
            let (segment, segment_end) = self.segment_at(start)?;
            let end = segment_end.map_or(visible_end, |end| end.min(visible_end));
            let content = segment.content(&self.context, &self.dir)?;
            let near = content.index(&*self.context.disk, end)?.near_time(time);
            let mut scan = Scan::new(Arc::clone(&content), near);
            while scan.cursor.offset < end {
                let offset = scan.cursor.offset;
                let (head, _) = scan.next()?.ok_or_else(|| damage(&scan, offset))?;
                if head.timestamp >= time {
                    return Ok(offset);
                }
            }
            start = end;
        }
        Ok(visible_end)
    }
}

#[cold]
fn damage(scan: &Scan, offset: Offset) -> Error {
    let detail = format!("the record at offset {offset} is missing or fails its checksum");
    Error::damaged(&scan.content.path(FileKind::Named), detail)
}
