mod encodings;
mod layouts;
pub mod lost_answers;
mod proxied;

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Shell;

#[test]
fn lines_keep_their_bytes_and_lose_their_ends() {
    let shell = Shell::new();
    shell.write("file", b"\xef\xbb\xbf one \r\n\r\n\xff\0\n\nlast");
    shell.run("send s t file").succeeds();
    assert_eq!(shell.run("read s t").out, b" one \n\xff\0\nlast\n");
}

#[test]
fn a_key_is_the_first_group_or_the_whole_match_or_nothing() {
    for (regex, key) in [(r"id=(\d+)", "17"), (r"id=\d+", "id=17")] {
        let shell = Shell::with(&format!("--key-regex {regex} --tag paid"), "a id=17\nb\n");
        let read = shell.run("read s t --format json").json();
        assert_eq!(
            (&read[0]["key"], &read[0]["tag"], read[1].get("key")),
            (&json!(key), &json!("paid"), None)
        );
    }
}

#[test]
fn json_output_is_valid_input() {
    let input = r#"{"body": {"n": 1}, "key": 7, "tag": "x", "headers": {"h": "v"}}
                   {"body_base64": "/wA="}"#;
    let shell = Shell::with("--format json --key fallback", input);
    let printed = shell.run("consume s t --group g --drain --format json");
    shell.feed("send s copy --format json", &printed.out).succeeds();

    let mut copies = shell.run("read s copy --format json").json();
    for copy in &mut copies {
        let copy = copy.as_object_mut().unwrap();
        assert_eq!(copy.remove("id").unwrap().as_str().unwrap().len(), 32);
        copy.remove("timestamp").unwrap().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    assert_eq!(
        copies,
        [
            json!({"body": "{\"n\": 1}", "key": "7", "tag": "x", "headers": {"h": "v"}, "queue": 0, "offset": 0}),
            json!({"body_base64": "/wA=", "key": "fallback", "queue": 0, "offset": 1}),
        ]
    );
    assert_eq!(printed.json()[0]["attempt"], 1);
}

#[test]
fn a_bad_line_stops_the_send_and_those_before_it_are_stored() {
    let oversized = "x".repeat((4 << 20) + 1);
    for (format, good, bad, cause) in [
        ("json", r#"{"body":"ok"}"#, r#"{"body":"x","colour":1}"#, "unknown field \"colour\""),
        ("json", r#"{"body":"ok"}"#, r#"{"body":"x","key":"\u0000"}"#, "key contains a NUL"),
        ("lines", "ok", &oversized, "the limit is 4194304 bytes"),
    ] {
        let shell = Shell::new();
        let sent = shell.feed(
            &format!("send s t --receipts --format {format}"),
            format!("{good}\n\n{bad}\n{good}\n"),
        );
        sent.fails(1, cause).fails(1, "line 3 was not sent (the lines before it are stored)");
        assert_eq!(serde_json::from_slice::<Value>(&sent.out).unwrap()["line"], 1);
        assert_eq!(shell.run("read s t").succeeds(), "ok\n");
    }
}

#[test]
fn a_refused_command_creates_nothing() {
    let shell = Shell::new();
    for (command, status, cause) in [
        ("send s a/b", 2, "invalid topic name \"a/b\""),
        ("send s t --queues 0", 2, "number of queues"),
        ("send s t --key-regex (", 2, "--key-regex"),
        (&format!("send s t --key {}", "k".repeat(1025)), 1, "key is too large"),
        ("send s t missing.txt", 1, "cannot read missing.txt"),
        ("send s t .", 1, "it is a directory"),
        ("send . t", 1, "is not a ferrylog store"),
        ("send s://host t", 2, "invalid URL"),
        ("read s t", 1, "there is no store"),
        ("stats s", 1, "there is no store"),
        ("consume s t --group g", 1, "there is no store"),
        ("consume s t --group g --create --workers 0", 2, "number of workers"),
        ("consume s t --group g --create --exec  ", 2, "invalid command"),
        ("consume s t --group .g --create", 2, "invalid group name"),
        ("consume s t --group g --create --timeout 5", 2, "--timeout"),
    ] {
        shell.run(command).fails(status, cause);
        assert_eq!(
            std::fs::read_dir(&shell.0).unwrap().count(),
            1,
            "{command} left something beside its input"
        );
    }
}

#[test]
fn a_line_is_sent_as_it_arrives_and_others_can_look_and_send() {
    let shell = Shell::new();
    let mut sender = shell.start("send s t --receipts --sync");
    for (line, text) in [(1, "a\n"), (3, "\nb\nunfinished")] {
        sender.type_in(text);
        let receipt: Value = serde_json::from_str(&sender.line().unwrap()).unwrap();
        let stored = shell.run("read s t --format json").json().pop().unwrap();
        assert_eq!(
            receipt,
            json!({"line": line, "id": stored["id"], "queue": 0, "offset": stored["offset"], "duplicate": false})
        );
    }
    shell.feed("send s t", "c\n").succeeds();

    sender.signal(Signal::INT);
    assert_eq!(sender.line(), None);
    assert_eq!((sender.status(), shell.run("read s t").succeeds()), (Some(1), "a\nb\nc\n"));
}

#[test]
fn a_bad_first_line_creates_nothing_and_no_line_at_all_creates_the_topic() {
    let shell = Shell::new();
    shell.feed("send s t --format json", "\nnot json\n").fails(1, "line 2");
    shell.feed("send s t", b"\xff\xfe\0\0").fails(1, "UTF-32");
    assert!(!shell.exists("s"));
    shell.feed("send s t", "").succeeds();
    shell.feed("send s other", "x".repeat((4 << 20) + 1)).fails(1, "too large");
    assert_eq!(shell.run("stats s --json").json()[0]["topics"].as_array().unwrap().len(), 1);
}

#[test]
fn an_interrupted_send_gives_a_receipt_for_all_that_it_stored() {
    let shell = Shell::new();
    let mut sender = shell.start("send s t --receipts");
    // Input without end, so that the signal is what stops it.
    let mut input = sender.child.stdin.take().unwrap();
    std::thread::spawn(
        move || while input.write_all("line\n".repeat(10_000).as_bytes()).is_ok() {},
    );
    sender.line().unwrap();
    sender.signal(Signal::TERM);
    let receipts = 1 + std::iter::from_fn(|| sender.line()).count();
    assert_eq!(sender.status(), Some(1));
    assert_eq!(shell.topic_stats()["messages"], receipts);
}
