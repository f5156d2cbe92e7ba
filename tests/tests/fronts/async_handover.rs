//! Calls and answers on their way between a task and a worker.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use ferrylog::{Delivery, Dispatcher};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, append_numbered, until};

use crate::{SECOND, expect, label, on_tokio, pull, subscription, with_clock};

fn poll<T>(future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_future_that_is_left_unpolled_costs_a_message_no_time_and_keeps_it_from_nobody() {
    let (fixture, clock) = with_clock();
    let (_dispatcher, receiver) = pull(&fixture, subscription().timeout(60 * SECOND));
    let mut parked = pin!(receiver.receive_async());
    assert!(poll(parked.as_mut()).is_pending());
    fixture.send(["m"]);
    until(|| fixture.stats(GROUP).in_flight == 1);
    // This waits for the worker, which reads the clock after it has marked the message.
    receiver.retrying();
    clock.advance(SECOND);
    let lease = expect(&receiver, "m#1");
    clock.advance(59 * SECOND + SECOND / 2);
    lease.ack().unwrap();

    fixture.send(["next"]);
    on_tokio(async { assert_eq!(label(&parked.await.unwrap()), "next#1") });
}

#[test]
fn a_task_that_is_always_slow_to_collect_still_gets_its_call() {
    let (fixture, clock) = with_clock();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let mut slow = pin!(receiver.receive_async());
    assert!(poll(slow.as_mut()).is_pending());
    fixture.send(["m"]);
    assert!((0..10).any(|_| {
        until(|| fixture.stats(GROUP).in_flight == 1);
        clock.advance(SECOND);
        // This does what is due, as a worker would.
        receiver.retrying();
        poll(slow.as_mut()).is_ready()
    }));
}

#[test]
fn no_call_begins_after_a_pause() {
    let ((fixture, _clock), calls) = (with_clock(), Inbox::default());
    let dispatcher = Dispatcher::new(&fixture.store);
    let handler = |_| {
        calls.put(());
        async { Ok(()) }
    };
    let (handle, future) = dispatcher.subscribe_async(subscription(), handler).unwrap();
    let mut future = pin!(future);
    assert!(poll(future.as_mut()).is_pending());
    fixture.send(["m"]);
    until(|| fixture.stats(GROUP).in_flight == 1);
    handle.pause().unwrap();
    assert!(poll(future.as_mut()).is_pending());
    assert_eq!((calls.drain().len(), fixture.stats(GROUP).in_flight), (0, 0));
}

/// Runs 50 calls that succeed at once, and then `last` in another.
fn after_fifty_successes(fixture: &Fixture, last: impl Fn()) {
    append_numbered(fixture.queue(), 0..51);
    let (dispatcher, last, ended) = (Dispatcher::new(&fixture.store), &last, &Inbox::default());
    let handler = |delivery: Delivery| async move {
        if delivery.offset().0 == 50 {
            last();
            ended.put(());
        }
        Ok(())
    };
    let mut future = pin!(dispatcher.subscribe_async(subscription(), handler).unwrap().1);
    until(|| poll(future.as_mut()).is_ready() | !ended.drain().is_empty());
}

#[test]
fn a_success_is_recorded_while_a_later_call_holds_up_the_task() {
    let fixture = Fixture::without_flusher();
    after_fifty_successes(&fixture, || until(|| fixture.stats(GROUP).pending == 1));
}

#[test]
fn closing_the_store_repeats_no_call_that_has_returned() {
    let fixture = Fixture::without_flusher();
    after_fifty_successes(&fixture, || fixture.store.close().unwrap());
    assert_eq!(fixture.reopen().stats(GROUP).pending, 1);
}

#[test]
fn a_wait_that_was_dropped_does_not_keep_the_dispatcher() {
    let fixture = Fixture::default();
    for _ in 0..20 {
        let dispatcher = Dispatcher::new(&fixture.store);
        let handle = dispatcher.subscribe(subscription(), |_| Ok(())).unwrap();
        let _ = poll(pin!(dispatcher.wait_idle_async()));
        drop(dispatcher);
        assert!(handle.has_stopped());
        handle.wait_stopped(PATIENCE).unwrap();
    }
}
