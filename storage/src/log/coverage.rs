//! How much of a log is durable, in its own files or in the journal, and what a commit takes of it.

use super::tails::Tails;
use crate::commit::Gathered;
use crate::format::{Cursor, FIRST_POSITION, Frames, PartName, SegmentName};
use crate::segment::Tail;
use crate::types::{Offset, best_effort};

#[derive(Clone, Copy)]
pub(super) struct Coverage {
    /// Its position is in the segment that has the record before it.
    durable: Cursor,
    /// The commit that is under way covers the log up to here.
    gathered: Cursor,
    /// A commit has said that the log reaches this far.
    vouched: Offset,
    /// The records of the latest transaction end here.
    transactions_end: Offset,
}

impl Coverage {
    pub fn up_to(durable: Cursor) -> Self {
        Self { durable, gathered: durable, vouched: durable.offset, transactions_end: Offset(0) }
    }

    pub fn durable(&self) -> Cursor {
        self.durable
    }

    pub fn raise(&mut self, durable: Cursor) {
        if durable.offset > self.durable.offset {
            self.durable = durable;
        }
    }

    pub fn note_transaction(&mut self, end: Offset) {
        self.transactions_end = end;
    }

    #[inline]
    pub fn is_undecided(&self) -> bool {
        self.durable.offset < self.transactions_end
    }

    /// Whether this run may have written a transaction to the segment.
    pub fn has_transactions_in(&self, segment: SegmentName) -> bool {
        self.transactions_end > segment.base
    }

    /// Only a tail is copied to the journal. A roll is rare enough to be synced in its own files.
    pub fn lacks_more_than(&self, max_bytes: usize, tails: &Tails) -> bool {
        tails.retired.last().is_some_and(|last| last.end.offset > self.durable.offset)
            || tails
                .tail
                .as_ref()
                .is_some_and(|it| it.end().position - self.start_in(it) > max_bytes)
    }

    fn start_in(&self, tail: &Tail) -> usize {
        if self.durable.offset > tail.name().base { self.durable.position } else { FIRST_POSITION }
    }

    /// Adds a frame for each segment that reaches further than a commit has said.
    pub fn gather(
        &mut self,
        (part, tails): (&PartName, &Tails),
        frames: &mut Frames,
        mut needs_own_sync: bool,
    ) -> Gathered {
        self.gathered = tails.end().unwrap_or(self.durable);
        // A replay trims a segment that is yet to be sealed, for which it needs that one's end.
        for segment in tails.retired.iter().filter(|_| self.gathered.offset > self.vouched) {
            best_effort(frames.add_records((part, segment.name()), segment.end, |_| Ok(())));
        }
        let is_dirty = self.gathered.offset > self.durable.offset;
        if let Some(tail) = tails.tail.as_ref().filter(|tail| tail.end().offset > self.vouched) {
            let start = if needs_own_sync { tail.end().position } else { self.start_in(tail) };
            let copy = |out: &mut _| tail.copy_from(start, out);
            needs_own_sync |= frames.add_records((part, tail.name()), tail.end(), copy).is_err();
        }
        Gathered {
            needs_own_sync: is_dirty && needs_own_sync,
            has_copied: is_dirty && !needs_own_sync,
            decides: self.is_undecided(),
            completes: false,
        }
    }

    pub fn settle(&mut self, was_written: bool) {
        self.raise(self.gathered);
        if was_written {
            self.vouched = self.gathered.offset;
        }
    }
}
