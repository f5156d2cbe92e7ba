//! The keys that are busy, and the messages that wait for them.
//!
//! Memory holds only the two ends of each key's line. In between, each waiting message's status
//! links to the next. So a backlog of any length costs one entry, and no part of it is scanned
//! twice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use ferrylog_storage::Status;
use siphasher::sip128::SipHasher13;

use super::{Backlog, Place, tries_so_far};
use crate::{Offset, Order, QueueId, Result};

/// Stands for the messages that are ordered among themselves. It is 128 bits under a secret seed,
/// so two keys share one neither by chance nor by design.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Key([u64; 2]);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0[0]);
    }
}

#[derive(Default)]
struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Debug, Clone, Copy)]
struct Line {
    first: Offset,
    last: Offset,
}

pub(super) struct Keys {
    order: Order,
    seed: [u64; 2],
    busy: HashMap<Key, Option<Line>, BuildHasherDefault<AlreadyHashed>>,
    /// How many messages are in all the lines.
    pub waiting: u64,
}

impl Keys {
    pub fn new(order: Order, seed: [u64; 2]) -> Self {
        Self { order, seed, busy: HashMap::default(), waiting: 0 }
    }

    /// What orders a message, if anything does.
    #[inline]
    pub fn of(&self, queue: QueueId, key: Option<&str>) -> Option<Key> {
        let text = match self.order {
            Order::Key => key?,
            Order::Queue => "",
            Order::None => return None,
        };
        let hasher = SipHasher13::new_with_keys(self.seed[0], self.seed[1] ^ u64::from(queue.0));
        Some(Key(hasher.hash(text.as_bytes()).as_u64().into()))
    }

    pub fn len(&self) -> usize {
        self.busy.len()
    }

    /// Whether `queue` is ordered as a whole, and busy. Such a queue is not read past.
    pub fn blocks(&self, queue: QueueId) -> bool {
        self.of(queue, None).is_some_and(|key| self.busy.contains_key(&key))
    }

    /// Makes `key` busy, on behalf of a dead letter.
    pub fn hold(&mut self, key: Key) {
        self.busy.entry(key).or_default();
    }

    /// Gives `key` to the message at `place` and returns true, or puts the message in its line.
    #[inline]
    pub fn acquire(&mut self, key: Key, place: Place, backlog: &mut impl Backlog) -> Result<bool> {
        let line = match self.busy.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(None);
                return Ok(true);
            }
        };
        if let Some(line) = line {
            let last = Place { offset: line.last, ..place };
            match backlog.status(last)? {
                // A link would bring it back to life, so its successor will be searched for.
                Status::Condemned { .. } => {}
                status => backlog.set_status(
                    last,
                    Status::Waiting { tries: tries_so_far(status), next: Some(place.offset) },
                )?,
            }
        }
        *line =
            Some(Line { first: line.map_or(place.offset, |line| line.first), last: place.offset });
        self.waiting += 1;
        Ok(false)
    }

    /// Passes `key` to the first message in its line and returns that, or frees it.
    #[inline]
    pub fn release(
        &mut self,
        key: Key,
        queue: QueueId,
        backlog: &mut impl Backlog,
    ) -> Result<Option<Place>> {
        let Some(Some(line)) = self.busy.remove(&key) else { return Ok(None) };
        let place = Place { queue, offset: line.first };
        self.hold(key);
        if line.first != line.last {
            let first = match backlog.status(place)? {
                Status::Waiting { next: Some(next), .. } => next,
                _ => self.search(key, queue, line, backlog)?,
            };
            self.busy.insert(key, Some(Line { first, ..line }));
        }
        self.waiting -= 1;
        Ok(Some(place))
    }

    /// Finds the second message of a line whose first has no link.
    #[cold]
    fn search<B: Backlog>(
        &self,
        key: Key,
        queue: QueueId,
        line: Line,
        backlog: &mut B,
    ) -> Result<Offset> {
        for offset in (line.first.0 + 1..line.last.0).map(Offset) {
            let place = Place { queue, offset };
            if !backlog.status(place)?.is_finished()
                && self.of(queue, B::key(&backlog.fetch(place)?)) == Some(key)
            {
                return Ok(offset);
            }
        }
        Ok(line.last)
    }
}
