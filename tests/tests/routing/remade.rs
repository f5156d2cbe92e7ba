//! A topic that is deleted, and perhaps made again, under a producer that has its route.

use std::sync::Once;

use ferrylog::broker::NameServer;
use ferrylog::testing::{ManualClock, TempStore};
use ferrylog::{
    BrokerQueue, Brokers, Error, Message, Producer, ProducerOptions, QueueId, Store, Target,
};
use ferrylog_tests::staged::{Act, Staged};
use ferrylog_tests::{TOPIC, unsynced};

use crate::cluster::Cluster;
use crate::directory::Directory;
use crate::{HOUR, SECOND, assert_queue_not_found, keyed, keyless, outcome, patient, until};

/// Runs a test with a producer for a store alone, and with one that has it in a list. Each has sent
/// to a topic with this many queues, which has then been deleted.
fn after_deletion(queues: u32, options: ProducerOptions, test: impl Fn(&Store, &Producer)) {
    for is_listed in [false, true] {
        let store = TempStore::new().unwrap();
        make(&store, queues);
        let list = Brokers::new().with("a", store.clone()).unwrap();
        let producer = match is_listed {
            false => Producer::with_options(&store, options.clone()),
            true => Producer::with_name_server(list, options.clone()),
        };
        producer.send(TOPIC, keyless()).unwrap();
        store.delete_topic(TOPIC).unwrap();
        test(&store, &producer);
    }
}

fn make(store: &Store, queues: u32) {
    store.ensure_topic(TOPIC, unsynced().queues(queues)).unwrap();
}

#[test]
fn the_next_send_makes_it_again() {
    let options = unsynced().queues(3);
    after_deletion(1, patient().create_topics(options), |store, producer| {
        let sent = outcome(producer, producer.send_async(TOPIC, keyless())).unwrap();
        assert_eq!((sent.offset.0, store.topic(TOPIC).unwrap().options()), (0, options));
    });
}

#[test]
fn with_creation_off_sends_fail_until_somebody_else_makes_it_again() {
    after_deletion(1, patient().create_topics(None), |store, producer| {
        for _ in 0..2 {
            assert!(matches!(producer.send(TOPIC, keyless()), Err(Error::TopicNotFound { .. })));
        }
        make(store, 1);
        assert_eq!(producer.send(TOPIC, keyless()).unwrap().offset.0, 0);
    });
}

#[test]
fn keys_are_spread_over_the_new_queues_from_the_first_send() {
    for (before, after, queue) in [(1, 10, 7), (2, 10, 7), (10, 4, 3)] {
        after_deletion(before, patient(), |store, producer| {
            make(store, after);
            let sent = [(); 2].map(|()| producer.send(TOPIC, keyed("abc")).unwrap());
            let places = sent.map(|sent| (sent.queue.0, sent.offset.0));
            assert_eq!(places, [(queue, 0), (queue, 1)]);
        });
    }
}

#[test]
fn a_queue_that_only_the_old_topic_had_cannot_be_named() {
    after_deletion(4, patient(), |store, producer| {
        make(store, 2);
        let sent = producer.send(Target::queue(TOPIC, QueueId(3)), keyless());
        assert!(matches!(sent, Err(Error::QueueNotFound { .. })), "{sent:?}");
    });
}

#[test]
fn deleting_it_on_one_store_of_two_fails_no_keyless_send() {
    for new_topics in [Some(unsynced()), None] {
        let (a, b) = (TempStore::new().unwrap(), TempStore::new().unwrap());
        [&a, &b].into_iter().for_each(|store| make(store, 1));
        let list = Brokers::new().with("a", a.clone()).unwrap().with("b", b.clone()).unwrap();
        let clock = ManualClock::new();
        let options = patient().create_topics(new_topics).clock(clock.clone());
        let producer = Producer::with_name_server(list, options);
        let send = || outcome(&producer, producer.send_async(TOPIC, keyless())).unwrap().broker;
        send();
        a.delete_topic(TOPIC).unwrap();
        match new_topics {
            Some(_) => until(|| {
                clock.advance(SECOND);
                send() == "a"
            }),
            None => (0..20).for_each(|_| assert_eq!(send(), "b")),
        }
        assert_eq!(a.topic(TOPIC).is_ok(), new_topics.is_some());
    }
}

