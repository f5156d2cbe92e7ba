//! The sends of one topic to one broker.
//!
//! A lane makes one call at a time, and stays taken until that returns, even if all its sends have
//! timed out. So nothing overtakes a send that the broker may yet store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrylog_storage::{Appended, Error};

use super::pending::Pending;
use crate::routing::{Choice, Health, Link};

pub(super) const MAX_PARCELS: usize = 1024;

/// A send that a local store has written.
pub(super) struct Unsynced {
    /// The very store, whatever a later route has under its name.
    pub link: Arc<Link>,
    pub places: Vec<Appended>,
    pub since: Duration,
}

pub(super) struct Lane {
    pub link: Arc<Link>,
    /// How many the route says that the topic has here.
    pub queues: u32,
    pub health: Arc<Health>,
    pub is_clear: Arc<AtomicBool>,
    pub waiting: BTreeSet<u64>,
    pub is_writing: bool,
    /// How many sends the next call may carry. It shrinks while the broker leaves some untouched.
    pub max_parcels: usize,
    /// What the broker said last, if that was a lack of room. It explains a timeout.
    pub refusal: Option<Error>,
    pub unsynced: BTreeMap<u64, Unsynced>,
    /// Those that the sync in progress covers.
    pub syncing: BTreeMap<u64, Unsynced>,
    /// When the oldest of those was handed over.
    pub syncing_since: Option<Duration>,
    /// Whether one that waits to be written needs no sync, or was left behind by a call.
    pub must_write: bool,
}

impl Lane {
    pub fn new(link: Arc<Link>, health: Arc<Health>) -> Self {
        Self {
            link,
            queues: 0,
            health,
            is_clear: Arc::default(),
            waiting: BTreeSet::new(),
            is_writing: false,
            max_parcels: MAX_PARCELS,
            refusal: None,
            unsynced: BTreeMap::new(),
            syncing: BTreeMap::new(),
            syncing_since: None,
            must_write: false,
        }
    }

    /// The next send to write, unless it must stay behind one that waits for a route.
    pub fn next<'s>(
        &self,
        sends: &'s BTreeMap<u64, Box<Pending>>,
        unrouted: &BTreeSet<u64>,
    ) -> Option<(u64, &'s Pending)> {
        let (&number, send) = sends.get_key_value(self.waiting.first()?)?;
        let is_behind = unrouted.first().is_some_and(|&first| first < number);
        (!is_behind || matches!(send.choice, Choice::Turn(_))).then_some((number, send))
    }

    /// Sends that need the next sync gain nothing by being written during this one. Left to gather,
    /// they take one call, and wake no thread.
    pub fn gathers(&self) -> bool {
        self.syncing_since.is_some() && !self.must_write && self.link.syncs_all()
    }

    /// Returns whether the send had been written.
    pub fn remove(&mut self, number: u64) -> bool {
        self.waiting.remove(&number);
        self.unsynced.remove(&number).or_else(|| self.syncing.remove(&number)).is_some()
    }

    fn has_written_all(&self) -> bool {
        self.waiting.is_empty() && !self.is_writing
    }

    pub fn is_idle(&self) -> bool {
        self.has_written_all() && self.unsynced.is_empty() && self.syncing_since.is_none()
    }

    /// Opens or closes the way straight to the store. A send that is yet to pick its lane closes
    /// it.
    pub fn signal(&self, all_have_a_lane: bool) {
        self.is_clear.store(all_have_a_lane && self.has_written_all(), Ordering::Release);
    }
}
