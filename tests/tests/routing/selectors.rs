//! The user's own choice of a queue.

use std::time::Duration;

use ferrylog::{BrokerQueue, Durability, Message, Producer, QueueId, Target, TopicOptions};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Fixture, Inbox, TOPIC, unsynced};

use crate::cluster::Cluster;
use crate::{assert_queue_not_found, keyed, keyless, outcome, place};

/// Picks this index, and notes what it saw as `queues body`.
fn watched(index: usize, seen: &Inbox<String>) -> Target<'static> {
    let seen = seen.clone();
    let selector = move |queues: &[BrokerQueue], message: &Message, index: usize| {
        let queues = queues.iter().map(|queue| format!("{}{} ", queue.broker, queue.queue));
        seen.put(String::from_iter(queues) + str::from_utf8(message.get_body()).unwrap());
        index
    };
    Target::selected(TOPIC, selector, index)
}

/// Selectors that pick none of three queues, each with what its error says.
fn bad_selectors() -> [(Target<'static>, &'static str); 4] {
    let at = |index| Target::selected(TOPIC, |_: &[BrokerQueue], _: &Message, index| index, index);
    let panics = |_: &[BrokerQueue], _: &Message, ()| -> usize { panic!("out of order") };
    [
        (at(3), "index 3 was picked, of 3 queues"),
        // Its lower half alone would be in range.
        (at(1 << (usize::BITS - 1)), "of 3 queues"),
        (at(usize::MAX), "of 3 queues"),
        (Target::selected(TOPIC, panics, ()), "out of order"),
    ]
}

#[test]
fn a_selector_is_given_the_queues_the_message_and_its_argument_and_wins_over_the_key() {
    let (cluster, seen) = (Cluster::new(&[2, 1, 2]), Inbox::default());
    for (index, expected) in ["a0", "a1", "b0", "c0", "c1"].into_iter().enumerate() {
        let sent = cluster.send(watched(index, &seen), Message::new("paid").key("k"));
        assert_eq!(place(sent.unwrap()), expected);
        assert_eq!(seen.drain(), ["a0 a1 b0 c0 c1 paid"]);
    }
}

#[test]
fn the_list_is_whole_whoever_is_avoided_or_down() {
    let (cluster, seen) = (Cluster::new(&[1, 1, 1]), Inbox::default());
    cluster.route([cluster.holder("a"), cluster.holder("b").down(), cluster.holder("c")]);
    cluster.play("a", Act::Take(Duration::from_secs(15))).unwrap();
    assert_eq!(cluster.spread(2), "cc");
    let places =
        [0, 1, 2].map(|index| place(cluster.send(watched(index, &seen), keyless()).unwrap()));
    assert_eq!(places, ["a0", "b0", "c0"]);
    assert_eq!(seen.drain(), ["a0 b0 c0 m"; 3]);
}

#[test]
fn a_selector_runs_once_however_many_attempts_there_are() {
    let (cluster, seen) = (Cluster::new(&[1, 2]), Inbox::default());
    // Before there is a route, and with one.
    for _ in 0..2 {
        cluster["b"].then(Act::Refuse(unreachable_peer())).then(Act::Refuse(unreachable_peer()));
        assert_eq!(place(cluster.send(watched(2, &seen), keyless()).unwrap()), "b1");
        assert_eq!(seen.drain().len(), 1);
    }
    assert_eq!(cluster.calls(), [0, 6]);
}

#[test]
fn every_form_of_send_keeps_to_what_its_selector_picked() {
    let fixture = Fixture::new(TopicOptions::new().queues(3).durability(Durability::Sync));
    let (producer, seen, called) =
        (Producer::new(&fixture.store), Inbox::default(), Inbox::default());
    let (target, noted) = (|| watched(1, &seen), called.clone());
    producer.send_then(target(), keyless(), move |sent| noted.put(sent)).unwrap();
    let sent = [
        called.take(),
        producer.send(target(), keyless()),
        producer.send_deferred(target(), keyless()),
        producer.send_async(target(), keyless()).wait(),
        producer.try_send(target(), keyless()).unwrap().wait(),
    ];
    assert_eq!(sent.map(|sent| sent.unwrap().queue), [QueueId(1); 5]);
    assert_eq!(seen.drain(), ["local0 local1 local2 m"; 5]);
}

#[test]
fn a_batch_goes_where_the_selector_puts_its_first_message() {
    let (cluster, seen) = (Cluster::new(&[2, 2]), Inbox::default());
    let batch = vec![Message::new("first").key("21"), keyed("abc"), keyless()];
    let sending = cluster.producer.send_batch_async(watched(2, &seen), batch);
    let sent = outcome(&cluster.producer, sending).unwrap();
    assert_eq!(Vec::from_iter(sent.into_iter().map(place)), ["b0"; 3]);
    assert_eq!(seen.drain(), ["a0 a1 b0 b1 first"]);
}

#[test]
fn a_selector_is_asked_even_where_there_is_one_queue() {
    let (fixture, seen) = (Fixture::default(), Inbox::default());
    let sent = Producer::new(&fixture.store).send(watched(1, &seen), keyless());
    assert_queue_not_found(sent, "index 1");
    assert_eq!(seen.drain(), ["local0 m"]);
}

#[test]
fn an_answer_out_of_range_or_a_panic_is_an_error_that_stores_nothing() {
    let fixture = Fixture::new(unsynced().queues(3));
    let producer = Producer::new(&fixture.store);
    for (target, complaint) in bad_selectors() {
        assert_queue_not_found(producer.send(target, keyless()), complaint);
    }
    producer.send(TOPIC, keyless()).unwrap();
    assert_eq!(fixture.topic.stats().unwrap().messages, 1);
}

#[test]
fn a_selector_that_fails_on_the_producers_thread_harms_no_other_send() {
    let cluster = Cluster::new(&[1, 2]);
    let (producer, frozen) = (&cluster.producer, cluster.directory.freeze());
    let bad = bad_selectors().map(|(target, why)| (producer.send_async(target, keyless()), why));
    let good = producer.send_async(TOPIC, keyless());
    drop(frozen);
    outcome(producer, good).unwrap();
    bad.into_iter().for_each(|(sending, why)| assert_queue_not_found(sending.wait(), why));
    assert_eq!(cluster.calls().iter().sum::<usize>(), 1);
    assert!(producer.stats().brokers.iter().all(|stats| stats.failures == 0));
}
