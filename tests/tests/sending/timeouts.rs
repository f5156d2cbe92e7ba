//! One timeout covers all that a send waits for, and its error says whether the send may be stored.

use std::sync::{Arc, OnceLock};

use ferrylog::testing::ManualClock;
use ferrylog::{Error, WhenFull};
use ferrylog_tests::staged::unreachable_peer;
use ferrylog_tests::{Hold, Inbox, PATIENCE, SMALL_SEGMENT, TOPIC};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::{FILLER, Rig, capped};
use crate::{
    TIMEOUT, assert_fails, assert_holds_nothing, await_stats, await_waiting, ended, is_unknown,
    labels, message, one_at_a_time, options, sized, synced,
};

#[test]
fn a_send_at_a_frozen_broker_ends_with_its_outcome_unknown() {
    for form in Form::ALL {
        let remote = Remote::new();
        remote.broker.set_frozen(true);
        let sent = form.spawn(&remote.producer, message("m"));
        remote.broker.await_calls(1);
        remote.clock.advance(TIMEOUT);
        assert_fails!(sent.take(), Error::OutcomeUnknown { .. }, form);
        assert_holds_nothing(&remote.producer);
        remote.thaw();
        assert_eq!(remote.stored(), ["m"]);
    }
}

#[test]
fn a_send_behind_a_frozen_call_times_out_by_its_own_deadline_and_is_never_stored() {
    for form in Form::ALL {
        let remote = Remote::new();
        let first = remote.freeze_on("first");
        remote.clock.advance(TIMEOUT / 100);
        let sent = form.spawn(&remote.producer, message("second"));
        await_waiting(&remote.producer, 2);
        remote.clock.advance(TIMEOUT / 100 * 99);
        assert!(is_unknown(&ended(first)));
        assert_eq!(remote.producer.stats().waiting, 1);

        remote.clock.advance(TIMEOUT / 100);
        assert_fails!(sent.take(), Error::TimedOut { what: "the broker", after: TIMEOUT }, form);
        remote.thaw();
        assert_eq!(remote.stored(), ["first"]);
    }
}

#[test]
fn the_wait_for_the_buffer_counts_towards_the_timeout() {
    for form in Form::Try.all_but() {
        let remote = Remote::with(one_at_a_time());
        let first = remote.freeze_on("first");
        remote.clock.advance(TIMEOUT / 2);
        let sent = form.spawn(&remote.producer, message("second"));
        await_waiting(&remote.producer, 2);
        remote.clock.advance(TIMEOUT / 2);
        assert!(is_unknown(&ended(first)));
        await_stats(&remote.producer, |stats| stats.buffered_bytes > 0);

        remote.clock.advance(TIMEOUT / 2);
        assert_fails!(sent.take(), Error::TimedOut { what: "the broker", .. }, form);
        remote.thaw();
        assert_eq!(remote.stored(), ["first"]);
    }
}

#[test]
fn a_send_that_never_gets_into_the_buffer_times_out_there() {
    for form in Form::Try.all_but() {
        let remote = Remote::with(one_at_a_time());
        let _first = remote.freeze_on("first");
        let sent = form.spawn(&remote.producer, message("second"));
        await_waiting(&remote.producer, 2);
        remote.clock.advance(TIMEOUT);
        let sent = sent.take();
        assert_fails!(sent, Error::TimedOut { what: "room in the producer's buffer", .. }, form);
        remote.thaw();
        assert_eq!(remote.stored(), ["first"]);
        assert_holds_nothing(&remote.producer);
    }
}

#[test]
fn retries_end_with_the_timeout_however_many_are_left() {
    let (clock, calls) = (Arc::new(OnceLock::<Arc<ManualClock>>::new()), Inbox::default());
    let (hands, report) = (clock.clone(), calls.clone());
    let remote = Remote::scripted(options().retries(100), move |_, _, request| {
        report.put(request.timeout());
        hands.wait().advance(TIMEOUT / 4);
        Err(unreachable_peer())
    });
    clock.set(remote.clock.clone()).unwrap();
    remote.producer.send(TOPIC, message("m")).unwrap_err();
    assert_eq!(calls.drain(), [4, 3, 2, 1].map(|quarters| TIMEOUT / 4 * quarters));
}

#[test]
fn a_send_that_times_out_while_its_topic_is_created_is_never_stored() {
    let rig = Rig::new(synced());
    let hold = Hold::at(&rig.disk, 0);
    let sending = rig.producer.send_async("new", message("m"));
    hold.await_call();
    rig.clock.advance(TIMEOUT);
    assert_fails!(ended(sending), Error::TimedOut { what: "the topic's route", .. });
    drop(hold);
    rig.producer.send_async("new", message("next")).wait().unwrap();
    assert_eq!(labels(&rig.store.topic("new").unwrap().queues()[0]), ["next"]);
}

#[test]
fn a_send_that_times_out_on_a_full_topic_is_not_stored_when_room_comes() {
    for form in [Form::Each, Form::Async, Form::BatchAsync, Form::Then] {
        let rig = Rig::new(capped(WhenFull::Block(PATIENCE)));
        rig.fill();
        let sent = form.spawn(&rig.producer, message("m"));
        await_waiting(&rig.producer, 1);
        rig.clock.advance(TIMEOUT);
        // The clock may have moved before or after the store was called.
        assert_fails!(sent.take(), Error::TimedOut { .. } | Error::TopicFull { .. }, form);
        rig.consume();
        rig.producer.send(TOPIC, message("next")).unwrap();
        assert_eq!(rig.stored(), ["next"]);
    }
}

#[test]
fn a_timeout_at_any_step_of_the_disk_leaves_the_message_out_unless_it_says_unknown() {
    let send = |rig: &Rig| rig.producer.send_async(TOPIC, sized("m", SMALL_SEGMENT));
    let mut unknowns = Vec::new();
    for step in Rig::new(synced()).steps(|rig| assert!(send(rig).wait().is_ok())) {
        let rig = Rig::new(synced());
        let (hold, sending) = (Hold::at(&rig.disk, step), send(&rig));
        hold.await_call();
        rig.clock.advance(TIMEOUT);
        let result = ended(sending);
        drop(hold);
        rig.producer.send(TOPIC, message(FILLER)).unwrap();
        if !is_unknown(&result) {
            assert_fails!(&result, Error::TimedOut { .. }, step);
            assert_eq!(rig.stored(), [""; 0], "at step {step}");
        }
        unknowns.push(is_unknown(&result));
    }
    // While the segment is prepared it can be called off, and from the write on it cannot.
    unknowns.dedup();
    assert_eq!(unknowns, [false, true]);
}
