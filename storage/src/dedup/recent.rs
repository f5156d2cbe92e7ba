//! The latest dedup ids of a queue, which are on the heap since no table has them yet.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::bounds::Bounds;
use crate::format::Digest;
use crate::types::{MessageId, Offset, Timestamp};

/// With more than this many, an append writes a table before it adds any.
pub(super) const MAX_RECENT_IDS: usize = 100_000;
/// The background writes a table once there are this many.
const IDS_FOR_A_TABLE: usize = MAX_RECENT_IDS / 2;

#[derive(Debug, Clone, Copy)]
pub(super) struct SeenId {
    pub digest: Digest,
    pub id: MessageId,
    pub stamp: Timestamp,
    /// The lowest that the clock is known to have been since.
    pub seen: Timestamp,
}

/// Notes that the clock showed `time` after all of these were stored.
pub(super) fn note_time(entries: &mut VecDeque<SeenId>, time: Timestamp) {
    let later = entries.iter_mut().rev().take_while(|entry| entry.seen > time);
    later.for_each(|entry| entry.seen = time);
}

#[derive(Default)]
pub(super) struct RecentIds {
    /// It has every id from this offset on.
    start: Offset,
    /// They are in the order of their offsets.
    entries: VecDeque<SeenId>,
    /// How many have left the front of `entries`.
    forgotten: u64,
    /// The number of each digest's latest entry, counting the forgotten ones.
    numbers: HashMap<Digest, u64>,
}

impl RecentIds {
    pub fn new(start: Offset, entries: VecDeque<SeenId>) -> Self {
        let numbers = entries.iter().map(|entry| entry.digest).zip(0..).collect();
        Self { start, entries, forgotten: 0, numbers }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether they are so many that the background should write a table of them all. A window that
    /// fits on the heap needs none for that.
    pub fn want_table(&self, bounds: Bounds) -> bool {
        self.len() >= IDS_FOR_A_TABLE && bounds.ids > MAX_RECENT_IDS as u64
    }

    /// The offset of the oldest.
    pub fn first(&self) -> Option<Offset> {
        self.entries.front().map(|entry| entry.id.offset())
    }

    /// The message that came with this id, if that still counts.
    pub fn find(&self, digest: Digest, bounds: Bounds) -> Option<MessageId> {
        let entry = self.entries.get((self.numbers.get(&digest)? - self.forgotten) as usize)?;
        bounds.remaining(entry.stamp, entry.seen).map(|_| entry.id)
    }

    pub fn push(&mut self, entry: SeenId) {
        self.numbers.insert(entry.digest, self.forgotten + self.entries.len() as u64);
        self.entries.push_back(entry);
    }

    pub fn before(&self, end: Offset) -> impl Iterator<Item = SeenId> {
        self.entries.range(..self.entries.partition_point(|it| it.id.offset() < end)).copied()
    }

    /// Lets go of those before `end`, which a table has.
    pub fn advance(&mut self, end: Offset) {
        self.pop_while(|oldest, _| oldest.id.offset() < end);
        self.start = self.start.max(end);
    }

    /// Lets go of the oldest entries that are out of bounds.
    pub fn forget(&mut self, bounds: Bounds) {
        note_time(&mut self.entries, bounds.now);
        self.pop_while(|oldest, len| {
            len > bounds.ids || bounds.remaining(oldest.stamp, oldest.seen).is_none()
        });
    }

    /// Frees the memory that far more entries have needed.
    pub fn shrink(&mut self) {
        let wanted = if self.entries.is_empty() { 0 } else { MAX_RECENT_IDS };
        if self.entries.capacity() > 2 * wanted {
            self.entries.shrink_to(wanted);
            self.numbers.shrink_to(wanted);
        }
    }

    /// How long the latest id that counts still does.
    pub fn remaining(&self, bounds: Bounds) -> Option<Duration> {
        self.entries.iter().rev().find_map(|entry| bounds.remaining(entry.stamp, entry.seen))
    }

    /// `must_go` is given the oldest entry, and how many there are.
    fn pop_while(&mut self, must_go: impl Fn(&SeenId, u64) -> bool) {
        while let Some(&oldest) = self.entries.front()
            && must_go(&oldest, self.entries.len() as u64)
        {
            if self.numbers.get(&oldest.digest) == Some(&self.forgotten) {
                self.numbers.remove(&oldest.digest);
            }
            self.entries.pop_front();
            self.forgotten += 1;
            self.start = oldest.id.offset() + 1;
        }
    }
}
