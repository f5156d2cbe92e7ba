//! The forms of a send: their order, their limits, and what their errors promise.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod append_options;
mod batches;
mod buffer;
mod callbacks;
mod commits;
mod dropping;
mod durability;
mod foreign_code;
mod form;
mod full_topic;
mod futures;
mod lifetime;
mod order;
mod outcomes;
mod random;
mod receipts;
mod remote;
mod rig;
mod routed_transactions;
mod served;
mod timeouts;
mod transactions;

use std::pin::pin;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::{
    Durability, Error, Message, Producer, ProducerOptions, ProducerStats, Queue, Result,
    TopicOptions,
};
use ferrylog_tests::{Inbox, PATIENCE, SMALL_SEGMENT, texts};
use futures_util::future::{Either, select};

/// So long that it runs out only when a test moves the clock.
const TIMEOUT: Duration = Duration::from_secs(3600);
const KEY: &str = "order-17";

fn options() -> ProducerOptions {
    ProducerOptions::new().timeout(TIMEOUT)
}

/// With a buffer that one send fills.
fn one_at_a_time() -> ProducerOptions {
    options().buffer_bytes(1)
}

fn synced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Sync)
}

/// A message with [`KEY`], and a label that is padded to this size.
fn sized(label: &str, bytes: usize) -> Message<'static> {
    Message::new(label.to_owned() + &" ".repeat(bytes.saturating_sub(label.len()))).key(KEY)
}

fn message(label: &str) -> Message<'static> {
    sized(label, 100)
}

/// A message that a rig's segment has no room for, so that its append makes system calls.
fn outgrowing(label: &str) -> Message<'static> {
    sized(label, SMALL_SEGMENT)
}

fn raised(label: &str) -> Message<'static> {
    message(label).durability(Durability::Sync)
}

/// The labels that can be read, other than those of a rig's own messages.
fn labels(queue: &Queue) -> Vec<String> {
    let labels = texts(queue).into_iter().map(|text| text.trim_end().to_owned());
    labels.filter(|label| label != rig::FILLER).collect()
}

/// Runs a future on single-threaded tokio.
#[track_caller]
fn ended<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let output = runtime.block_on(async {
        // The timer is polled first. A last poll of the future would hide a lost wake-up.
        match select(pin!(tokio::time::sleep(PATIENCE)), pin!(future)).await {
            Either::Left(_) => None,
            Either::Right((output, _)) => Some(output),
        }
    });
    let Some(output) = output else { panic!("the future is stuck") };
    output
}

/// Runs `work` on a thread of its own, and gives its result.
fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Inbox<T> {
    let result = Inbox::default();
    let given = result.clone();
    thread::spawn(move || given.put(work()));
    result
}

/// For a state that no event tells of.
#[track_caller]
fn await_stats(producer: &Producer, is_reached: impl Fn(&ProducerStats) -> bool) {
    let started = Instant::now();
    while !is_reached(&producer.stats()) {
        assert!(started.elapsed() < PATIENCE, "it stays at {:?}", producer.stats());
        thread::yield_now();
    }
}

#[track_caller]
fn await_waiting(producer: &Producer, sends: usize) {
    await_stats(producer, |stats| stats.waiting == sends);
}

#[track_caller]
fn assert_holds_nothing(producer: &Producer) {
    producer.wait_idle(PATIENCE).unwrap();
    let stats = producer.stats();
    assert_eq!((stats.waiting, stats.buffered_bytes), (0, 0));
}

fn is_unknown<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::OutcomeUnknown { .. }))
}

/// Asserts that a result is an error of this pattern.
macro_rules! assert_fails {
    ($result:expr, $error:pat $(, $context:expr)?) => {{
        let result = $result;
        assert!(matches!(result, Err($error)), "{:?}", (&result, $(&$context)?));
    }};
}
use assert_fails;
