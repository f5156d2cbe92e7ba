//! What etcd itself may go through.

use std::fs;
use std::process::Stdio;

use ferrylog_net::Access;
use rustix::process::Signal;

use super::{Cluster, keyed, keyless, places, soon};
use crate::broker::Broker;

fn attempts(broker: &Broker, group: &str) -> Option<u32> {
    broker.client().live("t", group).ok()?.shared_settings.max_attempts
}

#[test]
#[ignore = "needs etcd"]
fn changes_that_are_compacted_before_a_broker_hears_of_them_still_reach_it() {
    let mut cluster = Cluster::new();
    let broker = cluster.serve("a", "--etcd-lease 1h");
    cluster.run("topic create ETCD t", "").succeeds();
    cluster.control(r#"put /ferrylog/settings/t/old {"max_attempts":3}"#);
    soon(|| attempts(&broker, "old") == Some(3));

    broker.process.freeze();
    cluster.members[0].kill();
    cluster.start_etcd();
    cluster.control("del /ferrylog/settings/t/old");
    cluster.control(r#"put /ferrylog/settings/t/new {"max_attempts":4}"#);
    let status: serde_json::Value = cluster.control("put /other 1 -w json").parse().unwrap();
    cluster.control(&format!("compaction --physical {}", status["header"]["revision"]));
    broker.process.signal(Signal::CONT);
    soon(|| (attempts(&broker, "old"), attempts(&broker, "new")) == (None, Some(4)));
}

#[test]
#[ignore = "needs etcd"]
fn what_etcd_has_lost_is_put_back_and_never_acted_on() {
    let mut cluster = Cluster::new();
    let (_b, c) = (cluster.serve("b", ""), cluster.serve("c", ""));
    let keys = keyed(&cluster.producer());
    c.stop();
    cluster.control(r#"put /ferrylog/settings/t/g {"max_attempts":3}"#);
    let a = cluster.serve("a", "");

    cluster.members[0].kill();
    fs::remove_dir_all(cluster.members[0].path("data")).unwrap();
    cluster.start_etcd();
    a.says("has lost data");
    soon(|| cluster.alive() == "ab" && cluster.run("brokers ETCD", "").rows().len() == 4);
    cluster.run("topic delete ETCD t --yes", "").fails(1, r#"broker "c" has topic "t""#);
    let _c = cluster.serve("c", "");
    assert_eq!((keyed(&cluster.producer()), attempts(&a, "g")), (keys, Some(3)));
    assert!(!a.stop().contains("are gone"));
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_that_was_forgotten_on_purpose_brings_nothing_back() {
    let cluster = Cluster::new();
    cluster.control(r#"put /ferrylog/settings/t/g {"paused":true}"#);
    let broker = cluster.serve("a", "");
    broker.process.freeze();
    cluster.control("del --prefix /ferrylog/");
    broker.process.signal(Signal::CONT);
    broker.says("are gone");
    soon(|| cluster.alive() == "a");
    assert_eq!(cluster.control("get /ferrylog/settings/t/g"), "");
}

#[test]
#[ignore = "needs etcd"]
fn a_member_of_etcd_that_freezes_is_left_for_the_next() {
    let mut cluster = Cluster::planned(3, "http");
    cluster.start_etcd();
    let (a, producer) = (cluster.serve("a", ""), cluster.producer());
    assert_eq!(places(&keyed(&producer)), "a0");

    cluster.members[0].freeze();
    let _b = cluster.serve("b", "");
    cluster.url = format!("etcd://{}", cluster.members[1].port.address);
    cluster.control(r#"put /ferrylog/settings/t/g {"max_attempts":3}"#);
    soon(|| keyless(&producer) == "ab" && attempts(&a, "g") == Some(3));
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_waits_a_while_for_an_etcd_that_is_starting() {
    let mut cluster = Cluster::planned(1, "http");
    let _broker = crate::Running::start(cluster.serving("a", "").stderr(Stdio::null()));
    soon(|| cluster.shell.exists("a"));
    cluster.start_etcd();
    soon(|| cluster.alive() == "a");
}
