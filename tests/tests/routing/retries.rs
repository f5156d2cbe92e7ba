//! Where the next attempt goes, and how much time each gets.

use ferrylog::{BrokerQueue, Error, FaultAvoidance, Message, ProducerOptions, QueueId, Target};
use ferrylog_tests::TOPIC;
use ferrylog_tests::staged::{Act, unreachable_peer};

use crate::cluster::Cluster;
use crate::{NANOSECOND, SECOND, assert_unavailable, keyed, keyless, outcome, patient, until};

/// With no fault avoidance, which would keep a retry off a failed broker by itself.
fn without_avoidance(queues: &[u32], options: ProducerOptions) -> Cluster {
    Cluster::with(queues, options.fault_avoidance(FaultAvoidance::off()))
}

/// Each way to bind a send to `a`, of two brokers with one queue each.
fn bound_to_a() -> [(Target<'static>, Message<'static>); 4] {
    [
        (TOPIC.into(), keyed("21")),
        (TOPIC.into(), keyless().dedup_id("21")),
        (Target::queue_on(TOPIC, "a", QueueId(0)), keyless()),
        (Target::selected(TOPIC, |_: &[BrokerQueue], _: &Message, ()| 0, ()), keyless()),
    ]
}

#[test]
fn a_retry_leaves_the_broker_and_not_just_the_queue() {
    let cluster = without_avoidance(&[5, 1], patient().retries(1));
    cluster["a"].set_outage(unreachable_peer());
    assert_eq!(cluster.spread(6), "bbbbbb");
    assert_eq!(cluster.calls(), [5, 6]);
}

#[test]
fn retries_try_every_broker_before_any_twice() {
    let cluster = without_avoidance(&[2, 1, 2], patient());
    ["a", "b", "c"].into_iter().for_each(|name| cluster[name].set_outage(unreachable_peer()));
    for _ in 0..10 {
        let send = || assert_unavailable(cluster.send(TOPIC, keyless()), "refused");
        assert_eq!(cluster.calls_during(send), [1, 1, 1]);
    }
}

#[test]
fn once_all_have_failed_a_retry_still_avoids_the_last() {
    let cluster = without_avoidance(&[1, 1], patient().retries(5));
    ["a", "b"].into_iter().for_each(|name| cluster[name].set_outage(unreachable_peer()));
    assert_unavailable(cluster.send(TOPIC, keyless()), "refused");
    assert_eq!(cluster.calls(), [3, 3]);
}

#[test]
fn a_retry_prefers_an_avoided_broker_to_the_one_that_failed() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.play("b", Act::Take(15 * SECOND)).unwrap();
    cluster["a"].then(Act::Refuse(unreachable_peer()));
    assert_eq!(cluster.calls_during(|| assert_eq!(cluster.spread(1), "b")), [1, 1]);
}

#[test]
fn with_one_broker_a_send_is_retried_there_as_often_as_is_set() {
    for retries in [0, 2, 5] {
        let cluster = Cluster::with(&[2], patient().retries(retries));
        let refuse = |times| {
            for _ in 0..times {
                cluster["a"].then(Act::Refuse(unreachable_peer()));
            }
        };
        refuse(retries);
        assert_eq!(cluster.spread(1), "a");
        refuse(retries + 1);
        assert_unavailable(cluster.send(TOPIC, keyless()), "refused");
        assert_eq!(cluster.calls(), [2 * (retries as usize + 1)]);
        assert_eq!(cluster.stored("a").iter().sum::<u64>(), 1);
    }
}

#[test]
fn a_broker_that_would_say_the_same_again_is_not_asked_again() {
    let cluster = Cluster::new(&[1]);
    cluster["a"].then(Act::Refuse(Error::ReadOnly));
    assert!(matches!(cluster.send(TOPIC, keyless()), Err(Error::ReadOnly)));
    assert_eq!(cluster.calls(), [1]);
}

#[test]
fn a_bound_send_is_retried_in_its_own_queue() {
    let cluster = Cluster::new(&[1, 1]);
    for (target, message) in bound_to_a() {
        cluster["a"].then(Act::Refuse(unreachable_peer()));
        let send = || assert_eq!(cluster.send(target, message).unwrap().broker, "a");
        assert_eq!(cluster.calls_during(send), [2, 0]);
    }
}

#[test]
fn a_bound_send_fails_rather_than_move() {
    let cluster = Cluster::new(&[1, 1]);
    cluster["a"].set_outage(unreachable_peer());
    for (target, message) in bound_to_a() {
        let send = || assert_unavailable(cluster.send(target, message), "refused");
        assert_eq!(cluster.calls_during(send), [3, 0]);
    }
}

