//! A destination that is down, for a whole group or for one key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ferrylog::{Backoff, Clock, Failure, OnTimeout};
use ferrylog_tests::{Inbox, until};

use crate::steps::{NONE, calls, calls_after_exactly, on_manual_clock, restart};
use crate::{GROUP, HOUR, MINUTE, SECOND, Watched, stuck_until, subscription};

#[test]
fn an_unavailable_destination_pauses_the_group_is_probed_singly_and_costs_no_attempt() {
    let ((fixture, clock), is_up) = (on_manual_clock(), Arc::new(AtomicBool::new(false)));
    let settings = subscription().max_attempts(1).backoff(Backoff::list([SECOND, MINUTE]));
    let destination = is_up.clone();
    let watched = Watched::new(&fixture, settings, move |_| {
        if destination.load(SeqCst) { Ok(()) } else { Err(Failure::unavailable("no uplink")) }
    });
    fixture.send(["a:m"]);
    assert_eq!(calls(&watched), ["m#1"]);
    fixture.send(["b:m", "c:m", "m", "m"]);
    for pause in [SECOND, MINUTE, MINUTE] {
        assert_eq!(calls_after_exactly(pause, &clock, &watched), ["m#1"]);
        assert!(watched.handle.stats().unwrap().is_unavailable);
    }

    is_up.store(true, SeqCst);
    assert_eq!(calls_after_exactly(MINUTE, &clock, &watched), ["m#1"; 5]);
    let stats = watched.handle.stats().unwrap();
    assert_eq!((stats.is_unavailable, stats.group.pending, stats.group.dead), (false, 0, 0));
}

#[test]
fn an_outage_lasts_as_long_as_the_handler_asks_but_a_restart_probes_at_once() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["m"]);
    let watched = Watched::new(&fixture, subscription(), |_| {
        Err(Failure::unavailable("maintenance").retry_after(HOUR))
    });
    assert_eq!(calls(&watched), ["m#1"]);
    assert_eq!(calls_after_exactly(HOUR, &clock, &watched), ["m#1"]);

    let fixture = restart(fixture, watched);
    assert_eq!(calls(&Watched::new(&fixture, subscription(), |_| Ok(()))), ["m#1"]);
}

#[test]
fn an_unavailable_key_pauses_alone_and_costs_no_attempt() {
    let ((fixture, clock), outcomes) = (on_manual_clock(), Inbox::default());
    let down = || Err(Failure::key_unavailable("down"));
    [down(), down(), down(), Ok(())].into_iter().for_each(|outcome| outcomes.put(outcome));
    fixture.send(["k:stuck", "k:behind"]);
    let settings = subscription().max_attempts(1).backoff(Backoff::list([SECOND, MINUTE]));
    let watched = Watched::new(&fixture, settings, stuck_until(&outcomes));
    assert_eq!(calls(&watched), ["stuck#1"]);
    for pause in [SECOND, MINUTE] {
        fixture.send(["other:free"]);
        assert_eq!(calls(&watched), ["free#1"]);
        assert_eq!(calls_after_exactly(pause, &clock, &watched), ["stuck#1"]);
    }
    assert_eq!(calls_after_exactly(MINUTE, &clock, &watched), ["stuck#1", "behind#1"]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (0, 0));
}

#[test]
fn the_pause_of_a_key_outlasts_a_restart() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["k:first", "k:behind"]);
    let watched = Watched::new(&fixture, subscription(), |_| {
        Err(Failure::key_unavailable("down").retry_after(MINUTE))
    });
    assert_eq!(calls(&watched), ["first#1"]);

    let fixture = restart(fixture, watched);
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    clock.advance(MINUTE - SECOND);
    assert_eq!(calls(&watched), NONE);
    clock.advance(2 * SECOND);
    assert_eq!(calls(&watched), ["first#1", "behind#1"]);
}

#[test]
fn a_link_that_hangs_costs_no_attempt_where_a_timeout_means_an_outage() {
    let ((fixture, clock), outcomes) = (on_manual_clock(), Inbox::default());
    fixture.send(["k:stuck", "k:behind"]);
    let settings = (subscription().max_attempts(1).backoff(Backoff::fixed(MINUTE)))
        .timeout(SECOND)
        .on_timeout(OnTimeout::Unavailable);
    let watched = Watched::new(&fixture, settings, stuck_until(&outcomes));
    for _ in 0..3 {
        assert_eq!(watched.calls.take(), "stuck#1");
        clock.advance(SECOND);
        until(|| watched.handle.stats().unwrap().overdue_calls == 1);
        assert!(watched.handle.stats().unwrap().is_unavailable);
        outcomes.put(Err("too late".into()));
        until(|| watched.handle.stats().unwrap().overdue_calls == 0);
        clock.advance(MINUTE);
    }
    outcomes.put(Ok(()));
    assert_eq!(calls(&watched), ["stuck#1", "behind#1"]);
    let stats = watched.handle.stats().unwrap();
    assert_eq!((stats.is_unavailable, stats.group.pending, stats.group.dead), (false, 0, 0));
}

#[test]
fn a_late_success_ends_the_outage_that_its_timeout_began() {
    let ((fixture, clock), outcomes) = (on_manual_clock(), Inbox::default());
    fixture.send(["k:stuck", "k:behind"]);
    let settings = (subscription().backoff(Backoff::fixed(MINUTE)))
        .timeout(SECOND)
        .on_timeout(OnTimeout::Unavailable);
    let watched = Watched::new(&fixture, settings, stuck_until(&outcomes));
    assert_eq!(watched.calls.take(), "stuck#1");
    clock.advance(SECOND);
    until(|| watched.handle.stats().unwrap().overdue_calls == 1);
    outcomes.put(Ok(()));
    until(|| watched.handle.stats().unwrap().overdue_calls == 0);
    assert!(!watched.handle.stats().unwrap().is_unavailable);
    assert_eq!(calls(&watched), ["behind#1"]);
}

#[test]
fn a_probe_gets_the_longest_adaptive_timeout() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["m"; 16]);
    let settings = subscription().backoff(Backoff::fixed(MINUTE)).adaptive_timeout(SECOND, HOUR);
    let receiver = ferrylog::Dispatcher::new(&fixture.store).subscribe_pull(settings).unwrap();
    let take = || receiver.receive(ferrylog_tests::PATIENCE).unwrap().unwrap();
    (0..16).for_each(|_| take().ack().unwrap());
    fixture.send(["slow"]);
    let first = take();
    assert_eq!(first.deadline() - clock.monotonic(), SECOND);
    first.fail(Failure::unavailable("slow")).unwrap();
    clock.advance(MINUTE);
    assert_eq!(take().deadline() - clock.monotonic(), HOUR);
}
