//! Sends of one key are stored in the order of their calls.

use std::time::Duration;

use ferrylog::broker::Broker;
use ferrylog::{Durability, Error, Producer, QueueId, Target, WhenFull};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Fixture, Hold, PATIENCE, SMALL_SEGMENT, TOPIC, unsynced};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::{FILLER, Rig, capped};
use crate::{
    assert_fails, await_waiting, ended, in_background, labels, message, one_at_a_time, options,
    outgrowing, raised, sized, synced,
};

fn pairs<T: Copy>(first: &[T], second: &[T]) -> Vec<(T, T)> {
    first.iter().flat_map(|&one| second.iter().map(move |&other| (one, other))).collect()
}

#[test]
fn every_form_follows_every_other_with_or_without_a_sync() {
    for topic in [unsynced(), synced()] {
        let fixture = Fixture::new(topic);
        let producer = Producer::with_options(&fixture.store, options());
        let ways = Vec::from_iter(
            Form::ALL
                .iter()
                .flat_map(|&form| [(form, Durability::Interval), (form, Durability::Sync)]),
        );
        let calls = pairs(&ways, &ways).into_iter().flat_map(<[_; 2]>::from).enumerate();
        let sendings = Vec::from_iter(calls.map(|(number, (form, durability))| {
            form.start(&producer, sized(&number.to_string(), 1000).durability(durability))
        }));
        let expected = Vec::from_iter((0..sendings.len()).map(|number| number.to_string()));
        sendings.into_iter().for_each(|sending| drop(ended(sending).unwrap()));
        fixture.store.flush().unwrap();
        assert_eq!(labels(fixture.queue()), expected);
    }
}

#[test]
fn a_send_that_could_be_written_at_once_stays_behind_one_that_could_not() {
    for (first, second) in pairs(&Form::UNBLOCKING, &Form::ALL) {
        let rig = Rig::new(unsynced().queues(2));
        let of_key = rig.producer.send(TOPIC, message(FILLER)).unwrap().queue;
        // The producer is stuck on the other queue, while that of the key is free for anyone.
        let hold = rig.hold_write();
        drop(
            rig.producer
                .send_async(Target::queue(TOPIC, QueueId(1 - of_key.0)), outgrowing(FILLER)),
        );
        hold.await_call();
        drop(first.start(&rig.producer, raised("first")));
        let sent = second.spawn(&rig.producer, message("second"));
        await_waiting(&rig.producer, 3);
        drop(hold);
        sent.take().unwrap();
        assert_eq!(labels(rig.topic.queue(of_key).unwrap()), ["first", "second"]);
    }
}

#[test]
fn a_send_stays_behind_one_that_waits_for_its_topic_to_be_created() {
    for second in Form::ALL {
        let rig = Rig::new(unsynced());
        rig.store.delete_topic(TOPIC).unwrap();
        let (producer, hold) =
            (Producer::with_options(&rig.store, options()), Hold::at(&rig.disk, 0));
        drop(producer.send_async(TOPIC, message("first")));
        hold.await_call();
        let sent = second.spawn(&producer, message("second"));
        drop(hold);
        sent.take().unwrap();
        rig.store.flush().unwrap();
        let topic = rig.store.topic(TOPIC).unwrap();
        assert_eq!(labels(&topic.queues()[0]), ["first", "second"], "{second:?}");
    }
}

#[test]
fn a_send_that_needs_no_buffer_stays_behind_one_that_waits_for_it() {
    for second in Form::Try.all_but() {
        let rig = Rig::with(unsynced(), one_at_a_time());
        let hold = Hold::at(&rig.disk, 0);
        drop(rig.producer.send_async("other", message(FILLER)));
        hold.await_call();
        let first = rig.producer.send_async(TOPIC, sized("first", SMALL_SEGMENT));
        let sent = [in_background(|| first.wait()), second.spawn(&rig.producer, message("second"))];
        await_waiting(&rig.producer, 3);
        drop(hold);
        assert!(sent.iter().all(|sent| sent.take().is_ok()));
        assert_eq!(rig.stored(), ["first", "second"], "{second:?}");
    }
}

#[test]
fn futures_in_line_for_the_buffer_keep_their_order_however_they_are_polled() {
    let remote = Remote::with(options().buffer_bytes(10_000));
    let _first = remote.freeze_on("first");
    let sent = [sized("large", 9000), message("small"), message("last")];
    let sendings = sent.map(|message| remote.producer.send_async(TOPIC, message));
    ended(async {
        let tasks = Vec::from_iter(sendings.into_iter().rev().map(tokio::spawn));
        tokio::task::yield_now().await;
        remote.thaw();
        for task in tasks {
            task.await.unwrap().unwrap();
        }
    });
    assert_eq!(remote.stored(), ["first", "large", "small", "last"]);
}

