//! Whatever is wrong with the destination costs no message an attempt.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use async_nats::jetstream::stream;
use ferrylog::testing::TempStore;
use ferrylog::{Dispatcher, Message, Next, Producer, Subscription};
use ferrylog_net::{Access, Relay};
use ferrylog_tests::loopback::Port;
use ferrylog_tests::{Inbox, PATIENCE, until};
use rustix::process::Signal;

use super::{Nats, SUBJECT};
use crate::Shell;
use crate::broker::Broker;

#[test]
#[ignore = "needs nats-server"]
fn no_server_no_stream_a_full_stream_and_a_frozen_server_are_waited_out() {
    let (mut nats, store) = (Nats::planned(1, ""), TempStore::new().unwrap());
    let (dispatcher, failures) = (Dispatcher::new(&store), Inbox::default());
    let noted = failures.clone();
    let subscription =
        (Subscription::new("t", "g").max_attempts(1).timeout(Duration::from_secs(3)))
            .on_failure(move |failed| noted.put((failed.reason.clone(), failed.next)));
    Relay::new(&nats.url(), SUBJECT).unwrap().subscribe(&dispatcher, subscription).unwrap();
    let send = |body: &str| Producer::new(&store).send("t", Message::new(body).key("k")).unwrap();
    let pauses_for = |cause: &str| loop {
        let (reason, next) = failures.take();
        assert!(matches!(next, Next::Pause(_)), "{reason}");
        if reason.contains(cause) {
            break;
        }
    };

    send("1");
    send("2");
    pauses_for("cannot connect");
    nats.start();
    pauses_for("no stream takes subject");
    let discard = stream::DiscardPolicy::New;
    nats.make_stream(stream::Config { max_messages: 1, discard, ..Default::default() });
    pauses_for("maximum messages exceeded");
    nats.make_stream(stream::Config::default());
    dispatcher.wait_drained(PATIENCE).unwrap();

    // It stores this one when it wakes, and then gets it again.
    nats.nodes[0].freeze();
    send("3");
    pauses_for("no acknowledgement came in time");
    nats.nodes[0].signal(Signal::CONT);
    dispatcher.wait_drained(PATIENCE).unwrap();

    nats.nodes[0].signal(Signal::TERM);
    nats.nodes[0].wait();
    send("4");
    pauses_for("connection");
    nats.start();
    dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(nats.bodies(), ["1", "2", "3", "4"]);
}

/// A way to the server at a megabyte a second. Returns its URL, and in the end the bytes carried.
fn slow_link(nats: &Nats) -> (String, JoinHandle<u64>) {
    let (link, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), nats.nodes[0].port.address);
    let url = format!("nats://{}", link.local_addr().unwrap());
    let carry = move || {
        let (mut near, mut far) = (link.accept().unwrap().0, TcpStream::connect(server).unwrap());
        let (mut back, mut from) = (near.try_clone().unwrap(), far.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut back));
        let round = || {
            thread::sleep(Duration::from_millis(20));
            io::copy(&mut (&mut near).take(20_000), &mut far).unwrap_or(0)
        };
        std::iter::repeat_with(round).take_while(|&bytes| bytes > 0).sum()
    };
    (url, thread::spawn(carry))
}

#[test]
#[ignore = "needs nats-server"]
fn a_slow_link_carries_little_twice() {
    // The rate gives each message a deadline of its own.
    for (bytes, messages, rate) in [(20_000, 200, ""), (200_000, 30, "rate = 25")] {
        let (nats, line) = (Nats::new(), format!("{}\n", "x".repeat(bytes)));
        let (shell, (url, carried)) = (Shell::with("", &line.repeat(messages)), slow_link(&nats));
        let keys = format!("topic='t'\ngroup='g'\nnats='{url}'\nsubject='{SUBJECT}'\ntimeout='1s'");
        shell.write("file", format!("[[subscription]]\n{keys}\n{rate}"));
        let broker = shell.serve("--config file");
        until(|| {
            thread::sleep(Duration::from_millis(50));
            broker.client().group_stats("t", "g").is_ok_and(|group| group.pending == 0)
        });
        broker.stop();
        assert_eq!(nats.info().state.messages, messages as u64);
        let carried = carried.join().unwrap() as usize;
        assert!(carried < bytes * messages * 3 / 2, "{carried} for {messages} of {bytes}");
    }
}

#[test]
fn an_outage_is_reported_once_for_all_that_was_under_way() {
    let (shell, port) = (Shell::with("", &"x\n".repeat(200)), Port::reserve());
    let url = format!("nats://me:hush@{}", port.address);
    let line = format!("consume s t --group g --nats {url} --subject a --max-attempts 1");
    let mut relay = shell.start_with(&line, Stdio::piped());
    shell.write(
        "file",
        format!("[[subscription]]\ntopic='t'\ngroup='g'\nnats='{url}'\nsubject='a'"),
    );
    shell.feed("send other t", "x\n".repeat(200)).succeeds();
    let broker =
        Broker::start(&mut shell.command("serve other --listen 127.0.0.1:0 --config file"));

    // The pauses double, so there are few before one of a second or two.
    let is_long = |line: &String| {
        ["for 1s", "for 2s", "for 3s", "for 4s", "for 5s"].iter().any(|time| line.contains(time))
    };
    let early = Vec::from_iter(relay.errors().take_while(|line| !is_long(line)));
    assert!(early[0].contains("cannot connect") && early[0].contains("at no cost"), "{early:?}");
    for said in [early.join("\n"), broker.stop()] {
        assert!(said.lines().count() < 25 && !said.contains("hush"), "{said}");
    }
    relay.signal(Signal::TERM);
    assert_eq!((relay.status(), shell.counts()), (Some(0), [200, 0, 0, 0]));
}

#[test]
fn no_message_is_blamed_for_the_deaths_of_its_relay() {
    let (shell, silent) = (Shell::with("", "x\n"), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("nats://{}", silent.local_addr().unwrap());
    silent.set_nonblocking(true).unwrap();
    for _ in 0..8 {
        let line = format!("consume s t --group g --nats {url} --subject a --timeout 1h --drain");
        let mut relay = shell.start(&line);
        // It connects once it has the message.
        let mut call = None;
        until(|| {
            assert!(relay.child.try_wait().unwrap().is_none(), "it has given up on the message");
            call = silent.accept().ok();
            call.is_some()
        });
        drop(relay);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_silent_server_is_left_before_the_default_timeout() {
    let (nats, store) = (Nats::new(), TempStore::new().unwrap());
    let (dispatcher, reasons) = (Dispatcher::new(&store), Inbox::default());
    let noted = reasons.clone();
    let subscription =
        Subscription::new("t", "g").on_failure(move |failed| noted.put(failed.reason.clone()));
    Relay::new(&nats.url(), SUBJECT).unwrap().subscribe(&dispatcher, subscription).unwrap();
    Producer::new(&store).send("t", Message::new("1")).unwrap();
    dispatcher.wait_drained(PATIENCE).unwrap();

    nats.nodes[0].freeze();
    Producer::new(&store).send("t", Message::new("2")).unwrap();
    let reason = reasons.take();
    assert!(reason.contains("the connection was lost"), "{reason}");
}
