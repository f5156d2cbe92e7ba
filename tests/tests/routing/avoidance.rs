//! Latency fault avoidance: who is avoided, for how long, and who gets the sends meanwhile.

use std::time::Duration;

use ferrylog::{Error, FaultAvoidance, Message, Producer, QueueId, Target};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{Fixture, TOPIC, unsynced};

use crate::cluster::Cluster;
use crate::{HOUR, NANOSECOND, SECOND, keyed, keyless, outcome, patient, until};

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// With no retries, so that a failure is one call.
fn cluster(brokers: usize, avoidance: FaultAvoidance) -> Cluster {
    Cluster::with(&vec![1; brokers], patient().retries(0).fault_avoidance(avoidance))
}

/// Checks that `a`, of two brokers, sits out for exactly this long from now.
#[track_caller]
fn assert_avoided(cluster: &Cluster, time: Duration) {
    if !time.is_zero() {
        assert_eq!((cluster.benched_for("a"), cluster.benched_for("b")), (Some(time), None));
        assert_eq!(cluster.spread(4), "bbbb");
        cluster.clock.advance(time - NANOSECOND);
        assert_eq!(cluster.benched_for("a"), Some(NANOSECOND));
        assert_eq!(cluster.spread(4), "bbbb");
        cluster.clock.advance(NANOSECOND);
    }
    assert_eq!(cluster.benched_for("a"), None);
    assert_eq!(cluster.spread(4), "aabb");
}

/// Tries each row of milliseconds and seconds, at its latency and just below.
fn assert_rows(cluster: &Cluster, rows: &[(u64, u32)]) {
    let mut below = Duration::ZERO;
    for (least, avoided_for) in
        rows.iter().map(|&(least, avoided_for)| (millis(least), avoided_for * SECOND))
    {
        for (latency, avoided_for) in [(least - NANOSECOND, below), (least, avoided_for)] {
            cluster.play("a", Act::Take(latency)).unwrap();
            assert_eq!(cluster.stats("a").latency, Some(latency));
            assert_avoided(cluster, avoided_for);
        }
        below = avoided_for;
    }
    assert_eq!(cluster.stats("a").failures, 0);
}

#[test]
fn each_row_of_the_default_table_begins_at_its_latency() {
    let rows = [(550, 2), (1800, 5), (3000, 6), (5000, 10), (15_000, 30)];
    assert_rows(&Cluster::new(&[1, 1]), &rows);
}

#[test]
fn a_failed_broker_is_avoided_for_ten_seconds_and_shows_in_the_stats() {
    let cluster = Cluster::with(&[1, 1], patient().retries(0));
    cluster.play("a", Act::Refuse(unreachable_peer())).unwrap_err();
    let stats = cluster.stats("a");
    assert_eq!((stats.failures, stats.latency), (1, None));
    assert!(matches!(stats.last_error, Some(Error::Unavailable { .. })));
    assert_avoided(&cluster, 10 * SECOND);
}

#[test]
fn a_table_of_ones_own_can_be_in_any_order() {
    let rows = [(millis(100), 7 * SECOND), (millis(10), SECOND), (millis(900), 3 * SECOND)];
    let cluster = cluster(2, FaultAvoidance::new(rows, 42 * SECOND));
    assert_rows(&cluster, &[(10, 1), (100, 7), (900, 3)]);
    cluster.play("a", Act::Refuse(unreachable_peer())).unwrap_err();
    assert_avoided(&cluster, 42 * SECOND);
}

#[test]
fn switched_off_it_avoids_nobody() {
    let cluster = cluster(2, FaultAvoidance::off());
    cluster.play("a", Act::Take(60 * SECOND)).unwrap();
    assert_avoided(&cluster, Duration::ZERO);
    cluster.play("a", Act::Refuse(unreachable_peer())).unwrap_err();
    assert_avoided(&cluster, Duration::ZERO);
}

#[test]
fn a_quicker_answer_does_not_cut_avoidance_short() {
    let cluster = Cluster::new(&[1, 1]);
    for latency in [15 * SECOND, SECOND, Duration::ZERO] {
        cluster.play("a", Act::Take(latency)).unwrap();
    }
    assert_avoided(&cluster, 29 * SECOND);
}

#[test]
fn a_message_that_is_itself_at_fault_is_not_retried_and_has_nobody_avoided() {
    let cluster = Cluster::new(&[1, 1]);
    cluster["a"].store.ensure_topic(TOPIC, unsynced().max_body_bytes(10)).unwrap();
    cluster.turn_to_a();
    let calls = cluster.calls_during(|| {
        let sent = cluster.send(TOPIC, Message::new("over ten bytes"));
        assert!(matches!(sent, Err(Error::TooLarge { .. })), "{sent:?}");
    });
    assert_eq!((calls, cluster.stats("a").failures), (vec![1, 0], 0));
    assert_avoided(&cluster, Duration::ZERO);
}