#[test]
fn a_small_send_stays_behind_a_large_one_that_waits_for_room_in_the_topic() {
    for second in Form::ALL {
        let rig = Rig::new(capped(WhenFull::Block(PATIENCE)));
        rig.queue().append(sized(FILLER, 120_000)).unwrap();
        rig.producer.send(TOPIC, message(FILLER)).unwrap();
        let first = rig.producer.send_async(TOPIC, sized("large", 120_000));
        let sent = second.spawn(&rig.producer, message("small"));
        await_waiting(&rig.producer, 2);
        rig.consume();
        assert!(first.wait().is_ok() && sent.take().is_ok());
        assert_eq!(rig.stored(), ["large", "small"], "{second:?}");
    }
}

#[test]
fn a_retry_goes_before_the_sends_that_came_meanwhile() {
    for second in Form::ALL {
        let remote = Remote::new();
        let first = remote.freeze_on("first");
        let sent = second.spawn(&remote.producer, message("second"));
        await_waiting(&remote.producer, 2);
        remote.broker.then(Act::Refuse(unreachable_peer())).then(Act::Refuse(unreachable_peer()));
        remote.thaw();
        assert!(first.wait().is_ok() && sent.take().is_ok());
        assert_eq!(remote.stored(), ["first", "second"], "{second:?}");
    }
}

#[test]
fn after_a_lost_reply_the_copies_are_in_order_too() {
    let remote = Remote::new();
    let _first = remote.freeze_on(FILLER);
    let sendings = ["a", "b"].map(|label| remote.producer.send_async(TOPIC, message(label)));
    remote.broker.then(Act::Take(Duration::ZERO)).then(Act::LoseReply);
    remote.thaw();
    assert_eq!(sendings.map(|sending| sending.wait().unwrap().offset.0), [3, 4]);
    assert_eq!(remote.stored(), ["a", "b", "a", "b"]);
}

#[test]
fn a_send_fails_rather_than_be_retried_after_a_later_one_of_its_call() {
    let remote = Remote::scripted(options(), |call, broker, request| {
        if call != 2 {
            return broker.send(request);
        }
        let later = request.parcels()[1].messages();
        let places = broker.store.topic(TOPIC)?.queues()[0].append_batch(later)?;
        Ok(vec![Err(unreachable_peer()), Ok(places.collect())])
    });
    let _first = remote.freeze_on(FILLER);
    let [a, b] = ["a", "b"].map(|label| remote.producer.send_async(TOPIC, message(label)));
    remote.thaw();
    assert_fails!(a.wait(), Error::Unavailable { .. });
    b.wait().unwrap();
    assert_eq!(remote.stored(), ["b"]);
}

#[test]
fn parcels_that_a_broker_leaves_unanswered_come_again_in_order_and_cost_no_attempt() {
    let remote = Remote::scripted(options().retries(0), |call, broker, request| {
        if call == 1 {
            return broker.send(request);
        }
        let first = request.parcels()[0].messages();
        Ok(vec![Ok(broker.store.topic(TOPIC)?.queues()[0].append_batch(first)?.collect())])
    });
    let _first = remote.freeze_on(FILLER);
    let sendings = ["a", "b", "c"].map(|label| remote.producer.send_async(TOPIC, message(label)));
    remote.thaw();
    assert_eq!(sendings.map(|sending| sending.wait().unwrap().offset.0), [1, 2, 3]);
    assert_eq!(remote.stored(), ["a", "b", "c"]);
}

#[test]
fn a_store_stops_at_a_parcel_that_it_refuses_so_that_a_lost_reply_hides_no_gap() {
    let remote = Remote::scripted(options(), |call, broker, request| {
        if call != 2 {
            return broker.send(request);
        }
        broker.store.ensure_topic(TOPIC, unsynced().max_body_bytes(100))?;
        broker.store.send(request)?;
        broker.store.ensure_topic(TOPIC, unsynced().max_body_bytes(1000))?;
        Err(Error::OutcomeUnknown { cause: Box::new(unreachable_peer()) })
    });
    let _first = remote.freeze_on(FILLER);
    let sendings =
        [sized("a", 101), sized("b", 100)].map(|sent| remote.producer.send_async(TOPIC, sent));
    remote.thaw();
    assert!(sendings.into_iter().all(|sending| sending.wait().is_ok()));
    assert_eq!(remote.stored(), ["a", "b"]);
}