#[test]
fn a_dead_broker_remaps_no_key() {
    let cluster = Cluster::new(&[2, 3, 2]);
    let before = cluster.places_of_keys();
    let not_on_b = |place: &Option<String>| place.clone().filter(|place| !place.starts_with('b'));
    let others = Vec::from_iter(before.iter().map(not_on_b));
    assert_ne!(others, before);

    cluster["b"].set_outage(unreachable_peer());
    assert_eq!(cluster.places_of_keys(), others);
    cluster.route([cluster.holder("a"), cluster.holder("b").down(), cluster.holder("c")]);
    cluster.refresh();
    assert_eq!(cluster.places_of_keys(), others);
    cluster["b"].set_outage(None);
    assert_eq!(cluster.places_of_keys(), before);
}

#[test]
fn a_frozen_broker_has_a_third_of_the_time_and_then_the_send_moves_on() {
    let cluster = Cluster::with(&[1, 1], ProducerOptions::new());
    cluster.turn_to_a();
    let calls = cluster["a"].calls();
    cluster["a"].set_frozen(true);
    let sending = cluster.producer.send_async(TOPIC, keyless());
    cluster["a"].await_calls(calls + 1);
    cluster.clock.advance(SECOND - NANOSECOND);
    assert_eq!((cluster["a"].timeouts()[calls], cluster.stats("a").failures), (SECOND, 0));

    cluster.clock.advance(NANOSECOND);
    assert_eq!(outcome(&cluster.producer, sending).unwrap().broker, "b");
    assert_eq!(cluster.benched_for("a"), Some(10 * SECOND));
}

#[test]
fn each_attempt_gets_the_time_left_divided_by_the_attempts_left() {
    let cluster = Cluster::with(&[1, 1, 1], ProducerOptions::new().timeout(12 * SECOND));
    let brokers = ["a", "b", "c"].map(|name| &cluster[name]);
    brokers.iter().for_each(|broker| broker.set_frozen(true));
    let sending = cluster.producer.send_async(TOPIC, keyless());
    let mut untried = brokers.to_vec();
    // The first is let run over, so that the others have less than it had.
    for (given, taken) in [(4, 6), (3, 3), (3, 3)] {
        until(|| untried.iter().any(|broker| broker.calls() > 0));
        let called = untried.remove(untried.iter().position(|broker| broker.calls() > 0).unwrap());
        assert_eq!(called.timeouts(), [given * SECOND]);
        cluster.clock.advance(taken * SECOND);
    }
    let sent = outcome(&cluster.producer, sending);
    assert!(matches!(sent, Err(Error::OutcomeUnknown { .. })), "{sent:?}");
}

#[test]
fn an_attempt_that_cannot_move_gets_all_the_time() {
    let bound = bound_to_a().map(|send| (&[1, 1][..], send));
    for (queues, (target, message)) in
        bound.into_iter().chain([(&[2][..], (TOPIC.into(), keyless()))])
    {
        let cluster = Cluster::with(queues, ProducerOptions::new());
        cluster["a"].then(Act::Take(3 * SECOND - NANOSECOND));
        assert_eq!(cluster.send(target, message).unwrap().broker, "a");
        assert_eq!(cluster["a"].timeouts(), [3 * SECOND]);
    }
}

#[test]
fn sends_behind_a_frozen_call_move_on_and_never_reach_that_broker() {
    let cluster = Cluster::with(&[1, 1], ProducerOptions::new());
    cluster["a"].set_frozen(true);
    let to_a = || Target::queue_on(TOPIC, "a", QueueId(0));
    let first = cluster.producer.send_async(to_a(), keyless());
    cluster["a"].await_calls(1);
    let behind = Vec::from_iter((0..10).map(|_| cluster.producer.send_async(TOPIC, keyless())));
    until(|| cluster.producer.stats().waiting == 1 + 5);
    cluster.clock.advance(SECOND);
    until(|| cluster.producer.stats().waiting == 1);
    assert!(behind.into_iter().all(|sending| sending.wait().unwrap().broker == "b"));

    cluster["a"].set_frozen(false);
    outcome(&cluster.producer, first).unwrap();
    assert_eq!(cluster.send(to_a(), keyless()).unwrap().offset.0, 1);
}

#[test]
fn of_two_closed_brokers_neither_is_asked_twice() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.spread(1);
    ["a", "b"]
        .into_iter()
        .for_each(|name| cluster[name].set_outage(Error::Closed { what: "store" }));
    assert_eq!(cluster.calls_during(|| drop(cluster.send(TOPIC, keyless()).unwrap_err())), [1, 1]);
}
