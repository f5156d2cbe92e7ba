//! The queue that a send gets: in turn, by its key, or by name.

use std::collections::BTreeSet;
use std::thread;

use ferrylog::testing::TempStore;
use ferrylog::{Brokers, Message, Producer, ProducerOptions, QueueId, Target};
use ferrylog_tests::{Fixture, TOPIC, unsynced};

use crate::cluster::Cluster;
use crate::{assert_queue_not_found, keyed, keyless, patient, place};

#[test]
fn messages_without_a_key_take_the_queues_in_turn() {
    let fixture = Fixture::new(unsynced().queues(3));
    fixture.send(vec!["m"; 30]);
    assert!(fixture.topic.queues().iter().all(|queue| queue.end().0 == 10));
}

#[test]
fn brokers_with_more_queues_get_more_turns() {
    let cluster = Cluster::new(&[1, 3, 2]);
    let mut places =
        Vec::from_iter((0..30).map(|_| place(cluster.send(TOPIC, keyless()).unwrap())));
    let first = places.iter().position(|place| place == "a0").unwrap();
    places.rotate_left(first);
    assert_eq!(places, ["a0", "b0", "b1", "b2", "c0", "c1"].repeat(5));
}

#[test]
fn threads_and_forms_share_one_round_over_stores_with_unequal_queues() {
    let stores = [2, 5].map(|queues| Fixture::new(unsynced().queues(queues)));
    let list = Brokers::new().with("a", stores[0].store.clone()).unwrap();
    let list = list.with("b", stores[1].store.clone()).unwrap();
    let producer = Producer::with_name_server(list, patient());
    let send = || {
        for _ in 0..70 {
            producer.send(TOPIC, keyless()).unwrap();
            producer.send_async(TOPIC, keyless()).wait().unwrap();
            producer.send_each(TOPIC, [keyless()]).remove(0).unwrap();
        }
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(send))));
    let queues = stores.iter().flat_map(|fixture| fixture.topic.queues());
    assert_eq!(Vec::from_iter(queues.map(|queue| queue.end().0)), [90; 7]);
}

#[test]
fn other_topics_and_keyed_sends_take_none_of_a_topics_turns() {
    let store = TempStore::new().unwrap();
    let options = patient().create_topics(unsynced().queues(2));
    let producer = Producer::with_options(&store, options);
    for (topic, between) in [("other", keyless()), (TOPIC, keyed("k"))] {
        let first = producer.send(TOPIC, keyless()).unwrap();
        producer.send(topic, between).unwrap();
        assert_ne!(producer.send(TOPIC, keyless()).unwrap().queue, first.queue);
    }
}

#[test]
fn new_producers_do_not_all_begin_with_the_same_queue() {
    let fixture = Fixture::new(unsynced().queues(2));
    let list = Brokers::new().with("a", fixture.store.clone()).unwrap();
    let listed = || Producer::with_name_server(list.clone(), patient());
    for new in [&listed as &dyn Fn() -> Producer, &|| Producer::new(&fixture.store)] {
        let firsts = (0..64).map(|_| new().send(TOPIC, keyless()).unwrap().queue);
        assert_eq!(BTreeSet::from_iter(firsts).len(), 2);
    }
}

#[test]
fn a_key_has_one_queue_however_it_is_sent() {
    let fixture = Fixture::new(unsynced().queues(10));
    let (producer, message) = (Producer::new(&fixture.store), Message::new("m").key("abc"));
    let mut sent = vec![
        producer.send(TOPIC, &message).unwrap(),
        producer.send_deferred(TOPIC, &message).unwrap(),
    ];
    sent.extend(producer.send_batch(TOPIC, &[Message::new("no key"), message]).unwrap());
    let places: Vec<_> = sent.iter().map(|sent| (sent.queue, sent.offset.0)).collect();
    assert_eq!(places, [0, 1, 2, 3].map(|offset| (QueueId(7), offset)));
}

#[test]
fn keys_and_dedup_ids_are_hashed_as_in_kafka_over_the_queues_of_all_brokers() {
    let (cluster, queues) = (Cluster::new(&[2, 3, 2]), ["a0", "a1", "b0", "b1", "b2", "c0", "c1"]);
    for (key, murmur2) in [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("abc", 479_470_107),
        ("a-little-bit-long-string", -985_981_536),
    ] {
        let expected = queues[(murmur2 & i32::MAX) as usize % queues.len()];
        for message in [keyed(key), keyless().dedup_id(key), keyed(key).dedup_id("ignored")] {
            assert_eq!(place(cluster.send(TOPIC, message).unwrap()), expected, "{key}");
        }
    }
}

#[test]
fn a_named_queue_wins_over_the_key() {
    let fixture = Fixture::new(unsynced().queues(10));
    let producer = Producer::new(&fixture.store);
    for target in [Target::queue(TOPIC, QueueId(2)), Target::queue_on(TOPIC, "local", QueueId(2))] {
        assert_eq!(place(producer.send(target, keyed("abc")).unwrap()), "local2");
    }
    assert_queue_not_found(
        producer.send(Target::queue(TOPIC, QueueId(10)), keyless()),
        "no queue 10",
    );
    assert_eq!(
        (fixture.topic.queues()[2].end().0, fixture.topic.stats().unwrap().messages),
        (2, 2)
    );
}

#[test]
fn among_several_brokers_a_queue_is_named_with_its_broker() {
    let cluster = Cluster::new(&[1, 3]);
    let on =
        |broker, queue| cluster.send(Target::queue_on(TOPIC, broker, QueueId(queue)), keyless());
    assert_eq!(place(on("b", 2).unwrap()), "b2");
    assert_queue_not_found(on("a", 1), "no queue 1");
    assert_queue_not_found(on("z", 0), "not on a broker \"z\"");
    assert_queue_not_found(cluster.send(Target::queue(TOPIC, QueueId(0)), keyless()), "name one");
    assert_eq!((cluster.calls(), cluster.stored("b")), (vec![0, 1], vec![0, 0, 1]));
}

#[test]
fn first_sends_at_once_create_one_topic() {
    let fixture = Fixture::default();
    let options = unsynced().queues(2);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                Producer::with_options(
                    &fixture.store,
                    ProducerOptions::new().create_topics(options),
                )
                .send("new", Message::new("m"))
                .unwrap()
            });
        }
    });
    let fixture = fixture.reopen();
    let topic = fixture.store.topic("new").unwrap();
    assert_eq!((topic.options(), topic.stats().unwrap().messages), (options, 8));
}
