//! Topics that are made by their first send, or that may not be.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, RwLock};
use std::thread;

use ferrylog::broker::NameServer;
use ferrylog::testing::{ManualClock, TempStore};
use ferrylog::{Brokers, Error, Message, Producer, QueueId, Store, Target, TopicOptions};
use ferrylog_tests::staged::Staged;
use ferrylog_tests::{TOPIC, unsynced};

use crate::directory::Directory;
use crate::{keyless, outcome, patient, until};

fn messages(store: &Store) -> u64 {
    store.topic(TOPIC).unwrap().stats().unwrap().messages
}

/// A producer for the store alone, and one that has it in a list.
fn producers(store: &Store, new_topics: Option<TopicOptions>) -> [Producer; 2] {
    let (options, list) =
        (patient().create_topics(new_topics), Brokers::new().with("a", store.clone()));
    [
        Producer::with_options(store, options.clone()),
        Producer::with_name_server(list.unwrap(), options),
    ]
}

#[test]
fn first_sends_of_every_form_share_one_lookup_which_creates_the_topic() {
    let (local, remote) = (TempStore::new().unwrap(), Staged::new(&ManualClock::new()));
    let list = Brokers::new().with("a", local.clone()).unwrap().with("b", remote.clone()).unwrap();
    let (directory, options) = (Directory::new(), unsynced().queues(2));
    directory.set_with(move |lookup| list.route(lookup));
    let producer = Producer::with_name_server(directory.clone(), patient().create_topics(options));

    thread::scope(|scope| {
        let _frozen = directory.freeze();
        for _ in 0..4 {
            scope.spawn(|| producer.send(TOPIC, keyless()).unwrap());
            scope.spawn(|| producer.send_deferred(TOPIC, keyless()).unwrap());
            scope.spawn(|| {
                futures_executor::block_on(producer.send_async(TOPIC, keyless())).unwrap()
            });
            scope.spawn(|| producer.try_send(TOPIC, keyless()).unwrap().wait().unwrap());
        }
        until(|| producer.stats().waiting == 16);
    });
    assert_eq!(directory.lookups(), 1);
    for store in [&local, &remote.store] {
        assert_eq!((store.topic(TOPIC).unwrap().options(), messages(store)), (options, 8));
    }
}

#[test]
fn blocking_and_async_first_sends_to_one_store_create_one_topic() {
    let (store, options) = (TempStore::new().unwrap(), unsynced().queues(4));
    let producer = Producer::with_options(&store, patient().create_topics(options));
    let start = Barrier::new(8);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (start.wait(), producer.send(TOPIC, keyless()).unwrap()));
            scope.spawn(|| (start.wait(), producer.send_async(TOPIC, keyless()).wait().unwrap()));
        }
    });
    let topic = store.topic(TOPIC).unwrap();
    assert_eq!(Vec::from_iter(topic.queues().iter().map(|queue| queue.end().0)), [2; 4]);
}

#[test]
fn a_topic_that_exists_keeps_its_settings() {
    let (store, own) = (TempStore::new().unwrap(), unsynced().queues(2));
    store.ensure_topic(TOPIC, own).unwrap();
    for producer in producers(&store, Some(unsynced().queues(5))) {
        producer.send(TOPIC, keyless()).unwrap();
    }
    assert_eq!((store.topic(TOPIC).unwrap().options(), messages(&store)), (own, 2));
}

#[test]
fn with_creation_off_a_missing_topic_is_an_error_until_somebody_makes_it() {
    let store = TempStore::new().unwrap();
    let producers = producers(&store, None);
    for producer in &producers {
        let sent_async = outcome(producer, producer.send_async(TOPIC, keyless()));
        for sent in [producer.send(TOPIC, keyless()), sent_async] {
            assert!(matches!(sent, Err(Error::TopicNotFound { .. })), "{sent:?}");
        }
    }
    assert_eq!(store.topics().unwrap().len(), 0);

    store.ensure_topic(TOPIC, unsynced()).unwrap();
    assert_eq!(producers.map(|producer| producer.send(TOPIC, keyless()).unwrap().offset.0), [0, 1]);
}

#[test]
fn a_first_send_that_is_refused_leaves_no_topic_behind() {
    let (store, large) = (TempStore::new().unwrap(), Message::new("over ten bytes"));
    for producer in producers(&store, Some(unsynced().max_body_bytes(10))) {
        let sent_async = outcome(&producer, producer.send_async(TOPIC, large.clone()));
        for sent in [producer.send(TOPIC, &large), sent_async] {
            assert!(matches!(sent, Err(Error::TooLarge { .. })), "{sent:?}");
        }
        assert!(matches!(producer.send("../up", keyless()), Err(Error::InvalidName { .. })));
    }
    assert_eq!(store.topics().unwrap().len(), 0);
}

#[test]
fn settings_that_no_topic_can_have_fail_the_send_that_would_use_them() {
    let store = TempStore::new().unwrap();
    for producer in producers(&store, Some(unsynced().queues(0))) {
        let sent_async = outcome(&producer, producer.send_async(TOPIC, keyless()));
        for sent in [producer.send(TOPIC, keyless()), sent_async] {
            assert!(matches!(sent, Err(Error::InvalidSetting { .. })), "{sent:?}");
        }
    }
    assert_eq!(store.topics().unwrap().len(), 0);
}

#[test]
fn a_topic_that_one_store_has_is_made_on_the_others_whatever_the_first_message() {
    let (a, b) = (TempStore::new().unwrap(), TempStore::new().unwrap());
    a.ensure_topic(TOPIC, unsynced().max_body_bytes(1000)).unwrap();
    let list = Brokers::new().with("a", a.clone()).unwrap().with("b", b.clone()).unwrap();
    let options = patient().create_topics(unsynced().max_body_bytes(10));
    let target = Target::queue_on(TOPIC, "a", QueueId(0));
    Producer::with_name_server(list, options).send(target, Message::new(&[0; 1000])).unwrap();
    // Made later, it would move keys.
    assert_eq!((messages(&a), messages(&b)), (1, 0));
}

#[test]
fn the_name_server_is_asked_about_64_topics_at_a_time() {
    let (store, directory) = (TempStore::new().unwrap(), Directory::new());
    let list = Brokers::new().with("a", store.clone()).unwrap();
    let (gate, (calls, most)) =
        (Arc::new(RwLock::new(())), <(AtomicUsize, Arc<AtomicUsize>)>::default());
    let (way, peak) = (gate.clone(), most.clone());
    directory.set_with(move |lookup| {
        peak.fetch_max(calls.fetch_add(1, SeqCst) + 1, SeqCst);
        drop(way.read().unwrap());
        let route = list.route(lookup);
        calls.fetch_sub(1, SeqCst);
        route
    });
    let (producer, closed) =
        (Producer::with_name_server(directory, patient()), gate.write().unwrap());
    let sent =
        Vec::from_iter((0..100).map(|topic| producer.send_async(&topic.to_string(), keyless())));
    until(|| most.load(SeqCst) >= 64);
    drop(closed);
    assert!(sent.into_iter().all(|sent| outcome(&producer, sent).is_ok()));
    assert_eq!(most.load(SeqCst), 64);
}
