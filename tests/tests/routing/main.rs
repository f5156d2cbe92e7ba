//! Where a producer sends: routes, the choice of a queue, fault avoidance, and retries.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod avoidance;
mod cluster;
mod creation;
mod directory;
mod holders;
mod lists;
mod news;
mod nonsense;
mod order;
mod pair;
mod refreshing;
mod remade;
mod retries;
mod selection;
mod selectors;
mod two_stores;

use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Error, Message, Producer, ProducerOptions, Receipt, Result, Sending};
use ferrylog_tests::{PATIENCE, until};

const NANOSECOND: Duration = Duration::from_nanos(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// A stopped clock, and a timeout that leaves each attempt an hour. A list of brokers waits for its
/// answers in real time, so a busy machine could run into a short one.
fn patient() -> ProducerOptions {
    ProducerOptions::new().clock(ManualClock::new()).timeout(3 * HOUR)
}

fn keyless() -> Message<'static> {
    Message::new("m")
}

fn keyed(key: impl ToString) -> Message<'static> {
    Message::new("m").key(key.to_string())
}

/// A receipt's broker and queue, as `b2`.
fn place(receipt: Receipt) -> String {
    format!("{}{}", receipt.broker, receipt.queue)
}

/// Waits for a send. On a stopped clock, one that is stuck would never time out by itself.
#[track_caller]
fn outcome<T>(producer: &Producer, sending: Sending<T>) -> Result<T> {
    producer.wait_idle(PATIENCE).unwrap();
    sending.wait()
}

#[track_caller]
fn assert_unavailable(sent: Result<Receipt>, because: &str) {
    let fits = matches!(&sent, Err(Error::Unavailable { detail, .. }) if detail.contains(because));
    assert!(fits, "{sent:?}");
}

#[track_caller]
fn assert_queue_not_found(sent: Result<Receipt>, because: &str) {
    let fits =
        matches!(&sent, Err(Error::QueueNotFound { detail, .. }) if detail.contains(because));
    assert!(fits, "{sent:?}");
}
