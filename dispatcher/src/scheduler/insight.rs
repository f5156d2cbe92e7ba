//! What only a running scheduler can tell.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ferrylog_storage::Result;

use super::Scheduler;
use super::backlog::{Backlog, Envelope, Place};
use crate::types::{BlockedKey, Order, SubscriptionStats};

const MOST_BLOCKED: usize = 10;

impl<B: Backlog> Scheduler<B> {
    /// Fills in the figures that are not in the store.
    pub fn describe(&mut self, stats: &mut SubscriptionStats) -> Result<()> {
        stats.overdue_calls = self.cancelled().count() as u64;
        stats.delayed = self.delays.waiting().len() as u64;
        stats.held_keys = self.keys.parked() as u64;
        stats.timeout = self.timeout(0);
        stats.is_unavailable = self.pace.outage.is_some();
        stats.is_at_max_tracked = !self.can_track_more();
        if self.policy.order == Order::Key {
            stats.most_blocked = self.most_blocked()?;
        }
        Ok(())
    }

    fn most_blocked(&mut self) -> Result<Vec<BlockedKey>> {
        let mut longest = BinaryHeap::new();
        for (key, line) in self.keys.lines.iter() {
            longest.push((Reverse(line.len), Place::new(line.queue, line.last), key));
            if longest.len() > MOST_BLOCKED {
                longest.pop();
            }
        }
        let mut blocked = Vec::new();
        for (Reverse(len), place, key) in longest.into_sorted_vec() {
            let name = self
                .backlog
                .fetch(place)?
                .and_then(|message| Some(String::from_utf8_lossy(message.key()?).into()));
            let (queue, waiting, is_held) = (place.queue, len.get().into(), self.keys.is_held(key));
            blocked.extend(name.map(|key| BlockedKey { key, queue, waiting, is_held }));
        }
        Ok(blocked)
    }

    /// The messages that are out with a worker, and the first of any whose loss is.
    pub fn leased(&self) -> impl Iterator<Item = Place> {
        let leases =
            self.calls.leases().map(|(_, lease)| Place::new(lease.turn.place.queue, lease.origin));
        leases.chain(self.reporting)
    }
}
