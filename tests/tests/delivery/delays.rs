//! Messages that are sent with a delay.

use std::time::Duration;

use ferrylog::{Clock, Message, Order, Subscription};
use ferrylog_tests::{Fixture, PATIENCE, TOPIC};

use crate::steps::{NONE, calls, calls_after_exactly, on_manual_clock, restart};
use crate::{HOUR, MINUTE, SECOND, Watched, subscription};

fn send(fixture: &Fixture, message: Message<'_>) {
    fixture.queue().append(message).unwrap();
}

fn watch(fixture: &Fixture) -> Watched {
    Watched::new(fixture, subscription(), |_| Ok(()))
}

#[test]
fn a_message_arrives_after_its_delay_or_at_its_time() {
    let (fixture, clock) = on_manual_clock();
    let watched = watch(&fixture);
    send(&fixture, Message::new("by-time").delay_until(clock.wall() + HOUR));
    send(&fixture, Message::new("by-duration").delay(MINUTE));
    send(&fixture, Message::new("past").delay_until(clock.wall() - HOUR));
    assert_eq!(watched.dispatcher.wait_idle(PATIENCE).unwrap().delayed, 2);
    assert_eq!(calls(&watched), ["past#1"]);
    assert_eq!(calls_after_exactly(MINUTE, &clock, &watched), ["by-duration#1"]);
    assert_eq!(calls_after_exactly(HOUR - MINUTE, &clock, &watched), ["by-time#1"]);
}

#[test]
fn a_delay_runs_on_through_a_restart() {
    let (fixture, clock) = on_manual_clock();
    send(&fixture, Message::new("later").key("k").delay(HOUR));
    send(&fixture, Message::new("meanwhile").key("k").delay(MINUTE));
    fixture.send(["k:now"]);
    let watched = watch(&fixture);
    assert_eq!(calls(&watched), ["now#1"]);

    let fixture = restart(fixture, watched);
    clock.advance(40 * MINUTE);
    let watched = watch(&fixture);
    assert_eq!(calls(&watched), ["meanwhile#1"]);
    assert_eq!(calls_after_exactly(20 * MINUTE, &clock, &watched), ["later#1"]);
}

#[test]
fn a_delayed_message_holds_back_nothing_and_joins_the_order_when_it_is_due() {
    for order in [Order::Key, Order::Queue] {
        let (fixture, clock) = on_manual_clock();
        let watched = Watched::new(&fixture, subscription().order(order), |_| Ok(()));
        send(&fixture, Message::new("delayed").key("k").delay(MINUTE));
        fixture.send(["k:at-once"]);
        assert_eq!(calls(&watched), ["at-once#1"]);

        watched.handle.pause().unwrap();
        fixture.send(["k:before"]);
        clock.advance(MINUTE + SECOND);
        fixture.send(["k:after"]);
        watched.handle.resume().unwrap();
        assert_eq!(calls(&watched), ["before#1", "delayed#1", "after#1"], "{order:?}");
    }
}

#[test]
fn messages_of_a_key_that_are_due_together_keep_their_order() {
    let (fixture, clock) = on_manual_clock();
    let (watched, due) = (watch(&fixture), clock.wall() + HOUR);
    for number in 0..2000 {
        send(&fixture, Message::new(number.to_string()).key("k").delay_until(due));
        // The two clocks are never read at quite the same moment.
        clock.advance(Duration::from_millis(1));
        clock.set_wall(clock.wall() + Duration::from_micros(number % 3));
        if number % 100 == 0 {
            assert_eq!(calls(&watched), NONE);
        }
    }
    assert_eq!(calls(&watched), NONE);
    clock.advance(HOUR);
    let expected = Vec::from_iter((0..2000).map(|number| format!("{number}#1")));
    assert_eq!(calls(&watched), expected);

    // A group that finds them all overdue sees the same.
    let late = Subscription::new(TOPIC, "late");
    assert_eq!(calls(&Watched::new(&fixture, late, |_| Ok(()))), expected);
}

#[test]
fn setting_the_clock_back_does_not_prolong_a_delay_that_is_running() {
    let (fixture, clock) = on_manual_clock();
    let watched = watch(&fixture);
    send(&fixture, Message::new("m").key("k").delay(HOUR));
    assert_eq!(calls(&watched), NONE);
    clock.advance(40 * MINUTE);
    clock.set_wall(clock.wall() - 1000 * HOUR);
    assert_eq!(calls_after_exactly(20 * MINUTE, &clock, &watched), ["m#1"]);
}

#[test]
fn after_a_restart_with_the_clock_set_back_a_message_waits_no_longer_than_its_delay() {
    let (fixture, clock) = on_manual_clock();
    send(&fixture, Message::new("m").key("k").delay(HOUR));
    clock.set_wall(clock.wall() - 1000 * HOUR);
    let fixture = fixture.reopen();
    assert_eq!(calls_after_exactly(HOUR, &clock, &watch(&fixture)), ["m#1"]);
}
