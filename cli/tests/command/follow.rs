use std::io::{self, Write};
use std::process::Stdio;
use std::thread;

use rustix::process::Signal;

use crate::{Running, Shell, kilobyte_lines};

/// Once it has printed this line.
fn follow(shell: &Shell, flags: &str, first: &str) -> Running {
    let mut follower = shell.start_with(&format!("read s t --follow {flags}"), Stdio::piped());
    assert_eq!(follower.line().as_deref(), Some(first));
    follower
}

/// Its status, what else it printed, and its errors.
fn outcome(mut follower: Running) -> (Option<i32>, String, String) {
    let out = follower.out.take().map(|out| io::read_to_string(out).unwrap());
    let errors = io::read_to_string(follower.child.stderr.take().unwrap()).unwrap();
    (follower.status(), out.unwrap_or_default(), errors)
}

fn behind_its_back(follower: &Running, change: impl FnOnce()) {
    follower.freeze();
    change();
    follower.signal(Signal::CONT);
}

#[test]
fn it_follows_owners_that_come_and_go_until_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let shell = Shell::with("--queues 2", "one\n");
        let mut follower = follow(&shell, "", "one");
        let mut owner = shell.start_owner("two");
        assert_eq!(follower.line().unwrap(), "two");
        owner.type_in("three\n");
        assert_eq!(follower.line().unwrap(), "three");
        // Killed, so the next owner starts a new segment.
        drop(owner);
        shell.feed("send s t", "four\n").succeeds();
        assert_eq!(follower.line().unwrap(), "four");
        follower.signal(signal);
        assert_eq!(outcome(follower), (Some(0), "".into(), "".into()));
    }
}

#[test]
fn a_closed_pipe_ends_it_with_nothing_more_to_print() {
    let shell = Shell::with("", "one\n");
    let mut follower = follow(&shell, "", "one");
    follower.out = None;
    assert_eq!(outcome(follower), (Some(0), "".into(), "".into()));
}

#[test]
fn the_other_flags_hold_for_new_messages() {
    let shell = Shell::with("--key k --tag a", "one\n");
    let follower = follow(&shell, "--key k --tags a --limit 2", "one");
    for (flags, lines) in [("k --tag b", "no"), ("j --tag a", "no"), ("k --tag a", "two\nthree")] {
        shell.feed(&format!("send s t --key {flags}"), lines).succeeds();
    }
    assert_eq!(outcome(follower), (Some(0), "two\n".into(), "".into()));
}

#[test]
fn a_start_that_lies_ahead_is_waited_for() {
    let shell = Shell::with("", "one\n");
    // So that each says when it has opened the store.
    shell.write("s/topics/t/settings", "junk");
    let [by_offset, by_time] = ["2", "2200-01-01T00:00:00Z"].map(|from| {
        let command = format!("read s t --follow --limit 1 --from {from}");
        let mut follower = shell.start_with(&command, Stdio::piped());
        io::Read::read_exact(follower.child.stderr.as_mut().unwrap(), &mut [0]).unwrap();
        follower
    });
    shell.feed("send s t", "two\nthree\n").succeeds();
    shell.send_at(humantime::parse_rfc3339("2200-01-01T00:00:00Z").unwrap(), "four");
    for (follower, expected) in [(by_offset, "three\n"), (by_time, "four\n")] {
        let (status, out, errors) = outcome(follower);
        assert_eq!((status, &*out, errors.lines().count()), (Some(0), expected, 1), "{errors}");
    }
}

#[test]
fn each_message_is_printed_once_while_segments_roll() {
    let shell = Shell::new();
    shell.run("topic create s t --segment-size 64KiB").succeeds();
    let mut owner = shell.start_owner("first");
    let mut follower = follow(&shell, "", "first");
    let (mut input, receipts) = (owner.child.stdin.take().unwrap(), owner.out.take().unwrap());
    thread::spawn(move || io::read_to_string(receipts));
    for round in 0..10 {
        let lines = kilobyte_lines(round * 150..(round + 1) * 150);
        input.write_all(lines.as_bytes()).unwrap();
        lines.lines().for_each(|line| assert_eq!(follower.line().unwrap(), line));
    }
    follower.signal(Signal::TERM);
    assert_eq!(outcome(follower), (Some(0), "".into(), "".into()));
    assert!(shell.segments(0).len() > 10);
}

fn keeping_nothing_finished() -> Shell {
    let shell = Shell::new();
    shell.run("topic create s t --segment-size 64KiB --keep-size 0").succeeds();
    shell.feed("send s t", "first\n").succeeds();
    shell
}

fn first_kept(shell: &Shell) -> u64 {
    shell.topic_stats()["queues"][0]["first"].as_u64().unwrap()
}

#[test]
fn removing_what_it_has_printed_does_not_disturb_it() {
    let shell = keeping_nothing_finished();
    let mut follower = follow(&shell, "", "first");
    for numbers in [1..200, 200..400] {
        let lines = kilobyte_lines(numbers.clone());
        shell.feed("send s t", &lines).succeeds();
        lines.lines().for_each(|line| assert_eq!(follower.line().unwrap(), line));
        shell.run("consume s t --group g --drain").succeeds();
        assert!(first_kept(&shell) > numbers.start);
    }
    follower.signal(Signal::TERM);
    assert_eq!(outcome(follower), (Some(0), "".into(), "".into()));
}

#[test]
fn what_is_removed_before_it_is_printed_is_counted() {
    let shell = keeping_nothing_finished();
    let mut follower = follow(&shell, "", "first");
    behind_its_back(&follower, || {
        shell.feed("send s t", kilobyte_lines(1..200)).succeeds();
        shell.run("consume s t --group g --drain").succeeds();
        shell.feed("send s t", kilobyte_lines(200..201)).succeeds();
    });
    let first = first_kept(&shell);
    kilobyte_lines(first..201).lines().for_each(|line| assert_eq!(follower.line().unwrap(), line));
    follower.signal(Signal::TERM);
    let (status, out, errors) = outcome(follower);
    assert_eq!((status, &*out), (Some(0), ""));
    assert!(errors.contains(&format!("missed {} messages from offset 1,", first - 1)), "{errors}");
}

#[test]
fn damage_is_named_once_and_decides_the_status() {
    let shell = Shell::with("", "one\nlast\n");
    shell.spoil("last");
    let mut follower = follow(&shell, "", "one");
    shell.feed("send s t", "three\n").succeeds();
    assert_eq!(follower.line().unwrap(), "three");
    follower.signal(Signal::INT);
    let (status, _, errors) = outcome(follower);
    assert_eq!((status, errors.matches("offset 1 is damaged").count()), (Some(3), 1), "{errors}");
}

#[test]
fn a_topic_that_is_replaced_is_not_taken_for_the_same() {
    for (flags, lines) in [("", "a\n"), ("", "a\nb\nc\n"), ("--queues 2", "")] {
        let shell = Shell::with("", "one\ntwo\n");
        let follower = follow(&shell, "--from 1", "two");
        behind_its_back(&follower, || {
            shell.run("topic delete s t --yes").succeeds();
            shell.feed(&format!("send s t {flags}"), lines).succeeds();
        });
        let (status, out, errors) = outcome(follower);
        assert_eq!((status, &*out), (Some(1), ""));
        assert!(errors.contains("topic \"t\" was deleted or replaced"), "{errors}");
    }
}
