use std::ops::Range;
use std::time::{Duration, SystemTime};

use ferrylog::Message;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Shell;

const SEND: &str = "send s t --format json --receipts";

/// Lines whose bodies and dedup ids are these numbers.
fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{}\n", json!({"body": number, "dedup_id": number}))).collect()
}

fn duplicates(shell: &Shell, input: &str) -> Vec<bool> {
    let receipts = shell.feed(SEND, input).json();
    receipts.iter().map(|receipt| receipt["duplicate"].as_bool().unwrap()).collect()
}

#[test]
fn a_repeat_is_skipped_and_has_the_receipt_of_the_first() {
    let shell = Shell::new();
    let first = shell.feed(SEND, r#"{"body": "first", "dedup_id": "a"}"#);
    let again = shell.feed(SEND, "\n{\"body\": \"again\", \"dedup_id\": \"a\"}");
    let id = &first.json()[0]["id"];
    assert_eq!(
        again.json(),
        [json!({"line": 2, "id": id, "queue": 0, "offset": 0, "duplicate": true})]
    );
    assert_eq!(first.errors, "");
    assert_eq!(again.errors, "ferrylog: skipped 1 duplicate, by \"dedup_id\"\n");
    assert_eq!(shell.run("read s t").succeeds(), "first\n");
}

#[test]
fn an_id_is_its_text_and_an_empty_or_null_one_is_none() {
    let ids = ["17", "\"17\"", "17.0", "\"\"", "\"\"", "null", "null"];
    let input = ids.map(|id| format!("{{\"body\": 0, \"dedup_id\": {id}}}\n")).concat();
    assert_eq!(duplicates(&Shell::new(), &input), [false, true, false, false, false, false, false]);
}

#[test]
fn a_bad_id_stops_the_send_and_the_duplicates_before_it_are_counted() {
    for (id, cause) in [
        (json!([1]), "in the field \"dedup_id\": expected a string or a number"),
        (json!("a\0"), "dedup id contains a NUL"),
        (json!("x".repeat(1025)), "dedup id is too large"),
    ] {
        let (shell, bad) = (Shell::new(), json!({"body": "bad", "dedup_id": id}));
        let sent = shell.feed(SEND, format!("{}{bad}", lines(0..1).repeat(3)));
        sent.fails(1, cause).fails(1, "line 4 was not sent").fails(1, "skipped 2 duplicates");
        assert_eq!(shell.run("read s t").succeeds(), "0\n");
    }
}

#[test]
fn a_file_that_is_sent_again_after_a_kill_is_stored_once() {
    let shell = Shell::new();
    let mut sender = shell.start(&format!("{SEND} --queues 4"));
    sender.type_in(&lines(0..300));
    let confirmed: Vec<Value> =
        (0..100).map(|_| serde_json::from_str(&sender.line().unwrap()).unwrap()).collect();
    sender.signal(Signal::KILL);
    assert_eq!(sender.status(), None);

    for (first, again) in confirmed.iter().zip(shell.feed(SEND, lines(0..500)).json()) {
        assert_eq!((&again["id"], &again["duplicate"]), (&first["id"], &json!(true)));
    }
    let mut stored: Vec<u64> =
        shell.run("read s t").succeeds().lines().map(|body| body.parse().unwrap()).collect();
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..500));
}

#[test]
fn a_file_of_300_000_ids_that_is_sent_twice_is_stored_once() {
    let (shell, file) = (Shell::new(), lines(0..300_000));
    shell.feed("send s t --format json", &file).succeeds();
    let again = shell.feed("send s t --format json", &file);
    assert!(again.errors.contains("skipped 300000 duplicates"), "{}", again.errors);
    assert_eq!(shell.run("read s t").succeeds().lines().count(), 300_000);
}

#[test]
fn the_topic_says_how_many_ids_are_remembered() {
    let shell = Shell::with("--format json", &lines(0..3));
    shell.run("topic set s t --dedup-ids 2").succeeds();
    assert_eq!(duplicates(&shell, &[lines(1..3), lines(0..1)].concat()), [true, true, false]);
}

#[test]
fn the_topic_says_how_long_ids_are_remembered() {
    let (shell, an_hour_ago) = (Shell::new(), SystemTime::now() - Duration::from_secs(3600));
    for id in ["0", "1"] {
        shell.send_message_at(an_hour_ago, Message::new(id).dedup_id(id));
    }
    assert_eq!(duplicates(&shell, &lines(0..1)), [false]);
    shell.run("topic set s t --dedup-for 2h").succeeds();
    assert_eq!(duplicates(&shell, &lines(1..2)), [true]);
    shell.run("topic set s t --dedup-for 0s").succeeds();
    assert_eq!(duplicates(&shell, &lines(0..2)), [false, false]);
}

#[test]
fn output_that_is_sent_again_is_no_duplicate() {
    let shell = Shell::with("--format json", &lines(0..1));
    let printed = shell.run("read s t --format json");
    assert_eq!(duplicates(&shell, printed.succeeds()), [false]);
}
