//! A job of six seconds, under the default settings.

use std::future::ready;
use std::time::Instant;

use ferrylog::testing::{MadeUp, ManualClock};
use ferrylog::{Batch, Batching, Clock, Delivery, Dispatcher, Failure, Message, Subscription};
use ferrylog_tests::{GROUP, Inbox, PATIENCE, TOPIC};

use crate::{HOUR, SECOND, expect, label, on_tokio, pull, with_clock};

type Job = Box<dyn Fn(&Delivery) -> Result<(), Failure> + Send + Sync>;

/// `consume` gives the job to a subscription, and returns once that has finished a message.
#[track_caller]
fn assert_runs_once(consume: impl FnOnce(&Dispatcher, Subscription, Job)) {
    let ((fixture, clock), calls) = (with_clock(), Inbox::default());
    fixture.send(["m"]);
    let noted = calls.clone();
    let job = move |delivery: &Delivery| {
        let left = work_for_six_seconds(&clock, delivery);
        noted.put(format!("{} with {left} s left", label(delivery)));
        Ok(())
    };
    let dispatcher = Dispatcher::new(&fixture.store);
    consume(&dispatcher, Subscription::new(TOPIC, GROUP), Box::new(job));
    assert_eq!(calls.drain(), ["m#1 with 54 s left"]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
}

fn work_for_six_seconds(clock: &ManualClock, delivery: &Delivery) -> u64 {
    clock.advance(6 * SECOND);
    delivery.deadline().saturating_duration_since(clock.monotonic()).as_secs()
}

#[test]
fn a_job_of_six_seconds_runs_once_in_a_plain_handler() {
    assert_runs_once(|dispatcher, subscription, job| {
        dispatcher.subscribe(subscription, job).unwrap();
        dispatcher.wait_drained(PATIENCE).unwrap();
    });
}

#[test]
fn a_job_of_six_seconds_runs_once_in_a_batch() {
    assert_runs_once(|dispatcher, subscription, job| {
        let handler = move |batch: &Batch| batch.iter().try_for_each(&job);
        dispatcher.subscribe_batch(subscription, Batching::up_to(10), handler).unwrap();
        dispatcher.wait_drained(PATIENCE).unwrap();
    });
}

#[test]
fn a_job_of_six_seconds_runs_once_in_an_async_handler() {
    assert_runs_once(|dispatcher, subscription, job| {
        let handler = |delivery: Delivery| ready(job(&delivery));
        let (_, calls) = dispatcher.subscribe_async(subscription.limit(1), handler).unwrap();
        on_tokio(async { calls.await.unwrap() });
    });
}

#[test]
fn a_job_of_six_seconds_runs_once_under_a_lease() {
    assert_runs_once(|dispatcher, subscription, job| {
        let receiver = dispatcher.subscribe_pull(subscription).unwrap();
        let lease = receiver.receive(PATIENCE).unwrap().unwrap();
        job(&lease).unwrap();
        lease.ack().unwrap();
    });
}

#[test]
fn a_handler_can_tell_the_default_from_a_timeout_that_was_chosen() {
    let (fixture, _clock) = with_clock();
    fixture.send(["a", "b"]);
    let (_dispatcher, receiver) = pull(&fixture, Subscription::new(TOPIC, GROUP));
    let extended = expect(&receiver, "a#1");
    assert!(extended.has_default_timeout());
    extended.extend(HOUR).unwrap();
    assert!(!extended.has_default_timeout());
    receiver.handle().reconfigure(|settings| settings.timeout(60 * SECOND)).unwrap();
    assert!(!expect(&receiver, "b#1").has_default_timeout());
}

#[test]
fn a_made_up_delivery_has_the_same_minute() {
    let before = Instant::now();
    let delivery = MadeUp::new(Message::new("m")).unwrap().delivery();
    assert!(delivery.deadline() >= before + 60 * SECOND);
}
