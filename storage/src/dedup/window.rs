//! The dedup ids that one log remembers.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::Duration;

use crate::types::{MessageId, Offset, Timestamp};

/// A keyed 128-bit hash stands for an id, so that a long one costs no more than a short one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digest([u64; 2]);

/// What the window holds at some moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub now: Timestamp,
    pub time: Duration,
    pub ids: usize,
}

impl Bounds {
    pub fn is_off(self) -> bool {
        self.time.is_zero() || self.ids == 0
    }

    /// How much longer an id counts.
    fn remaining(self, entry: &SeenId) -> Option<Duration> {
        // The clock has been set back, and may take years to reach the stamp again.
        let since = if entry.stamp > self.now { entry.seen } else { entry.stamp };
        let ends = since.0.saturating_add(self.time.as_nanos() as u64);
        (ends > self.now.0 && !self.is_off()).then(|| Duration::from_nanos(ends - self.now.0))
    }

    /// The earliest stamp that counts.
    pub fn start(self) -> Timestamp {
        Timestamp(self.now.0.saturating_add(1).saturating_sub(self.time.as_nanos() as u64))
    }
}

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
pub(super) struct Window {
    keys: RandomState,
    /// They are in the order of their offsets.
    entries: VecDeque<SeenId>,
    /// How many have left the front of `entries`.
    forgotten: u64,
    /// The number of each digest's latest entry, counting the forgotten ones.
    numbers: HashMap<Digest, u64>,
    /// It has all the ids within this time and count: the least that it has been cut to.
    covers: (Duration, usize),
    /// No record from here on has an id.
    pub end: Offset,
}

impl Window {
    /// Makes the window of a log that has these offsets, none of which has been read.
    pub fn unread(offsets: Range<Offset>) -> Self {
        let covers = if offsets.is_empty() { (Duration::MAX, usize::MAX) } else { <_>::default() };
        Self { covers, end: offsets.end, ..Self::default() }
    }

    /// Whether the log may have ids within these bounds that this lacks.
    pub fn is_short_of(&self, bounds: Bounds) -> bool {
        !bounds.is_off() && (self.covers.0 < bounds.time || self.covers.1 < bounds.ids)
    }

    /// Makes way for what has been read back from `start` on. Earlier ids have left the log.
    pub fn restart_at(&mut self, start: Offset, bounds: Bounds) {
        let mut earlier = std::mem::take(&mut self.entries);
        earlier.retain(|entry| entry.id.offset() < start);
        self.numbers.clear();
        self.covers = (bounds.time, bounds.ids);
        earlier.into_iter().for_each(|entry| self.push(entry, bounds));
    }

    pub fn digest(&self, dedup_id: &[u8]) -> Digest {
        Digest([0_u8, 1].map(|half| self.keys.hash_one((half, dedup_id))))
    }

    /// The message that came with this id, if that still counts.
    pub fn find(&self, digest: Digest, bounds: Bounds) -> Option<MessageId> {
        let entry = self.entries.get((self.numbers.get(&digest)? - self.forgotten) as usize)?;
        bounds.remaining(entry).map(|_| entry.id)
    }

    pub fn push(&mut self, entry: SeenId, bounds: Bounds) {
        self.numbers.insert(entry.digest, self.forgotten + self.entries.len() as u64);
        self.entries.push_back(entry);
        self.forget(bounds);
    }

    pub fn note_time(&mut self, time: Timestamp) {
        note_time(&mut self.entries, time);
    }

    /// Lets go of the oldest entries that are out of bounds.
    pub fn forget(&mut self, bounds: Bounds) {
        self.note_time(bounds.now);
        self.covers = (self.covers.0.min(bounds.time), self.covers.1.min(bounds.ids));
        while let Some(&oldest) = self.entries.front()
            && (self.entries.len() > bounds.ids || bounds.remaining(&oldest).is_none())
        {
            if self.numbers.get(&oldest.digest) == Some(&self.forgotten) {
                self.numbers.remove(&oldest.digest);
            }
            self.entries.pop_front();
            self.forgotten += 1;
        }
        if self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to_fit();
            self.numbers.shrink_to_fit();
        }
    }

    /// How long at least some id at these offsets still counts. Call [`Self::forget`] first.
    pub fn remaining_in(&self, offsets: &Range<Offset>, bounds: Bounds) -> Option<Duration> {
        let index = |offset| self.entries.partition_point(|entry| entry.id.offset() < offset);
        let entries = self.entries.range(index(offsets.start)..index(offsets.end));
        entries.rev().find_map(|entry| bounds.remaining(entry))
    }
}
