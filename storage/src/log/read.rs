//! Reading a log by offset and by time.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::view::LogView;
use crate::format::{Cursor, FileKind, Outline, Record, WHOLE_LOG};
use crate::segment::{Scan, Segment, Span};
use crate::types::{Error, Offset, Result, Timestamp, if_found};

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

    /// The next record, or `None` at the end of the log. It passes over the gaps of a repair, and
    /// with [`Error::Removed`] over what lies before the log's start.
    #[inline(always)]
    pub fn read(&mut self, log: &LogView) -> Result<Option<Record>> {
        Ok(self.advance(log)?.zip(self.scan.as_mut()).map(|(outline, scan)| scan.give(outline)))
    }

    /// As [`Self::read`], and keeps the record.
    #[inline(always)]
    pub fn read_ref(&mut self, log: &LogView) -> Result<Option<&Record>> {
        Ok(self.advance(log)?.zip(self.scan.as_mut()).map(|(outline, scan)| scan.lend(outline)))
    }

    /// As [`Self::read`], in place of `record`. Returns whether there was one.
    #[inline(always)]
    pub fn read_into(&mut self, log: &LogView, record: &mut Record) -> Result<bool> {
        let (Some(outline), Some(scan)) = (self.advance(log)?, &self.scan) else {
            return Ok(false);
        };
        scan.give_into(outline, record);
        Ok(true)
    }

    /// The outline is made inline, since copying it would cost as much again.
    #[inline(always)]
    fn advance(&mut self, log: &LogView) -> Result<Option<Outline>> {
        let scan = self.scan.as_ref();
        let scan = scan.filter(|scan| self.next < self.scan_end && scan.cursor.offset == self.next);
        let outline = match scan.and_then(Scan::intact_outline) {
            Some(Ok(outline)) => outline,
            _ => match self.find_next(log)? {
                Some(outline) => outline,
                None => return Ok(None),
            },
        };
        if let Some(scan) = &mut self.scan {
            scan.pass(outline.len());
        }
        self.next = self.next + 1;
        Ok(Some(outline))
    }

    /// The record at exactly `offset`, unless it is damaged or gone.
    pub fn get(&mut self, log: &LogView, offset: Offset) -> Result<Option<Record>> {
        self.next = offset;
        match self.read(log) {
            Err(Error::DamagedRecords { .. } | Error::Removed { .. }) => Ok(None),
            record => Ok(record?.filter(|record| record.offset() == offset)),
        }
    }

    /// Stops keeping a removed segment mapped, and so its blocks in use.
    pub fn let_go_of_removed(&mut self, log: &LogView) {
        self.scan.take_if(|scan| scan.segment.name.base < log.first());
    }

    /// The record that the scan is at, if that is readable and has the offset `next`.
    fn in_place(&mut self) -> Result<Option<Outline>> {
        let offset = self.next;
        let is_there = |scan: &&mut Scan| offset < self.scan_end && scan.cursor.offset == offset;
        let Some(scan) = self.scan.as_mut().filter(is_there) else { return Ok(None) };
        if_found(scan.cover_record())?;
        let outline = scan.intact_outline().transpose();
        outline.or_else(|unreadable| scan.refuse_if_newer(unreadable, offset).map(|()| None))
    }

    /// Puts the scan at the next record and returns that, or `None` at the end of the log.
    #[inline(never)]
    fn find_next(&mut self, log: &LogView) -> Result<Option<Outline>> {
        if let Some(outline) = self.in_place()? {
            return Ok(Some(outline));
        }
        loop {
            log.check_open()?;
            self.let_go_of_removed(log);
            let first = log.first();
            if self.next < first {
                return Err(Error::Removed { offsets: mem::replace(&mut self.next, first)..first });
            }
            let Some(Span { segment, offsets: Range { end, .. }, .. }) = log.span(self.next) else {
                if self.next < log.first() {
                    continue;
                }
                return Ok(None);
            };
            let is_open = if_found(self.skip_to_next(&segment, end))?.is_some();
            if is_open && let Some(outline) = self.in_place()? {
                return Ok(Some(outline));
            }
            if log.has_removed(self.next)? {
                continue;
            }
            if let Some(gap) = log.losses().gaps(WHOLE_LOG).get(&self.next) {
                self.next = gap.end;
                continue;
            }
            let walked = self.scan.as_mut().map_or(Ok(end), |scan| scan.walk_to(self.next, end));
            let intact = if_found(walked)?.unwrap_or(end);
            if intact == self.next
                && let Some(outline) = self.in_place()?
            {
                return Ok(Some(outline));
            }
            // The walk may have failed because the segment was removed just then.
            if !log.has_removed(self.next)? {
                let path = log.dir().file(segment.name, FileKind::Named);
                let offsets = self.next..intact.max(self.next + 1);
                return Err(Error::DamagedRecords { path, offsets });
            }
        }
    }

    /// Moves to `next` the quick way, which trusts the lengths of the records on the way.
    fn skip_to_next(&mut self, segment: &Segment, end: Offset) -> Result<()> {
        let mut scan = match self.scan.take() {
            Some(scan) if scan.segment.name == segment.name => scan,
            _ => Scan::new(segment.open()?, Cursor::start_of(segment.name)),
        };
        scan.skip_to(self.next, end)?;
        (self.scan, self.scan_end) = (Some(scan), end);
        Ok(())
    }
}

impl LogView {
    pub fn get(&self, offset: Offset) -> Result<Option<Record>> {
        ReadHead::new(offset).get(self, offset)
    }

    /// The records at these offsets that are still kept. Any error but damage ends the iterator.
    pub fn records(
        self: &Arc<Self>,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Result<Record>> + use<> {
        let (log, mut head) = (self.clone(), ReadHead::new(offsets.start));
        std::iter::from_fn(move || {
            loop {
                let read = (head.next < offsets.end).then(|| head.read(&log))?;
                match &read {
                    // It has passed over a gap or a removal that reaches beyond these offsets.
                    Ok(Some(record)) if record.offset() >= offsets.end => return None,
                    Ok(_) => {}
                    Err(Error::Removed { .. }) => continue,
                    Err(Error::DamagedRecords { offsets, .. }) => head.next = offsets.end,
                    Err(_) => head.next = offsets.end,
                }
                return read.transpose();
            }
        })
    }

    /// The offset of the first record that may be stamped `time` or later, or else the end.
    pub fn offset_at(&self, time: Timestamp) -> Result<Offset> {
        self.check_open()?;
        // It stays behind damage, so that a reader from there is told of it.
        let mut after_earlier = self.first();
        let mut start = after_earlier;
        while let Some(Span { segment, offsets, .. }) = self.span(start.max(self.first())) {
            let mut pass = || segment.open()?.seek(time, offsets.end, &mut after_earlier);
            if if_found(pass())? == Some(true) {
                break;
            }
            start = offsets.end;
        }
        Ok(after_earlier.max(self.first()))
    }

    /// Whether `offset` was reclaimed or dropped, by this process or by the log's owner.
    fn has_removed(&self, offset: Offset) -> Result<bool> {
        self.follow_owner().map(|()| offset < self.first())
    }
}