#[test]
fn a_queue_that_only_the_new_topic_has_can_be_named() {
    after_deletion(2, patient(), |store, producer| {
        make(store, 4);
        let sent = producer.send(Target::queue(TOPIC, QueueId(3)), keyless());
        assert_eq!(sent.unwrap().queue, QueueId(3));
    });
}

#[test]
fn a_selector_sees_the_new_queues_from_the_first_send() {
    let by_order = |queues: &[BrokerQueue], _: &Message, order: usize| order % queues.len();
    after_deletion(2, patient(), |store, producer| {
        make(store, 4);
        let sent = producer.send(Target::selected(TOPIC, by_order, 7), keyless());
        assert_eq!(sent.unwrap().queue, QueueId(3));
    });
}

#[test]
fn a_remote_broker_that_now_has_fewer_queues_fails_no_keyless_send() {
    let remote = Staged::new(&ManualClock::new());
    make(&remote.store, 4);
    let list = Brokers::new().with("a", remote.clone()).unwrap();
    let producer = Producer::with_name_server(list, patient());
    producer.send(TOPIC, keyless()).unwrap();
    remote.store.delete_topic(TOPIC).unwrap();
    make(&remote.store, 1);
    for _ in 0..4 {
        assert_eq!(producer.send(TOPIC, keyless()).unwrap().queue, QueueId(0));
    }
}

#[test]
fn a_remote_broker_that_now_has_more_queues_gets_no_key_in_its_old_queue() {
    let remote = Staged::new(&ManualClock::new());
    let list = Brokers::new().with("a", remote.clone()).unwrap();
    let producer = Producer::with_name_server(list, patient());
    producer.send(TOPIC, keyed("abc")).unwrap();
    remote.store.delete_topic(TOPIC).unwrap();
    make(&remote.store, 10);
    assert_eq!(producer.send(TOPIC, keyed("abc")).unwrap().queue, QueueId(7));
}

#[test]
fn a_send_that_waits_behind_a_call_picks_again_from_the_new_queues() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.route([cluster.holder("a")]);
    cluster["a"].set_frozen(true);
    let _first = cluster.producer.send_async(TOPIC, keyless());
    cluster["a"].await_calls(1);
    cluster["a"].store.delete_topic(TOPIC).unwrap();
    make(&cluster["a"].store, 10);
    cluster.route([cluster.holder("a"), cluster.holder("b").without_keys()]);
    cluster.clock.advance(30 * SECOND);
    let frozen = cluster.directory.freeze();
    let waiting = cluster.producer.send_async(TOPIC, keyed("abc"));
    drop(frozen);
    until(|| cluster.producer.stats().brokers.len() == 2);
    cluster["a"].set_frozen(false);
    assert_eq!(outcome(&cluster.producer, waiting).unwrap().queue, QueueId(7));
}

#[test]
fn a_hashed_send_stays_behind_a_named_one_that_waits_for_the_new_route() {
    let (a, b, directory) =
        (TempStore::new().unwrap(), TempStore::new().unwrap(), Directory::new());
    let list = Brokers::new().with("a", a.clone()).unwrap().with("b", b.clone()).unwrap();
    directory.set_with(move |lookup| list.route(lookup));
    let producer = Producer::with_name_server(directory.clone(), patient());
    assert_eq!(producer.send(TOPIC, keyed("21")).unwrap().broker, "a");
    b.delete_topic(TOPIC).unwrap();
    let frozen = directory.freeze();
    let named = producer.send_async(Target::queue_on(TOPIC, "a", QueueId(0)), keyed("21"));
    let hashed = producer.send_async(TOPIC, keyed("21"));
    until(|| directory.lookups() == 2);
    drop(frozen);
    assert_eq!([named, hashed].map(|sent| outcome(&producer, sent).unwrap().offset.0), [1, 2]);
}

#[test]
fn a_broker_that_lacks_the_topic_though_the_route_is_fresh_is_avoided() {
    let cluster = Cluster::new(&[1, 1]);
    cluster["a"].store.delete_topic(TOPIC).unwrap();
    until(|| cluster.spread(1) == "b" && cluster.benched_for("a") == Some(10 * SECOND));
    assert_eq!(cluster.calls_during(|| drop(cluster.spread(50))), [0, 50]);
    assert_eq!(cluster.directory.lookups(), 2);
}

