//! Several messages to a call.

use std::time::Duration;

use ferrylog::{Backoff, Batch, Batching, Clock, Dispatcher, Failure, Order, Subscription};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE};

use crate::{HOUR, SECOND, label, subscription, with_clock};

/// A subscription with one worker, whose calls are noted as `a#1 b#1`.
struct Batched {
    dispatcher: Dispatcher,
    calls: Inbox<String>,
}

impl Batched {
    fn new(
        fixture: &Fixture,
        subscription: Subscription,
        batching: Batching,
        handler: impl Fn(&Batch) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        let (dispatcher, calls) = (Dispatcher::new(&fixture.store), Inbox::default());
        let noted = calls.clone();
        let noting = move |batch: &Batch| {
            noted.put(batch.iter().map(label).collect::<Vec<_>>().join(" "));
            handler(batch)
        };
        dispatcher.subscribe_batch(subscription.workers(1), batching, noting).unwrap();
        Self { dispatcher, calls }
    }

    fn calls_until_idle(&self) -> Vec<String> {
        self.dispatcher.wait_idle(PATIENCE).unwrap();
        self.calls.drain()
    }
}

/// A handler that fails the message with this label, and no other.
fn failing(bad: &'static str) -> impl Fn(&Batch) -> Result<(), Failure> {
    move |batch| {
        if let Some(index) = batch.iter().position(|delivery| label(delivery) == bad) {
            batch.fail(index, "bad");
        }
        Ok(())
    }
}

#[test]
fn one_bad_message_in_a_hundred_is_the_only_one_retried() {
    let (fixture, clock) = with_clock();
    fixture.send((0..100).map(|number| format!("{number}:{number}")));
    let subscription = subscription().backoff(Backoff::fixed(HOUR));
    let batched = Batched::new(&fixture, subscription, Batching::up_to(100), failing("41#1"));
    let all: Vec<String> = (0..100).map(|number| format!("{number}#1")).collect();
    assert_eq!(batched.calls_until_idle(), [all.join(" ")]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).retrying), (1, 1));

    clock.advance(HOUR);
    assert_eq!(batched.calls_until_idle(), ["41#2"]);
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_batch_that_is_full_by_count_does_not_wait() {
    let (fixture, _clock) = with_clock();
    fixture.send(["a", "b", "c", "d"]);
    let batching = Batching::up_to(2).max_wait(HOUR);
    let batched = Batched::new(&fixture, subscription(), batching, |_| Ok(()));
    assert_eq!(batched.calls_until_idle(), ["a#1 b#1", "c#1 d#1"]);
}

#[test]
fn a_batch_keeps_within_its_bytes_and_a_larger_message_goes_alone() {
    for key in ["", "k"] {
        let fixture = Fixture::default();
        fixture.send(["aa", "bb", "ccc", "enormous", "d", "e"].map(|body| format!("{key}:{body}")));
        let batching = Batching::up_to(100).max_bytes(4);
        let batched = Batched::new(&fixture, subscription(), batching, |_| Ok(()));
        assert_eq!(batched.calls_until_idle(), ["aa#1 bb#1", "ccc#1", "enormous#1", "d#1 e#1"]);
    }
}

#[test]
fn a_batch_waits_for_more_from_when_its_first_message_came() {
    let ((fixture, clock), read) = (with_clock(), Inbox::default());
    let noted = read.clone();
    let subscription = subscription().filter(move |_| {
        noted.put(());
        true
    });
    let batching = Batching::up_to(100).max_wait(10 * SECOND);
    let batched = Batched::new(&fixture, subscription, batching, |_| Ok(()));
    for (body, then) in [("a", 9), ("b", 0), ("c", 1)] {
        fixture.send([body]);
        read.take();
        // The filter runs under a lock that this needs too, so the message is in the batch after
        // it.
        batched.dispatcher.wait_idle(Duration::ZERO).unwrap_err();
        clock.advance(then * SECOND);
    }
    assert_eq!(batched.calls_until_idle(), ["a#1 b#1 c#1"]);
}

