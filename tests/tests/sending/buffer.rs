//! What waits in memory is bounded.

use std::iter;

use ferrylog::Error;
use ferrylog_tests::{Inbox, TOPIC, unsynced};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::Rig;
use crate::{
    assert_fails, assert_holds_nothing, await_waiting, ended, message, one_at_a_time, options,
    outgrowing, sized, synced,
};

const BUFFER_BYTES: usize = 64 << 10;
const ROOM: &str = "room in the producer's buffer";

#[test]
fn try_send_takes_what_the_buffer_holds_and_then_would_wait() {
    let remote = Remote::with(options().buffer_bytes(BUFFER_BYTES));
    let _first = remote.freeze_on("first");
    let try_send = |label| remote.producer.try_send(TOPIC, sized(label, 10_000));
    let taken = Vec::from_iter(iter::from_fn(|| try_send("taken").ok()).take(100));
    assert_eq!(taken.len(), 5);
    assert_fails!(try_send("refused"), Error::WouldWait { what: ROOM });
    let stats = remote.producer.stats();
    assert_eq!(stats.waiting, 6);
    assert!((50_000..=BUFFER_BYTES).contains(&stats.buffered_bytes), "{stats:?}");

    remote.thaw();
    assert_holds_nothing(&remote.producer);
    try_send("later").unwrap().wait().unwrap();
    assert_eq!(remote.stored(), [&["first"][..], &["taken"; 5], &["later"]].concat());
}

#[test]
fn sends_that_wait_for_a_sync_count_too() {
    let rig = Rig::with(synced(), one_at_a_time());
    let hold = rig.hold_sync();
    let first = rig.producer.try_send(TOPIC, message("first")).unwrap();
    hold.await_call();
    assert_fails!(rig.producer.try_send(TOPIC, message("refused")), Error::WouldWait { .. });
    drop(hold);
    first.wait().unwrap();
    assert_eq!(rig.stored(), ["first"]);
}

#[test]
fn every_other_form_waits_for_room_without_taking_any() {
    for form in Form::Try.all_but() {
        let remote = Remote::with(one_at_a_time());
        let _first = remote.freeze_on("first");
        let before = remote.producer.stats().buffered_bytes;
        let sent = form.spawn(&remote.producer, message("second"));
        await_waiting(&remote.producer, 2);
        assert_eq!(remote.producer.stats().buffered_bytes, before, "{form:?}");
        remote.thaw();
        sent.take().unwrap();
        assert_holds_nothing(&remote.producer);
    }
}

#[test]
fn try_send_does_not_pass_a_larger_send_that_is_in_line() {
    let remote = Remote::with(options().buffer_bytes(BUFFER_BYTES));
    let _first = remote.freeze_on("first");
    let large = remote.producer.send_async(TOPIC, sized("large", BUFFER_BYTES));
    assert_fails!(remote.producer.try_send(TOPIC, message("small")), Error::WouldWait { .. });
    remote.thaw();
    ended(large).unwrap();
}

#[test]
fn a_send_larger_than_the_buffer_is_let_in_alone() {
    for form in Form::ALL {
        let rig = Rig::with(synced(), options().buffer_bytes(1000));
        form.send(&rig.producer, sized("large", 100_000)).unwrap();
        assert_eq!(rig.stored(), ["large"], "{form:?}");
    }
}

#[test]
fn send_each_passes_more_than_the_buffer_holds() {
    let rig = Rig::with(synced(), options().buffer_bytes(BUFFER_BYTES));
    let sent = Vec::from_iter((0..500).map(|number| number.to_string()));
    let results = rig.producer.send_each(TOPIC, sent.iter().map(|label| sized(label, 1000)));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 500);
    assert_eq!(rig.stored(), sent);
}

#[test]
fn sends_that_fail_give_their_room_back() {
    let rig = Rig::with(synced().max_body_bytes(100), one_at_a_time());
    for form in Form::ALL {
        assert_fails!(form.send(&rig.producer, sized("large", 101)), Error::TooLarge { .. }, form);
        assert_holds_nothing(&rig.producer);
    }
}

#[test]
fn callbacks_that_wait_behind_a_slow_one_fill_the_buffer() {
    let Remote { producer, .. } = &Remote::with(options().buffer_bytes(BUFFER_BYTES));
    let (called, may_return) = (Inbox::default(), Inbox::<()>::default());
    let (report, permit) = (called.clone(), may_return.clone());
    let slow = move |_| {
        report.put(());
        permit.take();
    };
    producer.send_then(TOPIC, message("slow"), slow).unwrap();
    called.take();

    let mut queued = 0;
    // Where `try_send` finds room, `send_then` does not block.
    while let Ok(probe) = producer.try_send(TOPIC, message("probe")) {
        probe.wait().unwrap();
        let report = called.clone();
        producer.send_then(TOPIC, message("queued"), move |_| report.put(())).unwrap();
        await_waiting(producer, 0);
        queued += 1;
        assert!(queued <= BUFFER_BYTES >> 10, "callbacks pile up");
    }
    assert!(producer.stats().buffered_bytes <= BUFFER_BYTES);
    may_return.put(());
    assert_holds_nothing(producer);
    assert_eq!(called.drain().len(), queued);
}

#[test]
fn a_message_that_no_topic_would_take_is_refused_without_waiting_for_room() {
    let rig = Rig::with(unsynced(), one_at_a_time());
    let hold = rig.hold_write();
    drop(rig.producer.send_async(TOPIC, outgrowing("first")));
    hold.await_call();
    for form in Form::ALL {
        let sent = form.spawn(&rig.producer, message("bad").tag("\0"));
        assert_fails!(sent.take(), Error::ContainsNul { .. }, form);
    }
}
