//! The timers of the messages that wait for another attempt. Each message keeps its key meanwhile.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Instant;

use crate::scheduler::backlog::Place;
use crate::scheduler::calls::{Claim, LeaseId};
use crate::scheduler::key::Key;

#[derive(Default)]
pub(crate) struct Retries {
    /// By due time and place, the key and the probes of each [`Claim`].
    timers: BTreeMap<(Instant, Place), (Option<Key>, u8)>,
    /// For each message that has left a call hanging, that call's lease and its latest due time.
    hanging: BTreeMap<Place, (LeaseId, Instant)>,
}

impl Retries {
    pub fn len(&self) -> usize {
        self.timers.len()
    }

    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|(&(due, _), _)| due)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Instant, Claim)> {
        self.timers.iter().map(|(&(due, place), &(key, _))| (due, Claim::new(place, key)))
    }

    pub fn contains(&self, due: Instant, place: Place) -> bool {
        self.timers.contains_key(&(due, place))
    }

    pub fn set(&mut self, Claim { place, key, probes, .. }: Claim, due: Instant) {
        self.timers.insert((due, place), (key, probes));
        self.hanging.entry(place).and_modify(|(_, latest)| *latest = due);
    }

    pub fn pop(&mut self) -> Option<Claim> {
        let ((_, place), (key, probes)) = self.timers.pop_first()?;
        Some(Claim { place, key, probes, has_waited: true })
    }

    pub fn remove(&mut self, due: Instant, place: Place) -> bool {
        self.timers.remove(&(due, place)).is_some()
    }

    /// Sets a timer without waiting for a call that hangs. It returns false and does nothing for a
    /// second such call, or one message could come to take every slot.
    pub fn set_ahead_of(&mut self, hanging: LeaseId, claim: Claim, due: Instant) -> bool {
        let Entry::Vacant(entry) = self.hanging.entry(claim.place) else { return false };
        entry.insert((hanging, due));
        self.set(claim, due);
        true
    }

    /// Removes the timer of a message that has left a call hanging, and says whether it had one.
    pub fn cancel_ahead_of_hanging(&mut self, place: Place) -> bool {
        self.hanging.get(&place).copied().is_some_and(|(_, due)| self.remove(due, place))
    }

    /// Forgets and returns the lease that a message has left hanging.
    pub fn take_hanging(&mut self, place: Place) -> Option<LeaseId> {
        self.hanging.remove(&place).map(|(lease, _)| lease)
    }
}
