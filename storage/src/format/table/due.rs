//! The entries of a table of due times.
//!
//! A segment is divided into blocks of offsets, and each block has three lists, one after another:
//! marks that say which of its records are delayed, and then the due times of each kind of delay.

use super::kind::Entry;
use crate::format::record::Record;
use crate::types::{Offset, Timestamp};

/// Any work on one block takes milliseconds, even if its records must be read for that.
pub(crate) const BLOCK_OFFSETS: u64 = 1 << 16;
/// A mark is for this many offsets, and has a bit for each of them and each kind.
pub(crate) const MARK_OFFSETS: u64 = u32::BITS as u64;

const BLOCK_SHIFT: u32 = 112;
const LIST_SHIFT: u32 = 110;
const DUE_SHIFT: u32 = 46;

/// The two kinds of delay differ in what a step of the clock does to them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DelayKind {
    /// The message was sent with [`delay`](crate::Message::delay).
    Duration,
    /// The message was sent with [`delay_until`](crate::Message::delay_until).
    TimeOfDay,
}

impl DelayKind {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Duration, Self::TimeOfDay];

    /// The kind of a record that is delayed.
    pub fn of(record: &Record) -> Self {
        if record.delay().is_some() { Self::Duration } else { Self::TimeOfDay }
    }
}

/// One block of a segment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DueBlock {
    number: u64,
    pub start: Offset,
}

impl DueBlock {
    /// Returns the block with this offset, in the segment that starts at `base`.
    pub fn of(offset: Offset, base: Offset) -> Self {
        let number = (offset - base) / BLOCK_OFFSETS;
        Self { number, start: base + number * BLOCK_OFFSETS }
    }

    fn entry(self, list: u128, rest: u128) -> Entry {
        let bits = u128::from(self.number) << BLOCK_SHIFT | list << LIST_SHIFT | rest;
        [(bits >> u64::BITS) as u64, bits as u64]
    }

    pub fn due_entry(self, kind: DelayKind, due: Timestamp, offset: Offset) -> Entry {
        let place = (offset - self.start).min(BLOCK_OFFSETS);
        self.entry(1 + kind as u128, u128::from(due.0) << DUE_SHIFT | u128::from(place))
    }

    /// Returns a value that follows this kind's due times, and precedes whatever comes next.
    pub fn end_of(self, kind: DelayKind) -> Entry {
        self.entry(1 + kind as u128, (1 << LIST_SHIFT) - 1)
    }

    pub fn read_due(self, [high, low]: Entry) -> (Timestamp, Offset) {
        let bits = u128::from(high) << u64::BITS | u128::from(low);
        (Timestamp((bits >> DUE_SHIFT) as u64), self.start + low % BLOCK_OFFSETS)
    }

    /// Returns the mark for the offsets around this one, with no bit set.
    pub fn empty_mark(self, offset: Offset) -> Entry {
        self.entry(0, u128::from((offset - self.start) / MARK_OFFSETS) << u64::BITS)
    }

    pub fn mark(self, kind: DelayKind, offset: Offset) -> Entry {
        let bit = kind as u64 * MARK_OFFSETS + (offset - self.start) % MARK_OFFSETS;
        [self.empty_mark(offset)[0], 1 << bit]
    }

    /// Returns the first offset that a mark is for, and its bits for this kind.
    pub fn read_mark(self, [high, low]: Entry, kind: DelayKind) -> (Offset, u32) {
        let first = self.start + high % (BLOCK_OFFSETS / MARK_OFFSETS) * MARK_OFFSETS;
        (first, (low >> (kind as u64 * MARK_OFFSETS)) as u32)
    }
}
