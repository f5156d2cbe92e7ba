//! Which message has each key, and which gets it next.
//!
//! Most messages wait in the key's [line](super::lines). Those that come back, or come late, wait
//! beside it. Redriven letters go first, in the order of their sends. A dead letter can hold a key,
//! and then only the letters of messages up to its own get it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use ferrylog_storage::{Offset, QueueId, Record, Result};

use super::lines::Lines;
use crate::scheduler::backlog::{Backlog, Place};
use crate::scheduler::calls::Claim;
use crate::scheduler::key::{Key, KeyMaker, KeyMap};
use crate::types::{BlockedKey, Order, SubscriptionStats};

/// Where a message that is not in its key's line stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// A letter is ranked by its message's offset and then its own.
    Redriven(Offset, Offset),
    /// The message was gathered or leased, and has been put back. The last put back is the next.
    GivenBack(Reverse<u64>),
}

const MAX_BLOCKED_IN_STATS: usize = 10;

/// A key, and the offset of a dead message that holds it.
pub(super) type Hold = (Key, Offset);

const FIRST_RANK: Rank = Rank::Redriven(Offset(0), Offset(0));

#[derive(Default)]
pub(super) struct Keys {
    /// A message that is read for the first time takes its key, or joins its line, directly here.
    pub lines: Lines,
    beside: BTreeMap<(Key, Rank), Place>,
    /// The delayed messages that wait for each key, in order. Each fell due before the message at
    /// the second offset was sent.
    due: KeyMap<(QueueId, VecDeque<(Offset, Offset)>)>,
    due_len: usize,
    last_serial: u64,
    holders: BTreeMap<Hold, QueueId>,
    /// The keys that are busy only because they are held.
    parked: KeyMap<()>,
}

impl Keys {
    pub fn new(maker: KeyMaker) -> Self {
        Self { lines: Lines::new(maker), ..Self::default() }
    }

    pub fn order(&self) -> Order {
        self.lines.maker.order
    }

    #[inline]
    pub fn of(&self, queue: QueueId, key: Option<&[u8]>) -> Option<Key> {
        self.lines.maker.of(queue, key)
    }

    /// How many keys and messages are kept in memory.
    #[inline]
    pub fn len(&self) -> usize {
        self.lines.busy_keys() + self.beside.len() + self.due_len
    }

    /// Whether messages that are in order wait for `key`, or `None` if the key is free.
    pub fn has_line(&self, key: Key) -> Option<bool> {
        self.lines.has_line(key).map(|has_line| has_line || self.due.contains_key(&key))
    }

    /// Has a redriven letter wait for `key`. If it returns true, nothing has the key: release it.
    pub fn add_letter(&mut self, key: Key, origin: Offset, place: Place) -> bool {
        self.beside.insert((key, Rank::Redriven(origin, place.offset)), place);
        self.parked.remove(&key).is_some() || self.lines.occupy(key)
    }

    /// Whether a redriven letter comes before the message from `origin`, which is at `place`.
    #[inline]
    pub fn has_letter_before(&self, key: Key, origin: Offset, place: Place) -> bool {
        let Some(first @ Rank::Redriven(..)) = self.first_beside(key) else { return false };
        !place.is_letter || first <= Rank::Redriven(origin, place.offset)
    }

    /// Gives `key` to a delayed message and returns true, or has it wait just ahead of `next`.
    pub fn acquire_before(&mut self, next: Offset, key: Key, place: Place) -> bool {
        let is_acquired = self.lines.occupy(key);
        if !is_acquired {
            let (_, due) = self.due.entry(key).or_insert((place.queue, VecDeque::new()));
            due.push_back((place.offset, next));
            self.due_len += 1;
        }
        is_acquired
    }

    /// Has the message from `origin` wait for its key again, ahead of those that were behind it.
    pub fn put_back(&mut self, Claim { place, key, .. }: Claim, origin: Offset) {
        self.last_serial += 1;
        let rank = match place.is_letter {
            true => Rank::Redriven(origin, place.offset),
            false => Rank::GivenBack(Reverse(self.last_serial)),
        };
        self.beside.extend(key.map(|key| ((key, rank), place)));
    }

    /// Passes `key` to the next message and returns that, or else frees or parks the key.
    #[inline]
    pub fn release(&mut self, key: Key, backlog: &mut impl Backlog) -> Result<Option<Place>> {
        if self.beside.len() + self.due_len + self.holders.len() == 0 && self.lines.free(key) {
            return Ok(None);
        }
        let next = self.take_next(key, None, backlog)?;
        if next.is_none() && self.is_held(key) {
            self.parked.insert(key, ());
        } else if next.is_none() {
            self.lines.free(key);
        }
        Ok(next)
    }

