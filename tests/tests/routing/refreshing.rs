//! When a route is fetched again, and what happens while the name server is down.

use std::sync::Mutex;

use ferrylog::broker::Route;
use ferrylog::{Error, FaultAvoidance, Message, ProducerOptions};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Inbox, TOPIC};

use crate::cluster::Cluster;
use crate::{HOUR, NANOSECOND, SECOND, assert_unavailable, keyless, outcome, patient, until};

/// Two brokers. The producer has just fetched a route with only `a`, and the next one has both.
fn about_to_grow(options: ProducerOptions) -> Cluster {
    let cluster = Cluster::with(&[1, 1], options);
    cluster.route([cluster.holder("a")]);
    assert_eq!(cluster.spread(2), "aa");
    cluster.route([cluster.holder("a"), cluster.holder("b").without_keys()]);
    cluster
}

#[track_caller]
fn await_growth(cluster: &Cluster) {
    until(|| cluster.producer.stats().brokers.len() == 2);
}

#[test]
fn a_route_is_fetched_again_after_30_seconds_or_as_is_set() {
    for (options, age) in [(patient(), 30 * SECOND), (patient().refresh_routes_every(HOUR), HOUR)] {
        let cluster = about_to_grow(options);
        cluster.clock.advance(age - NANOSECOND);
        assert_eq!(cluster.spread(20), "a".repeat(20));
        assert_eq!(cluster.directory.lookups(), 1);

        cluster.clock.advance(NANOSECOND);
        cluster.spread(1);
        await_growth(&cluster);
        assert_eq!((&*cluster.spread(4), cluster.directory.lookups()), ("aabb", 2));
    }
}

#[test]
fn a_send_with_a_callback_has_an_old_route_fetched_too() {
    let cluster = about_to_grow(patient());
    cluster.clock.advance(30 * SECOND);
    cluster.producer.send_then(TOPIC, keyless(), drop).unwrap();
    await_growth(&cluster);
    assert_eq!(cluster.spread(4), "aabb");
}

#[test]
fn a_failure_has_the_route_fetched_at_once_and_further_ones_only_each_second() {
    let cluster = about_to_grow(patient().fault_avoidance(FaultAvoidance::off()));
    cluster.play("a", Act::Refuse(unreachable_peer())).unwrap();
    await_growth(&cluster);

    cluster.clock.advance(SECOND - NANOSECOND);
    for _ in 0..20 {
        cluster.play("a", Act::Refuse(unreachable_peer())).unwrap();
    }
    assert_eq!(cluster.directory.lookups(), 2);
    cluster.clock.advance(NANOSECOND);
    assert_eq!(cluster.spread(4), "aabb");
    until(|| cluster.directory.lookups() == 3);
}

#[test]
fn a_refresh_keeps_the_round_robin_and_the_avoidance() {
    let cluster = Cluster::with(
        &[2, 1, 4],
        patient().fault_avoidance(FaultAvoidance::new([(SECOND, 1_000_000 * HOUR)], HOUR)),
    );
    cluster.play("b", Act::Take(SECOND)).unwrap();
    for _ in 0..20 {
        cluster.refresh();
        let counts = [cluster.stored("a"), cluster.stored("c")].concat();
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
    }
    assert_eq!(cluster.stored("b"), [1]);
}

#[test]
fn a_dead_name_server_leaves_cached_routes_working() {
    let cluster = Cluster::new(&[1, 2]);
    let keys = cluster.places_of_keys();
    cluster.directory.set(Err(unreachable_peer()));
    cluster.refresh();
    assert_eq!((&*cluster.spread(6), cluster.places_of_keys()), ("aabbbb", keys));
    assert_unavailable(cluster.send("not-cached", keyless()), "refused");

    cluster["a"].set_outage(unreachable_peer());
    assert_eq!(cluster.spread(6), "bbbbbb");
}

#[test]
fn a_name_server_that_comes_back_is_heard_again() {
    let cluster = about_to_grow(patient());
    cluster.directory.set(Err(unreachable_peer()));
    cluster.refresh();
    assert_eq!(cluster.spread(4), "aaaa");
    cluster.route([cluster.holder("a"), cluster.holder("b")]);
    cluster.refresh();
    assert_eq!(cluster.spread(4), "aabb");
}

#[test]
fn a_frozen_name_server_holds_up_no_send_that_has_a_route_and_is_asked_once() {
    let cluster = about_to_grow(patient());
    let frozen = cluster.directory.freeze();
    for _ in 0..5 {
        cluster.clock.advance(HOUR);
        assert_eq!(cluster.spread(2), "aa");
        until(|| cluster.directory.lookups() > 1);
    }
    assert_eq!(cluster.directory.lookups(), 2);
    drop(frozen);
    await_growth(&cluster);
    assert_eq!(cluster.spread(4), "aabb");
}

#[test]
fn a_send_that_gets_no_route_in_time_is_never_stored() {
    let cluster = Cluster::with(&[1], ProducerOptions::new());
    let frozen = cluster.directory.freeze();
    let sending = cluster.producer.send_async(TOPIC, keyless());
    cluster.clock.advance(3 * SECOND);
    let sent = outcome(&cluster.producer, sending);
    assert!(matches!(sent, Err(Error::TimedOut { what: "the topic's route", .. })), "{sent:?}");
    drop(frozen);
    assert_eq!(cluster.send(TOPIC, keyless()).unwrap().offset.0, 0);
}

#[test]
fn a_first_send_outlasts_a_lookup_that_fails() {
    let cluster = Cluster::new(&[1]);
    let answers = Mutex::new(vec![Ok(Route::new([cluster.holder("a")])), Err(unreachable_peer())]);
    cluster.directory.set_with(move |_| answers.lock().unwrap().pop().unwrap());
    assert_eq!((&*cluster.spread(1), cluster.directory.lookups()), ("a", 2));
}

#[test]
fn a_route_is_forgotten_once_the_name_server_says_that_the_topic_is_gone() {
    let cluster = Cluster::new(&[1]);
    assert_eq!(cluster.spread(1), "a");
    cluster.directory.set(Err(Error::TopicNotFound { topic: TOPIC.into() }));
    cluster.refresh();
    assert!(matches!(cluster.send(TOPIC, keyless()), Err(Error::TopicNotFound { .. })));
}

#[test]
fn a_route_that_vanishes_for_a_moment_lets_no_send_pass_a_retry() {
    let cluster = Cluster::new(&[1]);
    let send = |body: &'static str| cluster.producer.send_async(TOPIC, Message::new(body).key("k"));
    cluster["a"].then(Act::Refuse(unreachable_peer())).set_frozen(true);
    let first = send("first");
    cluster["a"].await_calls(1);

    let (asked, answers) = (Inbox::default(), Inbox::default());
    let (report, script) = (asked.clone(), answers.clone());
    cluster.directory.set_with(move |_| {
        report.put(());
        script.take()
    });
    cluster.clock.advance(30 * SECOND);
    let second = send("second");
    asked.take();
    answers.put(Err(Error::TopicNotFound { topic: TOPIC.into() }));
    // The second send now waits for a route, and the first is about to.
    asked.take();
    cluster["a"].set_frozen(false);
    until(|| cluster.stats("a").failures == 1);
    cluster.route([cluster.holder("a")]);
    answers.put(Ok(Route::new([cluster.holder("a")])));
    let offsets = [first, second].map(|sent| outcome(&cluster.producer, sent).unwrap().offset.0);
    assert_eq!(offsets, [0, 1]);
}
