//! The ways to take messages (in batches, by pulling, with async handlers), and to steer and watch
//! a subscription while it runs.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod async_ending;
mod async_handlers;
mod async_handover;
mod async_polls;
mod batches;
mod commits;
mod default_timeout;
mod filters;
mod forwarding;
mod http;
mod leases;
mod pausing;
mod receivers;
mod reconfiguring;
mod refusals;
mod reports;
mod stats;
mod test_kit;

use std::iter;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Backoff, Delivery, Dispatcher, Lease, Receiver, StoreOptions, Subscription};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, unsynced};
use futures_util::future::{Either, select};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// No timeout, and retries that need no time to pass.
fn subscription() -> Subscription {
    ferrylog_tests::subscription().backoff(Backoff::fixed(Duration::ZERO))
}

/// A fixture whose time passes only when the test says so.
fn with_clock() -> (Fixture, Arc<ManualClock>) {
    let clock = ManualClock::new();
    (Fixture::with(StoreOptions::new().clock(clock.clone()), unsynced()), clock)
}

/// A delivery as `body#attempt`.
fn label(delivery: &Delivery) -> String {
    format!("{}#{}", str::from_utf8(delivery.body()).unwrap(), delivery.attempt())
}

/// Subscribes to pull.
fn pull(fixture: &Fixture, subscription: Subscription) -> (Dispatcher, Receiver) {
    let dispatcher = Dispatcher::new(&fixture.store);
    let receiver = dispatcher.subscribe_pull(subscription).unwrap();
    (dispatcher, receiver)
}

/// Waits for the next lease, which must have this label.
#[track_caller]
fn expect(receiver: &Receiver, expected: &str) -> Lease {
    let lease = receiver.receive(PATIENCE).unwrap().unwrap();
    assert_eq!(label(&lease), expected);
    lease
}

/// All the leases that can be had without waiting.
fn available(receiver: &Receiver) -> Vec<Lease> {
    iter::from_fn(|| receiver.receive(Duration::ZERO).unwrap()).collect()
}

/// Runs a test on single-threaded tokio.
fn on_tokio(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        // The timer is polled first. A last poll of the test would hide a lost wake-up.
        let (timer, test) = (pin!(tokio::time::sleep(PATIENCE)), pin!(test));
        assert!(matches!(select(timer, test).await, Either::Right(_)), "the test is stuck");
    });
}

/// Notes when the call that owns it starts, and when that is dropped.
struct Traced(String, Inbox<String>);

impl Traced {
    fn new(delivery: &Delivery, events: &Inbox<String>) -> Self {
        events.put(format!("start {}", label(delivery)));
        Self(label(delivery), events.clone())
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.1.put(format!("drop {}", self.0));
    }
}
