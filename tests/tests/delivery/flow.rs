//! Which messages arrive, in what order, and how many at once.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use ferrylog::{
    Backoff, Dispatcher, Durability, Error, Idle, Message, Order, Producer, Subscription,
    TopicOptions,
};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, SMALL_SEGMENT, SetClock, TOPIC, unsynced};

use crate::{GROUP, HOUR, Watched, stuck_until, subscription};

#[test]
fn each_key_is_handled_in_order_and_never_twice_at_once() {
    let fixture = Fixture::new(unsynced().queues(3));
    let busy = Mutex::new(HashSet::new());
    let watched = Watched::new(&fixture, subscription().workers(8), move |delivery| {
        let key = delivery.key().unwrap().to_owned();
        assert!(busy.lock().unwrap().insert(key.clone()));
        thread::yield_now();
        busy.lock().unwrap().remove(&key);
        if delivery.offset().0 % 50 == 0 && delivery.attempt() == 1 {
            Err("once".into())
        } else {
            Ok(())
        }
    });
    fixture.send((0..10_000).map(|number| format!("{0}:{0} {1}", number % 13, number / 13)));
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap(), Idle::default());

    let mut latest: HashMap<String, i32> = HashMap::new();
    let mut retries = 0;
    for call in watched.calls.drain() {
        let [key, number, attempt] = call.split([' ', '#']).collect::<Vec<_>>()[..] else {
            panic!()
        };
        let latest = latest.entry(key.into()).or_insert(-1);
        *latest += i32::from(attempt == "1");
        retries += u64::from(attempt != "1");
        assert_eq!(number, latest.to_string(), "{call}");
    }
    assert_eq!(latest.values().map(|latest| latest + 1).sum::<i32>(), 10_000);
    assert_eq!(
        retries,
        fixture.topic.queues().iter().map(|queue| queue.end().0.div_ceil(50)).sum()
    );
}

#[test]
fn what_is_not_ordered_together_runs_together() {
    for (order, queues, messages) in [
        (Order::Key, 1, ["a:1", "b:2", "3", "4"]),
        (Order::None, 1, ["a:1", "a:2", "a:3", "a:4"]),
        (Order::Queue, 4, ["1", "2", "3", "4"]),
    ] {
        let (fixture, all_running) =
            (Fixture::new(unsynced().queues(queues)), Arc::new(Barrier::new(4)));
        fixture.send(messages);
        let watched = Watched::new(&fixture, subscription().order(order).workers(4), move |_| {
            all_running.wait();
            Ok(())
        });
        assert_eq!(watched.dispatcher.wait_idle(PATIENCE).unwrap(), Idle::default());
    }
}

#[test]
fn queue_order_is_total_within_a_queue() {
    let fixture = Fixture::default();
    fixture.send((0..500).map(|number| format!("key-{number}:{number}")));
    let watched = Watched::new(&fixture, subscription().order(Order::Queue), |_| Ok(()));
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert!(watched.calls.drain().into_iter().eq((0..500).map(|number| format!("{number}#1"))));
}

#[test]
fn a_stuck_key_with_a_long_backlog_delays_no_other_and_then_drains_in_order() {
    let (fixture, outcome) = (Fixture::default(), Inbox::default());
    fixture.send(["slow:stuck"]);
    fixture.send((0..30_000).map(|number| format!("slow:{number}")));
    fixture.send(["healthy:last"]);
    let watched = Watched::new(&fixture, subscription(), stuck_until(&outcome));
    let first_two = HashSet::from([watched.calls.take(), watched.calls.take()]);
    assert_eq!(first_two, ["stuck#1", "last#1"].map(String::from).into());

    outcome.put(Ok(()));
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert!(watched.calls.drain().into_iter().eq((0..30_000).map(|number| format!("{number}#1"))));
}

