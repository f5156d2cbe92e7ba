//! Steps for scenarios that go from one idle moment to the next.

use std::sync::Arc;
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{DeadLetter, Delivery, Failure, Group, StoreOptions};
use ferrylog_tests::{Fixture, GROUP, PATIENCE, SMALL_SEGMENT, Watched, unsynced};

/// No calls.
pub const NONE: [&str; 0] = [];

/// A store in which time passes only when the test says so.
pub fn on_manual_clock() -> (Fixture, Arc<ManualClock>) {
    let clock = ManualClock::new();
    let topic = unsynced().segment_bytes(SMALL_SEGMENT);
    (Fixture::with(StoreOptions::new().clock(clock.clone()), topic), clock)
}

/// Waits until there is nothing more to do, and returns the calls since the last look.
#[track_caller]
pub fn calls(watched: &Watched) -> Vec<String> {
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    watched.calls.drain()
}

/// Checks that there is no call until the last moment of `wait`, and returns those at its end.
#[track_caller]
pub fn calls_after_exactly(wait: Duration, clock: &ManualClock, watched: &Watched) -> Vec<String> {
    let moment = Duration::from_millis(1);
    assert_eq!(calls(watched), NONE, "at the start of the wait");
    clock.advance(wait - moment);
    assert_eq!(calls(watched), NONE, "before the end of the wait");
    clock.advance(moment);
    calls(watched)
}

/// Shuts down, and opens the store again.
pub fn restart(fixture: Fixture, watched: Watched) -> Fixture {
    assert_eq!(watched.dispatcher.shutdown(PATIENCE).unwrap().still_running, []);
    fixture.reopen()
}

/// The group that the tests subscribe.
pub fn group(fixture: &Fixture) -> Group {
    fixture.topic.group(GROUP).unwrap()
}

/// Its dead letters.
pub fn letters(fixture: &Fixture) -> Vec<DeadLetter> {
    group(fixture).dead_letters().map(Result::unwrap).collect()
}

/// A handler that fails every message whose body starts with `bad`.
pub fn fail_the_bad(delivery: &Delivery) -> Result<(), Failure> {
    if delivery.body().starts_with(b"bad") { Err("no".into()) } else { Ok(()) }
}
