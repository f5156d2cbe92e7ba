//! Millions of delayed messages, while they wait and when they fall due together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Delivery, Dispatcher, Failure, Message, StoreOptions, Subscription, TopicOptions};
use ferrylog_tests::{Fixture, PATIENCE, subscription, unsynced};

use crate::allocator::Heap;

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// Building a table takes up to 16 MiB of this.
const MAX_GROWTH_BYTES: usize = 28 << 20;

struct Scene {
    fixture: Fixture,
    clock: Arc<ManualClock>,
    calls: Arc<AtomicU64>,
}

impl Scene {
    fn new(topic: TopicOptions) -> Self {
        let clock = ManualClock::new();
        let fixture = Fixture::with(StoreOptions::new().clock(clock.clone()), topic);
        Self { fixture, clock, calls: Arc::default() }
    }

    /// Spreads messages over the queues. They fall due in a shuffled order, in a week and a bit.
    fn fill(&self, count: u64, key: impl Fn(u64) -> String) {
        let message = |number: u64| {
            Message::new("")
                .key(key(number))
                .delay(WEEK + Duration::from_millis(number * 7919 % count))
        };
        for (first, queue) in
            (0..count).step_by(100).zip(self.fixture.topic.queues().iter().cycle())
        {
            queue.append_batch(&Vec::from_iter((first..first + 100).map(message))).unwrap();
        }
    }

    /// Counts the calls, and gives up on the key `dead`.
    fn subscribe(&self, subscription: Subscription) -> Dispatcher {
        let (dispatcher, calls) = (Dispatcher::new(&self.fixture.store), self.calls.clone());
        let handler = move |delivery: &Delivery| {
            calls.fetch_add(1, Relaxed);
            if delivery.key() == Some("dead") { Err(Failure::give_up("no")) } else { Ok(()) }
        };
        dispatcher.subscribe(subscription, handler).unwrap();
        dispatcher
    }

    /// Sends a fresh message, and returns the calls since the last look, the delayed and the held.
    fn after_fresh(&self, dispatcher: &Dispatcher) -> [u64; 3] {
        self.fixture.send(["fresh:fresh"]);
        let idle = dispatcher.wait_idle(PATIENCE).unwrap();
        [self.calls.swap(0, Relaxed), idle.delayed, idle.held]
    }
}

#[track_caller]
fn assert_flat(heap: &Heap, work: impl FnOnce()) {
    let growth = heap.peak_growth_bytes(work);
    assert!(growth < MAX_GROWTH_BYTES, "the heap grew by {growth} bytes");
}

#[test]
fn two_million_delays_of_a_week_take_a_flat_heap_and_hold_up_no_fresh_message() {
    let (heap, mut scene, count) = (Heap::take_over(), Scene::new(unsynced()), 2_000_000);
    assert_flat(&heap, || {
        let dispatcher = scene.subscribe(subscription());
        scene.fill(count, |_| "fresh".into());
        assert_eq!(scene.after_fresh(&dispatcher), [1, count, 0]);
        dispatcher.shutdown(PATIENCE).unwrap();
    });
    scene.fixture = scene.fixture.reopen();
    assert_flat(&heap, || {
        assert_eq!(scene.after_fresh(&scene.subscribe(subscription())), [1, count, 0]);
    });
}

#[test]
fn a_million_that_fall_due_at_once_take_a_flat_heap_with_no_keys_or_many_in_many_queues() {
    // No queue gets enough records for a table.
    let (heap, scene, count) = (Heap::take_over(), Scene::new(unsynced().queues(200)), 1_000_000);
    scene.fill(count, |number| if number % 2 == 0 { String::new() } else { number.to_string() });
    assert_flat(&heap, || {
        let dispatcher = scene.subscribe(subscription());
        assert_eq!(scene.after_fresh(&dispatcher), [1, count, 0]);
        scene.clock.advance(2 * WEEK);
        assert_eq!(scene.after_fresh(&dispatcher), [count + 1, 0, 0]);
    });
}

#[test]
fn those_that_fall_due_behind_a_held_key_take_a_flat_heap_and_hold_up_no_other_key() {
    let (heap, scene, count) = (Heap::take_over(), Scene::new(unsynced()), 500_000);
    scene.fill(count, |_| "dead".into());
    assert_flat(&heap, || {
        let dispatcher = scene.subscribe(subscription());
        scene.clock.advance(2 * WEEK);
        assert_eq!(scene.after_fresh(&dispatcher), [2, 0, count - 1]);
    });
}
