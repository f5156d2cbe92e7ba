//! Dropping the producer, and closing its store.

use ferrylog::{Brokers, Error, Producer, Store, StoreOptions, WhenFull};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Fixture, PATIENCE, TOPIC, unsynced};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::{Rig, capped};
use crate::{
    TIMEOUT, assert_fails, assert_holds_nothing, ended, is_unknown, labels, message, one_at_a_time,
    options, raised, synced,
};

#[test]
fn sends_go_on_and_are_retried_after_the_producer_is_dropped() {
    let remote = Remote::new();
    let (first, queue) = (remote.freeze_on("first"), remote.queue());
    let later = Form::UNBLOCKING.map(|form| form.start(&remote.producer, message("later")));
    drop(remote.producer);
    remote.broker.then(Act::Refuse(unreachable_peer())).set_frozen(false);
    ended(first).unwrap();
    assert!(later.into_iter().all(|sending| ended(sending).is_ok()));
    assert_eq!(labels(&queue), ["first", "later", "later", "later", "later"]);
}

#[test]
fn a_future_in_line_for_the_buffer_outlives_the_producer() {
    let remote = Remote::with(one_at_a_time());
    let (_first, queue) = (remote.freeze_on("first"), remote.queue());
    let second = remote.producer.send_async(TOPIC, message("second"));
    drop(remote.producer);
    remote.broker.set_frozen(false);
    ended(second).unwrap();
    assert_eq!(labels(&queue), ["first", "second"]);
}

#[test]
fn a_send_still_times_out_after_the_producer_is_dropped() {
    let remote = Remote::new();
    let sending = remote.freeze_on("m");
    drop(remote.producer);
    remote.clock.advance(TIMEOUT);
    assert!(is_unknown(&ended(sending)));
    remote.broker.set_frozen(false);
}

/// Opens a store again and again, each time as soon as `send` has given up the one before.
fn check_reopens(send: impl Fn(Form, Producer)) {
    let producers: [fn(Store) -> Producer; 2] = [
        |store| Producer::with_options(&store, options()),
        |store| Producer::with_name_server(Brokers::new().with("a", store).unwrap(), options()),
    ];
    let dir = tempfile::tempdir().unwrap();
    for producer in producers {
        for form in Form::ALL {
            send(form, producer(Store::open(&dir).unwrap()));
        }
    }
    let topic = Store::open(&dir).unwrap().topic(TOPIC).unwrap();
    assert_eq!(labels(&topic.queues()[0]).len(), 2 * Form::ALL.len());
}

#[test]
fn the_store_is_free_as_soon_as_an_idle_producer_is_dropped() {
    check_reopens(|form, producer| assert!(form.send(&producer, raised("m")).is_ok()));
}

#[test]
fn the_store_is_free_as_soon_as_the_last_send_of_a_dropped_producer_has_ended() {
    check_reopens(|form, producer| {
        let sending = form.start(&producer, raised("m"));
        drop(producer);
        ended(sending).unwrap();
    });
}

#[test]
fn a_future_that_is_kept_does_not_keep_the_store() {
    let dir = tempfile::tempdir().unwrap();
    let producer = Producer::with_options(&Store::open(&dir).unwrap(), options());
    let kept = producer.send_async(TOPIC, raised("m"));
    producer.wait_idle(PATIENCE).unwrap();
    drop(producer);
    Store::open(&dir).unwrap();
    kept.wait().unwrap();
}

#[test]
fn every_form_says_that_the_store_is_closed() {
    for topic in [unsynced(), synced()] {
        let rig = Rig::new(topic);
        let without_route = Producer::with_options(&rig.store, options());
        rig.store.close().unwrap();
        for producer in [&rig.producer, &without_route] {
            for form in Form::ALL {
                let sent = form.send(producer, message("m"));
                assert_fails!(sent, Error::Closed { what: "store" }, form);
            }
            assert_holds_nothing(producer);
        }
        assert_eq!(rig.recovered(), [""; 0]);
    }
}

#[test]
fn closing_the_store_ends_the_sends_that_wait_for_room_in_it() {
    let rig = Rig::new(capped(WhenFull::Block(TIMEOUT)));
    rig.fill();
    let forms = [Form::Async, Form::BatchAsync, Form::Then];
    let sendings = forms.map(|form| form.start(&rig.producer, message("m")));
    rig.store.close().unwrap();
    for sending in sendings {
        assert_fails!(ended(sending), Error::Closed { what: "store" });
    }
    assert_eq!(rig.recovered(), [""; 0]);
}

#[test]
fn every_form_says_that_the_store_is_read_only() {
    let fixture = Fixture::default();
    let store = StoreOptions::new().read_only(true).open(fixture.path()).unwrap();
    let producer = Producer::with_options(&store, options());
    for form in Form::ALL {
        assert_fails!(form.send(&producer, message("m")), Error::ReadOnly, form);
    }
}
