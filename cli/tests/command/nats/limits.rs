//! Messages that a stream's `max_bytes` has no room for, even when it is empty.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use async_nats::{ConnectOptions, Subscriber};
use ferrylog::testing::TempStore;
use ferrylog::{Dispatcher, Message, Producer, Subscription};
use ferrylog_net::Relay;
use ferrylog_tests::{Inbox, PATIENCE, until};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::access::first_complaint;
use super::{Nats, STREAM, SUBJECT};
use crate::{Outcome, Shell};

const MAX_BYTES: &str = "FERRYLOG_NATS_MAX_BYTES";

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

/// A relay in this process, which notes the reason of each failure.
struct Running {
    dispatcher: Dispatcher,
    reasons: Inbox<String>,
    store: TempStore,
}

impl Running {
    fn new(nats: &Nats) -> Self {
        let store = TempStore::new().unwrap();
        let (dispatcher, reasons) = (Dispatcher::new(&store), Inbox::default());
        let noted = reasons.clone();
        let subscription =
            Subscription::new("t", "g").on_failure(move |failed| noted.put(failed.reason.clone()));
        Relay::new(&nats.url(), SUBJECT).unwrap().subscribe(&dispatcher, subscription).unwrap();
        Self { dispatcher, reasons, store }
    }

    fn send(&self, bytes: usize) {
        Producer::new(&self.store).send("t", Message::new("x".repeat(bytes))).unwrap();
    }

    /// Returns how many dead letters there are by then.
    fn relay(&self, bytes: usize) -> u64 {
        self.send(bytes);
        self.dispatcher.wait_drained(PATIENCE).unwrap();
        self.store.topic("t").unwrap().group("g").unwrap().stats().unwrap().dead
    }
}

/// A plain subscriber, which answers nothing.
fn listen(nats: &Nats, subject: &'static str) -> Subscriber {
    nats.runtime.block_on(async {
        let client = async_nats::connect(nats.url()).await.unwrap();
        let subscriber = client.subscribe(subject).await.unwrap();
        // A round trip, so that the server has the subscription.
        client.request("nobody", "".into()).await.unwrap_err();
        subscriber
    })
}

#[test]
#[ignore = "needs nats-server"]
fn a_running_relay_follows_the_limit_down_and_up() {
    let nats = Nats::new();
    let running = Running::new(&nats);
    running.relay(1);
    nats.make_stream(limited(10_000, DiscardPolicy::Old));
    // It asks for the second time once it has had its first answer.
    let mut lookups = listen(&nats, "$JS.API.STREAM.LIST").skip(1);
    until(|| {
        running.relay(1);
        let next = async { timeout(Duration::from_millis(20), lookups.next()).await };
        nats.runtime.block_on(next).is_ok()
    });
    assert_eq!(running.relay(20_000), 1);
    nats.make_stream(limited(100_000, DiscardPolicy::Old));
    assert_eq!(running.relay(20_001), 1);
    assert!(sizes(&nats).ends_with(&[1, 20_001]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_subject_that_moves_to_another_stream_goes_by_the_limit_of_that() {
    let mut nats = Nats::planned(1, "");
    nats.start();
    let make_old = |subject: &str| {
        let (name, subjects) = ("OLD".into(), vec![subject.into()]);
        let config = Config { name, subjects, ..limited(10_000, DiscardPolicy::Old) };
        nats.ask(async |context| Ok(context.create_or_update_stream(config.clone()).await?));
    };
    make_old(SUBJECT);
    let running = Running::new(&nats);
    running.relay(1);
    make_old("other");
    nats.make_stream(Config::default());
    assert_eq!((running.relay(20_000), sizes(&nats)), (0, vec![20_000]));
}

#[test]
#[ignore = "needs nats-server"]
fn nothing_is_published_before_there_is_a_stream_even_if_another_subscriber_listens() {
    let mut nats = Nats::planned(1, "");
    nats.start();
    let (_other, running) = (listen(&nats, SUBJECT), Running::new(&nats));
    running.send(20_000);
    let reason = running.reasons.take();
    assert!(reason.contains("no stream takes") && reason.contains(MAX_BYTES), "{reason}");
    nats.make_stream(limited(10_000, DiscardPolicy::Old));
    assert_eq!((running.relay(1), sizes(&nats)), (1, vec![1]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_known_limit_stays_in_use_while_the_cluster_answers_no_lookups() {
    let mut nats = Nats::planned(3, "");
    nats.start();
    let (name, subjects) = (STREAM.into(), vec![SUBJECT.into()]);
    let config = Config { name, subjects, ..limited(10_000, DiscardPolicy::Old) };
    nats.ask(async |context| Ok(context.create_or_update_stream(config.clone()).await?));
    let running = Running::new(&nats);
    assert_eq!(running.relay(20_000), 1);

    // The stream's only replica goes on, in a cluster that can have no leader.
    let holder = nats.info().cluster.unwrap().leader.unwrap();
    for at in (0..3).filter(|at| holder != format!("node{at}")) {
        nats.nodes[at].kill();
    }
    assert_eq!([20_000, 1, 20_000, 2].map(|bytes| running.relay(bytes)), [2, 2, 3, 3]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_login_that_may_not_list_streams_publishes_nothing_until_the_limit_is_stated() {
    let users = r#"authorization { users: [{user: admin, password: x},
        {user: app, password: x, permissions: {publish: ["shop.*", "$JS.API.STREAM.INFO.S"]}}] }"#;
    let mut nats = Nats::planned(1, users);
    nats.options = || ConnectOptions::with_user_and_password("admin".into(), "x".into());
    nats.start();
    nats.make_stream(limited(8000, DiscardPolicy::Old));
    let shell = Shell::with("--key k", &lines_of([9000, 1, 2]));
    let line = nats.relaying("--drain").replace("://", "://app:x@");
    let complaint = first_complaint(&shell, &line, &[]);
    assert!(complaint.contains("STREAM.LIST") && complaint.contains(MAX_BYTES), "{complaint}");
    assert_eq!(nats.info().state.last_sequence, 0);

    Outcome::of(shell.command(&line).env(MAX_BYTES, "8KB")).succeeds();
    assert_eq!((sizes(&nats), shell.counts()), (vec![1, 2], [0, 0, 0, 1]));
    nats.make_stream(Config::default());
    shell.run("dead redrive s t --group g").succeeds();
    Outcome::of(shell.command(&line).env(MAX_BYTES, "unlimited")).succeeds();
    assert_eq!(sizes(&nats), [1, 2, 9000]);
}

#[test]
fn a_stated_limit_that_cannot_be_meant_is_refused() {
    let shell = Shell::with("", "");
    for (limit, cause) in [("-1", MAX_BYTES), ("0", "max_bytes")] {
        let line = "consume s t --group g --nats nats://127.0.0.1:1 --subject a --drain";
        let outcome = Outcome::of(shell.command(line).env(MAX_BYTES, limit));
        assert!(outcome.errors.contains(cause), "{}", outcome.errors);
    }
}
