//! Brokers and consumers that are killed or frozen, each in a process of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Brokers, Error, Message, Producer, ProducerOptions, QueueId};
use ferrylog_net::api::Receive;
use ferrylog_net::{Access, Client};
use ferrylog_tests::loopback::Port;
use ferrylog_tests::{Inbox, PATIENCE, until};

use crate::Shell;
use crate::broker::Broker;

const KILLS: usize = 5;
const KEYS: usize = 8;

fn serve_at(shell: &Shell, store: &str, port: &Port) -> Broker {
    Broker::start(&mut shell.command(&format!("serve {store} --listen {}", port.address)))
}

/// Each line is a key, a space and more.
fn by_key<'a>(lines: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut keys: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in lines {
        keys.entry(line.split(' ').next().unwrap()).or_default().push(line);
    }
    keys
}

/// Returns the bodies that were confirmed, and those whose outcome is unknown.
fn send_until(stop: &AtomicBool, producer: &Producer, key: usize) -> [Vec<String>; 2] {
    let (mut confirmed, mut unknown) = (Vec::new(), Vec::new());
    for body in (0..).map(|number| format!("k{key} {number}")).take_while(|_| !stop.load(SeqCst)) {
        match producer.send("t", Message::new(&body).key(format!("k{key}"))) {
            Ok(_) => confirmed.push(body),
            Err(error) => {
                assert!(matches!(error, Error::OutcomeUnknown { .. }), "{error}");
                unknown.push(body);
            }
        }
    }
    [confirmed, unknown]
}

/// Returns each delivery. None may follow an acknowledgement that was confirmed.
fn receive_until(stop: &AtomicBool, client: &Client, progress: &Inbox<()>) -> Vec<String> {
    let (mut delivered, mut done, mut request) = (Vec::new(), BTreeSet::new(), Receive::default());
    (request.limit, request.wait_ms) = (Some(KEYS), 100);
    request.settings.timeout_ms = Some(PATIENCE.as_millis() as u64);
    loop {
        request.drain = stop.load(SeqCst);
        let received = match client.receive("t", "g", &request) {
            Ok(received) if received.drained.is_some() => return delivered,
            Ok(received) => received.messages,
            Err(error) => {
                assert!(error.is_outage(), "{error}");
                continue;
            }
        };
        for message in received {
            let body = String::from_utf8(message.record.body().to_vec()).unwrap();
            assert!(!done.contains(&body), "{body} came again");
            if client.ack("t", "g", &[message.lease]).is_ok_and(|ack| ack.expired.is_empty()) {
                done.insert(body.clone());
                progress.put(());
            }
            delivered.push(body);
        }
    }
}

#[test]
fn a_broker_that_is_killed_during_sends_and_deliveries_loses_nothing_confirmed() {
    let (shell, port) = (Shell::new(), Port::reserve());
    shell.run("topic create s t --queues 3 --segment-size 64KiB").succeeds();
    let mut broker = serve_at(&shell, "s", &port);
    let client = broker.client();
    let brokers = Brokers::new().with("only", client.clone()).unwrap();
    let options = ProducerOptions::new().timeout(PATIENCE).retries(1000);
    let producer = &Producer::with_name_server(brokers, options);
    let (stop_sending, stop_receiving) = (&AtomicBool::new(false), AtomicBool::new(false));
    let progress = Inbox::default();

    let (sent, delivered, broker) = thread::scope(|scope| {
        let send = |key| scope.spawn(move || send_until(stop_sending, producer, key));
        let senders = Vec::from_iter((0..KEYS).map(send));
        let consumer = scope.spawn(|| receive_until(&stop_receiving, &client, &progress));
        for kill in 0..=KILLS {
            progress.drain();
            (0..fastrand::u32(20..100)).for_each(|_| progress.take());
            if kill < KILLS {
                drop(broker);
                broker = serve_at(&shell, "s", &port);
            }
        }
        stop_sending.store(true, SeqCst);
        let sent = Vec::from_iter(senders.into_iter().map(|sender| sender.join().unwrap()));
        stop_receiving.store(true, SeqCst);
        (sent, consumer.join().unwrap(), broker)
    });
    broker.stop();

    let read = shell.run("read s t");
    let stored = by_key(read.succeeds().lines());
    for ([confirmed, unknown], stored) in sent.iter().zip(stored.values()) {
        let is_unknown = |body: &&str| unknown.iter().any(|other| other == body);
        let (maybe, certain): (Vec<&str>, Vec<&str>) = stored.iter().copied().partition(is_unknown);
        assert_eq!(certain, *confirmed);
        assert_eq!(maybe.len(), BTreeSet::from_iter(&maybe).len(), "one was stored twice");
    }
    let mut delivered = by_key(delivered.iter().map(String::as_str));
    delivered.values_mut().for_each(Vec::dedup);
    assert_eq!((stored.len(), delivered), (KEYS, stored));
    shell.run("verify s").succeeds();
}

