//! Joining, dying and coming back.

use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use ferrylog::{Message, Producer, ProducerOptions};
use ferrylog_net::api::Receive;
use ferrylog_net::{Access, Etcd};
use ferrylog_tests::PATIENCE;
use ferrylog_tests::loopback::Port;
use rustix::process::Signal;

use super::{Cluster, key_on, keyed, keyless, place, places, soon};
use crate::{Outcome, Running};

/// Why a send fails that does not wait for its broker.
fn refusal(cluster: &Cluster, message: &Message<'_>) -> String {
    let options = ProducerOptions::new().timeout(PATIENCE).max_wait_for_room(Duration::ZERO);
    let producer = Producer::with_name_server(Etcd::new(&cluster.url).unwrap(), options);
    producer.send("t", message).unwrap_err().to_string()
}

#[test]
#[ignore = "needs etcd"]
fn brokers_come_and_go_and_so_does_etcd_and_no_key_moves() {
    let mut cluster = Cluster::new();
    let (b, c) = (cluster.serve("b", "--etcd-lease 2s"), cluster.serve("c", ""));
    cluster.run("topic create ETCD t --queues 2", "").succeeds();
    let producer = cluster.producer();
    let keys = keyed(&producer);
    assert_eq!(places(&keys), "b0 b1 c0 c1");
    soon(|| keyless(&producer) == "bc");

    // Its name comes first, and so would shift every key.
    let a = cluster.serve("a", "");
    soon(|| keyless(&producer) == "abc");
    assert_eq!([keyed(&producer), keyed(&cluster.producer())], [keys.clone(), keys.clone()]);

    // A frozen broker takes connections, so a send that went there would hang.
    b.process.freeze();
    soon(|| cluster.alive() == "ac");
    assert_eq!(keyless(&cluster.producer()), "ac");
    drop(b);
    assert_eq!(keyless(&producer), "ac");
    let stranded = Message::new("stranded").key(key_on('b', &keys));
    assert!(refusal(&cluster, &stranded).starts_with(r#"broker "b" at"#));

    // It comes back on another port, while a send is waiting for it.
    let waiting = producer.send_async("t", stranded);
    let b = cluster.serve("b", "");
    assert_eq!(place(waiting.wait().unwrap()), keys[key_on('b', &keys)]);
    soon(|| keyless(&producer) == "abc");

    let mut sender = cluster.shell.start(&format!("send {} t --receipts", cluster.url));
    sender.type_in("before\n");
    sender.line().unwrap();
    cluster.members[0].kill();
    for broker in [&a, &b, &c] {
        broker.says("going on with what it last said");
    }
    assert_eq!((keyed(&producer), &*keyless(&producer)), (keys.clone(), "abc"));
    sender.type_in("during\n");
    assert!(sender.line().unwrap().contains(r#""line":2"#));
    for broker in [&a, &b, &c] {
        assert_eq!(
            broker.client().receive("t", "g", &Receive::default()).unwrap().messages.len(),
            1
        );
    }

    cluster.start_etcd();
    let _d = cluster.serve("d", "");
    soon(|| keyless(&producer) == "abcd");
    assert_eq!([keyed(&producer), keyed(&cluster.producer())], [keys.clone(), keys]);
}

#[test]
#[ignore = "needs etcd"]
fn two_live_brokers_cannot_share_a_name() {
    let cluster = Cluster::new();
    let first = cluster.serve("a", "--etcd-lease 2s");
    let again = |flags: &str| {
        cluster.run(&format!("serve other --name a --listen 127.0.0.1:0 --etcd ETCD {flags}"), "")
    };
    again("").fails(1, r#"the name "a" is taken by a live broker"#).fails(1, &first.url);
    // Then only its lease shows that it is alive.
    again(&format!("--advertise {}", first.url)).fails(1, "is taken by a live broker");
    let listed = cluster.run("brokers ETCD", "").rows();
    assert_eq!(listed, ["broker url alive topics".into(), format!("a {} yes 0", first.url)]);
    assert_eq!(cluster.run("verify other", "").status, 0);
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_whose_name_is_taken_while_it_is_frozen_stops() {
    let cluster = Cluster::new();
    let mut old = cluster.serve("a", "--etcd-lease 2s");
    cluster.run("send ETCD t --queues 3", "lost\n").succeeds();
    old.process.freeze();
    let line = format!("serve new --name a --listen 127.0.0.1:0 --etcd {}", cluster.url);
    let new = crate::broker::Broker::start(&mut cluster.shell.command(&line));
    assert_eq!(new.client().topic("t").unwrap().options.get_queues(), 3);

    old.process.signal(Signal::CONT);
    old.says("is taken by a live broker");
    assert_eq!(old.process.status(), Some(1));
    assert_eq!(cluster.run("brokers ETCD --json", "").json()[0]["brokers"][0]["url"], *new.url);
    assert_eq!(cluster.alive(), "a");
}

#[test]
#[ignore = "needs etcd"]
fn a_killed_broker_starts_again_in_its_place_without_waiting_for_its_lease() {
    let (cluster, port) = (Cluster::new(), Port::reserve());
    let flags = format!("--etcd-lease 1h --listen {}", port.address);
    drop(cluster.serve("a", &flags));
    drop(cluster.serve("a", &flags));

    // Another store at that address has to wait, and takes no connection meanwhile.
    let line = format!("serve other --name a --etcd {} {flags}", cluster.url);
    let mut other = cluster.shell.start_with(&line, Stdio::piped());
    assert!(other.errors().next().unwrap().contains("to lapse"));
    assert!(TcpStream::connect(port.address).is_err());
    other.signal(Signal::TERM);
    assert_eq!(other.status(), Some(1));
}

#[test]
#[ignore = "needs etcd"]
fn a_lease_that_an_election_has_renewed_is_not_taken_for_a_sign_of_life() {
    let mut cluster = Cluster::planned(3, "http");
    cluster.start_etcd();
    drop(cluster.serve("a", "--etcd-lease 6s"));
    let mut heir = Running::start(cluster.serving("a", "").stderr(Stdio::piped()));
    let mut errors = heir.errors();
    errors.next().unwrap();
    // Each moves the end of the lease, until that is beyond what the heir first expected.
    let members = cluster.control("member list");
    for member in members.lines().cycle().take(5) {
        cluster.control(&format!("move-leader {}", member.split(',').next().unwrap()));
        std::thread::sleep(Duration::from_secs(1));
    }
    assert!(errors.any(|line| line.contains("listening on")));
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_that_has_just_been_killed_gets_no_keys_of_a_new_topic() {
    let (cluster, port) = (Cluster::new(), Port::reserve());
    let _a = cluster.serve("a", "");
    drop(cluster.serve("b", &format!("--etcd-lease 1h --listen {}", port.address)));
    let outcome = cluster.run("send ETCD t --key k", "x\n");
    assert!(outcome.fails(0, "gets no keys").errors.contains(r#"broker "b""#));
    assert_eq!(places(&keyed(&cluster.producer())), "a0");
}

#[test]
#[ignore = "needs etcd"]
fn a_draining_broker_keeps_its_name_but_is_not_alive_and_a_stopped_one_frees_it() {
    let cluster = Cluster::new();
    let mut broker = cluster.serve("a", "--etcd-lease 1h --drain-timeout 1h");
    cluster.run("send ETCD t", "held\n").succeeds();
    let mut request = Receive::default();
    request.lease_ms = Some(3_600_000);
    let lease = broker.client().receive("t", "g", &request).unwrap().messages[0].lease;

    broker.process.signal(Signal::TERM);
    soon(|| cluster.alive().is_empty());
    assert_eq!(cluster.control("get /ferrylog/alive/a --keys-only"), "/ferrylog/alive/a");
    broker.client().ack("t", "g", &[lease]).unwrap();
    assert_eq!(broker.process.status(), Some(0));
    assert_eq!(cluster.control("get /ferrylog/alive/a --keys-only"), "");
    assert_eq!(cluster.run("brokers ETCD", "").rows()[1], format!("a {} no 1", broker.url));
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_whose_lease_has_lapsed_registers_again() {
    let cluster = Cluster::new();
    let (broker, producer) = (cluster.serve("a", ""), cluster.producer());
    let _other = cluster.serve("b", "");
    assert_eq!(places(&keyed(&producer)), "a0 b0");
    for lease in cluster.control("lease list").lines().skip(1) {
        cluster.control(&format!("lease revoke {lease}"));
    }
    broker.says("had lapsed");
    soon(|| cluster.alive() == "ab" && keyless(&producer) == "ab");
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_at_the_address_of_a_dead_one_gets_none_of_its_keys() {
    let (cluster, port) = (Cluster::new(), Port::reserve());
    let flags = format!("--listen {}", port.address);
    let dead = cluster.serve("a", &flags);
    cluster.run("send ETCD t --key k", "first\n").succeeds();
    drop(dead);
    let heir = cluster.serve("b", &flags);
    assert!(refusal(&cluster, &Message::new("second").key("k")).contains("closed"));
    cluster.run("topic set ETCD t --sync", "").fails(1, "another broker has this address");
    assert_eq!(heir.client().topic_stats("t").unwrap().messages, 0);
}

#[test]
fn what_cannot_work_is_refused_before_there_is_a_store() {
    let (shell, port) = (crate::Shell::new(), Port::reserve());
    let etcd = format!("--etcd etcd://{}", port.address);
    for (flags, cause) in [
        (etcd.clone(), "--name"),
        ("--name a --etcd nats://127.0.0.1".into(), "must begin with etcd"),
        (format!("--name a {etcd} --advertise here"), "in --advertise"),
        (format!("--name a {etcd} --etcd-lease 1s"), "from 2s to 1h"),
    ] {
        shell.run(&format!("serve s --listen 127.0.0.1:0 {flags}")).fails(2, cause);
    }
    let mut anywhere = shell.command(&format!("serve s --listen 0.0.0.0:0 --name a {etcd}"));
    Outcome::of(anywhere.env("FERRYLOG_TOKEN", "an-example-token")).fails(2, "--advertise");
    assert!(!shell.exists("s"));

    let url = format!("etcd://{}", port.address);
    shell.run(&format!("stats {url}")).fails(2, "ferrylog brokers");
    shell.run(&format!("brokers {url}")).fails(1, "cannot reach etcd");
    shell.feed(&format!("send {url} t"), "line\n").fails(1, "cannot reach etcd");
}
