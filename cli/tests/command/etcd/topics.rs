//! Topics that are on every broker.

use std::collections::BTreeSet;
use std::thread;

use ferrylog::{Error, Message, Producer, ProducerOptions};
use ferrylog_net::api::{Receive, TopicSettings};
use ferrylog_net::{Access, Code, Etcd};
use serde_json::json;

use super::{Cluster, keyed, keyless, places, soon};
use crate::broker::Broker;
use crate::kilobyte_lines;

#[test]
#[ignore = "needs etcd"]
fn send_creates_a_topic_on_each_broker_and_keeps_each_keys_order() {
    let cluster = Cluster::new();
    cluster.run("send ETCD t", "x\n").fails(1, "no broker is alive");
    let brokers = ["a", "b", "c"].map(|name| (name, cluster.serve(name, "")));
    let lines: String = (0..3000).map(|number| format!("k{} {number}\n", number % 50)).collect();
    let receipts =
        cluster.run(r"send ETCD t --queues 2 --key-regex ^\S+ --receipts", &lines).json();
    assert!(receipts.iter().map(|one| one["line"].as_u64().unwrap()).eq(1..=3000));

    for (name, broker) in &brokers {
        for queue in 0..2 {
            let is_here = |one: &serde_json::Value| one["broker"] == *name && one["queue"] == queue;
            let here = lines.lines().zip(&receipts).filter(|(_, receipt)| is_here(receipt));
            let read = cluster.shell.run(&format!("read {} t --queue {queue}", broker.url));
            assert!(!read.out.is_empty() && read.succeeds().lines().eq(here.map(|(line, _)| line)));
        }
    }
    let place = |one: &serde_json::Value| (one["broker"].clone(), one["queue"].clone());
    assert!(receipts.iter().zip(&receipts[50..]).all(|(one, next)| place(one) == place(next)));
}