#[test]
fn those_of_a_key_after_a_failed_one_come_again_at_no_cost() {
    let fixture = Fixture::default();
    fixture.send(["k:a", "k:b", "other:x", "k:c", "other:y", "k:d"]);
    let batched = Batched::new(&fixture, subscription(), Batching::up_to(10), failing("b#1"));
    assert_eq!(batched.calls_until_idle(), ["a#1 b#1 x#1 c#1 y#1 d#1", "b#2 c#1 d#1"]);
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn an_error_or_a_panic_of_the_call_costs_the_first_of_each_key_an_attempt() {
    type Handler = fn(&Batch) -> Result<(), Failure>;
    let no_such_index: Handler = |batch| {
        batch.fail(3, "bad");
        Ok(())
    };
    let handlers: [(Handler, &str); 3] = [
        (|_| Err("down".into()), "down"),
        (|_| panic!("a bug"), "panicked: a bug"),
        (no_such_index, "panicked: a batch of 3 has no index 3"),
    ];
    for (handler, reason) in handlers {
        let ((fixture, clock), reasons) = (with_clock(), Inbox::default());
        fixture.send(["k:a", "k:b", "c"]);
        let noted = reasons.clone();
        let subscription = subscription()
            .backoff(Backoff::fixed(HOUR))
            .on_failure(move |failed| noted.put(failed.reason.clone()));
        let batched = Batched::new(&fixture, subscription, Batching::up_to(10), handler);
        assert_eq!(batched.calls_until_idle(), ["a#1 b#1 c#1"]);
        assert_eq!(reasons.drain(), [reason, reason]);
        clock.advance(HOUR);
        assert_eq!(batched.calls_until_idle(), ["a#2 b#1 c#2"]);
    }
}

#[test]
fn a_failure_of_its_own_outranks_that_of_the_call() {
    let fixture = Fixture::default();
    fixture.send(["a", "b"]);
    let subscription = subscription().backoff(Backoff::fixed(HOUR));
    let batched = Batched::new(&fixture, subscription, Batching::up_to(10), |batch| {
        batch.fail(1, Failure::reject("malformed"));
        Err("down".into())
    });
    assert_eq!(batched.calls_until_idle(), ["a#1 b#1"]);
    let group = fixture.topic.group(GROUP).unwrap();
    let letter = group.dead_letters().next().unwrap().unwrap();
    assert_eq!((letter.record.body(), &*letter.verdict.reason), (&b"b"[..], "malformed"));
    assert_eq!((fixture.stats(GROUP).retrying, fixture.stats(GROUP).dead), (1, 1));
}

#[test]
fn the_timeout_is_for_the_whole_call_and_any_message_can_extend_it() {
    for (extension, timeout) in [(SECOND, 10 * SECOND), (HOUR, HOUR)] {
        let (fixture, clock) = with_clock();
        let (deadlines, reasons) = (Inbox::default(), Inbox::default());
        fixture.send(["k:a", "k:b", "other:c"]);
        let (noted, reported) = (deadlines.clone(), reasons.clone());
        let subscription = subscription()
            .timeout(10 * SECOND)
            .backoff(Backoff::fixed(HOUR))
            .on_failure(move |failed| reported.put(failed.reason.clone()));
        let batched = Batched::new(&fixture, subscription, Batching::up_to(10), move |batch| {
            batch[0].extend(extension)?;
            noted.put(batch[2].deadline());
            batch[1].wait_cancelled(PATIENCE);
            Err("cancelled".into())
        });
        assert_eq!(deadlines.take(), clock.monotonic() + timeout);

        clock.advance(timeout);
        let idle = batched.dispatcher.wait_idle(PATIENCE).unwrap();
        assert_eq!((idle.retrying, idle.held), (2, 1));
        assert_eq!(reasons.drain(), vec![format!("timed out after {timeout:?}"); 2]);
    }
}

#[test]
fn in_queue_order_all_after_a_failed_message_come_again() {
    let fixture = Fixture::default();
    fixture.send(["x:a", "y:b", "c", "z:d", "x:e"]);
    let subscription = subscription().order(Order::Queue);
    let batched = Batched::new(&fixture, subscription, Batching::up_to(4), failing("b#1"));
    assert_eq!(batched.calls_until_idle(), ["a#1 b#1 c#1 d#1", "b#2 c#1 d#1 e#1"]);
}

#[test]
fn a_restart_keeps_what_each_message_of_a_batch_came_to() {
    let (fixture, clock) = with_clock();
    fixture.send(["k:a", "k:b", "k:c", "d"]);
    let slow = subscription().backoff(Backoff::fixed(HOUR));
    let batched = Batched::new(&fixture, slow, Batching::up_to(10), failing("b#1"));
    assert_eq!(batched.calls_until_idle(), ["a#1 b#1 c#1 d#1"]);
    batched.dispatcher.shutdown(PATIENCE).unwrap();

    clock.advance(2 * HOUR);
    let fixture = fixture.reopen();
    let batched = Batched::new(&fixture, subscription(), Batching::up_to(10), |_| Ok(()));
    assert_eq!(batched.calls_until_idle(), ["b#2 c#1"]);
}

#[test]
fn a_crash_repeats_only_the_batch_that_was_running() {
    let (fixture, outcomes) = (Fixture::without_flusher(), Inbox::default());
    fixture.send(["k:a", "b", "k:c", "k:d", "e"]);
    let given = outcomes.clone();
    let batched = Batched::new(&fixture, subscription(), Batching::up_to(2), move |_| given.take());
    outcomes.put(Ok(()));
    assert_eq!([batched.calls.take(), batched.calls.take()], ["a#1 b#1", "c#1 d#1"]);

    let recovered = fixture.after_crash(|_| {});
    assert_eq!(recovered.stats(GROUP).in_flight, 2);
    let again = Batched::new(&recovered, subscription(), Batching::up_to(10), |_| Ok(()));
    assert_eq!(again.calls_until_idle(), ["c#1 d#1 e#1"]);
    drop(batched);
    outcomes.put(Ok(()));
}
