//! A future that is dropped, at each stage of its send.

use ferrylog::{Error, Producer, QueueId, Sending, Target, WhenFull};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Hold, PATIENCE, TOPIC};
use futures_util::FutureExt;

use crate::batches::{PARTS, large_batch};

use crate::remote::Remote;
use crate::rig::{Rig, capped};
use crate::{assert_holds_nothing, ended, labels, message, one_at_a_time, options, sized, synced};

#[test]
fn dropped_at_any_step_of_the_disk_a_batch_is_stored_whole() {
    let send = |rig: &Rig| rig.producer.send_batch_async(TOPIC, large_batch());
    for step in Rig::new(synced()).steps(|rig| drop(send(rig).wait().unwrap())) {
        let rig = Rig::new(synced());
        let (hold, sending) = (Hold::at(&rig.disk, step), send(&rig));
        hold.await_call();
        assert!(sending.now_or_never().is_none());
        drop(hold);
        assert_holds_nothing(&rig.producer);
        assert_eq!(rig.after_power_cut(), PARTS, "at step {step}");
    }
}

#[test]
fn dropped_while_its_topic_is_created_it_is_stored() {
    let rig = Rig::new(synced());
    let hold = Hold::at(&rig.disk, 0);
    let sending = rig.producer.send_batch_async("new", large_batch());
    hold.await_call();
    drop((sending, hold));
    assert_holds_nothing(&rig.producer);
    assert_eq!(labels(&rig.store.topic("new").unwrap().queues()[0]), PARTS);
}

#[test]
fn dropped_on_a_full_topic_it_is_stored_once_there_is_room() {
    let rig = Rig::new(capped(WhenFull::Block(PATIENCE)));
    rig.fill();
    let sending = rig.producer.send_batch_async(TOPIC, PARTS.map(message).into());
    assert!(sending.now_or_never().is_none());
    rig.consume();
    assert_holds_nothing(&rig.producer);
    assert_eq!(rig.stored(), PARTS);
}

#[test]
fn dropped_at_the_broker_or_behind_another_call_it_is_stored_and_even_retried() {
    let remote = Remote::new();
    drop(remote.freeze_on("first"));
    drop(remote.producer.send_batch_async(TOPIC, large_batch()));
    remote.broker.then(Act::Refuse(unreachable_peer()));
    remote.thaw();
    assert_holds_nothing(&remote.producer);
    assert_eq!(remote.stored(), ["first", "a", "b", "c"]);
}

#[test]
fn dropped_in_line_for_the_buffer_it_is_not_stored_and_the_next_moves_up() {
    let remote = Remote::with(one_at_a_time());
    let _first = remote.freeze_on("first");
    let unpolled = remote.producer.send_batch_async(TOPIC, large_batch());
    let polled = remote.producer.send_async(TOPIC, message("polled"));
    let last = remote.producer.send_async(TOPIC, message("last"));
    drop(unpolled);
    assert!(polled.now_or_never().is_none());
    assert_eq!(remote.producer.stats().waiting, 2);
    remote.thaw();
    ended(last).unwrap();
    assert_eq!(remote.stored(), ["first", "last"]);
    assert_eq!(unseen(&remote.producer).0, 2);
    assert_holds_nothing(&remote.producer);
}

#[test]
fn dropped_once_it_has_left_the_line_it_is_stored() {
    let remote = Remote::with(one_at_a_time());
    let first = remote.freeze_on("first");
    let dropped = remote.producer.send_batch_async(TOPIC, large_batch());
    remote.thaw();
    first.wait().unwrap();
    drop(dropped);
    assert_eq!(remote.stored(), ["first", "a", "b", "c"]);
    assert_holds_nothing(&remote.producer);
}

/// How many failures `wait_idle` tells of, and the first one's cause. It tells of them once.
#[track_caller]
fn unseen(producer: &Producer) -> (u64, Error) {
    let idle = producer.wait_idle(PATIENCE);
    let Err(Error::DroppedSends { count, cause }) = idle else { panic!("{idle:?}") };
    assert_holds_nothing(producer);
    (count, Error::clone(&cause))
}

#[test]
fn of_far_more_than_the_buffer_holds_each_is_stored_or_counted() {
    let remote = Remote::with(options().buffer_bytes(64 << 10));
    let _first = remote.freeze_on("first");
    for _ in 0..600 {
        drop(remote.producer.send_async(TOPIC, sized("dropped", 1 << 10)));
        assert!(remote.producer.stats().buffered_bytes <= 64 << 10);
    }
    remote.thaw();
    let (count, cause) = unseen(&remote.producer);
    assert_eq!(remote.stored().len() as u64 + count, 601);
    assert!(matches!(cause, Error::WouldWait { .. }), "{cause}");
}

#[test]
fn a_failure_is_told_by_its_future_or_else_by_wait_idle_whenever_the_future_is_dropped() {
    let rig = Rig::new(capped(WhenFull::Block(PATIENCE)));
    let too_large = || rig.producer.send_async(TOPIC, sized("large", 1 << 20));
    let bad_name = || rig.producer.send_async("no such topic", message("lost"));
    let to_no_queue = || rig.producer.send_async(Target::queue("new", QueueId(7)), message("lost"));
    for send in [&too_large as &dyn Fn() -> Sending, &bad_name, &to_no_queue] {
        drop(send());
        assert_eq!(unseen(&rig.producer).0, 1);

        let (seen, dropped_later) = (send(), send());
        assert_holds_nothing(&rig.producer);
        let error = ended(seen).unwrap_err();
        drop(dropped_later);
        let (count, cause) = unseen(&rig.producer);
        assert_eq!((count, cause.to_string()), (1, error.to_string()));
    }
}
