//! What `ferrylog::testing` gives a program for its own tests.

use std::time::{Duration, Instant, SystemTime};

use ferrylog::testing::{MadeUp, ManualClock, TempStore};
use ferrylog::{
    Backoff, Clock, Dispatcher, Error, Failure, FailureKind, Message, Producer, StoreOptions,
};
use ferrylog_tests::{PATIENCE, TOPIC, texts};

use crate::{HOUR, available, expect, label, subscription};

#[test]
fn a_temporary_store_outlasts_a_reopening_and_is_gone_once_dropped() {
    let mut store = TempStore::new().unwrap();
    let producer = Producer::new(&store);
    producer.send(TOPIC, Message::new("m")).unwrap();
    store.reopen().unwrap();
    assert_eq!(texts(&store.topic(TOPIC).unwrap().queues()[0]), ["m"]);
    assert!(matches!(producer.send(TOPIC, Message::new("m")), Err(Error::Closed { .. })));

    let (dir, producer) = (store.path().to_owned(), Producer::new(&store));
    assert!(dir.exists());
    drop(store);
    assert!(matches!(producer.send(TOPIC, Message::new("m")), Err(Error::Closed { .. })));
    assert!(!dir.exists());
}

/// The kernel counts a page as it turns dirty, which it does anew after each sync.
#[test]
#[cfg(target_os = "linux")]
fn a_temporary_store_syncs_no_send() {
    let dirtied_bytes = || -> u64 {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap()
    };
    let mut store = TempStore::new().unwrap();
    store.reopen().unwrap();
    let topic = store.ensure_topic(TOPIC, ferrylog::TopicOptions::new()).unwrap();
    let before = dirtied_bytes();
    (0..500).for_each(|_| _ = topic.queues()[0].append(Message::new("m")).unwrap());
    let pages = (dirtied_bytes() - before) / 4096;
    assert!(pages < 250, "{pages} pages");
}

#[test]
fn a_backoff_follows_a_manual_clock_that_advances_and_not_its_time_of_day() {
    let clock = ManualClock::new();
    let store = TempStore::with(StoreOptions::new().clock(clock.clone())).unwrap();
    clock.set_wall(SystemTime::UNIX_EPOCH + HOUR);
    Producer::new(&store).send(TOPIC, Message::new("m")).unwrap();
    let dispatcher = Dispatcher::new(&store);
    let receiver = dispatcher.subscribe_pull(subscription().backoff(Backoff::fixed(HOUR))).unwrap();
    let lease = expect(&receiver, "m#1");
    assert_eq!(lease.timestamp(), SystemTime::UNIX_EPOCH + HOUR);
    lease.fail("no").unwrap();
    dispatcher.wait_idle(PATIENCE).unwrap();

    let tick = Duration::from_nanos(1);
    clock.set_wall(SystemTime::UNIX_EPOCH + 100 * HOUR);
    clock.advance(HOUR - tick);
    assert_eq!(available(&receiver).len(), 0);
    clock.advance(tick);
    assert_eq!(available(&receiver).len(), 1);
    assert_eq!(clock.wall(), SystemTime::UNIX_EPOCH + 101 * HOUR);
}

#[test]
fn a_made_up_delivery_is_what_it_was_told_to_be() {
    let message = Message::new("paid").key("order-17").tag("payment").header("region", "eu");
    let made_up = MadeUp::new(message).unwrap().subscription("orders", "billing");
    let before = Instant::now();
    let delivery = made_up.attempt(3).timeout(HOUR).delivery();
    assert_eq!(
        (delivery.topic(), delivery.group(), &*label(&delivery)),
        ("orders", "billing", "paid#3")
    );
    assert_eq!(
        (delivery.key(), delivery.tag(), delivery.header("region")),
        (Some("order-17"), Some("payment"), Some("eu"))
    );
    assert!((before + HOUR..=Instant::now() + HOUR).contains(&delivery.deadline()));
    delivery.extend(2 * HOUR).unwrap();
    assert!(delivery.deadline() >= before + 2 * HOUR && !delivery.is_cancelled());
}

#[test]
fn a_made_up_delivery_can_be_extended_without_limit_as_a_real_one_can() {
    MadeUp::new(Message::new("m")).unwrap().delivery().extend(Duration::MAX).unwrap();
}

#[test]
fn made_up_deliveries_have_ids_of_their_own() {
    let [one, another] = ["a", "b"].map(|body| MadeUp::new(Message::new(body)).unwrap().delivery());
    assert_ne!(one.id(), another.id());
}

#[test]
fn a_made_up_delivery_that_is_cancelled_cannot_be_extended() {
    let delivery = MadeUp::new(Message::new("m")).unwrap().cancelled().delivery();
    assert!(delivery.is_cancelled() && delivery.wait_cancelled(PATIENCE));
    assert!(matches!(delivery.extend(HOUR), Err(Error::LeaseExpired)));
}

#[test]
fn a_message_that_could_not_be_sent_cannot_be_made_up() {
    let error = MadeUp::new(Message::new("m").key("k".repeat(2000))).unwrap_err();
    assert!(error.to_string().contains("key"), "{error}");
}

#[test]
fn a_made_up_batch_tells_which_messages_were_failed() {
    let batch = MadeUp::batch(["a", "b"].map(|body| MadeUp::new(Message::new(body)).unwrap()));
    assert_eq!(batch.iter().map(label).collect::<Vec<_>>(), ["a#1", "b#1"]);
    batch.fail(1, Failure::reject("malformed"));
    let failed = batch.into_failures().into_iter().map(|(index, failure)| (index, failure.kind()));
    assert_eq!(Vec::from_iter(failed), [(1, FailureKind::Reject)]);
}
