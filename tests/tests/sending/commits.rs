//! Sends that are written at their call share a commit, and still end each in its own way.

use std::io::ErrorKind;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use ferrylog::{Brokers, Error, Message, Producer, Receipt, Result, Sending};
use ferrylog_simulation::Call;
use ferrylog_tests::{Hold, PATIENCE, TOPIC};
use futures_util::FutureExt;

use crate::form::Form;
use crate::rig::{FILLER, Rig};
use crate::{
    TIMEOUT, assert_fails, assert_holds_nothing, await_waiting, ended, is_unknown, message,
    one_at_a_time, options, outgrowing, sized, synced,
};

/// Holds a commit, and gives the send that waits for it.
fn held_commit(rig: &Rig, label: &str) -> (Hold, Sending) {
    let (hold, sending) = (rig.hold_sync(), rig.producer.send_async(TOPIC, message(label)));
    hold.await_call();
    (hold, sending)
}

/// Also returns how many syncs followed that of the commit which was held.
fn send_during_a_commit(rig: &Rig, sent: Vec<Message<'static>>) -> (Vec<Result<Receipt>>, usize) {
    let (hold, _first) = held_commit(rig, FILLER);
    let sendings = Vec::from_iter(sent.into_iter().map(|it| rig.producer.send_async(TOPIC, it)));
    let mut results = Vec::new();
    let syncs = rig.syncs(|| {
        drop(hold);
        results.extend(sendings.into_iter().map(ended));
    });
    (results, syncs - 1)
}

#[test]
fn they_take_one_sync_and_each_has_its_own_receipt() {
    let rig = Rig::new(synced());
    // The first dedup id has the queue read its window back.
    rig.producer.send(TOPIC, message(FILLER).dedup_id("0")).unwrap();
    let sent =
        [message("a").dedup_id("1"), message("b"), message("again").dedup_id("1"), message("c")];
    let (results, syncs) = send_during_a_commit(&rig, sent.into());
    let places = results.into_iter().map(|it| it.map(|it| (it.offset.0, it.duplicate)).unwrap());
    assert_eq!(Vec::from_iter(places), [(4, false), (5, false), (4, true), (6, false)]);
    assert_eq!(syncs, 1);
    assert_eq!(rig.after_power_cut(), ["a", "b", "c"]);
}

#[test]
fn they_take_one_sync_over_any_number_of_queues() {
    for queues in [1, 16] {
        let rig = Rig::new(synced().queues(queues));
        let sent = Vec::from_iter((0..256).map(|number| Message::new(format!("{number}"))));
        let (results, syncs) = send_during_a_commit(&rig, sent);
        assert!(results.iter().all(Result::is_ok));
        assert_eq!(syncs, 1);
        assert_eq!(rig.after_power_cut().len(), 256 / queues as usize);
    }
}

#[test]
fn one_that_is_refused_fails_alone() {
    let rig = Rig::new(synced().max_body_bytes(100));
    let (results, _) =
        send_during_a_commit(&rig, vec![message("a"), sized("large", 101), message("b")]);
    assert_fails!(&results[1], Error::TooLarge { .. });
    assert!(results[0].is_ok() && results[2].is_ok());
    assert_eq!(rig.after_power_cut(), ["a", "b"]);
}

#[test]
fn a_send_is_written_at_its_call_again_once_the_file_has_grown() {
    let rig = Rig::new(synced());
    rig.producer.send_async(TOPIC, outgrowing(FILLER)).wait().unwrap();
    rig.producer.send_async(TOPIC, message(FILLER)).wait().unwrap();
    let (_hold, _first) = held_commit(&rig, "first");
    let _second = rig.producer.send_async(TOPIC, message("second"));
    // Neither has left a copy in the buffer.
    let stats = rig.producer.stats();
    assert_eq!((stats.waiting, stats.buffered_bytes), (2, 2 << 10));
}

