//! Whatever is wrong with the destination costs no message an attempt.

use std::time::Duration;

use async_nats::jetstream::stream;
use ferrylog::testing::TempStore;
use ferrylog::{Dispatcher, Message, Next, Producer, Subscription};
use ferrylog_net::Relay;
use ferrylog_tests::loopback::Port;
use ferrylog_tests::{Inbox, PATIENCE};
use rustix::process::Signal;

use super::{Nats, SUBJECT};
use crate::Shell;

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

#[test]
fn an_outage_is_reported_once_for_all_that_was_under_way() {
    let (shell, port) = (Shell::with("", &"x\n".repeat(200)), Port::reserve());
    let url = format!("nats://me:hush@{}", port.address);
    let line = format!("consume s t --group g --nats {url} --subject a --max-attempts 1");
    let mut relay = shell.start_with(&line, std::process::Stdio::piped());
    let mut errors = relay.errors();
    let first = errors.next().unwrap();
    assert!(first.contains("cannot connect") && first.contains("at no cost"), "{first}");
    relay.signal(Signal::TERM);
    let rest = Vec::from_iter(errors);
    assert!(rest.len() < 100 && !(first + &rest.concat()).contains("hush"), "{rest:?}");
    assert_eq!((relay.status(), shell.counts()), (Some(0), [200, 0, 0, 0]));
}
