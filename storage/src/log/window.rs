//! The dedup ids that one log remembers.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::clock::Timestamp;
use crate::{MessageId, Offset};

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
    /// How much longer an id with this stamp counts. One from the future counts, so setting the
    /// clock back forgets nothing.
    fn remaining(self, stamp: Timestamp) -> Option<Duration> {
        let ends = stamp.0.saturating_add(self.time.as_nanos() as u64);
        (ends > self.now.0 && !self.time.is_zero()).then(|| Duration::from_nanos(ends - self.now.0))
    }

    /// The earliest stamp that counts.
    pub fn start(self) -> Timestamp {
        Timestamp(self.now.0.saturating_add(1).saturating_sub(self.time.as_nanos() as u64))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub digest: Digest,
    pub id: MessageId,
    pub stamp: Timestamp,
}

#[derive(Default)]
pub(super) struct Window {
    keys: RandomState,
    /// In the order of their offsets.
    entries: VecDeque<Entry>,
    /// How many have left the front of `entries`.
    forgotten: u64,
    /// The number of each digest's latest entry, counting the forgotten ones.
    numbers: HashMap<Digest, u64>,
}

impl Window {
    pub fn digest(&self, dedup_id: &[u8]) -> Digest {
        Digest([0_u8, 1].map(|half| self.keys.hash_one((half, dedup_id))))
    }

    /// The message that came with this id, if that still counts.
    pub fn find(&self, digest: Digest, bounds: Bounds) -> Option<MessageId> {
        let entry = self.entries.get((self.numbers.get(&digest)? - self.forgotten) as usize)?;
        bounds.remaining(entry.stamp).map(|_| entry.id)
    }

    pub fn push(&mut self, entry: Entry, bounds: Bounds) {
        self.numbers.insert(entry.digest, self.forgotten + self.entries.len() as u64);
        self.entries.push_back(entry);
        self.forget(bounds);
    }

    /// Lets go of the oldest entries that are out of bounds.
    pub fn forget(&mut self, bounds: Bounds) {
        while let Some(&oldest) = self.entries.front()
            && (self.entries.len() > bounds.ids || bounds.remaining(oldest.stamp).is_none())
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

    /// How long at least some id of a message before `end` still counts. Call [`Self::forget`] first.
    pub fn remaining_before(&self, end: Offset, bounds: Bounds) -> Option<Duration> {
        let before = self.entries.partition_point(|entry| entry.id.offset() < end);
        let ends = [0, before.checked_sub(1)?].map(|index| self.entries[index].stamp);
        ends.into_iter().filter_map(|stamp| bounds.remaining(stamp)).max()
    }
}
