//! Sends that are attached to a delivery, with each kind of handler.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrylog::testing::{MadeUp, sent};
use ferrylog::{
    Backoff, Batching, Delivery, Dispatcher, Error, Failure, Lease, Message, Next, Position,
    Producer, QueueId, Store, Subscription, Target, TopicOptions, WhenFull,
};
use ferrylog_tests::{
    Fixture, GROUP, Inbox, PATIENCE, SMALL_SEGMENT, append_numbered, numbered, read_all, texts,
    unsynced,
};
use futures_util::future::join;

use crate::{HOUR, SECOND, available, expect, label, on_tokio, pull, subscription, with_clock};

pub const NEXT: &str = "next";

/// Sends the delivery's label under its key.
pub fn forward(delivery: &Delivery) -> ferrylog::Result<()> {
    delivery.send(NEXT, Message::new(label(delivery)).key(delivery.key().unwrap_or("")))
}

pub fn forwarded(store: &Store) -> Vec<String> {
    let topic = store.topic(NEXT).ok();
    topic.iter().flat_map(|topic| topic.queues()).flat_map(texts).collect()
}

/// Fails the first attempt at every third message, after it has sent.
fn forward_unevenly(delivery: &Delivery) -> Result<(), Failure> {
    forward(delivery)?;
    let fails = delivery.attempt() == 1 && delivery.offset().0.is_multiple_of(3);
    if fails { Err("once".into()) } else { Ok(()) }
}

