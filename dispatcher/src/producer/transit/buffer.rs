//! The limit on what waits in memory, and the line of those who wait for room under it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

pub(super) const ROOM: &str = "room in the producer's buffer";
/// About what a send takes besides its messages.
pub(super) const SEND_BYTES: usize = 1 << 10;

/// A send in line. Its messages are still its caller's, and have not been copied.
struct Place {
    topic: Arc<str>,
    bytes: usize,
    deadline: Duration,
    waker: Option<Waker>,
}

pub(super) struct Buffer {
    limit: usize,
    used: usize,
    /// Nobody passes those in line, which keeps order and lets no large send starve.
    line: BTreeMap<u64, Place>,
}

impl Buffer {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, line: BTreeMap::new() }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.used == 0 || self.used.saturating_add(bytes) <= self.limit
    }

    pub fn try_take(&mut self, bytes: usize) -> bool {
        let may = self.line.is_empty() && self.has_room(bytes);
        self.used += if may { bytes } else { 0 };
        may
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    pub fn join(&mut self, number: u64, topic: Arc<str>, bytes: usize, deadline: Duration) {
        self.line.insert(number, Place { topic, bytes, deadline, waker: None });
    }

    fn first_with_room(&self) -> Option<u64> {
        let (&number, place) = self.line.first_key_value()?;
        self.has_room(place.bytes).then_some(number)
    }

    /// Ready if it is this send's turn, which it then stays, or if it is in line no more.
    pub fn poll(&mut self, number: u64, waker: &Waker) -> Poll<()> {
        let is_its_turn = self.first_with_room() == Some(number);
        let Some(place) = self.line.get_mut(&number).filter(|_| !is_its_turn) else {
            return Poll::Ready(());
        };
        place.waker = Some(waker.clone());
        Poll::Pending
    }

    pub fn take_waker_with_room(&mut self) -> Option<Waker> {
        self.line.get_mut(&self.first_with_room()?)?.waker.take()
    }

    /// False if its time ran out.
    pub fn take_turn(&mut self, number: u64) -> bool {
        self.line.remove(&number).map(|place| self.used += place.bytes).is_some()
    }

    pub fn leave(&mut self, number: u64) -> bool {
        self.line.remove(&number).is_some()
    }

    pub fn first_in_line(&self) -> Option<u64> {
        self.line.keys().next().copied()
    }

    /// All sends have the same timeout, so the first in line has the first deadline.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.line.values().next().map(|place| place.deadline)
    }

    /// Returns the topic of a send whose time has run out. Even a future that is never polled so
    /// holds up the line for no longer than that.
    pub fn expire_first(&mut self, now: Duration, wakers: &mut Vec<Waker>) -> Option<Arc<str>> {
        let place = self.line.first_entry().filter(|first| first.get().deadline <= now)?.remove();
        wakers.extend(place.waker);
        Some(place.topic)
    }
}
