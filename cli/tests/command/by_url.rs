//! A command does the same to a directory, through its owner, and through a broker.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrylog_tests::loopback::{Peer, Port};
use regex::Regex;
use rustix::process::Signal;

use crate::Shell;
use crate::send::lost_answers::ask;

const INPUT: &str = r#"{"body": "one", "key": "ké", "tag": "a", "headers": {"h": "v"}, "dedup_id": 1}
{"body_base64": "/wA=", "key": "ké"}
{"body": "again", "key": "ké", "dedup_id": 1}
{"body": {"json": true}, "key": "other", "tag": "b"}
"#;

/// Each with the status that it must have.
const SCRIPT: [(&str, i32); 33] = [
    ("read STORE t", 1),
    ("consume STORE t --group g", 1),
    ("topic create STORE t --queues 2 --max-size 1MiB --keep-for forever", 0),
    ("topic create STORE t --queues 3", 1),
    ("topic set STORE t --sync --max-size none", 0),
    ("topic set STORE t --segment-size 1", 2),
    ("topic list STORE --json", 0),
    ("send STORE t lines --format json --receipts", 0),
    ("read STORE t --format json", 0),
    ("read STORE t --tags b", 0),
    ("read STORE t --key ké --from 1 --limit 1 --format json", 0),
    ("read STORE t --queue 2", 1),
    ("consume STORE t --group printed --drain --tags a --format json", 0),
    ("consume STORE t --group g --drain --max-attempts 1 --workers 1 --exec exit 1", 1),
    ("stats STORE --json", 0),
    ("dead list STORE t --group g --format json", 0),
    ("dead purge STORE t --group g --key other --yes", 0),
    ("dead redrive STORE t --group g", 0),
    ("dead list STORE t --group missing", 1),
    ("consume STORE t --group g --drain --exec echo $FERRYLOG_KEY $FERRYLOG_OFFSET", 0),
    ("group seek STORE t --group g --to earliest", 0),
    ("group delete STORE t --group printed --yes", 0),
    ("group list STORE t --json", 0),
    ("topic set STORE t --compress", 0),
    ("topic compact STORE t", 0),
    ("topic truncate STORE t --queue 2 --before 0 --yes", 1),
    ("topic truncate STORE t --queue 0 --before 9 --yes", 1),
    ("topic truncate STORE t --queue 0 --before 1 --yes", 0),
    ("read STORE t --format json", 0),
    ("group list STORE t --json", 0),
    ("topic delete STORE t --yes", 0),
    ("topic delete STORE t --yes", 1),
    ("topic list STORE", 0),
];

/// The output of each command, less ids, times and the room that an open store keeps ahead.
fn transcript(shell: &Shell, store: &str) -> Vec<String> {
    let varying =
        Regex::new(r#""(id|timestamp|file_bytes|reclaimable_bytes|oldest_age_ms)":("[^"]*"|\d+)"#)
            .unwrap();
    shell.write("lines", INPUT);
    let run = |(command, status): (&str, i32)| {
        let outcome = shell.run(&command.replace("STORE", store));
        assert_eq!(outcome.status, status, "{command}: {}", outcome.errors);
        let out = String::from_utf8_lossy(&outcome.out);
        format!("{command}\n{}", varying.replace_all(&out, "$1"))
    };
    SCRIPT.map(run).into()
}

#[test]
fn every_command_gives_the_same_in_all_three_ways() {
    // Through another process, each of the two lines with no dedup id has a mark of 10 bytes.
    let with_marks = |out: &String| out.replace(r#""bytes":116,"#, r#""bytes":136,"#);
    let alone = Vec::from_iter(transcript(&Shell::new(), "s").iter().map(with_marks));
    for by_url in [false, true] {
        let shell = Shell::new();
        let broker = shell.serve("");
        let served = transcript(&shell, if by_url { &broker.url } else { "s" });
        served.iter().zip(&alone).for_each(|(served, alone)| assert_eq!(served, alone));
        broker.stop();
    }
}

#[test]
fn read_follows_a_broker() {
    let shell = Shell::with("--queues 3", "one\n");
    let broker = shell.serve("");
    let mut reader = shell.start(&format!("read {} t --follow", broker.url));
    assert_eq!(reader.line().as_deref(), Some("one"));
    for line in ["two", "three", "four"] {
        shell.feed(&format!("send {} t", broker.url), line).succeeds();
        assert_eq!(reader.line().as_deref(), Some(line));
    }
    reader.signal(Signal::TERM);
    assert_eq!((reader.line(), reader.status()), (None, Some(0)));
}

#[test]
fn damage_is_named_and_passed_as_in_a_directory() {
    let shell = Shell::with("", "one\ntwo\nthree\n");
    shell.spoil("two");
    let broker = shell.serve("");
    for command in ["read URL t", "consume URL t --group g --drain"] {
        let outcome = shell.run(&command.replace("URL", &broker.url));
        assert_eq!(outcome.fails(3, "offset").out, b"one\nthree\n", "{command}");
    }
}

#[test]
fn old_damage_does_not_pass_for_new_when_the_first_count_is_refused() {
    let shell = Shell::with("", "one\ntwo\n");
    shell.spoil("two");
    shell.run("consume s t --group g --drain").fails(3, "offset 1 is damaged");
    let broker = shell.serve("");
    let (address, has_refused) = (broker.url.replace("http://", ""), AtomicBool::new(false));
    let proxy = Peer::start(&Port::reserve(), move |request, mut connection| {
        let reply = if request.line.contains("/groups/g ") && !has_refused.swap(true, Relaxed) {
            b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n".to_vec()
        } else {
            ask(TcpStream::connect(&address).unwrap(), request).to_bytes()
        };
        connection.write_all(&reply).unwrap();
    });
    let outcome = shell.run(&format!("consume {} t --group g --drain", proxy.url));
    assert_eq!((outcome.status, &*outcome.errors), (0, ""));
}

#[test]
fn a_file_goes_through_a_broker_that_takes_less_than_a_batch_at_once() {
    let (shell, lines) = (Shell::new(), crate::kilobyte_lines(0..3000));
    let broker = shell.serve("--max-request-size 64KiB");
    shell.feed(&format!("send {} t", broker.url), &lines).succeeds();
    let too_long = format!("fits\n{}\nnever\n", "x".repeat(100_000));
    shell.feed(&format!("send {} t", broker.url), too_long).fails(1, "line 2 was not sent");
    assert_eq!(shell.run(&format!("read {} t", broker.url)).succeeds(), lines + "fits\n");
}

#[test]
fn what_is_no_broker_is_a_clear_error() {
    let (shell, closed) = (Shell::new(), Port::reserve());
    let other = Peer::answering(|_| "404 Not Found".into());
    for command in ["stats URL", "read URL t", "send URL t", "consume URL t --group g"] {
        shell.run(&command.replace("URL", &closed.url())).fails(1, "cannot reach the broker");
        shell.run(&command.replace("URL", &other.url)).fails(1, "not as ferrylog does");
    }
    for command in ["verify URL", "repair URL --yes", "backup URL copy", "serve URL"] {
        shell.run(&command.replace("URL", &closed.url())).fails(2, "takes a directory");
    }
    assert_eq!(fs::read_dir(&shell.0).unwrap().count(), 1, "something was left beside the input");
}
