//! What becomes of each kind of message.

use std::collections::BTreeSet;

use async_nats::jetstream::stream;
use ferrylog::testing::TempStore;
use ferrylog::{Dispatcher, Message, Order, Producer, Subscription};
use ferrylog_net::{Access, Relay, RelayOptions};
use ferrylog_tests::{Inbox, PATIENCE, until};
use futures_util::StreamExt;
use serde_json::json;

use super::{Nats, SUBJECT, id_of};
use crate::Shell;

#[test]
#[ignore = "needs nats-server"]
fn labels_travel_as_text_and_a_repeat_adds_nothing() {
    let nats = Nats::new();
    nats.make_stream(stream::Config { allow_rollup: true, ..Default::default() });
    let plain = json!({"body": "", "key": "größe 17", "tag": "paid",
        "headers": {"content-type": "text/plain; charset=utf-8", "empty": ""}});
    let odd = json!({"body_base64": "/wA=", "key": "Nats-Msg-Id", "tag": " a\r\nNats-Rollup: all\t",
        "headers": {"Nats-Rollup": "all", "ferrylog-key": "100%", "a b:é": "1", "": "2"}});
    // The order of the headers differs from one publish to the next.
    let shell =
        Shell::with("--format json", &format!("{plain}\n{}", format!("{odd}\n").repeat(20)));
    shell.run("backup s again").succeeds();
    for store in [" s ", " again "] {
        shell.run(&nats.relaying("--drain --order queue").replace(" s ", store)).succeeds();
    }

    let (messages, stored) = (nats.messages(), shell.run("read s t --format json").json());
    assert!(messages.iter().map(id_of).eq(stored.iter().map(|record| &record["id"])));
    let labels = |at: usize| {
        let all = messages[at].headers.as_ref().unwrap().iter();
        let all = all.map(|(name, values)| format!("{name}={}", values[0]));
        Vec::from_iter(BTreeSet::from_iter(all.filter(|one| !one.starts_with("Nats-Msg-Id="))))
    };
    assert_eq!(
        labels(0),
        [
            "Ferrylog-Key=größe 17",
            "Ferrylog-Tag=paid",
            "content-type=text/plain; charset=utf-8",
            "empty="
        ]
    );
    assert_eq!(
        labels(1),
        [
            "%00=2",
            "Ferrylog-Key=Nats%2DMsg-Id",
            "Ferrylog-Tag=%20a%0D%0ANats%2DRollup: all%09",
            "Nats%2DRollup=all",
            "a%20b%3A%C3%A9=1",
            "ferrylog%2Dkey=100%25",
        ]
    );
    assert_eq!([&messages[0].payload[..], &messages[1].payload], [&[][..], &[255, 0]]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_that_is_too_large_is_a_dead_letter_and_the_others_go_on() {
    let mut nats = Nats::planned(1, "max_payload: 2000000");
    nats.start();
    nats.make_stream(stream::Config { max_message_size: 1_500_000, ..Default::default() });
    let of = |bytes: usize| json!({"key": "k", "body": "x".repeat(bytes)});
    // The first is over the client's own guess at the limit. The headers take the third over it.
    let wide = json!({"key": "k", "body": "x", "headers": {"grows": "%".repeat(30_000)}});
    let lines = [of(1_200_000), of(1_600_000), of(2_000_000), wide, of(2)];
    let shell = Shell::with("--format json", &lines.map(|line| format!("{line}\n")).concat());
    shell.run(&nats.relaying("--drain --timeout 1m")).succeeds();

    assert_eq!(Vec::from_iter(nats.bodies().iter().map(String::len)), [1_200_000, 2]);
    let letters = shell.run("dead list s t --group g --format json").json();
    let causes = ["message size exceeds", "limit of 2000000", "header size exceeds"];
    assert_eq!(letters.len(), causes.len());
    for (letter, cause) in letters.iter().zip(causes) {
        let reason = letter["reason"].as_str().unwrap();
        assert!(reason.contains("too large") && reason.contains(cause), "{reason}");
        assert_eq!(letter["attempts"], 1);
    }
}

fn without_a_stream(nats: &Nats) -> Relay {
    Relay::with_options(&nats.url(), SUBJECT, RelayOptions::new().max_bytes(u64::MAX)).unwrap()
}

/// A plain subscriber stands in for the stream, and answers only once a whole round has come.
#[test]
#[ignore = "needs nats-server"]
fn publishes_overlap_as_far_as_the_order_allows() {
    let mut nats = Nats::planned(1, "");
    nats.start();
    let store = TempStore::new().unwrap();
    for number in 0..60 {
        let message = Message::new(number.to_string()).key((number % 20).to_string());
        Producer::new(&store).send("t", message).unwrap();
    }
    let dispatcher = Dispatcher::new(&store);
    for (order, at_once) in [(Order::Key, 20), (Order::Queue, 1), (Order::None, 60)] {
        nats.runtime.block_on(async {
            let client = async_nats::connect(nats.url()).await.unwrap();
            let mut publishes = client.subscribe(SUBJECT).await.unwrap();
            // A round trip, so that the server has the subscription.
            client.request("nobody", "".into()).await.unwrap_err();
            let subscription = Subscription::new("t", format!("g{at_once}")).order(order);
            let relay = without_a_stream(&nats);
            let handle = relay.subscribe(&dispatcher, subscription.timeout(PATIENCE)).unwrap();
            for first in (0..60).step_by(at_once) {
                let round: Vec<_> = publishes.by_ref().take(at_once).collect().await;
                let number =
                    |one: &async_nats::Message| str::from_utf8(&one.payload).unwrap().parse();
                let numbers: Result<BTreeSet<usize>, _> = round.iter().map(number).collect();
                assert_eq!(numbers.unwrap(), (first..first + at_once).collect());
                let stats =
                    store.topic("t").unwrap().group(&format!("g{at_once}")).unwrap().stats();
                assert_eq!(stats.unwrap().in_flight, at_once as u64);
                for reply in round.into_iter().map(|one| one.reply.unwrap()) {
                    client.publish(reply, r#"{"stream":"S","seq":1}"#.into()).await.unwrap();
                }
                let group = store.topic("t").unwrap().group(&format!("g{at_once}")).unwrap();
                while group.stats().unwrap().pending > (60 - first - at_once) as u64 {
                    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                }
            }
            handle.wait_drained_async().await.unwrap();
        });
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_answer_from_another_subscriber_neither_finishes_a_message_nor_fails_it() {
    let mut nats = Nats::planned(1, "");
    nats.start();
    let store = TempStore::new().unwrap();
    Producer::new(&store).send("t", Message::new("1")).unwrap();
    let (dispatcher, reasons) = (Dispatcher::new(&store), Inbox::default());
    let noted = reasons.clone();
    let subscription =
        Subscription::new("t", "g").on_failure(move |failed| noted.put(failed.reason.clone()));
    nats.runtime.block_on(async {
        let client = async_nats::connect(nats.url()).await.unwrap();
        let mut publishes = client.subscribe(SUBJECT).await.unwrap();
        client.request("nobody", "".into()).await.unwrap_err();
        without_a_stream(&nats).subscribe(&dispatcher, subscription).unwrap();
        let inbox = publishes.next().await.unwrap().reply.unwrap();
        let refusal = r#"{"error":{"err_code":10054,"description":"the last word"},"stream":"S"}"#;
        for answer in [r#"["S",1,null]"#, r#"{"stream":"","seq":1}"#, "thanks", refusal] {
            client.publish(inbox.clone(), answer.into()).await.unwrap();
        }
        client.flush().await.unwrap();
    });
    assert!(reasons.take().contains("the last word"));
}

#[test]
#[ignore = "needs nats-server"]
fn a_brokers_file_can_name_a_relay() {
    let (nats, shell) = (Nats::new(), Shell::with("--key k", "1\n2\n"));
    let url = nats.url();
    let file = format!("[[subscription]]\ntopic='t'\ngroup='g'\nnats='{url}'\nsubject='{SUBJECT}'");
    shell.write("file", file);
    let broker = shell.serve("--config file");
    shell.feed(&format!("send {} t --key k", broker.url), "3\n").succeeds();
    until(|| broker.client().group_stats("t", "g").is_ok_and(|group| group.pending == 0));
    broker.stop();
    assert_eq!(nats.bodies(), ["1", "2", "3"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_limit_is_kept_to_the_message() {
    let lines: String = (0..1000).map(|number| format!("{number}\n")).collect();
    let (nats, shell) = (Nats::new(), Shell::with("", &lines));
    shell.run(&nats.relaying("--limit 700")).succeeds();
    assert_eq!((nats.info().state.messages, shell.counts()), (700, [300, 0, 0, 0]));
}

#[test]
fn what_cannot_work_is_refused() {
    let shell = Shell::with("", "x\n");
    for (flags, cause) in [
        ("--nats nats://127.0.0.1:1", "--subject"),
        ("--subject a", "--nats"),
        ("--nats nats://127.0.0.1:1 --subject a.*", "invalid subject"),
        ("--nats nats://127.0.0.1:1 --subject a..b", "invalid subject"),
        ("--nats http://me:hush@127.0.0.1:1 --subject a", "nats://HOST:PORT"),
        ("--nats nats://127.0.0.1:1,hush@127.0.0.1:1 --subject a", "percent-encoded"),
        ("--nats nats://127.0.0.1:1#hush@127.0.0.1:1 --subject a", "percent-encoded"),
        ("--nats nats://127.0.0.1:1, --subject a", "nats://HOST:PORT"),
        ("--nats nats://127.0.0.1:1 --subject a --exec true", "cannot be used with"),
    ] {
        let outcome = shell.run(&format!("consume s t --group g {flags}"));
        assert!(!outcome.fails(2, cause).errors.contains("hush"));
    }
    for (keys, cause) in
        [("nats='n'", "go together"), ("nats='n'\nsubject='a'\nexec='true'", "more than one")]
    {
        shell.write("file", format!("[[subscription]]\ntopic='t'\ngroup='g'\n{keys}"));
        shell.run("serve s --listen 127.0.0.1:0 --config file").fails(1, cause);
    }
}