#[test]
fn behind_a_hung_commit_each_times_out_by_its_own_deadline_with_its_outcome_unknown() {
    let rig = Rig::new(synced());
    let (hold, first) = held_commit(&rig, "first");
    let second = rig.producer.send_async(TOPIC, message("second"));
    rig.clock.advance(TIMEOUT / 2);
    let mut third = rig.producer.send_async(TOPIC, message("third"));
    rig.clock.advance(TIMEOUT / 2);
    assert!(is_unknown(&ended(first)) && is_unknown(&ended(second)));
    assert!((&mut third).now_or_never().is_none());
    assert_eq!(rig.producer.stats().waiting, 1);

    drop(hold);
    ended(third).unwrap();
    assert_holds_nothing(&rig.producer);
}

#[test]
fn a_future_that_waits_is_woken_by_its_timeout_even_if_the_producer_is_gone() {
    let rig = Rig::new(synced());
    let (_hold, sending) = held_commit(&rig, "m");
    let Rig { producer, clock, store: _store, .. } = rig;
    drop(producer);
    let result = ended(async {
        let task = tokio::spawn(sending);
        tokio::task::yield_now().await;
        clock.advance(TIMEOUT);
        task.await.unwrap()
    });
    assert!(is_unknown(&result));
}

#[test]
fn a_failed_commit_is_told_by_each_future_or_else_by_wait_idle() {
    let rig = Rig::new(synced());
    let (hold, seen) = held_commit(&rig, "seen");
    rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    let [early, late] = ["early", "late"].map(|it| rig.producer.send_async(TOPIC, message(it)));
    drop((early, hold));
    assert!(is_unknown(&ended(seen)));
    assert_fails!(rig.producer.wait_idle(PATIENCE), Error::DroppedSends { count: 1, .. });
    drop(late);
    assert_fails!(rig.producer.wait_idle(PATIENCE), Error::DroppedSends { count: 1, .. });
    assert_holds_nothing(&rig.producer);
}

#[test]
fn the_end_of_a_commit_lets_in_a_send_that_waits_for_the_buffer() {
    for form in [Form::Each, Form::Async, Form::BatchAsync, Form::Then] {
        let rig = Rig::with(synced(), one_at_a_time());
        let (hold, _unpolled) = held_commit(&rig, "first");
        let sent = form.spawn(&rig.producer, message("second"));
        await_waiting(&rig.producer, 2);
        drop(hold);
        sent.take().unwrap();
        assert_eq!(rig.stored(), ["first", "second"], "{form:?}");
    }
}

#[test]
fn a_waker_that_panics_stops_no_other_send_of_its_commit() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("the runtime is gone");
        }
    }
    let (rig, waker) = (Rig::new(synced()), Waker::from(Arc::new(Panics)));
    let (hold, _first) = held_commit(&rig, FILLER);
    let [mut a, b] = ["a", "b"].map(|label| rig.producer.send_async(TOPIC, message(label)));
    assert!(a.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    ended(async {
        let task = tokio::spawn(b);
        tokio::task::yield_now().await;
        drop(hold);
        task.await.unwrap().unwrap();
    });
    rig.producer.send_async(TOPIC, message("later")).wait().unwrap();
}

#[test]
fn a_send_that_could_go_anywhere_leaves_a_store_whose_commit_hangs() {
    let [hung, other] = [(); 2].map(|()| Rig::new(synced()));
    let brokers = Brokers::new().with("a", hung.store.clone()).unwrap();
    let brokers = brokers.with("b", other.store.clone()).unwrap();
    let producer = Producer::with_name_server(brokers, options().clock(hung.clock.clone()));
    while producer.send(TOPIC, Message::new(FILLER)).unwrap().broker != "b" {}
    let (hold, sending) = (hung.hold_sync(), producer.send_async(TOPIC, Message::new("m")));
    hold.await_call();
    hung.clock.advance(TIMEOUT / 2);
    assert!(ended(sending).unwrap().broker == "b");
}