#[test]
fn if_no_new_route_comes_the_old_one_is_tried_again() {
    let cluster = Cluster::new(&[1]);
    cluster.spread(1);
    let _frozen = cluster.directory.freeze();
    cluster["a"].then(Act::Refuse(Error::TopicNotFound { topic: TOPIC.into() }));
    let sending = cluster.producer.send_async(TOPIC, keyed("abc"));
    until(|| cluster.directory.lookups() == 2);
    cluster.clock.advance(2 * HOUR);
    outcome(&cluster.producer, sending).unwrap();
}

#[test]
fn a_producer_lets_go_of_deleted_topics() {
    let [few, many] = [5, 50].map(|topics| {
        let store = TempStore::new().unwrap();
        let producer = Producer::new(&store);
        for topic in 0..topics {
            producer.send(&topic.to_string(), keyless()).unwrap();
            store.delete_topic(&topic.to_string()).unwrap();
        }
        -allocation_counter::measure(|| drop(producer)).bytes_current
    });
    assert!(many < 2 * few, "it held {few} bytes for 5, and {many} for 50");
}

#[test]
fn a_send_whose_key_moves_during_its_call_fails_rather_than_land_behind_later_ones() {
    let cluster = Cluster::new(&[1, 1, 1]);
    cluster.route([cluster.holder("a"), cluster.holder("b")]);
    cluster["b"].set_frozen(true);
    let first = cluster.producer.send_async(TOPIC, keyed("abc"));
    cluster["b"].await_calls(1);
    cluster["b"].store.delete_topic(TOPIC).unwrap();
    make(&cluster["b"].store, 2);
    cluster.route([cluster.holder("a"), cluster.holder("b"), cluster.holder("c").without_keys()]);
    cluster.clock.advance(30 * SECOND);
    cluster.producer.send(TOPIC, keyed("21")).unwrap();
    until(|| cluster.producer.stats().brokers.len() == 3);
    assert_eq!(cluster.producer.send(TOPIC, keyed("abc")).unwrap().broker, "a");
    cluster["b"].set_frozen(false);
    assert_queue_not_found(outcome(&cluster.producer, first), "changed during the send");
}

#[test]
fn making_it_again_on_both_stores_fails_no_keyless_send() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.spread(1);
    for name in ["a", "b"] {
        cluster[name].store.delete_topic(TOPIC).unwrap();
        make(&cluster[name].store, 2);
    }
    cluster.route([cluster.holder("a"), cluster.holder("b")]);
    let frozen = cluster.directory.freeze();
    let sending = cluster.producer.send_async(TOPIC, keyless());
    until(|| cluster.calls().iter().sum::<usize>() >= 3 && cluster.directory.lookups() == 2);
    drop(frozen);
    outcome(&cluster.producer, sending).unwrap();
}

#[test]
fn the_old_topics_limits_do_not_refuse_sends_to_the_new_one() {
    let store = TempStore::new().unwrap();
    store.ensure_topic(TOPIC, unsynced().max_body_bytes(1)).unwrap();
    let producer = Producer::with_options(&store, patient());
    producer.send(TOPIC, keyless()).unwrap();
    store.delete_topic(TOPIC).unwrap();
    producer.send(TOPIC, Message::new("longer")).unwrap();
}

#[test]
fn a_store_whose_topic_is_made_again_during_the_lookup_gets_no_key_in_its_old_queue() {
    let (store, directory) = (TempStore::new().unwrap(), Directory::new());
    let (list, handle) = (Brokers::new().with("a", store.clone()).unwrap(), store.clone());
    let once = Once::new();
    directory.set_with(move |lookup| {
        let route = list.route(lookup);
        once.call_once(|| {
            handle.delete_topic(TOPIC).unwrap();
            make(&handle, 10);
        });
        route
    });
    let producer = Producer::with_name_server(directory, patient());
    assert_eq!(producer.send(TOPIC, keyed("abc")).unwrap().queue, QueueId(7));
}
