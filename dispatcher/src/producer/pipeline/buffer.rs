//! The limit on what waits in memory, and the sends that wait for room under it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot::Sender;

use super::pending::Pending;

pub(crate) const BUFFER_ROOM: &str = "room in the producer's buffer";

/// A send that waits for room. It stays only while its caller holds a thread or a future for it,
/// which bounds how many there are.
pub(super) struct Blocked {
    pub topic: Arc<str>,
    pub send: Pending,
    /// A caller that blocks hears here of the send's admission. At a timeout this is dropped unused.
    pub admitted: Option<Sender<()>>,
}

#[derive(Default)]
pub(super) struct Buffer {
    limit: usize,
    used: usize,
    /// No send passes these, which keeps order and lets no large send starve.
    blocked: BTreeMap<u64, Blocked>,
}

impl Buffer {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, blocked: BTreeMap::new() }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        let fits = self.used == 0 || self.used.saturating_add(bytes) <= self.limit;
        self.used += if fits { bytes } else { 0 };
        fits
    }

    /// Reserves room for a new send, unless it would have to wait.
    pub fn try_reserve(&mut self, bytes: usize) -> bool {
        self.blocked.is_empty() && self.reserve(bytes)
    }

    pub fn release(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    pub fn block(&mut self, number: u64, send: Blocked) {
        self.blocked.insert(number, send);
    }

    pub fn withdraw(&mut self, number: u64) -> Option<Blocked> {
        self.blocked.remove(&number)
    }

    /// The number and deadline of the oldest blocked send. All sends have the same timeout, so no
    /// other deadline is sooner.
    pub fn oldest(&self) -> Option<(u64, Duration)> {
        self.blocked.iter().next().map(|(&number, first)| (number, first.send.attempt().deadline))
    }

    /// Takes out the oldest blocked send if its wait is over, and says whether it has been given room.
    pub fn unblock(&mut self, now: Duration) -> Option<(u64, Blocked, bool)> {
        let first = &self.blocked.values().next()?.send;
        let (is_in_time, bytes) = (now < first.attempt().deadline, first.bytes());
        if is_in_time && !self.reserve(bytes) {
            return None;
        }
        self.blocked.pop_first().map(|(number, blocked)| (number, blocked, is_in_time))
    }
}
