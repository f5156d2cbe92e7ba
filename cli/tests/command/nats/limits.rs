//! Messages that a stream's `max_bytes` has no room for, even when it is empty.

use async_nats::ConnectOptions;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use ferrylog::testing::TempStore;
use ferrylog::{Dispatcher, Message, Next, Producer, Subscription};
use ferrylog_net::Relay;
use ferrylog_tests::{Inbox, PATIENCE};

use super::{Nats, SUBJECT};
use crate::Shell;

fn limited(max_bytes: i64, discard: DiscardPolicy) -> Config {
    Config { max_bytes, discard, ..Default::default() }
}

fn lines_of(sizes: impl IntoIterator<Item = usize>) -> String {
    sizes.into_iter().map(|bytes| "x".repeat(bytes) + "\n").collect()
}

fn sizes(nats: &Nats) -> Vec<usize> {
    nats.bodies().iter().map(String::len).collect()
}

fn is_a_dead_letter_until_the_limit_is_raised(nodes: usize, discard: DiscardPolicy) {
    let mut nats = Nats::planned(nodes, "");
    nats.start();
    nats.make_stream(limited(10_000, discard));
    let shell = Shell::with("--key k", &lines_of([1, 20_000, 2]));
    shell.run(&nats.relaying("--drain")).succeeds();
    assert_eq!(sizes(&nats), [1, 2]);
    let letters = shell.run("dead list s t --group g --format json").json();
    assert!(letters[0]["reason"].as_str().unwrap().contains("max_bytes of 10000"), "{letters:?}");

    nats.make_stream(limited(100_000, discard));
    shell.run("dead redrive s t --group g").succeeds();
    shell.run(&nats.relaying("--drain")).succeeds();
    assert_eq!((sizes(&nats), shell.counts()), (vec![1, 2, 20_000], [0; 4]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_that_the_stream_would_discard_is_a_dead_letter() {
    is_a_dead_letter_until_the_limit_is_raised(1, DiscardPolicy::Old);
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_that_the_stream_would_always_refuse_is_a_dead_letter() {
    is_a_dead_letter_until_the_limit_is_raised(3, DiscardPolicy::New);
}

#[test]
#[ignore = "needs nats-server"]
fn what_the_server_adds_to_a_message_counts() {
    let (nats, shell) = (Nats::new(), Shell::with("--key k", &lines_of(800..1000)));
    nats.make_stream(limited(1000, DiscardPolicy::Old));
    shell.run(&nats.relaying("--drain")).succeeds();
    // Each has made the stream discard the one before.
    let [.., dead] = shell.counts();
    assert_eq!((sizes(&nats), nats.info().state.bytes), (vec![999 - dead as usize], 999));
}

#[test]
#[ignore = "needs nats-server"]
fn a_running_relay_follows_the_limit_down_and_up() {
    let (nats, store) = (Nats::new(), TempStore::new().unwrap());
    let (dispatcher, failures) = (Dispatcher::new(&store), Inbox::default());
    let noted = failures.clone();
    let subscription = Subscription::new("t", "g").on_failure(move |failed| noted.put(failed.next));
    Relay::new(&nats.url(), SUBJECT).unwrap().subscribe(&dispatcher, subscription).unwrap();
    for (max_bytes, bytes) in [(-1, 1), (10_000, 20_000), (100_000, 20_001)] {
        nats.make_stream(limited(max_bytes, DiscardPolicy::Old));
        Producer::new(&store).send("t", Message::new("x".repeat(bytes))).unwrap();
        dispatcher.wait_drained(PATIENCE).unwrap();
    }
    assert_eq!(sizes(&nats), [1, 20_001]);
    assert!(!matches!(failures.take(), Next::Pause(_)));
}

/// A server whose user `app` may publish to the subject, and to these.
fn with_rights(subjects: &str) -> (Nats, String) {
    let app = format!(r#"user: app, password: x, permissions: {{publish: ["shop.*" {subjects}]}}"#);
    let users = format!("authorization {{ users: [{{user: admin, password: x}}, {{{app}}}] }}");
    let mut nats = Nats::planned(1, &users);
    nats.options = || ConnectOptions::with_user_and_password("admin".into(), "x".into());
    nats.start();
    let line = nats.relaying("--drain").replace("://", "://app:x@");
    (nats, line)
}

#[test]
#[ignore = "needs nats-server"]
fn a_login_that_may_only_publish_relays_and_is_told_once_what_it_lacks() {
    let ((nats, line), shell) = (with_rights(""), Shell::with("--key k", &lines_of([1, 9000, 2])));
    nats.make_stream(Config { max_message_size: 5000, ..limited(8000, DiscardPolicy::Old) });
    let outcome = shell.run(&line);
    outcome.succeeds();
    assert_eq!((sizes(&nats), shell.counts()), (vec![1, 2], [0, 0, 0, 1]));
    assert_eq!(outcome.errors.matches("$JS.API.STREAM.INFO.S").count(), 1, "{}", outcome.errors);
    assert!(!outcome.errors.contains("at no cost"), "{}", outcome.errors);
}

#[test]
#[ignore = "needs nats-server"]
fn a_login_that_may_not_list_streams_learns_the_name_from_an_acknowledgement() {
    let (nats, line) = with_rights(r#", "$JS.API.STREAM.INFO.S""#);
    nats.make_stream(limited(8000, DiscardPolicy::Old));
    let shell = Shell::with("--key k", &lines_of([1, 9000, 2]));
    shell.run(&line).succeeds();
    assert_eq!((sizes(&nats), shell.counts()), (vec![1, 2], [0, 0, 0, 1]));
}
