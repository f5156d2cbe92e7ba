//! What a route can say of its brokers: that one takes no keys, is down, has left, or is missing.

use ferrylog::broker::Route;
use ferrylog::{BrokerQueue, Message, QueueId, Target};
use ferrylog_tests::TOPIC;
use ferrylog_tests::staged::unreachable_peer;

use crate::cluster::Cluster;
use crate::{assert_queue_not_found, assert_unavailable, keyed, keyless, place};

fn last_queue() -> Target<'static> {
    Target::selected(TOPIC, |queues: &[BrokerQueue], _: &Message, ()| queues.len() - 1, ())
}

#[test]
fn a_broker_that_joins_without_keys_takes_turns_and_moves_no_key() {
    let cluster = Cluster::new(&[2, 2, 3, 1]);
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| cluster.holder(name));
    cluster.route([b.clone(), c.clone()]);
    let keys = cluster.places_of_keys();
    cluster.route([a.without_keys(), b, c, d.without_keys()]);
    cluster.refresh();

    assert_eq!((&*cluster.spread(8), cluster.places_of_keys()), ("aabbcccd", keys));
    assert_eq!(place(cluster.send(last_queue(), keyless()).unwrap()), "c2");
    let named = cluster.send(Target::queue_on(TOPIC, "a", QueueId(1)), keyless());
    assert_eq!(place(named.unwrap()), "a1");
}

#[test]
fn a_key_is_refused_if_no_broker_takes_keys() {
    let cluster = Cluster::new(&[1]);
    cluster.route([cluster.holder("a").without_keys()]);
    assert_queue_not_found(cluster.send(TOPIC, keyed("k")), "no broker takes its keys");
    assert_queue_not_found(cluster.send(last_queue(), keyless()), "no broker takes its keys");
    assert_eq!((&*cluster.spread(1), cluster.stored("a")), ("a", vec![1]));
}

#[test]
fn a_broker_that_is_down_keeps_its_keys_and_has_no_turns_until_it_is_up() {
    let cluster = Cluster::new(&[1, 1, 1]);
    let ([a, b, c], keys) =
        (["a", "b", "c"].map(|name| cluster.holder(name)), cluster.places_of_keys());
    cluster.route([a.clone(), b.clone().down(), c.clone()]);
    cluster.refresh();
    assert_eq!((&*cluster.spread(6), cluster.places_of_keys()), ("aaaccc", keys));

    cluster.route([a, b, c]);
    cluster.refresh();
    assert_eq!(cluster.spread(6), "aabbcc");
}

#[test]
fn a_retry_does_not_go_to_a_broker_that_is_down() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.route([cluster.holder("a"), cluster.holder("b").down()]);
    cluster["a"].set_outage(unreachable_peer());
    assert_unavailable(cluster.send(TOPIC, keyless()), "refused");
    assert_eq!(cluster.calls(), [3, 0]);
}

#[test]
fn with_all_down_each_is_worth_a_try() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.route([cluster.holder("a").down(), cluster.holder("b").down()]);
    assert_eq!(cluster.spread(4), "aabb");
}

#[test]
fn a_broker_that_has_left_the_route_gets_no_more_sends() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.route([cluster.holder("a"), cluster.holder("b").without_keys()]);
    assert_eq!(cluster.spread(4), "aabb");
    cluster.route([cluster.holder("a")]);
    cluster.refresh();
    assert_eq!(cluster.spread(4), "aaaa");
    let named = cluster.send(Target::queue_on(TOPIC, "b", QueueId(0)), keyless());
    assert_queue_not_found(named, "not on a broker \"b\"");
}

#[test]
fn an_incomplete_route_serves_only_sends_that_can_go_anywhere() {
    // With one queue too, where there would seem to be nothing to pick.
    for queues in [1, 2] {
        let cluster = Cluster::new(&[queues, queues]);
        let partial = Route::new([cluster.holder("a")]).incomplete(unreachable_peer());
        cluster.directory.set(Ok(partial));
        assert_eq!(cluster.spread(2), "aa");
        assert_unavailable(cluster.send(TOPIC, keyed("abc")), "refused");
        assert_unavailable(cluster.send(last_queue(), keyless()), "refused");
        assert_unavailable(cluster.send(Target::queue(TOPIC, QueueId(0)), keyless()), "refused");
        assert_eq!(cluster.calls(), [2, 0]);

        cluster.route([cluster.holder("a"), cluster.holder("b")]);
        assert_eq!(cluster.send(TOPIC, keyed("abc")).unwrap().broker, "b");
    }
}

#[test]
fn an_incomplete_route_does_not_replace_a_complete_one() {
    let cluster = Cluster::new(&[1, 1]);
    let keys = cluster.places_of_keys();
    cluster.directory.set(Ok(Route::new([cluster.holder("a")]).incomplete(unreachable_peer())));
    cluster.refresh();
    assert_eq!((&*cluster.spread(4), cluster.places_of_keys()), ("aabb", keys));
}
