//! Queues from which finished messages have been removed around the unfinished ones.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::Shell;

/// These take several pages.
const LARGE: [u64; 7] = [0, 1500, 3000, 4500, 6000, 7500, 9000];
const END: u64 = 10_500;

/// Only the large messages are left of all but the last segment, since they are delayed.
fn with_holes() -> Shell {
    let shell = Shell::new();
    shell.run("topic create s t --segment-size 8MiB --keep-for 0s --no-sync").succeeds();
    let line = |offset| match LARGE.contains(&offset) {
        true => json!({"body": "x".repeat(900_000), "delay": "1h"}).to_string() + "\n",
        false => format!("{{\"body\": \"{offset:01000}\"}}\n"),
    };
    shell.feed("send s t --format json", String::from_iter((0..END).map(line))).succeeds();
    let finished = END - LARGE.len() as u64;
    let consume = format!("ferrylog consume s t --group g --limit {finished} > /dev/null");
    assert!(shell.script(&consume).status().unwrap().success());
    shell.run("topic compact s t").succeeds();
    shell
}

fn offsets(shell: &Shell, flags: &str) -> (Vec<u64>, String) {
    let read = shell.run(&format!("read {flags} --format json"));
    (read.json().iter().map(|it| it["offset"].as_u64().unwrap()).collect(), read.errors)
}

#[test]
fn read_gives_all_that_is_left_and_tells_of_the_holes_once() {
    let shell = with_holes();
    let stored = shell.topic_stats()["messages"].as_u64().unwrap();
    let (all, _) = offsets(&shell, "s t");
    assert!(all.starts_with(&LARGE[..6]) && all.len() as u64 == stored, "{all:?}");

    let broker = shell.serve("");
    for store in ["s", &broker.url] {
        for (flags, expected, words) in [
            ("", &all[..], "missed 1499 messages from offset 1,"),
            ("--from 1600", &all[2..], "from offset 1600,"),
            ("--limit 3", &all[..3], "there may be more holes before offset"),
            ("--from 2000-01-01T00:00:00Z", &all[..], "from offset 1,"),
        ] {
            let (found, errors) = offsets(&shell, &format!("{store} t {flags}"));
            assert_eq!(found, expected, "{flags}");
            assert!(errors.lines().count() == 1 && errors.contains(words), "{flags}: {errors}");
        }

        let follow = format!("read {store} t --follow");
        let mut follower = shell.start_with(&follow, Stdio::piped());
        all.iter().for_each(|_| assert!(follower.line().is_some()));
        follower.signal(Signal::TERM);
        assert_eq!((follower.errors().count(), follower.status()), (1, Some(0)));
    }
}

#[test]
fn groups_and_truncations_count_only_the_messages_that_are_left() {
    let shell = with_holes();
    let stored = shell.topic_stats()["messages"].as_u64().unwrap();
    let pending = format!("now has {stored} messages pending");
    shell.run("group seek s t --group g --to earliest").fails(0, &pending);
    let truncated = shell.run("topic truncate s t --queue 0 --before 3500 --yes");
    truncated.fails(0, "removed 3 messages").fails(0, "loses 3 unfinished");
    assert_eq!(offsets(&shell, "s t --limit 1").0, [4500]);
}