    /// Whether the next message of `key` may be in one call with the message that has the key.
    pub fn may_share_call(&self, key: Key) -> bool {
        !self.is_held(key) && !matches!(self.first_beside(key), Some(Rank::Redriven(..)))
    }

    /// Takes the next message that waits for `key`, ignoring a hold by the message from `after`.
    pub fn take_next(
        &mut self,
        key: Key,
        after: Option<Offset>,
        backlog: &mut impl Backlog,
    ) -> Result<Option<Place>> {
        let holder = self.holders_of(key).find(|&holder| Some(holder) != after);
        match (self.first_beside(key), holder) {
            (Some(first @ Rank::Redriven(origin, _)), Some(holder)) if origin <= holder => {
                Ok(self.beside.remove(&(key, first)))
            }
            (_, Some(_)) => Ok(None),
            (Some(first), None) => Ok(self.beside.remove(&(key, first))),
            (None, None) => {
                let due = self.due.get(&key).and_then(|(_, due)| due.front());
                let line_end = due.map_or(Offset(u64::MAX), |&(_, next)| next);
                Ok(self.lines.pop(key, line_end, backlog)?.or_else(|| self.pop_due(key)))
            }
        }
    }

    fn pop_due(&mut self, key: Key) -> Option<Place> {
        let (queue, due) = self.due.get_mut(&key)?;
        let place = Place::new(*queue, due.pop_front()?.0);
        if due.is_empty() {
            self.due.remove(&key);
        } else if due.len() < due.capacity() / 4 {
            due.shrink_to(2 * due.len());
        }
        self.due_len -= 1;
        Some(place)
    }

    #[inline]
    fn first_beside(&self, key: Key) -> Option<Rank> {
        if self.beside.is_empty() {
            return None;
        }
        let (&(found, rank), _) = self.beside.range((key, FIRST_RANK)..).next()?;
        (found == key).then_some(rank)
    }

    pub fn beside(&self, key: Key) -> impl Iterator<Item = Place> {
        let from_key = self.beside.range((key, FIRST_RANK)..);
        let ranked = from_key.take_while(move |((found, _), _)| *found == key);
        let due = self
            .due
            .get(&key)
            .into_iter()
            .flat_map(|(queue, due)| due.iter().map(|&(offset, _)| Place::new(*queue, offset)));
        ranked.map(|(_, &place)| place).chain(due)
    }

    fn is_held(&self, key: Key) -> bool {
        self.holders_of(key).next().is_some()
    }

    #[inline]
    fn holders_of(&self, key: Key) -> impl Iterator<Item = Offset> {
        self.holders.range((key, Offset(0))..=(key, Offset(u64::MAX))).map(|(hold, _)| hold.1)
    }

    /// Holds `key` on behalf of the dead message from this queue and offset.
    pub fn hold(&mut self, key: Key, queue: QueueId, origin: Offset) {
        self.holders.insert((key, origin), queue);
        if self.lines.occupy(key) {
            self.parked.insert(key, ());
        }
    }

    /// Ends a hold. If it returns true, nothing has the key any more: release it.
    pub fn end_hold(&mut self, key: Key, origin: Offset) -> bool {
        self.holders.remove(&(key, origin));
        self.parked.remove(&key).is_some()
    }

    pub fn holds(&self, queue: QueueId) -> impl Iterator<Item = Hold> {
        self.holders.iter().filter_map(move |(&hold, &held_in)| (held_in == queue).then_some(hold))
    }

    pub fn describe(&self, stats: &mut SubscriptionStats, from: &mut impl Backlog) -> Result<()> {
        stats.held_keys = self.parked.len() as u64;
        let mut longest = BinaryHeap::new();
        for (key, line) in self.lines.iter().filter(|_| self.order() == Order::Key) {
            longest.push((Reverse(line.len), Place::new(line.queue, line.last), key));
            if longest.len() > MAX_BLOCKED_IN_STATS {
                longest.pop();
            }
        }
        for (Reverse(len), place, key) in longest.into_sorted_vec() {
            let (queue, waiting, is_held) = (place.queue, len.get().into(), self.is_held(key));
            if let Some(name) = from.fetch(place)?.as_ref().and_then(Record::key_bytes) {
                let key = String::from_utf8_lossy(name).into();
                stats.most_blocked.push(BlockedKey { key, queue, waiting, is_held });
            }
        }
        Ok(())
    }
}