#[test]
fn sends_without_a_key_avoid_a_frozen_and_then_killed_broker_and_return_to_it() {
    let (shell, clock) = (Shell::new(), ManualClock::new());
    let ports = BTreeMap::from(["a", "b", "c"].map(|name| (name, Port::reserve())));
    let [_a, b, _c] = ["a", "b", "c"].map(|name| serve_at(&shell, name, &ports[name]));
    let list = ports.iter().fold(Brokers::new(), |list, (name, port)| {
        list.with(name, Client::new(&port.url()).unwrap()).unwrap()
    });
    // Fault avoidance goes by the test's clock. An attempt still gets a third of this in real time.
    let options = ProducerOptions::new().timeout(Duration::from_secs(15)).clock(clock.clone());
    let producer = Producer::with_name_server(list, options);
    let mut sent = BTreeSet::new();
    let mut takers = |sends: usize| {
        let receipts = (0..sends).map(|_| {
            let body = sent.len().to_string();
            sent.insert(body.clone());
            producer.send("t", Message::new(body)).unwrap()
        });
        let names = BTreeSet::from_iter(receipts.map(|receipt| receipt.broker.to_string()));
        String::from_iter(names)
    };
    let of_b = || producer.stats().brokers.remove(1);
    let avoidance = || (of_b().failures, of_b().benched_for.is_some());
    until(|| takers(3) == "abc");

    b.process.freeze();
    assert_eq!((takers(100), avoidance()), ("ac".into(), (1, true)));

    drop(b);
    assert_eq!((takers(100), avoidance()), ("ac".into(), (1, true)));
    clock.advance(of_b().benched_for.unwrap());
    assert_eq!((takers(100), avoidance()), ("ac".into(), (2, true)));

    let _b = serve_at(&shell, "b", &ports["b"]);
    assert_eq!(takers(100), "ac");
    clock.advance(of_b().benched_for.unwrap());
    assert_eq!((takers(100), avoidance()), ("abc".into(), (2, false)));

    let read = |port: &Port| shell.run(&format!("read {} t", port.url())).succeeds().to_owned();
    let stored: String = ports.values().map(read).collect();
    let mut stored = Vec::from_iter(stored.lines());
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(&sent));
}

#[test]
fn the_messages_of_a_consumer_that_dies_go_to_another_in_key_order() {
    let log: String = (0..60).map(|number| format!("k{} {number}\n", number % 6)).collect();
    let shell = Shell::with(r"--queues 2 --key-regex ^\S+", &log);
    let broker = shell.serve("");
    let consume = format!("consume {} t --group g --workers 3 --timeout 2m", broker.url);

    // It finishes some, and then hangs on to one message of each of three keys.
    let mut doomed = shell.start(&format!(
        "{consume} --exec read k n; echo $k $n; [ $n -lt 6 ] || {{ echo holds; exec sleep 600; }}"
    ));
    let mut handled: Vec<String> = Vec::new();
    while handled.iter().filter(|line| *line == "holds").count() < 3 {
        handled.push(doomed.line().unwrap());
    }
    let mut heir = shell.start(&format!("{consume} --drain --exec echo \"$(cat)\""));
    handled.retain(|line| line != "holds");
    handled.push(heir.line().unwrap());
    drop(doomed);
    handled.extend(std::iter::from_fn(|| heir.line()));

    assert_eq!(heir.status(), Some(0));
    let mut keys = by_key(handled.iter().map(String::as_str));
    keys.values_mut().for_each(Vec::dedup);
    assert_eq!((keys, handled.len()), (by_key(log.lines()), 60 + 3));
    assert_eq!(shell.counts(), [0; 4]);
}

#[test]
fn send_and_consume_wait_for_a_broker_that_restarts() {
    let (shell, port) = (Shell::new(), Port::reserve());
    let broker = serve_at(&shell, "s", &port);
    let mut consumer = shell.start(&format!("consume {} t --group g --create", port.url()));
    let mut sender = shell.start(&format!("send {} t --receipts", port.url()));
    sender.type_in("before\n");
    assert_eq!((sender.line().is_some(), consumer.line().as_deref()), (true, Some("before")));

    broker.stop();
    sender.type_in("meanwhile\n");
    let broker = serve_at(&shell, "s", &port);
    assert_eq!((sender.line().is_some(), consumer.line().as_deref()), (true, Some("meanwhile")));
    let page = broker.client().read("t", QueueId(0), &Default::default()).unwrap();
    assert_eq!(page.messages.len(), 2);
}

#[test]
fn a_send_has_its_last_sync_made_by_the_broker_that_comes_next() {
    let (shell, port) = (Shell::new(), Port::reserve());
    let broker = serve_at(&shell, "s", &port);
    let [mut plain, mut synced] = ["", "--sync"].map(|flag| {
        let mut sender = shell.start(&format!("send {} t --receipts {flag}", port.url()));
        sender.type_in("m\n");
        sender.line().unwrap();
        sender
    });
    broker.stop();
    drop((plain.child.stdin.take(), synced.child.stdin.take()));
    assert_eq!(synced.status(), Some(0));
    let _broker = serve_at(&shell, "s", &port);
    assert_eq!(plain.status(), Some(0));
}
