//! A topic that is deleted, and perhaps made again, under a producer that has its route.

use ferrylog::testing::{ManualClock, TempStore};
use ferrylog::{
    BrokerQueue, Brokers, Error, Message, Producer, ProducerOptions, QueueId, Store, Target,
    TopicOptions,
};
use ferrylog_tests::TOPIC;
use ferrylog_tests::staged::Staged;

use crate::{keyed, keyless, outcome, patient, until};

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
    store.ensure_topic(TOPIC, TopicOptions::new().queues(queues)).unwrap();
}

#[test]
fn the_next_send_makes_it_again() {
    let options = TopicOptions::new().queues(3);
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
        assert!(matches!(sent, Err(Error::NoSuchQueue { .. })), "{sent:?}");
    });
}

#[test]
fn deleting_it_on_one_store_of_two_fails_no_keyless_send() {
    for new_topics in [Some(TopicOptions::new()), None] {
        let (a, b) = (TempStore::new().unwrap(), TempStore::new().unwrap());
        [&a, &b].into_iter().for_each(|store| make(store, 1));
        let list = Brokers::new().with("a", a.clone()).unwrap().with("b", b.clone()).unwrap();
        let producer = Producer::with_name_server(list, patient().create_topics(new_topics));
        let send = || outcome(&producer, producer.send_async(TOPIC, keyless())).unwrap().broker;
        send();
        a.delete_topic(TOPIC).unwrap();
        match new_topics {
            Some(_) => until(|| send() == "a"),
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