/// Has `consume` run [`forward_unevenly`] until the group is drained.
fn check_exactly_once(consume: impl FnOnce(&Dispatcher)) {
    let fixture = Fixture::default();
    fixture.send((0..300).map(|number| format!("{}:{number}", number % 7)));
    consume(&Dispatcher::new(&fixture.store));
    let mut by_key: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    for record in read_all(&fixture.store.topic(NEXT).unwrap().queues()[0]) {
        let body = String::from_utf8(record.body().into()).unwrap();
        by_key.entry(record.key().unwrap().parse().unwrap()).or_default().push(body);
    }
    let expected = |number: u32| format!("{number}#{}", 1 + u32::from(number.is_multiple_of(3)));
    assert_eq!(
        by_key,
        (0..7).map(|key| (key, (key..300).step_by(7).map(expected).collect())).collect()
    );
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_plain_handler_forwards_only_its_successes_once_and_in_key_order() {
    check_exactly_once(|dispatcher| {
        dispatcher.subscribe(subscription(), forward_unevenly).unwrap();
        dispatcher.wait_drained(PATIENCE).unwrap();
    });
}

#[test]
fn a_batch_handler_forwards_only_its_successes_once_and_in_key_order() {
    check_exactly_once(|dispatcher| {
        let subscribed = dispatcher.subscribe_batch(subscription(), Batching::up_to(50), |batch| {
            for (index, delivery) in batch.iter().enumerate() {
                forward_unevenly(delivery).unwrap_or_else(|failure| batch.fail(index, failure));
            }
            Ok(())
        });
        subscribed.unwrap().wait_drained(PATIENCE).unwrap();
    });
}

#[test]
fn an_async_handler_forwards_only_its_successes_once_and_in_key_order() {
    check_exactly_once(|dispatcher| {
        let handler = |delivery| async move { forward_unevenly(&delivery) };
        let (_, calls) = dispatcher.subscribe_async(subscription(), handler).unwrap();
        let drain = async {
            dispatcher.wait_drained_async().await.unwrap();
            dispatcher.shutdown_async(PATIENCE).await.unwrap();
        };
        on_tokio(async { join(calls, drain).await.0.unwrap() });
    });
}

#[test]
fn a_puller_forwards_only_its_successes_once_and_in_key_order() {
    check_exactly_once(|dispatcher| {
        let receiver = dispatcher.subscribe_pull(subscription()).unwrap();
        while let Some(lease) = receiver.receive(Duration::ZERO).unwrap() {
            match forward_unevenly(&lease) {
                Ok(()) => lease.ack().unwrap(),
                Err(failure) => drop(lease.fail(failure).unwrap()),
            }
        }
    });
}

#[test]
fn a_send_goes_to_the_queue_that_a_producer_picks_even_in_a_topic_that_is_made_anew() {
    let fixture = Fixture::default();
    fixture.send(["a", "b"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    for (queues, next) in [(5, "a#1"), (3, "b#1")] {
        let topic = fixture.store.ensure_topic(NEXT, unsynced().queues(queues)).unwrap();
        let (lease, producer) = (expect(&receiver, next), Producer::new(&fixture.store));
        for number in 0..40 {
            let message = Message::new(number.to_string()).key(number.to_string());
            producer.send(NEXT, &message).unwrap();
            lease.send(NEXT, message).unwrap();
        }
        lease.send(Target::queue(NEXT, QueueId(2)), Message::new("named")).unwrap();
        lease.ack().unwrap();
        for queue in topic.queues() {
            let mut bodies = texts(queue);
            assert_eq!(bodies.pop_if(|last| last == "named").is_some(), queue.id() == QueueId(2));
            let (direct, attached) = bodies.split_at(bodies.len() / 2);
            assert_eq!(direct, attached);
        }
        fixture.store.delete_topic(NEXT).unwrap();
    }
}

#[test]
fn a_send_whose_topic_gets_other_queues_before_the_commit_is_made_again_at_no_cost() {
    let fixture = Fixture::default();
    fixture.send(["k:a"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let lease = expect(&receiver, "a#1");
    forward(&lease).unwrap();
    fixture.store.ensure_topic(NEXT, unsynced().queues(7)).unwrap();
    assert!(matches!(lease.ack(), Err(Error::Unavailable { .. })));
    assert!(forwarded(&fixture.store).is_empty());
    expect(&receiver, "a#1").release();
}

#[test]
fn a_bad_send_is_refused_at_once_and_leaves_no_topic() {
    let fixture = Fixture::default();
    fixture.send(["a"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let (lease, most) = (expect(&receiver, "a#1"), TopicOptions::new().get_max_body_bytes());
    let refusal = |target: Target<'_>, message| lease.send(target, message).unwrap_err();
    assert!(matches!(refusal("a/b".into(), Message::new("m")), Error::InvalidName { .. }));
    assert!(matches!(refusal(NEXT.into(), Message::new("m").key("\0")), Error::ContainsNul { .. }));
    assert!(matches!(
        refusal(NEXT.into(), Message::new(vec![0; most + 1])),
        Error::TooLarge { .. }
    ));
    let absent = Target::queue(NEXT, QueueId(99));
    assert!(matches!(refusal(absent, Message::new("m")), Error::QueueNotFound { .. }));

    let large = Message::new(vec![0; most]);
    let error = (0..).find_map(|_| lease.send(NEXT, large.clone()).err()).unwrap();
    assert!(
        matches!(error, Error::TooLarge { what: "transaction", limit, .. } if limit == 64 << 20)
    );
    lease.fail(error).unwrap();
    assert!(matches!(fixture.store.topic(NEXT), Err(Error::TopicNotFound { .. })));
}

#[test]
fn a_lease_that_has_expired_or_is_released_sends_nothing() {
    let (fixture, clock) = with_clock();
    fixture.send(["k:a"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().timeout(SECOND));
    let late = expect(&receiver, "a#1");
    forward(&late).unwrap();
    clock.advance(SECOND);
    let released = expect(&receiver, "a#2");
    assert!(matches!(late.ack(), Err(Error::LeaseExpired)));
    released.send(NEXT, Message::new("released")).unwrap();
    released.release();
    let last = expect(&receiver, "a#2");
    forward(&last).unwrap();
    last.ack().unwrap();
    assert_eq!(forwarded(&fixture.store), ["a#2"]);
}

#[test]
fn a_delivery_that_outlives_its_async_call_takes_no_more_sends() {
    let (fixture, kept) = (Fixture::default(), Inbox::default());
    fixture.send(["a"]);
    let dispatcher = Dispatcher::new(&fixture.store);
    let handler = |delivery| {
        kept.put(delivery);
        async { Ok(()) }
    };
    let (_, calls) = dispatcher.subscribe_async(subscription().limit(1), handler).unwrap();
    on_tokio(async { calls.await.unwrap() });
    assert!(matches!(forward(&kept.take()), Err(Error::LeaseExpired)));
}

#[test]
fn a_late_success_removes_the_dead_letter_with_its_sends() {
    let ((fixture, clock), events, go) = (with_clock(), Inbox::default(), Inbox::default());
    fixture.send(["k:a", "k:b"]);
    let (dispatcher, noted, dead, gate) =
        (Dispatcher::new(&fixture.store), events.clone(), events.clone(), go.clone());
    let settings =
        subscription().timeout(SECOND).max_attempts(1).on_dead_letter(move |_| dead.put("dead"));
    let handler = move |delivery: &Delivery| {
        if delivery.body() == b"a" {
            noted.put("called");
            gate.take()
        }
        Ok(forward(delivery)?)
    };
    dispatcher.subscribe(settings, handler).unwrap();
    assert_eq!(events.take(), "called");
    clock.advance(SECOND);
    assert_eq!(events.take(), "dead");
    go.put(());
    assert_eq!(dispatcher.wait_drained(PATIENCE).unwrap().held, 0);
    assert_eq!(forwarded(&fixture.store), ["a#1", "b#1"]);
    assert_eq!(fixture.stats(GROUP).dead, 0);
}

#[test]
fn a_redriven_letter_is_removed_with_its_sends_and_frees_its_key() {
    let fixture = Fixture::default();
    fixture.send(["k:a", "k:b"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    expect(&receiver, "a#1").fail(Failure::give_up("no")).unwrap();
    fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap();
    for next in ["a#1", "b#1"] {
        let lease = expect(&receiver, next);
        forward(&lease).unwrap();
        lease.ack().unwrap();
    }
    let fixture = fixture.after_crash(|_| {});
    assert_eq!(forwarded(&fixture.store), ["a#1", "b#1"]);
    assert_eq!((fixture.stats(GROUP).dead, fixture.stats(GROUP).pending), (0, 0));
}

#[test]
fn a_successor_is_committed_only_after_the_lease_before_it() {
    let fixture = Fixture::default();
    fixture.send(["k:a", "k:b", "k:c"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let behind = |lease: &Lease| receiver.receive_behind(lease.to_ref()).unwrap().0.unwrap();
    let first = expect(&receiver, "a#1");
    let early = behind(&first);
    forward(&early).unwrap();
    assert!(matches!(early.ack(), Err(Error::LeaseExpired)));
    let second = behind(&first);
    for lease in [first, second] {
        forward(&lease).unwrap();
        lease.ack().unwrap();
    }
    assert_eq!(forwarded(&fixture.store), ["a#1", "b#1"]);
    expect(&receiver, "c#1").release();
}

#[test]
fn a_message_that_a_cap_drops_during_its_attempt_sends_nothing() {
    let fixture = Fixture::new(unsynced().max_bytes(256 << 10).when_full(WhenFull::DropOldest));
    fixture.send(["k:a"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let lease = expect(&receiver, "a#1");
    forward(&lease).unwrap();
    append_numbered(fixture.queue(), 0..600);
    assert!(matches!(lease.ack(), Err(Error::AlreadyFinished { .. })));
    assert!(forwarded(&fixture.store).is_empty());
    fixture.send(["k:b"]);
    while let Some(lease) = receiver.receive(Duration::ZERO).unwrap() {
        lease.ack().unwrap();
    }
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_pipeline_flows_through_a_small_topic_that_blocks() {
    let (fixture, arrived) = (Fixture::default(), Inbox::default());
    fixture.send(numbered(0..1000).enumerate().map(|(number, body)| format!("{number}:{body}")));
    let small = unsynced().segment_bytes(SMALL_SEGMENT).max_bytes(256 << 10);
    fixture.store.ensure_topic(NEXT, small.when_full(WhenFull::Block(HOUR))).unwrap();
    let (dispatcher, noted) = (Dispatcher::new(&fixture.store), arrived.clone());
    let last = dispatcher.subscribe(Subscription::new(NEXT, GROUP), move |delivery| {
        noted.put(delivery.key().unwrap().parse::<u32>()?);
        Ok(())
    });
    let first = dispatcher.subscribe(subscription().max_attempts(1), |it| Ok(forward(it)?));
    for step in [first, last] {
        step.unwrap().wait_drained(PATIENCE).unwrap();
    }
    let mut numbers = arrived.drain();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..1000));
}

#[test]
fn one_that_can_never_be_committed_is_a_dead_letter_and_the_rest_of_its_round_goes_on() {
    let fixture = Fixture::default();
    fixture.send(["a:a", "b:large", "c:c", "d:d"]);
    let next = fixture.store.ensure_topic(NEXT, unsynced()).unwrap();
    let (dispatcher, receiver) = pull(&fixture, subscription());
    let leases = available(&receiver);
    leases.iter().for_each(|lease| forward(lease).unwrap());
    fixture.store.ensure_topic(next.name(), TopicOptions::new().max_body_bytes(4)).unwrap();
    let refusals =
        Lease::ack_all(leases).into_iter().map(|ack| ack.err().map(|it| (it.error, it.next)));
    assert!(matches!(
        Vec::from_iter(refusals)[..],
        [None, Some((Error::TooLarge { .. }, Some(Next::Dead { holds: true }))), None, None]
    ));
    dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(forwarded(&fixture.store), ["a#1", "c#1", "d#1"]);
    assert_eq!(fixture.stats(GROUP).dead, 1);
}

#[test]
fn a_full_topic_holds_the_pipeline_back_at_no_cost_in_attempts() {
    let ((fixture, clock), failures) = (with_clock(), Inbox::default());
    fixture.send((0..600).map(|number| format!("k:{number}")));
    let small = unsynced().segment_bytes(SMALL_SEGMENT).max_bytes(256 << 10);
    let next = fixture.store.ensure_topic(NEXT, small).unwrap();
    next.ensure_group(GROUP, Position::Earliest).unwrap();
    let (dispatcher, noted) = (Dispatcher::new(&fixture.store), failures.clone());
    let settings = (subscription().max_attempts(1).backoff(Backoff::fixed(SECOND)))
        .on_failure(move |failed| noted.put((failed.next, failed.reason.clone())));
    let handler = |it: &Delivery| Ok(it.send(NEXT, Message::new(format!("{:<1000}", label(it))))?);
    let handle = dispatcher
        .subscribe_batch(settings, Batching::up_to(20), move |batch| {
            batch.iter().try_for_each(handler)
        })
        .unwrap();
    let (next_step, reason) = failures.take();
    assert!(matches!(next_step, Next::Pause(_)) && reason.contains("is full"), "{reason}");
    handle.wait_idle(PATIENCE).unwrap();
    assert!(handle.stats().unwrap().is_unavailable);

    fixture.store.ensure_topic(NEXT, TopicOptions::new().max_bytes(64 << 20)).unwrap();
    clock.advance(HOUR);
    handle.wait_drained(PATIENCE).unwrap();
    let expected = (0..600).map(|number| format!("{number}#1"));
    assert!(forwarded(&fixture.store).iter().map(|body| body.trim_end()).eq(expected));
}

#[test]
fn a_made_up_delivery_shows_what_its_handler_has_sent() {
    let batch = MadeUp::batch(["a", "b"].map(|body| MadeUp::new(Message::new(body)).unwrap()));
    forward(&batch[1]).unwrap();
    assert!(matches!(batch[0].send("a/b", Message::new("m")), Err(Error::InvalidName { .. })));
    assert!(sent(&batch[0]).is_empty());
    let [only] = &sent(&batch[1])[..] else { panic!() };
    assert_eq!((&*only.topic, only.message.get_body()), (NEXT, &b"b#1"[..]));
}
