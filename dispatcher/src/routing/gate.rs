//! Keeps a send from going straight to a store while an earlier one is unwritten.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

const CLOSED: u8 = 0;
const OPEN: u8 = 1;
const OPENING: u8 = 2;

/// This is long enough to write a few hundred sends, but not to wait for the disk.
const BRIEFLY: Duration = Duration::from_micros(200);

/// The gate of one topic on one broker. The pipeline sets it, and senders read it without a lock.
#[derive(Default)]
pub(crate) struct Gate(AtomicU8);

impl Gate {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        let state = self.0.load(Acquire);
        state == OPEN || (state == OPENING && self.opens_soon())
    }

    #[cold]
    fn opens_soon(&self) -> bool {
        let started = Instant::now();
        while self.0.load(Relaxed) == OPENING && started.elapsed() < BRIEFLY {
            thread::yield_now();
        }
        // If the write is held up, no later send waits for it.
        self.0.compare_exchange(OPENING, CLOSED, Acquire, Acquire) == Err(OPEN)
    }

    pub fn set(&self, is_open: bool) {
        match is_open {
            true => self.0.store(OPEN, Release),
            false => _ = self.0.compare_exchange(OPEN, CLOSED, Relaxed, Relaxed),
        }
    }

    /// Has senders wait a moment for the pipeline to write what it has left. Otherwise a steady
    /// sender would add a send during each write, and so keep the gate closed for good.
    pub fn expect_to_open(&self) {
        self.0.store(OPENING, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_send_waits_for_a_gate_that_does_not_open() {
        let gate = Gate::default();
        gate.expect_to_open();
        gate.set(false);
        assert_eq!(gate.0.load(Relaxed), OPENING);
        assert!(!gate.is_open());
        assert_eq!(gate.0.load(Relaxed), CLOSED);
        gate.expect_to_open();
        gate.set(true);
        assert!(gate.is_open());
    }
}
