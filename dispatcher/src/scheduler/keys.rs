//! Whose turn it is with each key.
//!
//! Most messages wait in the key's [line](super::lines). Those that come back, or come late, wait
//! beside it. Redriven letters go first, in the order of their sends. A dead letter can hold a key,
//! and then only the letters of messages up to its own get it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ferrylog_storage::{Offset, QueueId, Result};

use super::backlog::{Backlog, Place};
use super::key_hash::{Key, KeyMaker, KeyMap};
use super::lines::Lines;

/// Where a message that is not in its key's line stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// A letter, by its message's offset and then its own.
    Redriven(Offset, Offset),
    /// It was in a batch, behind a message that failed.
    GivenBack(Reverse<u64>),
    /// It fell due before the message at this offset was sent.
    Before(Offset, u64),
}

const FIRST_RANK: Rank = Rank::Redriven(Offset(0), Offset(0));

pub(super) struct Keys {
    pub lines: Lines,
    beside: BTreeMap<(Key, Rank), Place>,
    last_serial: u64,
    /// By key and offset, the dead messages that hold back those ordered after them.
    holders: BTreeMap<(Key, Offset), QueueId>,
    /// The keys that are busy only because they are held.
    parked: KeyMap<()>,
}

impl Keys {
    pub fn new(maker: KeyMaker) -> Self {
        Self {
            lines: Lines::new(maker),
            beside: BTreeMap::new(),
            last_serial: 0,
            holders: BTreeMap::new(),
            parked: KeyMap::default(),
        }
    }

    /// What orders a message, if anything does.
    #[inline]
    pub fn of(&self, queue: QueueId, key: Option<&[u8]>) -> Option<Key> {
        self.lines.maker.of(queue, key)
    }

    /// How many things it keeps in memory.
    #[inline]
    pub fn len(&self) -> usize {
        self.lines.busy_keys() + self.beside.len()
    }

    pub fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Has a redriven letter wait for `key`. If it returns true, nothing has the key: release it.
    pub fn add_letter(&mut self, key: Key, origin: Offset, place: Place) -> bool {
        self.beside.insert((key, Rank::Redriven(origin, place.offset)), place);
        self.parked.remove(&key).is_some() || self.lines.occupy(key)
    }

    /// Has the message that has `key` wait for it again, if a letter that comes before it has been
    /// redriven meanwhile. If it returns true, release the key.
    #[inline]
    pub fn yield_to_letter(&mut self, key: Key, origin: Offset, place: Place) -> bool {
        let Some(first @ Rank::Redriven(..)) = self.first_beside(key) else { return false };
        let yields = !place.is_letter || first <= Rank::Redriven(origin, place.offset);
        if yields {
            self.put_back(key, origin, place);
        }
        yields
    }

    /// Gives `key` to a delayed message and returns true, or has it wait ahead of the messages from
    /// `next` on.
    pub fn acquire_before(&mut self, next: Offset, key: Key, place: Place) -> bool {
        let is_acquired = self.lines.occupy(key);
        if !is_acquired {
            self.last_serial += 1;
            self.beside.insert((key, Rank::Before(next, self.last_serial)), place);
        }
        is_acquired
    }

    /// Undoes [`Self::follow`]. The message that is given back last is the next.
    pub fn give_back(&mut self, key: Key, place: Place) {
        self.last_serial += 1;
        self.beside.insert((key, Rank::GivenBack(Reverse(self.last_serial))), place);
    }

    /// Passes `key` to the message whose turn it is and returns that, or else frees or parks it.
    #[inline]
    pub fn release(&mut self, key: Key, backlog: &mut impl Backlog) -> Result<Option<Place>> {
        let (first_beside, holder) = (self.first_beside(key), self.first_holder(key));
        if let Some(rank @ Rank::Redriven(origin, _)) = first_beside
            && holder.is_none_or(|holder| origin <= holder)
        {
            return Ok(self.beside.remove(&(key, rank)));
        }
        if holder.is_some() {
            self.parked.insert(key, ());
            return Ok(None);
        }
        if first_beside.is_none() && self.lines.free(key) {
            return Ok(None);
        }
        let next = self.take_next(key, first_beside, backlog)?;
        if next.is_none() {
            self.lines.free(key);
        }
        Ok(next)
    }

    /// Takes the message that may share a call with the one that has `key`, if there is one.
    pub fn follow(&mut self, key: Key, backlog: &mut impl Backlog) -> Result<Option<Place>> {
        if self.is_held(key) {
            Ok(None)
        } else {
            self.take_next(key, self.first_beside(key), backlog)
        }
    }

    /// Takes the message that would get `key` once the one from `origin`, which has it, is done.
    pub fn successor(
        &mut self,
        key: Key,
        origin: Offset,
        backlog: &mut impl Backlog,
    ) -> Result<Option<Place>> {
        let holders = self.holders.range((key, Offset(0))..=(key, Offset(u64::MAX)));
        let holder = holders.map(|(&(_, holder), _)| holder).find(|&holder| holder != origin);
        match self.first_beside(key) {
            Some(rank @ Rank::Redriven(next, _)) if holder.is_none_or(|holder| next <= holder) => {
                Ok(self.beside.remove(&(key, rank)))
            }
            _ if holder.is_some() => Ok(None),
            first_beside => self.take_next(key, first_beside, backlog),
        }
    }

    /// Has the message from `origin` wait for `key` again, ahead of those that were behind it.
    pub fn put_back(&mut self, key: Key, origin: Offset, place: Place) {
        match place.is_letter {
            true => drop(self.beside.insert((key, Rank::Redriven(origin, place.offset)), place)),
            false => self.give_back(key, place),
        }
    }

    #[inline]
    fn take_next(
        &mut self,
        key: Key,
        first_beside: Option<Rank>,
        backlog: &mut impl Backlog,
    ) -> Result<Option<Place>> {
        let line_end = match first_beside {
            Some(Rank::Redriven(..)) => return Ok(None),
            Some(Rank::GivenBack(_)) => Offset(0),
            Some(Rank::Before(next, _)) => next,
            None => Offset(u64::MAX),
        };
        Ok(self
            .lines
            .pop(key, line_end, backlog)?
            .or_else(|| self.beside.remove(&(key, first_beside?))))
    }

    #[inline]
    fn first_beside(&self, key: Key) -> Option<Rank> {
        if self.beside.is_empty() {
            return None;
        }
        let (&(found, rank), _) = self.beside.range((key, FIRST_RANK)..).next()?;
        (found == key).then_some(rank)
    }

    /// The messages that wait for `key`, and are not in its line.
    pub fn beside(&self, key: Key) -> impl Iterator<Item = Place> {
        let from_key = self.beside.range((key, FIRST_RANK)..);
        from_key.take_while(move |((found, _), _)| *found == key).map(|(_, &place)| place)
    }

    pub fn is_held(&self, key: Key) -> bool {
        self.first_holder(key).is_some()
    }

    #[inline]
    fn first_holder(&self, key: Key) -> Option<Offset> {
        if self.holders.is_empty() {
            return None;
        }
        let (&(found, origin), _) = self.holders.range((key, Offset(0))..).next()?;
        (found == key).then_some(origin)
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

    pub fn holders(&self, queue: QueueId) -> impl Iterator<Item = (Key, Offset)> {
        self.holders
            .iter()
            .filter(move |(_, held_in)| **held_in == queue)
            .map(|(&holder, _)| holder)
    }
}
