//! A name server that tells of changes.

use ferrylog::Error;
use ferrylog::broker::Route;
use ferrylog_tests::{Inbox, TOPIC};

use crate::cluster::Cluster;
use crate::until;

#[test]
fn news_has_a_route_fetched_with_no_send_and_only_if_it_is_in_use() {
    let cluster = Cluster::new(&[1, 1]);
    cluster.route([cluster.holder("a")]);
    cluster.directory.changes().announce_all();
    assert_eq!(cluster.spread(2), "aa");
    cluster.directory.changes().announce("other");
    assert_eq!((&*cluster.spread(2), cluster.directory.lookups()), ("aa", 1));

    cluster.route([cluster.holder("a"), cluster.holder("b").without_keys()]);
    cluster.directory.changes().announce(TOPIC);
    until(|| cluster.spread(2) == "ab");
}

#[test]
fn news_during_a_lookup_causes_another() {
    let (cluster, asked, answers) = (Cluster::new(&[1, 1]), Inbox::default(), Inbox::default());
    let [old, new] = ["a", "b"].map(|name| Route::new([cluster.holder(name)]));
    let (noted, given) = (asked.clone(), answers.clone());
    cluster.directory.set_with(move |_| {
        noted.put(());
        Ok(given.take())
    });
    let sending = cluster.producer.send_async(TOPIC, crate::keyless());
    asked.take();
    cluster.directory.changes().announce_all();
    cluster.directory.set(Ok(new));
    answers.put(old);
    sending.wait().unwrap();
    until(|| cluster.spread(1) == "b");
}

#[test]
fn news_that_a_topic_is_gone_does_not_create_it_again() {
    let (cluster, may_create) = (Cluster::new(&[1]), Inbox::default());
    cluster.spread(1);
    let noted = may_create.clone();
    cluster.directory.set_with(move |lookup| {
        noted.put(lookup.create.is_some());
        Err(Error::TopicNotFound { topic: TOPIC.into() })
    });
    cluster.directory.changes().announce(TOPIC);
    assert!(!may_create.take());
}

#[test]
fn news_keeps_no_producer_alive() {
    let cluster = Cluster::new(&[1]);
    cluster.spread(1);
    let changes = cluster.directory.changes().clone();
    assert!(!changes.is_closed());
    drop(cluster);
    until(|| changes.is_closed());
    changes.announce_all();
}