#[test]
fn groups_are_independent() {
    let (fixture, outcome) = (Fixture::default(), Inbox::default());
    fixture.send(["k:stuck", "k:next"]);
    let billing = Watched::new(&fixture, subscription().workers(1), stuck_until(&outcome));
    assert_eq!(billing.calls.take(), "stuck#1");
    let mail = billing.dispatcher.subscribe(Subscription::new(TOPIC, "mail"), |_| Ok(())).unwrap();
    mail.wait_drained(PATIENCE).unwrap();
    assert_eq!(
        (
            fixture.stats("mail").pending,
            fixture.stats(GROUP).pending,
            fixture.stats(GROUP).in_flight
        ),
        (0, 2, 1)
    );
    assert!(matches!(
        billing.dispatcher.wait_idle(Duration::from_millis(1)),
        Err(Error::TimedOut { .. })
    ));
    outcome.put(Ok(()));
}

#[test]
fn a_missing_topic_is_waited_for() {
    let fixture = Fixture::default();
    let watched =
        Watched::new(&fixture, Subscription::new("later", GROUP).timeout(HOUR), |_| Ok(()));
    assert_eq!(watched.dispatcher.wait_idle(PATIENCE).unwrap(), Idle::default());
    for topic in ["another", "later"] {
        Producer::new(&fixture.store).send(topic, Message::new(topic)).unwrap();
    }
    assert_eq!(watched.calls.take(), "later#1");
}

#[test]
fn waiting_for_idle_is_not_prolonged_by_later_messages() {
    let (fixture, is_over) = (Fixture::default(), Arc::new(AtomicBool::new(false)));
    let (producer, stop_sending) = (Producer::new(&fixture.store), is_over.clone());
    fixture.send(["first"]);
    let watched = Watched::new(&fixture, subscription(), move |_| {
        if !stop_sending.load(Ordering::Relaxed) {
            producer.send(TOPIC, Message::new("one more"))?;
        }
        Ok(())
    });
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    is_over.store(true, Ordering::Relaxed);
    assert_eq!(watched.calls.take(), "first#1");
}

#[test]
fn queues_take_turns_unless_the_oldest_is_asked_for() {
    let (clock, options) = SetClock::with_options();
    let fixture = Fixture::with(options, unsynced().queues(2).segment_bytes(SMALL_SEGMENT));
    for (second, queue) in [(1, 0), (2, 0), (3, 0), (4, 1)] {
        clock.set(second);
        fixture.topic.queues()[queue].append(Message::new(second.to_string())).unwrap();
    }
    for (oldest_first, expected) in
        [(false, ["1#1", "4#1", "2#1", "3#1"]), (true, ["1#1", "2#1", "3#1", "4#1"])]
    {
        let subscription = Subscription::new(TOPIC, oldest_first.to_string()).timeout(HOUR);
        let watched =
            Watched::new(&fixture, subscription.workers(1).oldest_first(oldest_first), |_| Ok(()));
        assert_eq!(expected.map(|_| watched.calls.take()), expected);
    }
}

#[test]
fn settings_that_make_no_sense_are_refused_by_name() {
    let fixture = Fixture::default();
    let dispatcher = Dispatcher::new(&fixture.store);
    dispatcher.subscribe(subscription(), |_| Ok(())).unwrap();
    for (subscription, cause) in [
        (subscription(), "already in use"),
        (subscription().workers(0), "number of workers"),
        (subscription().max_attempts(0), "number of attempts"),
        (subscription().timeout(Duration::ZERO), "timeout"),
        (subscription().backoff(Backoff::exponential(HOUR, Duration::MAX)), "at most 19 days"),
        (subscription().backoff(Backoff::exponential(HOUR, HOUR / 2)), "first wait"),
        (Subscription::new(TOPIC, "a/b"), "invalid group name"),
    ] {
        let error = dispatcher.subscribe(subscription, |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn waiting_covers_a_deferred_send_that_is_not_yet_durable() {
    let fixture = Fixture::new(TopicOptions::new().durability(Durability::Sync));
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    Producer::new(&fixture.store).send_deferred(TOPIC, Message::new("m")).unwrap();
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!(watched.calls.drain(), ["m#1"]);
}
