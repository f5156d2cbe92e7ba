//! The limit on what waits in memory, and the line of those who wait for room under it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot::Sender;

use super::pending::Pending;

pub(super) const ROOM: &str = "room in the producer's buffer";
/// About what a send takes besides its messages.
pub(super) const SEND_BYTES: usize = 1 << 10;

/// A send in line. It stays only for as long as its caller holds a thread or a future for it, and
/// that bounds the line.
pub(super) struct Queued {
    pub topic: Arc<str>,
    pub send: Pending,
    /// It is dropped unused if the send never gets in.
    pub let_in: Sender<()>,
}

pub(super) struct Buffer {
    limit: usize,
    used: usize,
    /// Nobody passes those in line, which keeps order and lets no large send starve.
    pub line: BTreeMap<u64, Queued>,
}

impl Buffer {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, line: BTreeMap::new() }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    fn take(&mut self, bytes: usize) -> bool {
        let fits = self.used == 0 || self.used.saturating_add(bytes) <= self.limit;
        self.used += if fits { bytes } else { 0 };
        fits
    }

    /// For a send that is not in line.
    pub fn try_take(&mut self, bytes: usize) -> bool {
        self.line.is_empty() && self.take(bytes)
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    /// All sends have the same timeout, so the first in line has the first deadline.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.line.values().next().map(|place| place.send.deadline)
    }

    /// The first in line, if its wait is over, and whether that is because it has been given room.
    pub fn next_out(&mut self, now: Duration) -> Option<(u64, Queued, bool)> {
        let first = &self.line.values().next()?.send;
        let (is_in_time, bytes) = (now < first.deadline, first.bytes);
        if is_in_time && !self.take(bytes) {
            return None;
        }
        self.line.pop_first().map(|(number, place)| (number, place, is_in_time))
    }
}
