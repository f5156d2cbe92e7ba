use serde_json::json;

use crate::{Shell, without_ages};

fn with_two_groups() -> Shell {
    let shell = Shell::with("", "a\nb\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    shell.run("consume s t --group h --drain").succeeds();
    shell
}

#[test]
fn list_shows_each_groups_progress() {
    let shell = with_two_groups();
    let rows = shell.run("group list s t").rows();
    assert!(rows[1].starts_with("g 1 0 0 0 0 ") && rows[2..] == ["h 0 0 0 0 0 -"], "{rows:?}");
    assert_eq!(shell.run("group list s t --group h").rows()[1..], ["h 0 0 0 0 0 -"]);
    let groups = &shell.topic_stats()["groups"];
    let listing = shell.run("group list s t --json").json().remove(0);
    assert_eq!(without_ages(listing), json!({ "groups": groups }));
}

#[test]
fn a_deleted_group_starts_afresh_and_the_others_do_not() {
    let shell = with_two_groups();
    shell.run("group delete s t --group g --yes").succeeds();
    assert_eq!(shell.run("group list s t").rows()[1..], ["h 0 0 0 0 0 -"]);
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "a\nb\n");
}

#[test]
fn seek_moves_one_group_in_either_direction() {
    let shell = with_two_groups();
    shell.run("group seek s t --group g --to latest").fails(0, "now has 0 messages pending");
    shell.run("group seek s t --group h --to earliest").fails(0, "now has 2 messages pending");
    shell.feed("send s t", "c\n").succeeds();
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "c\n");
    assert_eq!(shell.run("consume s t --group h --drain").succeeds(), "a\nb\nc\n");
}

#[test]
fn seek_takes_a_time_in_any_zone() {
    let shell = with_two_groups();
    shell.feed("send s t", "c\nd\n").succeeds();
    let sent = shell.run("read s t --format json").json()[2]["timestamp"].clone();
    let sent: jiff::Timestamp = sent.as_str().unwrap().parse().unwrap();
    for hours in [0, 2, -7] {
        let time = sent.display_with_offset(jiff::tz::offset(hours));
        shell.run(&format!("group seek s t --group g --to {time}")).succeeds();
        assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "c\nd\n", "{time}");
    }
}

#[test]
fn what_is_missing_is_named() {
    let shell = Shell::with("", "a\n");
    for (command, status, cause) in [
        ("list s t", 0, "there are no groups"),
        ("list s t --group g", 1, "has no group \"g\""),
        ("list s other", 1, "there is no topic"),
        ("list nowhere t", 1, "there is no store"),
        ("seek s t --group g --to latest", 1, "has no group \"g\""),
        ("seek nowhere t --group g --to latest", 1, "there is no store"),
        ("seek s t --group g --to 2026-03-01T12:00:00", 2, "a time with its zone"),
        ("seek s t --group g", 2, "--to"),
        ("delete s t --group g --yes", 1, "has no group \"g\""),
        ("delete s t --group ../t --yes", 2, "invalid group name"),
        ("delete s t --yes", 2, "--group"),
    ] {
        assert_eq!(shell.run(&format!("group {command}")).fails(status, cause).out, b"");
    }
}
