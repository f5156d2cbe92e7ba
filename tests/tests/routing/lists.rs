//! A fixed list of brokers as the name server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrylog::broker::{Answer, Broker, Lookup, NameServer, Request};
use ferrylog::testing::{ManualClock, TempStore};
use ferrylog::{Brokers, Error, Producer, Result, Store};
use ferrylog_tests::staged::{Staged, unreachable_peer};
use ferrylog_tests::{Inbox, TOPIC, unsynced};

use crate::directory::Directory;
use crate::{SECOND, assert_unavailable, keyed, keyless, outcome, patient, place, until};

/// Calls a function before it says how many queues it has.
struct Hooked<F>(Store, F);

impl<F: Fn() + Send + Sync> Broker for Hooked<F> {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        self.1();
        self.0.queue_count(lookup)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        self.0.send(request)
    }
}

fn list(a: impl Broker + 'static, b: impl Broker + 'static) -> Brokers {
    Brokers::new().with("b", b).unwrap().with("a", a).unwrap()
}

/// A list waits for its brokers in real time.
fn hurried(lookup: &Lookup) -> Lookup {
    let mut lookup = lookup.clone();
    lookup.timeout = Duration::from_millis(10);
    lookup
}

fn staged() -> [Arc<Staged>; 2] {
    [(); 2].map(|()| Staged::new(&ManualClock::new()))
}

#[track_caller]
fn broker_of(producer: &Producer, key: &str) -> Result<String> {
    outcome(producer, producer.send_async(TOPIC, keyed(key))).map(|sent| sent.broker.to_string())
}

/// The brokers of four keyless sends, sorted.
fn spread(producer: &Producer) -> String {
    let mut brokers = [(); 4].map(|()| broker_of(producer, "").unwrap());
    brokers.sort();
    brokers.concat()
}

#[test]
fn a_name_must_be_valid_and_new() {
    let store = TempStore::new().unwrap();
    let (longest, too_long) = ("x".repeat(60), "x".repeat(61));
    let list = ["disk_1.a-B", &longest]
        .into_iter()
        .fold(Brokers::new(), |list, name| list.with(name, store.clone()).unwrap());
    for name in ["", ".hidden", "a b", "a/b", "é", &too_long, "disk_1.a-B"] {
        let added = list.clone().with(name, store.clone());
        assert!(
            matches!(added, Err(Error::InvalidSetting { setting: "broker name", .. })),
            "{name}"
        );
    }
}

#[test]
fn an_empty_list_refuses_every_send() {
    let sent = Producer::with_name_server(Brokers::new(), patient()).send(TOPIC, keyless());
    assert!(matches!(sent, Err(Error::InvalidSetting { setting: "list of brokers", .. })));
}

#[test]
fn keys_follow_the_order_of_the_names_and_not_that_of_adding() {
    let (a, b) = (TempStore::new().unwrap(), TempStore::new().unwrap());
    let a_first = Brokers::new().with("a", a.clone()).unwrap().with("b", b.clone()).unwrap();
    for list in [a_first, list(a.clone(), b.clone())] {
        let producer = Producer::with_name_server(list, patient());
        let places = ["21", "abc"].map(|key| place(producer.send(TOPIC, keyed(key)).unwrap()));
        assert_eq!(places, ["a0", "b0"]);
    }
}

#[test]
fn with_creation_off_a_topic_is_spread_over_the_brokers_that_have_it() {
    let [a, b] = staged();
    b.store.ensure_topic(TOPIC, unsynced()).unwrap();
    let producer = Producer::with_name_server(list(a.clone(), b), patient().create_topics(None));
    assert_eq!([spread(&producer), broker_of(&producer, "21").unwrap()], ["bbbb", "b"]);
    assert_eq!((a.calls(), a.store.topics().unwrap().len()), (0, 0));
}

#[test]
fn keys_have_no_queue_until_every_broker_has_answered_once() {
    let [a, b] = staged();
    a.set_outage(unreachable_peer());
    let producer = Producer::with_name_server(list(a.clone(), b), patient());
    assert_eq!(spread(&producer), "bbbb");
    for key in ["21", "abc"] {
        assert_unavailable(producer.send(TOPIC, keyed(key)), "refused");
    }
    a.set_outage(None);
    assert_eq!(["21", "abc"].map(|key| broker_of(&producer, key).unwrap()), ["a", "b"]);
    assert_eq!(spread(&producer), "aabb");
}

#[test]
fn a_broker_that_has_answered_once_keeps_its_keys_while_it_is_dead() {
    let [a, b] = staged();
    let list = list(a.clone(), b);
    Producer::with_name_server(list.clone(), patient()).send(TOPIC, keyless()).unwrap();
    a.set_outage(unreachable_peer());
    let later = Producer::with_name_server(list, patient());
    assert_eq!(broker_of(&later, "abc").unwrap(), "b");
    assert_unavailable(later.send(TOPIC, keyed("21")), "refused");
    assert_eq!(spread(&later), "bbbb");
}

#[test]
fn a_broker_that_panics_in_a_lookup_is_one_that_is_dead() {
    let (a, b) = (TempStore::new().unwrap(), TempStore::new().unwrap());
    let list = list(Hooked(a.clone(), || panic!("out of order")), b.clone());
    let producer = Producer::with_name_server(list, patient());
    assert_eq!(spread(&producer), "bbbb");
    assert_unavailable(producer.send(TOPIC, keyed("abc")), "out of order");
}

#[test]
fn a_broker_that_hangs_in_a_lookup_holds_up_no_other_and_is_asked_once() {
    let (a, b) = (TempStore::new().unwrap(), TempStore::new().unwrap());
    let (asked, gate) = (Inbox::default(), Arc::new(Mutex::new(())));
    let (noted, awaited, shut) = (asked.clone(), gate.clone(), gate.lock().unwrap());
    let hang = move || {
        noted.put(());
        drop(awaited.lock());
    };
    let (list, directory, clock) =
        (list(Hooked(a.clone(), hang), b.clone()), Directory::new(), ManualClock::new());
    directory.set_with(move |lookup| list.route(&hurried(lookup)));
    // There are enough lookups for a slow `b`.
    let options = patient().retries(999);
    let producer = Producer::with_name_server(directory.clone(), options.clock(clock.clone()));
    until(|| {
        assert_eq!(spread(&producer), "bbbb");
        clock.advance(SECOND);
        directory.lookups() > 3
    });
    asked.take();
    assert_eq!(asked.drain().len(), 0);

    drop(shut);
    assert_eq!([broker_of(&producer, "21").unwrap(), spread(&producer)], ["a", "aabb"]);
}

#[test]
fn a_broker_that_hangs_is_asked_about_no_more_than_64_topics() {
    let (store, asked, gate) =
        (TempStore::new().unwrap(), Inbox::default(), Arc::new(Mutex::new(())));
    let (noted, awaited, _shut) = (asked.clone(), gate.clone(), gate.lock().unwrap());
    let hang = move || {
        noted.put(());
        drop(awaited.lock());
    };
    let (list, directory) =
        (Brokers::new().with("a", Hooked(store.clone(), hang)).unwrap(), Directory::new());
    directory.set_with(move |lookup| list.route(&hurried(lookup)));
    let producer = Producer::with_name_server(directory, patient().retries(0).create_topics(None));
    for topic in 0..64 {
        let sent = producer.send(&topic.to_string(), keyless());
        assert!(matches!(sent, Err(Error::TimedOut { .. })), "{sent:?}");
        asked.take();
    }
    assert_unavailable(producer.send(TOPIC, keyless()), "unanswered");
}
