//! When calls are quicker than handing the lock from core to core, one worker outruns several.
//!
//! A worker that finds this steps aside. One such worker stands by: it sleeps briefly, and comes
//! back as soon as the others slow down. So a call that turns out slow holds up the rest for two
//! sleeps at most.

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

/// A worker judges by this many of its own calls.
const SAMPLED_CALLS: u32 = 256;
/// A worker times one call in so many, since timing costs as much as a quick call.
const TIMED_ONE_IN: u32 = 16;
/// The timed calls must have taken less than this on average.
const QUICK_CALL: Duration = Duration::from_nanos(500);
/// The other workers must have started this many calls meanwhile, or they may all be stuck.
const OTHERS_CALLS: u64 = 16;
const SLEEP: Duration = Duration::from_micros(200);
/// The standby stays away while calls start more often than this.
const BRISK_INTERVAL: Duration = Duration::from_micros(1);
/// A call with sends spends about this many times as long under the lock as a plain one.
const COST_WITH_SENDS: u32 = 8;

/// Returns what a call counts for, in plain calls.
#[inline]
pub(super) fn cost(has_sends: bool) -> u32 {
    if has_sends { COST_WITH_SENDS } else { 1 }
}

/// Counts a subscription's calls. It changes under the lock, and the standby reads it without.
#[derive(Default)]
pub(super) struct Starts(AtomicU64);

impl Starts {
    #[inline]
    pub fn count_one(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }

    /// Naps until calls no longer start briskly.
    pub fn wait_until_slow(&self, cost: u32) {
        loop {
            let (before, fell_asleep) = (self.get(), Instant::now());
            thread::sleep(SLEEP);
            let starts = u32::try_from(self.get() - before).unwrap_or(u32::MAX);
            if fell_asleep.elapsed() >= BRISK_INTERVAL * cost * starts {
                return;
            }
        }
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One worker's latest calls in the company of other workers.
#[derive(Default)]
pub(super) struct Sample {
    calls: u32,
    spent: Duration,
    starts_before: u64,
}

impl Sample {
    /// Returns the time, if the next call is to be timed.
    #[inline]
    pub fn start_call(&self) -> Option<Instant> {
        self.calls.is_multiple_of(TIMED_ONE_IN).then(Instant::now)
    }

    /// Returns whether the worker is only in the others' way.
    #[inline]
    pub fn end_call(&mut self, took: Option<Duration>, cost: u32, starts: &Starts) -> bool {
        if self.calls == 0 {
            (self.spent, self.starts_before) = (Duration::ZERO, starts.get());
        }
        self.calls += 1;
        self.spent += took.map_or(Duration::ZERO, |took| took / cost);
        // A round of commits may have fewer calls for each worker than a full sample.
        if self.calls * cost < SAMPLED_CALLS {
            return false;
        }
        let calls = mem::take(&mut self.calls);
        self.spent < QUICK_CALL * calls.div_ceil(TIMED_ONE_IN)
            && starts.get() - self.starts_before >= u64::from(calls) + OTHERS_CALLS
    }
}