#[test]
fn the_other_queues_share_the_turns_of_an_avoided_broker_evenly() {
    let cluster = Cluster::new(&[2, 4, 3]);
    cluster.play("b", Act::Take(SECOND)).unwrap();
    cluster.spread(50);
    assert_eq!(
        ["a", "b", "c"].map(|name| cluster.stored(name)),
        [vec![10, 10], vec![1, 0, 0, 0], vec![10, 10, 10]]
    );
}

#[test]
fn an_avoided_broker_keeps_its_keys() {
    let cluster = Cluster::new(&[2, 2]);
    let before = cluster.places_of_keys();
    assert!(before.contains(&Some("a0".into())));
    cluster.play("a", Act::Take(SECOND)).unwrap();
    assert_eq!(cluster.places_of_keys(), before);
    assert_eq!(cluster.spread(4), "bbbb");
}

#[test]
fn avoidance_holds_for_every_topic() {
    let cluster = Cluster::new(&[1, 1]);
    cluster["b"].store.ensure_topic("other", unsynced()).unwrap();
    cluster.play("a", Act::Take(SECOND)).unwrap();
    let calls = cluster.calls_during(|| {
        (0..4).for_each(|_| assert_eq!(cluster.send("other", keyless()).unwrap().broker, "b"));
    });
    assert_eq!(calls, [0, 4]);
}

#[test]
fn with_all_avoided_the_quicker_half_take_turns() {
    let cases: [(&[u32], &str); 4] = [
        (&[1], "aaaaaa"),
        (&[2, 1], "bbbbbb"),
        (&[4, 1, 3, 2], "bbbddd"),
        (&[5, 4, 1, 2, 3], "ccddee"),
    ];
    for (latencies, expected) in cases {
        let cluster = cluster(latencies.len(), FaultAvoidance::new([(SECOND, HOUR)], HOUR));
        for (name, &latency) in ["a", "b", "c", "d", "e"].into_iter().zip(latencies) {
            cluster.play(name, Act::Take(latency * SECOND)).unwrap();
        }
        assert_eq!(cluster.spread(6), expected);
        assert!(cluster.producer.stats().brokers.iter().all(|stats| stats.benched_for.is_some()));
    }
}

#[test]
fn with_all_avoided_a_failure_ranks_last_and_equals_rank_by_the_end_of_their_avoidance() {
    let cluster = cluster(4, FaultAvoidance::default());
    cluster.play("d", Act::Take(15 * SECOND)).unwrap();
    for name in ["b", "c", "a"] {
        cluster.play(name, Act::Refuse(unreachable_peer())).unwrap_err();
        cluster.clock.advance(SECOND);
    }
    assert_eq!(cluster.spread(6), "bbbddd");
}

#[test]
fn a_producer_with_one_store_avoids_nothing() {
    let fixture = Fixture::default();
    let producer = Producer::new(&fixture.store);
    assert_eq!(producer.send(TOPIC, keyless()).unwrap().broker, "local");
    assert_eq!(producer.stats().brokers.len(), 0);
}

#[test]
fn a_send_that_has_spent_its_time_in_line_has_nobody_avoided_by_running_out() {
    let cluster = Cluster::with(&[1, 1], patient().buffer_bytes(1));
    let send =
        |name| cluster.producer.send_async(Target::queue_on(TOPIC, name, QueueId(0)), keyless());
    ["a", "b"].into_iter().for_each(|name| cluster[name].set_frozen(true));
    let hog = send("a");
    cluster["a"].await_calls(1);
    cluster.clock.advance(SECOND);
    let late = send("b");
    cluster.clock.advance(3 * HOUR - SECOND);
    cluster["b"].await_calls(1);
    cluster.clock.advance(SECOND);
    assert!(outcome(&cluster.producer, hog).is_err() && late.wait().is_err());
    assert_eq!((cluster.stats("a").failures, cluster.stats("b").failures), (1, 0));
}

#[test]
fn a_broker_is_not_benched_for_a_wait_behind_a_send_that_has_no_route() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.turn_to_a();
    let _frozen = cluster.directory.freeze();
    cluster["b"].then(Act::Refuse(Error::TopicNotFound { topic: TOPIC.into() }));
    let _unrouted = cluster.producer.send_async(TOPIC, keyed("abc"));
    until(|| cluster.directory.lookups() == 2);
    let [_held, sending] =
        [keyed("21"), keyless()].map(|sent| cluster.producer.send_async(TOPIC, sent));
    cluster.clock.advance(HOUR);
    assert_eq!((&*sending.wait().unwrap().broker, cluster.benched_for("a")), ("b", None));
}
