//! When the dead letters are next searched for those that the policy's schedule redrives.

use std::mem;
use std::time::{Duration, Instant};

use super::pace::earlier;
use crate::types::{Policy, Redrive};

/// A sweep reads every letter, so there are at most this many in one wait of the schedule.
const MAX_SWEEPS: u32 = 8;

#[derive(Default)]
pub(super) struct Sweeps {
    next: Option<Instant>,
    is_running: bool,
}

impl Sweeps {
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.is_running || self.next.is_some_and(|next| next <= now)
    }

    /// Has a sweep start at once, if the policy has a schedule.
    pub fn restart(&mut self, policy: &Policy, now: Instant) {
        self.next = earlier(self.next, policy.redrive.map(|_| now));
    }

    /// Plans a sweep for a letter that has just been written.
    pub fn note_letter(&mut self, policy: &Policy, now: Instant) {
        self.next = earlier(self.next, policy.redrive.map(|schedule| now + schedule.after));
    }

    /// Returns the schedule if a sweep is to start now.
    pub fn start_if_due(&mut self, schedule: Option<Redrive>, now: Instant) -> Option<Redrive> {
        let schedule = self.next.take_if(|next| *next <= now).and(schedule)?;
        let was_running = mem::replace(&mut self.is_running, true);
        self.next = was_running.then(|| now + schedule.after / MAX_SWEEPS);
        (!was_running).then_some(schedule)
    }

    /// Ends a sweep, which has found that the next letter has yet to wait for `left`.
    pub fn finish(&mut self, policy: &Policy, now: Instant, left: Option<Duration>) {
        self.is_running = false;
        if let Some((left, schedule)) = left.zip(policy.redrive) {
            self.next = earlier(self.next, Some(now + left.max(schedule.after / MAX_SWEEPS)));
        }
    }
}