#[test]
#[ignore = "needs etcd"]
fn send_says_which_lines_are_stored_when_a_broker_refuses() {
    let cluster = Cluster::new();
    let [a, b] = ["a", "b"].map(|name| cluster.serve(name, ""));
    cluster.run("topic create ETCD t --segment-size 64KiB", "").succeeds();
    cluster.shell.run(&format!("topic set {} t --max-size 256KiB", a.url)).succeeds();
    let outcome =
        cluster.run(r"send ETCD t --receipts --key-regex \d{4}$", &kilobyte_lines(0..900));
    let printed = str::from_utf8(&outcome.out).unwrap().lines();
    let line =
        |receipt: &str| receipt.parse::<serde_json::Value>().unwrap()["line"].as_u64().unwrap();
    let stored = BTreeSet::from_iter(printed.map(line));
    let first = (1..).find(|line| !stored.contains(line)).unwrap();
    let later = stored.range(first..).count();
    let expected =
        format!("line {first} was not sent (the lines before it are stored, and {later} lines");
    outcome.fails(1, &expected).fails(1, "is full");
    let held = [a, b].map(|broker| broker.client().topic_stats("t").unwrap().messages);
    assert_eq!(held.iter().sum::<u64>(), stored.len() as u64);
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_that_brokers_have_already_keeps_its_keys_and_its_settings() {
    let cluster = Cluster::new();
    cluster.shell.run("topic create c t --queues 2 --sync").succeeds();
    let [a, b, _c] = ["a", "b", "c"].map(|name| cluster.serve(name, ""));
    // etcd has not heard of this one yet.
    cluster.shell.run(&format!("topic create {} t --queues 1 --sync", b.url)).succeeds();
    let producer = cluster.producer();
    assert_eq!(places(&keyed(&producer)), "b0 c0 c1");
    soon(|| keyless(&producer) == "abc");
    assert_eq!(a.client().topic("t").unwrap(), b.client().topic("t").unwrap());

    a.client().topic_or_create("own", &TopicSettings::default()).unwrap();
    let topics = || cluster.run("brokers ETCD --json", "").json()[0]["brokers"][0]["topics"].take();
    soon(|| topics() == json!(["own", "t"]));
    a.client().delete_topic("own").unwrap();
    soon(|| topics() == json!(["t"]));
    assert_eq!(b.client().topics().unwrap().len(), 1);
}

#[test]
#[ignore = "needs etcd"]
fn those_who_create_a_topic_at_once_agree_on_its_keys() {
    let cluster = Cluster::new();
    let _brokers = ["a", "b"].map(|name| cluster.serve(name, ""));
    let create = |queues: u32| {
        let options = ProducerOptions::new().timeout(ferrylog_tests::PATIENCE);
        let options = options.create_topics(ferrylog::TopicOptions::new().queues(queues));
        keyed(&Producer::with_name_server(Etcd::new(&cluster.url).unwrap(), options))
    };
    let found = thread::scope(|scope| {
        [1, 2, 3, 4]
            .map(|queues| scope.spawn(move || create(queues)))
            .map(|one| one.join().unwrap())
    });
    assert!(found.iter().all(|keys| *keys == found[0]));
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_is_changed_and_deleted_everywhere_or_stays() {
    let cluster = Cluster::new();
    let [a, b] = ["a", "b"].map(|name| cluster.serve(name, ""));
    let producer = cluster.producer();
    let keys = keyed(&producer);
    cluster.run("topic set ETCD t --queues 2", "").fails(1, "fixed");
    cluster.run("topic create ETCD t --no-sync", "").fails(1, "exists with");
    cluster.run("topic set ETCD t --no-sync", "").succeeds();
    let c = cluster.serve("c", "");
    let listed = cluster.run("topic list ETCD --json", "").json();
    assert_eq!(listed[0]["topics"][0]["sync"], false);
    for broker in [&a, &b, &c] {
        assert_eq!(cluster.shell.run(&format!("topic list {} --json", broker.url)).json(), listed);
    }

    let mut request = Receive::default();
    request.lease_ms = Some(3_600_000);
    let lease = b.client().receive("t", "g", &request).unwrap().messages[0].lease;
    cluster.run("topic delete ETCD t --yes", "").fails(1, r#"on broker "b": group "g" is in use"#);
    let stored = [&a, &b].map(|broker| broker.client().topic_stats("t").unwrap().messages);
    assert_eq!((stored.iter().sum::<u64>(), keyed(&producer)), (keys.len() as u64, keys));

    b.client().ack("t", "g", &[lease]).unwrap();
    c.stop();
    cluster.run("topic delete ETCD t --yes", "").fails(1, r#"broker "c" has topic "t""#);
    let c = cluster.serve("c", "");
    cluster.run("topic delete ETCD t --yes", "").succeeds();
    let has_it = |broker: &Broker| broker.client().topic("t").is_ok();
    // The producer hears of this, and has no reason to make the topic again.
    let d = cluster.serve("d", "");
    assert!(![&a, &b, &c, &d].into_iter().any(has_it));
    cluster.run("topic list ETCD t", "").fails(1, "no topic");
    soon(|| producer.send("t", Message::new("anew")).is_ok());
    assert_eq!(places(&keyed(&producer)), "a0 b0 c0 d0");
}

#[test]
#[ignore = "needs etcd"]
fn a_deletion_that_was_cut_short_says_so_and_can_be_finished() {
    let cluster = Cluster::new();
    let broker = cluster.serve("a", "");
    cluster.run("send ETCD t", "old\n").succeeds();
    cluster
        .control(r#"put /ferrylog/topics/t {"keys":[{"broker":"a","queues":1}],"deleting":true}"#);
    for line in ["send ETCD t", "topic create ETCD t", "topic set ETCD t --sync"] {
        cluster.run(line, "x\n").fails(1, "delete it again");
    }
    cluster.run("topic delete ETCD t --yes", "").succeeds();
    cluster.run("send ETCD t", "new\n").succeeds();
    assert_eq!(cluster.shell.run(&format!("read {} t", broker.url)).succeeds(), "new\n");
}

#[test]
#[ignore = "needs etcd"]
fn a_layout_that_cannot_be_read_stops_its_own_topic_alone() {
    let cluster = Cluster::new();
    let broker = cluster.serve("a", "");
    for key in ["topics/bad", "alive/x", "brokers/x", "queues/t/x", "queues/t", "what/else"] {
        cluster.control(&format!("put /ferrylog/{key} ?"));
    }
    cluster.control(r#"put /ferrylog/queues/t/y {"queues":0}"#);
    broker.says(r#"cannot make topic "bad""#);
    let error = cluster.producer().send("bad", Message::new("x")).unwrap_err();
    assert!(error.to_string().contains("/ferrylog/topics/bad"), "{error}");
    assert_eq!(keyless(&cluster.producer()), "a");
}

#[test]
#[ignore = "needs etcd"]
fn prefixes_are_apart_and_one_may_have_many_keys() {
    let mut cluster = Cluster::new();
    let _a = cluster.serve("a", "");
    cluster.url += "/ferrylog2";
    let store = ferrylog::Store::open(cluster.shell.0.path().join("b")).unwrap();
    for number in 0..1100 {
        store.ensure_topic(&format!("t{number}"), ferrylog::TopicOptions::new()).unwrap();
    }
    store.close().unwrap();
    let _b = cluster.serve("b", "");
    let etcd = Etcd::new(&cluster.url).unwrap();
    let brokers = etcd.brokers().unwrap();
    assert_eq!((brokers.len(), brokers[0].topics.len()), (1, 1100));

    assert_eq!(etcd.topic("t").unwrap_err().code(), Code::TopicNotFound);
    let options = ProducerOptions::new().timeout(ferrylog_tests::PATIENCE).create_topics(None);
    let producer = Producer::with_name_server(etcd, options);
    assert!(matches!(producer.send("t", Message::new("x")), Err(Error::TopicNotFound { .. })));
    assert_eq!(producer.send("t1099", Message::new("x")).unwrap().broker, "b");
}

#[test]
#[ignore = "needs etcd"]
fn a_layout_leaves_no_setting_to_the_defaults_of_a_broker() {
    let cluster = Cluster::new();
    let _a = cluster.serve("a", "");
    let stored = || {
        let layout = cluster.control("get /ferrylog/topics/t --print-value-only");
        layout.parse::<serde_json::Value>().unwrap()["settings"].take()
    };
    let changes = ["create ETCD t", "set ETCD t --no-sync --compress", "set ETCD t --no-compress"];
    for change in changes {
        cluster.run(&format!("topic {change}"), "").succeeds();
        let mut listed = cluster.run("topic list ETCD --json", "").json()[0]["topics"][0].take();
        // Release 0.1 refuses a layout that names compression, so that is left out while it is off.
        let is_stored = |name: &str| name != "compress" || change.ends_with("--compress");
        listed.as_object_mut().unwrap().retain(|name, _| name != "name" && is_stored(name));
        assert_eq!(stored(), listed);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_layout_from_the_first_release_that_does_not_mention_sync_has_none() {
    let cluster = Cluster::new();
    cluster.control(r#"put /ferrylog/topics/t {"keys":[{"broker":"a","queues":1}],"settings":{}}"#);
    let broker = cluster.serve("a", "");
    for store in ["ETCD", &broker.url] {
        let listed = cluster.run(&format!("topic list {store} --json"), "").json();
        assert_eq!(listed[0]["topics"][0]["sync"], false);
    }
}
