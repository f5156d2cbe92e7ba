//! Reading the ids that no table has from the log, from the newest back, until the window is full.
//!
//! The latest stay on the heap. Whatever else there is goes into tables as it is read.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::bounds::Bounds;
use super::files::{IdFiles, Room};
use super::recent::{MAX_RECENT_IDS, RecentIds, SeenId, note_time};
use super::tables::IdTables;
use crate::format::{Digest, Field, Mark};
use crate::segment::Span;
use crate::types::{Error, Offset, Result, Timestamp, if_found};

/// Records are read forward, this many at a time.
const OFFSETS_PER_STEP: u64 = 1 << 14;

/// Returns the latest of the ids before `end`, and adds the others to `tables`.
pub(super) fn read_back(
    files: &IdFiles,
    tables: &mut IdTables,
    end: Offset,
    bounds: Bounds,
) -> Result<RecentIds> {
    // On a `Sync` topic, only then can the latest ids be read.
    if files.log.end() < end {
        files.log.sync_to(end)?;
    }
    let (run, offsets, lowest) = (VecDeque::new(), end..end, bounds.now);
    let mut reading = Reading { files, tables, bounds, run, offsets, ids: 0, lowest, recent: None };
    let mut spans = Vec::from_iter(files.log.spans());
    while reading.ids < bounds.ids {
        match reading.step(&mut spans) {
            Ok(true) => {}
            Ok(false) => break,
            // It is older than a record that has left the window, unless the clock went back.
            Err(error) if error.is_failure_to_read() && reading.lowest < bounds.start() => break,
            Err(error) => return Err(error),
        }
    }
    reading.end_run(Offset(0))?;
    Ok(reading.recent.unwrap_or_default())
}

/// Whether a segment may have an id that is stamped within the window.
pub(super) fn may_have_ids(span: &Span, bounds: Bounds) -> Result<bool> {
    let is_young = span.newest_time(bounds.start()).is_none_or(|newest| newest >= bounds.start());
    Ok(is_young && if_found(span.fields())?.is_some_and(|fields| fields.has(Field::DedupId)))
}

struct Reading<'a> {
    files: &'a IdFiles,
    tables: &'a mut IdTables,
    bounds: Bounds,
    /// These are all the ids of `offsets`. All after those has been dealt with.
    run: VecDeque<SeenId>,
    offsets: Range<Offset>,
    /// How many ids there are from the start of the run on.
    ids: u64,
    /// The clock was this low after all before the run was written.
    lowest: Timestamp,
    recent: Option<RecentIds>,
}

impl Reading<'_> {
    /// Deals with what comes just before the run. Returns false if there is nothing.
    fn step(&mut self, spans: &mut Vec<Span>) -> Result<bool> {
        let at = self.offsets.start;
        let before = self.tables.all().partition_point(|it| it.offsets().start < at);
        let table = self.tables.all_mut()[..before].last_mut();
        let floor = table.as_ref().map_or(Offset(0), |it| it.offsets().end);
        spans.truncate(spans.partition_point(|span| span.offsets.start < at));
        if let Some(span) = spans.last().filter(|span| span.offsets.end.min(at) > floor) {
            self.read_in(span, span.offsets.start.max(floor)..span.offsets.end.min(at))?;
            return Ok(true);
        }
        let Some(listed) = table else { return Ok(false) };
        listed.seen = listed.seen.min(self.lowest);
        let head = listed.table.head.clone();
        self.offsets.start = floor;
        (self.ids, self.lowest) = (self.ids + head.ids, self.lowest.min(head.oldest));
        self.end_run(head.offsets.start).map(|()| true)
    }

    /// Deals with the last of these offsets of a segment.
    fn read_in(&mut self, span: &Span, offsets: Range<Offset>) -> Result<()> {
        if span.segment.is_hole() {
            // It has no timestamps, and so says nothing of the clock.
            return self.take(offsets.start, VecDeque::new(), self.bounds.now);
        }
        if !may_have_ids(span, self.bounds)? {
            let newest = span.newest_time(Timestamp(u64::MAX)).unwrap_or(self.lowest);
            self.lowest = self.lowest.min(newest);
            return self.take(offsets.start, VecDeque::new(), newest);
        }
        let wanted = Offset(offsets.end.0.saturating_sub(OFFSETS_PER_STEP)).max(offsets.start);
        // Starting at a record that the index has passes any number of missing offsets in one step.
        let indexed = || Ok(span.segment.open()?.index(span.offsets.end)?.near_offset(wanted));
        let first = if_found(indexed())?.map_or(offsets.start, |it| it.offset.max(offsets.start));
        let (mut found, mut lowest, mut newest) = (VecDeque::new(), self.lowest, None);
        // What cannot be delivered is better sent again.
        let is_intact = |read: &Result<_>| !matches!(read, Err(Error::DamagedRecords { .. }));
        for record in self.files.log.records(first..offsets.end).filter(is_intact) {
            let record = record?;
            let (stamp, dedup_id) =
                (record.stamp(), Mark::dedup_id_in(record.field(Field::DedupId)));
            (lowest, newest) = (lowest.min(stamp), newest.max(Some(stamp)));
            note_time(&mut found, stamp);
            if !dedup_id.is_empty() {
                let (digest, id) = (Digest::of(dedup_id), record.id());
                found.push_back(SeenId { digest, id, stamp, seen: stamp });
            }
        }
        if first == offsets.start {
            span.segment.close_once_idle();
        }
        note_time(&mut found, mem::replace(&mut self.lowest, lowest));
        self.take(first, found, newest.unwrap_or(self.bounds.now))
    }

    /// Adds the ids from `first` up to the run, none of which is stamped after `newest`.
    fn take(&mut self, first: Offset, found: VecDeque<SeenId>, newest: Timestamp) -> Result<()> {
        if newest < self.bounds.start() {
            return self.end_run(first);
        }
        (self.offsets.start, self.ids) = (first, self.ids + found.len() as u64);
        found.into_iter().rev().for_each(|entry| self.run.push_front(entry));
        if self.run.len() > MAX_RECENT_IDS { self.end_run(first) } else { Ok(()) }
    }

    /// Puts the run away, and starts another that ends at `end`.
    fn end_run(&mut self, end: Offset) -> Result<()> {
        let (mut run, offsets) =
            (mem::take(&mut self.run), mem::replace(&mut self.offsets, end..end));
        if self.recent.is_none() {
            self.recent = Some(RecentIds::new(offsets.start, run));
        } else if !run.is_empty() {
            self.tables.insert(self.files.write(offsets, run.make_contiguous(), Room::Reserved)?);
        }
        Ok(())
    }
}
