//! The sends of one topic to one broker.
//!
//! A lane makes one call at a time, and stays taken until that returns, even if all its sends have
//! timed out. So nothing overtakes a send that the broker may yet store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::producer::routing::{Health, Link};
use crate::{Appended, Error};

/// A send that a local store has written.
pub(super) struct Unsynced {
    /// The very store, whatever a later route has under its name.
    pub link: Arc<Link>,
    pub places: Vec<Appended>,
    pub since: Duration,
}

pub(super) struct Lane {
    pub link: Arc<Link>,
    pub health: Arc<Health>,
    pub is_clear: Arc<AtomicBool>,
    pub waiting: BTreeSet<u64>,
    pub is_writing: bool,
    /// The topic is not what the route said, so the lane waits for a fresh route.
    pub is_stale: bool,
    /// What the broker said last, if that was a lack of room. It explains a timeout.
    pub refusal: Option<Error>,
    pub unsynced: BTreeMap<u64, Unsynced>,
    /// Those that the sync in progress covers.
    pub syncing: BTreeMap<u64, Unsynced>,
    /// When the oldest of those was handed over.
    pub syncing_since: Option<Duration>,
}

impl Lane {
    pub fn new(link: Arc<Link>, health: Arc<Health>) -> Self {
        Self {
            link,
            health,
            is_clear: Arc::default(),
            waiting: BTreeSet::new(),
            is_writing: false,
            is_stale: false,
            refusal: None,
            unsynced: BTreeMap::new(),
            syncing: BTreeMap::new(),
            syncing_since: None,
        }
    }

    /// Returns whether the send had been written.
    pub fn remove(&mut self, number: u64) -> bool {
        self.waiting.remove(&number);
        self.unsynced.remove(&number).or_else(|| self.syncing.remove(&number)).is_some()
    }

    fn has_written_all(&self) -> bool {
        self.waiting.is_empty() && !self.is_writing && !self.is_stale
    }

    pub fn is_idle(&self) -> bool {
        self.has_written_all() && self.unsynced.is_empty() && self.syncing_since.is_none()
    }

    /// Opens or closes the way straight to the store. A send that is yet to pick its lane closes it.
    pub fn signal(&self, all_have_a_lane: bool) {
        self.is_clear.store(all_have_a_lane && self.has_written_all(), Ordering::Release);
    }
}
