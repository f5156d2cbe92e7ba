//! What each form stores, and what it says of that.

use std::time::Duration;

use ferrylog::{Error, Message, Producer, Receipt, Record, Store};
use ferrylog_tests::{Fixture, Hold, PATIENCE, TOPIC, unsynced};
use futures_util::FutureExt;

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::Rig;
use crate::{assert_fails, assert_holds_nothing, ended, message, options, sized, synced};

/// The record that a receipt points at.
#[track_caller]
fn record_of(store: &Store, receipt: &Receipt) -> Record {
    let topic = store.topic(TOPIC).unwrap();
    let record =
        topic.queue(receipt.queue).unwrap().reader(receipt.offset).read().unwrap().unwrap();
    assert_eq!((record.id(), record.offset()), (receipt.id, receipt.offset));
    assert!(!receipt.duplicate);
    record
}

fn check_every_form(producer: &Producer, store: &Store, broker: &str) {
    for form in Form::ALL {
        let name = format!("{form:?}");
        let sent = Message::new(name.clone()).key(name.clone()).tag("paid").header("trace", "7");
        let receipt = form.send(producer, sent.delay(Duration::from_secs(5))).unwrap();
        assert_eq!(receipt.broker, broker);
        store.flush().unwrap();
        let record = record_of(store, &receipt);
        assert_eq!((record.body(), record.key()), (name.as_bytes(), Some(&*name)));
        assert_eq!((record.tag(), record.header("trace")), (Some("paid"), Some("7")));
        assert_eq!(record.delay(), Some(Duration::from_secs(5)));
    }
    let topic = store.topic(TOPIC).unwrap();
    let stored: u64 = topic.queues().iter().map(|queue| queue.end().0).sum();
    assert_eq!(stored, Form::ALL.len() as u64);
    assert_holds_nothing(producer);
}

#[test]
fn every_form_stores_the_whole_message_once_where_its_receipt_says() {
    for topic in [unsynced(), synced()] {
        let fixture = Fixture::new(topic.queues(3));
        let producer = Producer::with_options(&fixture.store, options());
        check_every_form(&producer, &fixture.store, "local");
    }
}

#[test]
fn so_does_every_form_through_a_remote_broker() {
    let remote = Remote::new();
    check_every_form(&remote.producer, &remote.broker.store, "remote");
}

#[test]
fn every_form_can_be_the_one_that_creates_the_topic() {
    for form in Form::ALL {
        let rig = Rig::new(unsynced());
        rig.store.delete_topic(TOPIC).unwrap();
        let producer = Producer::with_options(&rig.store, options());
        let receipt = form.send(&producer, Message::new("first")).unwrap();
        rig.store.flush().unwrap();
        assert_eq!(record_of(&rig.store, &receipt).body(), b"first", "{form:?}");
    }
}

#[test]
fn sends_that_share_a_call_each_get_their_own_receipt() {
    let remote = Remote::new();
    let _first = remote.freeze_on("first");
    let send = |number: u32| remote.producer.send_async(TOPIC, Message::new(number.to_string()));
    let sendings = Vec::from_iter((0..1500).map(send));
    remote.thaw();
    for (number, sending) in sendings.into_iter().enumerate() {
        let record = record_of(&remote.broker.store, &sending.wait().unwrap());
        assert_eq!(record.body(), number.to_string().as_bytes());
    }
    assert_eq!(remote.broker.calls(), 3, "a call takes up to 1,024");
}

#[test]
fn send_each_answers_in_order_and_a_bad_message_fails_alone() {
    for topic in [unsynced(), synced()] {
        let rig = Rig::new(topic.queues(4).max_body_bytes(1000));
        let keyed = |key: &'static str| Message::new(key).key(key);
        let messages = [keyed("a"), sized("large", 1001), keyed("b"), keyed("\0"), keyed("c")];
        let results = rig.producer.send_each(TOPIC, &messages);
        assert_eq!(results.len(), 5);
        assert_fails!(&results[1], Error::TooLarge { .. });
        assert_fails!(&results[3], Error::ContainsNul { .. });
        for index in [0, 2, 4] {
            let record = record_of(&rig.store, results[index].as_ref().unwrap());
            assert_eq!(record.body(), messages[index].get_body());
        }
    }
}

#[test]
fn wait_idle_times_out_while_a_send_waits_and_returns_once_it_is_stored() {
    let remote = Remote::new();
    remote.producer.wait_idle(Duration::ZERO).unwrap();
    drop(remote.freeze_on("held"));
    assert_fails!(remote.producer.wait_idle(Duration::ZERO), Error::TimedOut { .. });
    remote.thaw();
    remote.producer.wait_idle(PATIENCE).unwrap();
    assert_eq!(remote.queue().end().0, 1);
}

#[test]
fn wait_idle_does_not_wait_for_later_sends() {
    let rig = Rig::new(synced());
    let first_sync = rig.hold_sync();
    drop(rig.producer.send_async(TOPIC, message("earlier")));
    first_sync.await_call();
    let mut idle = Box::pin(rig.producer.wait_idle_async());
    assert!((&mut idle).now_or_never().is_none());

    let later_write = Hold::at(&rig.disk, 0);
    drop(rig.producer.send_async("other", message("later")));
    later_write.await_call();
    drop(first_sync);
    ended(idle).unwrap();
    assert_eq!(rig.producer.stats().waiting, 1);
}
