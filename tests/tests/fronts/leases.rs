//! Answering for a message that was pulled, or failing to.

use std::thread;
use std::time::Duration;

use ferrylog::{Clock, Error, Failure, Next, Offset, Receiver, Subscription};
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::{Fixture, GROUP, PATIENCE, TOPIC};

use crate::{HOUR, SECOND, available, expect, pull, subscription, with_clock};

fn last_reason(receiver: &Receiver) -> String {
    receiver.handle().stats().unwrap().recent_failures.remove(0).reason
}

#[test]
fn a_lease_is_failed_and_acked_from_another_thread() {
    let fixture = Fixture::default();
    fixture.send(["k:a", "k:b"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let lease = expect(&receiver, "a#1");
    let next = thread::spawn(|| lease.fail("busy")).join().unwrap().unwrap();
    assert!(matches!(next, Some(Next::Retry(_))), "{next:?}");

    let lease = expect(&receiver, "a#2");
    assert_eq!(last_reason(&receiver), "busy");
    thread::spawn(|| lease.ack()).join().unwrap().unwrap();
    assert_eq!(fixture.stats(GROUP).pending, 1);

    let next = expect(&receiver, "b#1").fail(Failure::reject("malformed")).unwrap();
    assert_eq!(next, Some(Next::Dead { holds: false }));
    receiver.handle().wait_drained(PATIENCE).unwrap();
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 1));
}

