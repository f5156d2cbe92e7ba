//! Changing the settings of a subscription that is running.

use std::time::Duration;

use ferrylog::{Backoff, Clock, Message, Next, Producer, Receiver, Subscription};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, Watched};

use crate::{HOUR, SECOND, available, expect, pull, subscription, with_clock};

fn change(receiver: &Receiver, change: impl FnOnce(Subscription) -> Subscription) {
    receiver.handle().reconfigure(change).unwrap();
}

/// What follows the last failed attempt, which must be the only call.
fn after_the_failure(receiver: &Receiver) -> Next {
    receiver.handle().wait_idle(PATIENCE).unwrap();
    receiver.handle().stats().unwrap().recent_failures[0].next
}

#[test]
fn a_new_number_of_attempts_holds_for_a_message_that_is_under_way() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().max_attempts(1));
    let first = expect(&receiver, "m#1");
    change(&receiver, |settings| settings.max_attempts(10));
    first.fail("no").unwrap();
    expect(&receiver, "m#2").fail("no").unwrap();

    let third = expect(&receiver, "m#3");
    change(&receiver, |settings| settings.max_attempts(2));
    third.fail("no").unwrap();
    assert_eq!(after_the_failure(&receiver), Next::Dead { holds: false });
}

#[test]
fn a_new_timeout_is_for_the_calls_that_start_after_it() {
    let (fixture, clock) = with_clock();
    fixture.send(["before", "after"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().timeout(HOUR));
    let before = expect(&receiver, "before#1");
    change(&receiver, |settings| settings.timeout(SECOND));
    let _after = expect(&receiver, "after#1");

    clock.advance(SECOND);
    expect(&receiver, "after#2").ack().unwrap();
    before.ack().unwrap();
}

#[test]
fn a_new_backoff_is_for_the_waits_that_start_after_it() {
    let (fixture, clock) = with_clock();
    fixture.send(["m"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().backoff(Backoff::fixed(HOUR)));
    expect(&receiver, "m#1").fail("no").unwrap();
    assert_eq!(after_the_failure(&receiver), Next::Retry(HOUR));
    change(&receiver, |settings| settings.backoff(Backoff::fixed(SECOND)));
    clock.advance(HOUR - SECOND);
    assert_eq!(available(&receiver).len(), 0);

    clock.advance(SECOND);
    expect(&receiver, "m#2").fail("no").unwrap();
    assert_eq!(after_the_failure(&receiver), Next::Retry(SECOND));
    clock.advance(SECOND);
    expect(&receiver, "m#3").ack().unwrap();
}

#[test]
fn more_workers_start_at_once_and_fewer_take_effect_as_calls_return() {
    let (fixture, outcomes) = (Fixture::default(), Inbox::default());
    fixture.send(["m"; 10]);
    let (given, topic, in_flight) = (outcomes.clone(), fixture.topic.clone(), Inbox::default());
    let noted = in_flight.clone();
    let watched = Watched::new(&fixture, subscription().workers(1), move |_| {
        noted.put(topic.group(GROUP)?.stats()?.in_flight);
        given.take()
    });
    assert_eq!(in_flight.take(), 1);
    watched.handle.reconfigure(|settings| settings.workers(6)).unwrap();
    assert_eq!((0..5).map(|_| in_flight.take()).max(), Some(6));

    watched.handle.reconfigure(|settings| settings.workers(1)).unwrap();
    (0..6).for_each(|_| outcomes.put(Ok(())));
    for _ in 0..4 {
        assert_eq!(in_flight.take(), 1);
        outcomes.put(Ok(()));
    }
}

#[test]
fn a_new_number_of_workers_bounds_the_leases() {
    let fixture = Fixture::default();
    fixture.send(["m"; 10]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().workers(2));
    let mut leases = available(&receiver);
    change(&receiver, |settings| settings.workers(4));
    leases.extend(available(&receiver));
    assert_eq!(leases.len(), 4);

    change(&receiver, |settings| settings.workers(1));
    let freed = leases.into_iter().map(|lease| lease.ack().map(|()| available(&receiver).len()));
    assert_eq!(freed.map(Result::unwrap).collect::<Vec<_>>(), [0, 0, 0, 1]);
}

#[test]
fn a_new_rate_holds_from_the_last_call_on() {
    let (fixture, clock) = with_clock();
    fixture.send(["m"; 10]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().rate(1.0 / 3600.0));
    let started_after = |time| {
        clock.advance(time);
        available(&receiver).into_iter().map(|lease| lease.ack().unwrap()).count()
    };
    assert_eq!([Duration::ZERO, SECOND].map(started_after), [1, 0]);
    change(&receiver, |settings| settings.rate(0.5));
    assert_eq!([Duration::ZERO, SECOND, SECOND, SECOND].map(started_after), [0, 1, 0, 1]);
    change(&receiver, |settings| settings.rate(0.25));
    assert_eq!([3 * SECOND, SECOND].map(started_after), [0, 1]);
    change(&receiver, |settings| settings.rate(f64::INFINITY));
    assert_eq!(started_after(Duration::ZERO), 6);
}

#[test]
fn lifting_the_rate_wakes_a_handler_that_waits_for_its_turn() {
    let (fixture, _clock) = with_clock();
    fixture.send(["k:a", "k:b", "k:c"]);
    let watched = Watched::new(&fixture, subscription().rate(1.0), |_| Ok(()));
    assert_eq!(watched.calls.take(), "a#1");
    watched.handle.reconfigure(|settings| settings.rate(f64::INFINITY)).unwrap();
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(watched.calls.drain(), ["b#1", "c#1"]);
}

#[test]
fn a_change_before_the_topic_exists_holds_once_it_does() {
    let (fixture, clock) = with_clock();
    let (_dispatcher, receiver) = pull(&fixture, Subscription::new("later", GROUP));
    change(&receiver, |settings| settings.timeout(HOUR));
    Producer::new(&fixture.store).send("later", Message::new("m")).unwrap();
    assert_eq!(expect(&receiver, "m#1").deadline(), clock.monotonic() + HOUR);
}

#[test]
fn an_adaptive_timeout_follows_the_calls_that_succeed_within_its_bounds() {
    for (took, timeout) in [(1, 10), (5, 20), (30, 100)] {
        let (fixture, clock) = with_clock();
        fixture.send(["m"; 17]);
        let adaptive = subscription().adaptive_timeout(10 * SECOND, 100 * SECOND);
        let (_dispatcher, receiver) = pull(&fixture, adaptive);
        for _ in 0..16 {
            let lease = expect(&receiver, "m#1");
            assert_eq!(lease.deadline() - clock.monotonic(), 100 * SECOND);
            clock.advance(took * SECOND);
            lease.ack().unwrap();
        }
        assert_eq!(receiver.handle().stats().unwrap().timeout, timeout * SECOND);

        let _expires = expect(&receiver, "m#1");
        clock.advance(timeout * SECOND);
        let doubled = expect(&receiver, "m#2").deadline() - clock.monotonic();
        assert_eq!(doubled, (2 * timeout).min(100) * SECOND);
    }
}

#[test]
fn settings_made_afresh_keep_the_default_number_of_leases() {
    let fixture = Fixture::default();
    fixture.send(["message"; 300]);
    let (_, receiver) = pull(&fixture, subscription());
    receiver.handle().reconfigure(|_| subscription()).unwrap();
    assert_eq!(available(&receiver).len(), 256);
}
