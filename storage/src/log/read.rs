//! Reading a log by offset and by time.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::view::LogView;
use crate::format::{Cursor, Outline, Record, WHOLE_LOG};
use crate::segment::{Missing, Scan, Segment, Span};
use crate::types::{Error, Offset, Result, Timestamp, if_found};

/// A place in a log, with whatever makes reading on from there cheap.
#[derive(Clone)]
pub(crate) struct ReadHead {
    pub next: Offset,
    scan: Option<Scan>,
    /// The scan's segment has readable records before this offset.
    scan_end: Offset,
    /// This is the segment that the scan is in.
    segment: Option<Arc<Segment>>,
    /// The reader has been told of a removal, which stands for the holes in these offsets too.
    pub told: Range<Offset>,
}

impl ReadHead {
    pub fn new(next: Offset) -> Self {
        Self { next, scan: None, scan_end: Offset(0), segment: None, told: next..next }
    }

    /// The next record, or `None` at the end of the log. It passes over the gaps of a repair, and
    /// over what was removed. One [`Error::Removed`] tells of all that was by then.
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

    /// Moves to `offset`, and stops keeping a removed segment mapped, and so its blocks in use.
    pub fn seek(&mut self, log: &LogView, offset: Offset) {
        self.next = offset;
        self.let_go_of_removed(log);
    }

    fn let_go_of_removed(&mut self, log: &LogView) {
        if self.segment.take_if(|segment| segment.is_gone() || self.next < log.first()).is_some() {
            self.scan = None;
        }
    }

    /// Moves to `end`, past removed offsets. Fails to tell of them, if that is yet to be done.
    fn pass_removed(&mut self, log: &LogView, end: Offset) -> Result<()> {
        let start = mem::replace(&mut self.next, end);
        // A repair leaves its gaps out of a pack.
        let is_gap = || log.losses().gaps(WHOLE_LOG).get(&start).is_some_and(|gap| gap.end >= end);
        if start >= log.first() && (self.told.contains(&start) || is_gap()) {
            return Ok(());
        }
        self.told = end..log.thinned_end();
        Err(Error::Removed { offsets: start..end })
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
        match self.find_record(log) {
            Err(Error::Removed { offsets }) => {
                // The run may go on in later segments. Any other error is met again at the next read.
                while let Err(Error::Removed { .. }) = self.find_record(log) {}
                Err(Error::Removed { offsets: offsets.start..self.next })
            }
            found => found,
        }
    }

    /// As [`Self::find_next`], but stops at the end of a segment to tell of removed offsets.
    #[inline(always)]
    fn find_record(&mut self, log: &LogView) -> Result<Option<Outline>> {
        if let Some(outline) = self.in_place()? {
            return Ok(Some(outline));
        }
        loop {
            log.check_open()?;
            self.let_go_of_removed(log);
            let first = log.first();
            if self.next < first {
                self.pass_removed(log, first)?;
            }
            let Some(Span { segment, offsets: Range { end, .. }, .. }) = log.span(self.next) else {
                if self.next < log.first() {
                    continue;
                }
                return Ok(None);
            };
            if segment.is_hole() {
                self.pass_removed(log, end)?;
                continue;
            }
            let reached = if_found(self.skip_to_next(&segment, end))?;
            if let Some(later) = reached.filter(|&reached| reached > self.next) {
                self.pass_removed(log, later.min(end))?;
                continue;
            }
            if reached.is_some()
                && let Some(outline) = self.in_place()?
            {
                return Ok(Some(outline));
            }
            if log.has_moved_from(&segment, self.next)? {
                continue;
            }
            if let Some(gap) = log.losses().gaps(WHOLE_LOG).get(&self.next) {
                self.next = gap.end;
                continue;
            }
            let walked = self.scan.as_mut().map(|scan| scan.walk_to(self.next, end)).transpose();
            let (intact, why) = if_found(walked)?.flatten().unwrap_or((end, Missing::Damaged));
            if why == Missing::Removed {
                self.pass_removed(log, intact)?;
                continue;
            }
            if intact == self.next
                && let Some(outline) = self.in_place()?
            {
                return Ok(Some(outline));
            }
            // The walk may have failed because the segment went just then.
            if !log.has_moved_from(&segment, self.next)? {
                let offsets = self.next..intact.max(self.next + 1);
                return Err(Error::DamagedRecords { path: segment.path(), offsets });
            }
        }
    }

    /// Moves to `next` the quick way, which trusts the lengths of the records on the way. Returns
    /// the offset that the scan has reached.
    fn skip_to_next(&mut self, segment: &Arc<Segment>, end: Offset) -> Result<Offset> {
        let is_same = self.segment.as_ref().is_some_and(|known| Arc::ptr_eq(known, segment));
        let mut scan = match self.scan.take() {
            Some(scan) if is_same => scan,
            _ => Scan::new(segment.open()?, Cursor::start_of(segment.name)),
        };
        scan.skip_to(self.next, end)?;
        let reached = scan.cursor.offset;
        (self.scan, self.scan_end, self.segment) = (Some(scan), end, Some(segment.clone()));
        Ok(reached)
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
            match if_found(pass())? {
                Some(true) => break,
                None if self.has_moved_from(&segment, offsets.end)? => {}
                _ => start = offsets.end,
            }
        }
        Ok(after_earlier.max(self.first()))
    }

    /// Whether `offset` in `segment` was removed or rewritten, by this process or by the log's owner.
    fn has_moved_from(&self, segment: &Segment, offset: Offset) -> Result<bool> {
        self.follow_owner().map(|()| segment.is_gone() || offset < self.first())
    }
}
