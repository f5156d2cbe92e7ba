//! When the dead letters are next searched for those that the policy's schedule redrives.

use std::mem;
use std::time::{Duration, Instant};

use super::pace::earlier;
use crate::types::Redrive;

/// A sweep reads every letter, so there are at most this many in one wait of the schedule.
const MAX_SWEEPS: u32 = 8;

pub(super) struct Sweeps {
    schedule: Option<Redrive>,
    next: Option<Instant>,
    is_running: bool,
}

impl Sweeps {
    pub fn new(schedule: Option<Redrive>) -> Self {
        Self { schedule, next: None, is_running: false }
    }

    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.is_running || self.next.is_some_and(|next| next <= now)
    }

    /// Goes by this schedule, if there is one, and has a sweep start at once.
    pub fn restart(&mut self, schedule: Option<Redrive>, now: Instant) {
        self.schedule = schedule;
        self.next = earlier(self.next, schedule.map(|_| now));
    }

    /// Plans a sweep for a letter that has just been written.
    pub fn note_letter(&mut self, now: Instant) {
        self.next = earlier(self.next, self.schedule.map(|schedule| now + schedule.after));
    }

    /// Returns the schedule if a sweep is to start now.
    pub fn start_if_due(&mut self, now: Instant, is_stopped: bool) -> Option<Redrive> {
        self.next.take_if(|next| *next <= now)?;
        let schedule = self.schedule.filter(|_| !is_stopped)?;
        let was_running = mem::replace(&mut self.is_running, true);
        self.next = was_running.then(|| now + schedule.after / MAX_SWEEPS);
        (!was_running).then_some(schedule)
    }

    /// Ends a sweep, which has found that the next letter has yet to wait for `left`.
    pub fn finish(&mut self, now: Instant, left: Option<Duration>) {
        self.is_running = false;
        if let Some((left, schedule)) = left.zip(self.schedule) {
            self.next = earlier(self.next, Some(now + left.max(schedule.after / MAX_SWEEPS)));
        }
    }
}
