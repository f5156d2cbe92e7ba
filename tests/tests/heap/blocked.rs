//! One key that is blocked, with a long backlog.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use ferrylog::testing::ManualClock;
use ferrylog::{Backoff, Clock, Message, StoreOptions};
use ferrylog_tests::{Fixture, GROUP, PATIENCE, Watched, subscription, unsynced};

use crate::allocator::Heap;

const BACKLOG: u64 = 1_000_000;
/// Opening a group takes a buffer of 1 MiB. An offset for each message would take eight.
const MAX_GROWTH_BYTES: usize = 3 << 19;
const BACKOFF: Duration = Duration::from_secs(60);
const RETRIES: u32 = 3;
/// For one retry, and the waits around it.
const MAX_CLOCK_READINGS: u64 = 100;

/// A dispatcher with a retry on a timer reads the clock whenever it looks for work.
#[derive(Debug)]
struct CountingClock {
    manual: Arc<ManualClock>,
    readings: AtomicU64,
}

impl Clock for CountingClock {
    fn wall(&self) -> SystemTime {
        self.manual.wall()
    }

    fn monotonic(&self) -> Instant {
        self.readings.fetch_add(1, Relaxed);
        self.manual.monotonic()
    }

    fn watch(&self, waker: Waker) {
        self.manual.watch(waker);
    }
}

#[test]
fn a_healthy_key_passes_a_million_of_a_failing_one_with_a_flat_heap_and_no_busy_loop() {
    let heap = Heap::take_over();
    let clock = Arc::new(CountingClock { manual: ManualClock::new(), readings: 0.into() });
    // The flusher would read the clock too.
    let options = StoreOptions::new().clock(clock.clone()).flush_interval(Duration::MAX);
    let mut fixture = Fixture::with(options, unsynced());
    let batch = vec![Message::new("failing").key("failing"); 1000];
    for _ in 0..BACKLOG / 1000 {
        fixture.queue().append_batch(&batch).unwrap();
    }
    for first_attempt in [1, RETRIES + 2] {
        fixture.send(["healthy:healthy"]);
        let growth = heap.peak_growth_bytes(|| consume(&fixture, &clock, first_attempt));
        assert!(growth < MAX_GROWTH_BYTES, "the heap grew by {growth} bytes");
        fixture = fixture.reopen();
        clock.manual.advance(2 * BACKOFF);
    }
}

/// Subscribes, checks that only the healthy key gets through, and shuts down after a few retries.
fn consume(fixture: &Fixture, clock: &CountingClock, first_attempt: u32) {
    let settings = subscription().backoff(Backoff::fixed(BACKOFF)).retry_forever();
    let watched = Watched::new(fixture, settings, |delivery| {
        if delivery.key() == Some("failing") { Err("down".into()) } else { Ok(()) }
    });
    let idle = watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!((idle.retrying, idle.held), (1, BACKLOG - 1));
    let mut calls = watched.calls.drain();
    calls.sort();
    assert_eq!(calls, [format!("failing#{first_attempt}"), "healthy#1".into()]);

    for attempt in (first_attempt + 1..).take(RETRIES as usize) {
        let before = clock.readings.load(Relaxed);
        clock.manual.advance(BACKOFF);
        assert_eq!(watched.calls.take(), format!("failing#{attempt}"));
        watched.dispatcher.wait_idle(PATIENCE).unwrap();
        // This goes through a million statuses, which leaves a loop that spins the time to show.
        assert_eq!(fixture.stats(GROUP).pending, BACKLOG);
        let readings = clock.readings.load(Relaxed) - before;
        assert!((1..MAX_CLOCK_READINGS).contains(&readings), "{readings} readings for one retry");
    }
    watched.dispatcher.shutdown(PATIENCE).unwrap();
}
