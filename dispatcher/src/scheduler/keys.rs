//! The keys that are busy, and the messages that wait for them.
//!
//! Memory holds only the two ends of each key's line. In between, each waiting message's status
//! links to the next. So a backlog of any length costs one entry, and is searched only where
//! damage has taken a link.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use ferrylog_storage::Status;
use siphasher::sip128::SipHasher13;

use super::{Backlog, Place, is_settled, tries_so_far};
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
pub(super) struct AlreadyHashed(u64);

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
    queue: QueueId,
    /// If that message no longer waits, the true first is found by [`Keys::mend`].
    first: Offset,
    last: Offset,
}

pub(super) type KeyMap<V> = HashMap<Key, V, BuildHasherDefault<AlreadyHashed>>;

pub(super) struct Keys {
    order: Order,
    seed: [u64; 2],
    busy: KeyMap<Option<Line>>,
    /// Those of them that are busy on behalf of a dead message, with their queues.
    pub held: KeyMap<QueueId>,
}

impl Keys {
    pub fn new(order: Order, seed: [u64; 2]) -> Self {
        Self { order, seed, busy: KeyMap::default(), held: KeyMap::default() }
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
    pub fn hold(&mut self, key: Key, queue: QueueId) {
        self.busy.entry(key).or_default();
        self.held.insert(key, queue);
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
        if let Some(Line { last, .. }) = *line {
            let last = Place { offset: last, ..place };
            match backlog.status(last)? {
                // The whole line has been dropped.
                Status::Done if last.offset < backlog.floor(place.queue) => *line = None,
                status => backlog.set_status(
                    last,
                    Status::Waiting { tries: tries_so_far(status), next: Some(place.offset) },
                )?,
            }
        }
        let first = line.map_or(place.offset, |line| line.first);
        *line = Some(Line { queue: place.queue, first, last: place.offset });
        Ok(false)
    }

    /// Passes `key` to the first message in its line and returns that, or frees it.
    #[inline]
    pub fn release(&mut self, key: Key, backlog: &mut impl Backlog) -> Result<Option<Place>> {
        while let Some(Some(line)) = self.busy.remove(&key) {
            let place = Place { queue: line.queue, offset: line.first };
            let rest = match backlog.status(place)? {
                status if is_settled(status) => {
                    self.mend(key, line, backlog)?;
                    continue;
                }
                _ if line.first == line.last => None,
                Status::Waiting { next: Some(first), .. } => Some(Line { first, ..line }),
                // The link was too long to store.
                _ => Some(line),
            };
            self.busy.insert(key, rest);
            return Ok(Some(place));
        }
        Ok(None)
    }

    /// Finds the first waiting message of a line that starts with one that waits no more.
    #[cold]
    fn mend<B: Backlog>(&mut self, key: Key, line: Line, backlog: &mut B) -> Result<()> {
        let (queue, floor) = (line.queue, backlog.floor(line.queue));
        self.busy.insert(key, Some(line));
        // A drop cuts many lines at once, and says where each goes on.
        for offset in backlog.take_cut_links(queue) {
            if let Some(owner) = self.of_message_at(Place { queue, offset }, backlog)?
                && let Some(Some(cut)) = self.busy.get_mut(&owner)
                && cut.first < floor
                && offset <= cut.last
            {
                cut.first = offset;
            }
        }
        if self.busy.get(&key).is_some_and(|now| now.is_some_and(|now| now.first != line.first)) {
            return Ok(());
        }
        let mut rest = None;
        for offset in (floor.max(line.first + 1).0..=line.last.0).map(Offset) {
            if self.of_message_at(Place { queue, offset }, backlog)? == Some(key) {
                rest = Some(Line { first: offset, ..line });
                break;
            }
        }
        self.busy.insert(key, rest);
        Ok(())
    }

    /// `None` too if the message waits no more.
    fn of_message_at<B: Backlog>(&self, place: Place, backlog: &mut B) -> Result<Option<Key>> {
        if is_settled(backlog.status(place)?) {
            return Ok(None);
        }
        Ok(backlog.fetch(place)?.and_then(|message| self.of(place.queue, B::key(&message))))
    }
}
