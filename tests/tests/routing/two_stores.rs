//! Two stores in this process, of which one turns slow, hangs, fills up or closes.

use std::thread;
use std::time::Duration;

use ferrylog::{Durability, Error, FaultAvoidance, QueueId, Target, WhenFull};
use ferrylog_tests::{Inbox, TOPIC};

use crate::pair::{CASES, Form, Pair, topic_options};
use crate::{HOUR, SECOND, keyless, outcome, until};

/// Sends until `bad` is avoided, and checks that it then has no sends for this long.
#[track_caller]
fn send_until_avoided(pair: &Pair, form: Form, at_once: usize, avoided_for: Duration) {
    let is_avoided = |_| {
        pair.send(form, at_once);
        pair.stats("bad").benched_for.is_some()
    };
    assert!((0..2000).any(is_avoided), "it was never avoided");
    assert_eq!(
        (pair.stats("bad").benched_for, pair.stats("good").benched_for),
        (Some(avoided_for), None)
    );
    assert_eq!(pair.send(form, 100), 0);
}

/// Holds a call to the bad disk, this many operations from now. The first inbox hears `true` when
/// that begins, and the second ends it.
fn hold_disk(pair: &Pair, step: u64) -> (Inbox<bool>, Inbox<()>) {
    let (is_held, release) = (Inbox::default(), Inbox::default());
    let (noted, released) = (is_held.clone(), release.clone());
    pair.bad_disk.interrupt_at(pair.bad_disk.operations() + step, move || {
        noted.put(true);
        released.take();
    });
    (is_held, release)
}

/// Adds one record to `bad`. That comes after whatever the producer was still doing there.
fn send_to_bad(pair: &Pair) {
    let target = Target::queue_on(TOPIC, "bad", QueueId(0));
    outcome(&pair.producer, pair.producer.send_async(target, keyless())).unwrap();
}

#[test]
fn a_store_that_turns_slow_and_then_full_fails_no_send_and_loses_none() {
    for (form, durability) in CASES {
        let pair = Pair::new(durability);
        assert_eq!(pair.send(form, 100), 50);

        let clock = pair.clock.clone();
        pair.bad_disk.interrupt_at(0, move || clock.advance(2 * SECOND));
        // One at a time, or the clock would jump in a call to the good store too.
        send_until_avoided(&pair, form, 1, 5 * SECOND);
        assert_eq!((pair.stats("bad").latency, pair.stats("bad").failures), (Some(2 * SECOND), 0));
        pair.clock.advance(5 * SECOND);
        assert_eq!(pair.send(form, 100), 50);

        pair.bad_disk.set_capacity(pair.bad_disk.used());
        // It is still full when its first avoidance ends.
        for _ in 0..2 {
            send_until_avoided(&pair, form, 16, 10 * SECOND);
            assert!(matches!(pair.stats("bad").last_error, Some(Error::DiskFull { .. })));
            pair.clock.advance(10 * SECOND);
        }

        pair.bad_disk.set_capacity(1 << 30);
        assert_eq!(pair.send(form, 100), 50);
        assert_eq!(pair.check_after_power_cut(), 0, "{form:?}, {durability:?}");
    }
}

#[test]
fn no_send_waits_at_a_topics_cap_while_the_other_store_has_room() {
    for (form, durability) in CASES {
        let (pair, options) = (Pair::new(durability), topic_options(durability));
        let capped = options.max_bytes(512 << 10).when_full(WhenFull::Block(HOUR));
        pair.bad.ensure_topic(TOPIC, capped).unwrap();
        send_until_avoided(&pair, form, 16, 10 * SECOND);
        assert!(matches!(pair.stats("bad").last_error, Some(Error::TopicFull { .. })));

        pair.bad.ensure_topic(TOPIC, options.max_bytes(None)).unwrap();
        pair.clock.advance(10 * SECOND);
        assert_eq!(pair.send(form, 100), 50);
        assert_eq!(pair.check_after_power_cut(), 0, "{form:?}, {durability:?}");
    }
}

#[test]
fn a_disk_that_hangs_in_any_call_costs_a_send_one_attempt() {
    for (form, durability) in CASES {
        let hangs_at = |&step: &u64| {
            // The clock may jump just as the write returns, which would count as its latency.
            let pair = Pair::avoiding(durability, FaultAvoidance::new([], 10 * SECOND));
            let (is_held, release) = hold_disk(&pair, step);
            let was_held = thread::scope(|scope| {
                let sender = scope.spawn(|| {
                    // Whichever has the first turn, one of these is for `bad`.
                    let on_bad = pair.send(form, 1) + pair.send(form, 1);
                    is_held.put(false);
                    on_bad
                });
                let was_held = is_held.take();
                if was_held {
                    pair.clock.advance(HOUR);
                    assert!(!is_held.take());
                    assert_eq!(pair.stats("bad").benched_for, Some(10 * SECOND));
                }
                assert_eq!(sender.join().unwrap(), usize::from(!was_held));
                was_held
            });
            release.put(());
            send_to_bad(&pair);
            // A send that was held after its write began may be in both stores.
            assert!((1..=2).contains(&pair.check_after_power_cut()));
            was_held
        };
        assert!((0..).take_while(hangs_at).count() > 1, "{form:?}, {durability:?}");
    }
}

#[test]
fn sends_that_wait_for_a_hung_disk_move_on_and_leave_no_copy_behind() {
    for durability in [Durability::Interval, Durability::Sync] {
        let pair = Pair::new(durability);
        let (is_held, release) = hold_disk(&pair, 0);
        let on_good = pair.good.topic(TOPIC).unwrap().queues()[0].clone();
        thread::scope(|scope| {
            let sender = scope.spawn(|| pair.send(Form::Async, 100));
            is_held.take();
            until(|| on_good.end().0 == 50 && pair.producer.stats().waiting == 50);
            pair.clock.advance(HOUR);
            assert_eq!(sender.join().unwrap(), 0);
        });
        release.put(());
        send_to_bad(&pair);
        assert_eq!(pair.check_after_power_cut(), 1);
    }
}

#[test]
fn a_store_that_is_closed_fails_no_send() {
    for (form, durability) in CASES {
        let pair = Pair::new(durability);
        assert_eq!(pair.send(form, 10), 5);
        pair.bad.close().unwrap();
        for _ in 0..2 {
            send_until_avoided(&pair, form, 16, 10 * SECOND);
            assert!(matches!(pair.stats("bad").last_error, Some(Error::Closed { .. })));
            pair.clock.advance(10 * SECOND);
        }
    }
}
