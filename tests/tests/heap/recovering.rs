//! Many keys that are blocked at once, and freed one by one.

use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Failure, Idle, Message, StoreOptions};
use ferrylog_tests::{Fixture, PATIENCE, Watched, subscription, unsynced};

use crate::allocator::Heap;

const KEYS: u32 = 10_000;
const BACKLOG: u32 = 5;
/// Searching for the next message of a key would take one for each of the other keys.
const MAX_ALLOCATIONS_PER_MESSAGE: usize = 200;
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn ten_thousand_keys_with_backlogs_recover_one_after_another_at_a_fixed_cost_for_each_message() {
    let (heap, clock) = (Heap::take_over(), ManualClock::new());
    // With nothing mapped, each read of a status allocates, and so can be counted.
    let options = StoreOptions::new().clock(clock.clone()).max_mapped_bytes(0);
    let options = options.flush_interval(Duration::MAX);
    let fixture = Fixture::with(options, unsynced());
    let message = |number: u32| Message::new(number.to_string()).key((number % KEYS).to_string());
    fixture.queue().append_batch(&Vec::from_iter((0..KEYS * BACKLOG).map(message))).unwrap();
    let watched = Watched::new(&fixture, subscription(), |delivery| {
        let number = delivery.offset().0 as u32;
        if number < KEYS && delivery.attempt() == 1 {
            return Err(Failure::new("down").retry_after(SECOND * (number + 1)));
        }
        Ok(())
    });
    let idle = watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!((idle.retrying, idle.held), (KEYS.into(), (KEYS * (BACKLOG - 1)).into()));
    assert_eq!(watched.calls.drain().len(), KEYS as usize);

    let before = heap.allocations();
    for key in 0..KEYS {
        clock.advance(SECOND);
        assert_eq!(watched.calls.take(), format!("{key}#2"));
        for place in 1..BACKLOG {
            assert_eq!(watched.calls.take(), format!("{}#1", key + place * KEYS));
        }
        let each = (heap.allocations() - before) / ((key + 1) * BACKLOG) as usize;
        assert!(each < MAX_ALLOCATIONS_PER_MESSAGE, "{each} for each message, by key {key}");
    }
    assert_eq!(watched.dispatcher.wait_idle(PATIENCE).unwrap(), Idle::default());
    assert_eq!(watched.calls.drain().len(), 0);
    watched.dispatcher.shutdown(PATIENCE).unwrap();
}