#[test]
fn a_lease_that_another_thread_extends_outlives_its_neighbour() {
    let (fixture, clock) = with_clock();
    fixture.send(["extended", "neighbour"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().timeout(SECOND));
    let (extended, _neighbour) =
        (expect(&receiver, "extended#1"), expect(&receiver, "neighbour#1"));
    thread::scope(|scope| scope.spawn(|| extended.extend(HOUR)).join()).unwrap().unwrap();
    assert_eq!(extended.deadline(), clock.monotonic() + HOUR);

    clock.advance(HOUR - SECOND);
    expect(&receiver, "neighbour#2").ack().unwrap();
    extended.ack().unwrap();
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_forgotten_lease_expires_and_late_answers_are_refused() {
    for message in ["k:m", "m"] {
        let (fixture, clock) = with_clock();
        fixture.send([message]);
        let (_dispatcher, receiver) = pull(&fixture, subscription().workers(1).timeout(SECOND));
        let first = expect(&receiver, "m#1");
        clock.advance(SECOND);
        let second = expect(&receiver, "m#2");
        clock.advance(SECOND);
        let third = expect(&receiver, "m#3");
        assert_eq!(last_reason(&receiver), "timed out after 1s");

        assert!(first.is_cancelled() && !third.is_cancelled());
        assert!(matches!(first.extend(HOUR), Err(Error::LeaseExpired)));
        assert!(matches!(first.ack(), Err(Error::LeaseExpired)));
        assert!(matches!(second.fail(Failure::reject("late")), Err(Error::LeaseExpired)));
        assert_eq!(fixture.stats(GROUP).in_flight, 1);
        third.ack().unwrap();
        assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
    }
}

#[test]
fn dropping_a_lease_fails_its_attempt_at_once() {
    let (fixture, _clock) = with_clock();
    fixture.send(["k:a", "k:b"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    drop(expect(&receiver, "a#1"));
    let _again = expect(&receiver, "a#2");
    assert_eq!(last_reason(&receiver), "the lease was dropped");
}

#[test]
fn no_more_leases_are_out_than_there_are_workers() {
    for (subscription, workers) in [(subscription().workers(3), 3), (subscription(), 256)] {
        let fixture = Fixture::default();
        fixture.send(vec!["m"; 300]);
        let (_dispatcher, receiver) = pull(&fixture, subscription);
        let mut leases = available(&receiver);
        assert_eq!((leases.len(), fixture.stats(GROUP).in_flight), (workers, workers as u64));
        leases.pop().unwrap().ack().unwrap();
        assert_eq!(available(&receiver).len(), 1);
    }
}

#[test]
fn a_shutdown_waits_for_a_lease_that_is_out() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let (dispatcher, receiver) = pull(&fixture, subscription());
    let lease = expect(&receiver, "m#1");
    let shutdown = thread::spawn(move || dispatcher.shutdown(PATIENCE));
    assert!(matches!(receiver.receive(PATIENCE), Err(Error::Closed { .. })));

    lease.ack().unwrap();
    assert_eq!(shutdown.join().unwrap().unwrap().still_running, []);
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_lease_that_outlasts_a_shutdown_is_void_and_costs_no_attempt() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let (dispatcher, receiver) = pull(&fixture, subscription());
    let lease = expect(&receiver, "m#1");
    let running = dispatcher.shutdown(Duration::ZERO).unwrap().still_running;
    assert_eq!(running.iter().map(|call| call.offset).collect::<Vec<_>>(), [Offset(0)]);
    assert!(lease.is_cancelled());

    receiver.handle().wait_stopped(PATIENCE).unwrap();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let _again = expect(&receiver, "m#1");
    assert!(matches!(lease.ack(), Err(Error::LeaseExpired)));
}

#[test]
fn a_lease_that_is_dropped_after_its_receiver_costs_no_attempt() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let (dispatcher, receiver) = pull(&fixture, subscription());
    let (lease, handle) = (expect(&receiver, "m#1"), receiver.handle());
    drop(receiver);
    assert!(matches!(dispatcher.subscribe_pull(subscription()), Err(Error::GroupInUse { .. })));

    drop(lease);
    handle.wait_stopped(PATIENCE).unwrap();
    let _again = expect(&dispatcher.subscribe_pull(subscription()).unwrap(), "m#1");
}

#[test]
fn an_ack_after_the_store_has_closed_is_an_error_and_the_message_comes_again() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let lease = expect(&receiver, "m#1");
    let fixture = fixture.reopen();
    assert!(matches!(lease.ack(), Err(Error::Closed { what: "store" })));

    receiver.handle().wait_stopped(PATIENCE).unwrap_err();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let _again = expect(&receiver, "m#1");
}

#[test]
fn an_answer_has_taken_effect_when_it_returns() {
    let fixture = Fixture::default();
    fixture.send(["k:bad", "k:good"]);
    let (_, receiver) = pull(&fixture, subscription());
    expect(&receiver, "bad#1").fail(Failure::reject("no")).unwrap();
    let mut leases = available(&receiver);
    assert_eq!((leases.len(), fixture.stats(GROUP).dead), (1, 1));
    leases.remove(0).ack().unwrap();

    let group = fixture.topic.group(GROUP).unwrap();
    group.redrive(|_| true).unwrap();
    expect(&receiver, "bad#1").ack().unwrap();
    assert_eq!(group.stats().unwrap().pending, 0);
}

#[test]
fn a_receiver_that_only_polls_gets_its_turn_to_run_a_suspect_but_does_not_keep_it_for_ever() {
    for comes_back in [true, false] {
        let (fixture, clock) = with_clock();
        fixture.send(["first", "second"]);
        let in_flight = Status::InFlight(Tries { failed: 0, interrupted: 1 });
        fixture.progress(GROUP).set_status(Offset(0), in_flight).unwrap();
        let (dispatcher, receiver) = pull(&fixture, subscription());
        let neighbour = dispatcher.subscribe_pull(Subscription::new(TOPIC, "other")).unwrap();

        let running = expect(&neighbour, "first#1");
        assert!(available(&receiver).is_empty());
        running.ack().unwrap();
        assert!(
            available(&neighbour).is_empty() && neighbour.handle().stats().unwrap().has_suspect
        );
        if comes_back {
            assert_eq!(available(&receiver).len(), 1);
        } else {
            clock.advance(HOUR);
        }
        expect(&neighbour, "second#1").ack().unwrap();
    }
}

#[test]
fn work_that_is_done_in_another_process_is_not_suspected_of_crashes() {
    let fixture = Fixture::default();
    fixture.send(["first", "second"]);
    let in_flight = Status::InFlight(Tries { failed: 0, interrupted: 9 });
    fixture.progress(GROUP).set_status(Offset(0), in_flight).unwrap();
    let (_dispatcher, receiver) = pull(&fixture, subscription().out_of_process(true));
    assert_eq!((available(&receiver).len(), fixture.stats(GROUP).dead), (2, 0));
}

#[test]
fn of_two_who_pull_only_one_gets_retries_while_there_are_fresh_messages() {
    let (fixture, clock) = with_clock();
    fixture.send(["failing"; 8]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().workers(1000));
    for lease in [(); 8].map(|()| expect(&receiver, "failing#1")) {
        lease.fail(Failure::new("slowly").retry_after(SECOND)).unwrap();
    }
    fixture.send(["fresh"; 8]);
    clock.advance(SECOND);
    let _slow = loop {
        match receiver.receive(PATIENCE).unwrap().unwrap() {
            lease if lease.attempt() == 1 => lease.ack().unwrap(),
            retry => break retry,
        }
    };
    (0..4).for_each(|_| expect(&receiver, "fresh#1").ack().unwrap());
}
