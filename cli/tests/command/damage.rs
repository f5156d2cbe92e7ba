use std::fs;

use crate::{Shell, kilobyte_lines};

const READERS: [&str; 2] = ["read s t", "consume s t --group g --drain"];

#[test]
fn each_damaged_range_is_named_once_and_the_rest_is_printed() {
    let shell = Shell::with("", "one\ntwo\nthree\nfour\nfive\nsix\n");
    ["two", "four", "five"].into_iter().for_each(|body| shell.spoil(body));
    for command in READERS {
        let outcome = shell.run(command);
        assert_eq!((outcome.status, &outcome.out[..]), (3, &b"one\nthree\nsix\n"[..]));
        assert_eq!(
            outcome.errors,
            "ferrylog: queue 0: offset 1 is damaged\n\
             ferrylog: queue 0: offsets 3 to 4 are damaged\n\
             ferrylog: damaged messages were skipped; `ferrylog verify` names the files\n"
        );
    }
}

#[test]
fn a_missing_segment_is_named_once() {
    let shell = Shell::new();
    shell.run("topic create s t --segment-size 64KiB").succeeds();
    shell.feed("send s t", kilobyte_lines(0..100)).succeeds();
    fs::remove_file(&shell.segments(0)[0]).unwrap();
    for command in READERS {
        let outcome = shell.run(command);
        assert_eq!(outcome.fails(3, "offsets 0 to").errors.matches("offsets").count(), 1);
        assert!(outcome.out.ends_with(kilobyte_lines(99..100).as_bytes()));
    }
}

#[test]
fn a_group_meets_damage_only_once() {
    let shell = Shell::with("", "one\nlast\n");
    shell.spoil("last");
    shell.run("consume s t --group g --drain --exec true").fails(3, "offset 1 is damaged");
    let again = shell.run("consume s t --group g --drain");
    assert_eq!(again.fails(0, "has so far lost 1 message").errors.lines().count(), 1);
    assert_eq!(shell.topic_stats()["groups"][0]["lost"], 1);
}

#[test]
fn damage_counts_however_consume_ends() {
    let shell = Shell::with("", "one\ntwo\n");
    shell.spoil("one");
    shell.run("consume s t --group limited --limit 1").fails(3, "offset 0 is damaged");
    shell.run("consume s t --group stopped --exec kill -s TERM $PPID").fails(3, "offset 0 is");
}

#[test]
fn damage_found_on_opening_is_named_once() {
    let shell = Shell::with("", "one\n");
    shell.write("s/topics/t/settings", "junk");
    let outcome = shell.feed("send s t", "two\n");
    assert_eq!(outcome.fails(0, "settings is damaged").errors.lines().count(), 1);
}
