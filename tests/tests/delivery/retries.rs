//! When a message is tried again, and for how long.

use std::time::Duration;

use ferrylog::{Backoff, Failure, Message};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, until};

use crate::steps::{
    NONE, calls, calls_after_exactly, fail_the_bad, letters, on_manual_clock, restart,
};
use crate::{GROUP, HOUR, MINUTE, SECOND, Watched, stuck_until, subscription};

#[test]
fn a_key_finishes_in_order_through_two_failures_and_a_restart_while_other_keys_flow() {
    let (fixture, clock) = on_manual_clock();
    let subscribe = |fixture: &Fixture| {
        Watched::new(fixture, subscription().backoff(Backoff::fixed(MINUTE)), |delivery| {
            let fails = delivery.body() == b"1" && delivery.attempt() <= 2;
            if fails { Err("not yet".into()) } else { Ok(()) }
        })
    };
    fixture.send(["k:1", "k:2", "k:3", "k:4", "k:5"]);
    let watched = subscribe(&fixture);
    assert_eq!(calls(&watched), ["1#1"]);
    fixture.send(["other:a"]);
    assert_eq!(calls(&watched), ["a#1"]);
    clock.advance(MINUTE / 2);

    let fixture = restart(fixture, watched);
    fixture.send(["other:b"]);
    let watched = subscribe(&fixture);
    assert_eq!(calls(&watched), ["b#1"]);
    // A due time is stored coarsely, so it is kept only to within a second.
    clock.advance(MINUTE / 2 - SECOND);
    assert_eq!(calls(&watched), NONE);
    clock.advance(2 * SECOND);
    assert_eq!(calls(&watched), ["1#2"]);
    fixture.send(["other:c"]);
    assert_eq!(calls(&watched), ["c#1"]);
    assert_eq!(calls_after_exactly(MINUTE, &clock, &watched), ["1#3", "2#1", "3#1", "4#1", "5#1"]);
}

#[test]
fn a_keyed_call_that_succeeds_after_three_timeouts_is_done_and_nothing_overlaps_it() {
    // With one attempt it is a dead letter meanwhile. With one worker the others need a stand-in.
    for (attempts, workers, dead) in [(16, 4, 0), (16, 1, 0), (1, 1, 1)] {
        let ((fixture, clock), outcome) = (on_manual_clock(), Inbox::default());
        fixture.send(["k:stuck", "k:after"]);
        let settings = subscription().timeout(MINUTE).max_attempts(attempts).workers(workers);
        let watched = Watched::new(&fixture, settings, stuck_until(&outcome));
        assert_eq!(watched.calls.take(), "stuck#1");
        for _ in 0..3 {
            clock.advance(MINUTE);
            assert_eq!(calls(&watched), NONE);
            fixture.send(["other:free"]);
            assert_eq!(calls(&watched), ["free#1"]);
        }
        let stats = watched.handle.stats().unwrap();
        assert_eq!((stats.overdue_calls, stats.recent_failures.len()), (1, 1));
        assert_eq!(stats.group.dead, dead);

        outcome.put(Ok(()));
        watched.dispatcher.wait_drained(PATIENCE).unwrap();
        assert_eq!(watched.calls.drain(), ["after#1"]);
        assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
    }
}

#[test]
fn a_fixed_backoff_and_a_list_are_followed_exactly() {
    for (backoff, waits) in [
        (Backoff::fixed(MINUTE), [MINUTE; 4]),
        (Backoff::list([HOUR, SECOND, MINUTE]), [HOUR, SECOND, MINUTE, MINUTE]),
    ] {
        let (fixture, clock) = on_manual_clock();
        fixture.send(["bad"]);
        let watched = Watched::new(&fixture, subscription().backoff(backoff), fail_the_bad);
        assert_eq!(calls(&watched), ["bad#1"]);
        for (attempt, wait) in (2..).zip(waits) {
            assert_eq!(calls_after_exactly(wait, &clock, &watched), [format!("bad#{attempt}")]);
        }
    }
}

#[test]
fn retry_after_replaces_the_backoff_once_and_spends_an_attempt() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["m"]);
    let settings = subscription().backoff(Backoff::fixed(MINUTE)).max_attempts(4);
    let watched = Watched::new(&fixture, settings, |delivery| match delivery.attempt() {
        1 => Err(Failure::new("busy").retry_after(HOUR)),
        2 => Err(Failure::new("busy")),
        _ => Err(Failure::new("busy").retry_after(SECOND)),
    });
    assert_eq!(calls(&watched), ["m#1"]);
    for (wait, call) in [(HOUR, "m#2"), (MINUTE, "m#3"), (SECOND, "m#4")] {
        assert_eq!(calls_after_exactly(wait, &clock, &watched), [call]);
    }
    assert_eq!(letters(&fixture)[0].verdict.attempts, 4);
}

#[test]
fn max_age_gives_up_by_the_time_since_a_message_was_sent_or_due() {
    for delay in [Duration::ZERO, HOUR] {
        let (fixture, clock) = on_manual_clock();
        fixture.queue().append(Message::new("bad").delay(delay)).unwrap();
        clock.advance(delay + 10 * MINUTE);
        let settings = subscription().backoff(Backoff::fixed(MINUTE)).max_age(30 * MINUTE);
        let watched = Watched::new(&fixture, settings, fail_the_bad);
        for attempt in 1..=21 {
            assert_eq!(calls(&watched), [format!("bad#{attempt}")]);
            assert_eq!(fixture.stats(GROUP).dead, u64::from(attempt == 21));
            clock.advance(MINUTE);
        }
        assert_eq!(calls(&watched), NONE);
    }
}

#[test]
fn retry_forever_goes_on_past_the_most_attempts_that_can_be_counted() {
    let ((fixture, _), countdown) = (on_manual_clock(), Inbox::default());
    (0..17_000).rev().for_each(|left| countdown.put(left));
    fixture.send(["m"]);
    let settings = subscription().backoff(Backoff::fixed(Duration::ZERO)).retry_forever();
    let watched = Watched::new(&fixture, settings, move |_| match countdown.take() {
        0 => Ok(()),
        _ => Err("not yet".into()),
    });
    assert_eq!(calls(&watched).len(), 17_000);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
}

#[test]
fn the_first_success_finishes_a_message_whose_every_attempt_overruns() {
    let ((fixture, clock), outcomes) = (on_manual_clock(), [Inbox::default(), Inbox::default()]);
    fixture.send(["slow"]);
    let (given, settings) = (outcomes.clone(), subscription().timeout(SECOND).max_attempts(2));
    let watched =
        Watched::new(&fixture, settings.backoff(Backoff::fixed(Duration::ZERO)), move |call| {
            given[call.attempt() as usize - 1].take()
        });
    assert_eq!(watched.calls.take(), "slow#1");
    clock.advance(SECOND);
    assert_eq!(watched.calls.take(), "slow#2");
    outcomes[0].put(Ok(()));
    until(|| fixture.stats(GROUP).pending == 0);

    clock.advance(SECOND);
    outcomes[1].put(Err("no".into()));
    assert_eq!(calls(&watched), NONE);
    assert_eq!(watched.handle.stats().unwrap().recent_failures.len(), 1);
    assert_eq!(restart(fixture, watched).stats(GROUP).dead, 0);
}
