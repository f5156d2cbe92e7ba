use serde_json::{Value, json};

use crate::{Shell, kilobyte_lines};

const EVERY_FLAG: &str = "--queues 2 --sync --segment-size 128KiB --max-body-size 1000 \
    --max-size 1.5MiB --when-full block --block-for 250ms --keep-for 90d --keep-size 10MB \
    --dedup-for 2h --dedup-ids 500 --compress";

fn created(flags: &str) -> Shell {
    let shell = Shell::new();
    shell.run(&format!("topic create s t {flags}")).succeeds();
    shell
}

fn settings(shell: &Shell) -> Value {
    shell.run("topic list s t --json").json()[0]["topics"][0].clone()
}

#[test]
fn every_setting_is_stored_and_listed() {
    let shell = created(EVERY_FLAG);
    assert_eq!(
        settings(&shell),
        json!({
            "name": "t", "queues": 2, "sync": true, "segment_size": 131_072,
            "max_body_size": 1000, "max_size": 1_572_864, "when_full": "block",
            "block_for_ms": 250, "keep_for_ms": 7_776_000_000_u64, "keep_size": 10_000_000,
            "dedup_for_ms": 7_200_000, "dedup_ids": 500, "compress": true,
        })
    );
    shell.run("topic create s plain").succeeds();
    assert_eq!(
        shell.run("topic list s").rows()[1..],
        [
            "plain 1 yes 64MiB 4MiB none reject 3d 1GiB 10m 100000000 no",
            "t 2 yes 128KiB 1KB 1536KiB block 250ms 90d 10MB 2h 500 yes"
        ]
    );
}

#[test]
fn set_changes_only_what_is_given() {
    let shell = created(EVERY_FLAG);
    let mut expected = settings(&shell);
    for (flags, field, value) in [
        ("--when-full block", "block_for_ms", json!(250)),
        ("--block-for forever", "block_for_ms", Value::Null),
        ("--when-full drop-oldest", "when_full", json!("drop-oldest")),
        ("--no-sync", "sync", json!(false)),
        ("--no-sync --sync", "sync", json!(true)),
        ("--no-compress", "compress", json!(false)),
        ("--no-compress --compress", "compress", json!(true)),
        ("--max-size none", "max_size", Value::Null),
        ("--keep-for forever", "keep_for_ms", Value::Null),
        ("--keep-size unlimited --queues 2", "keep_size", Value::Null),
        ("--dedup-for forever", "dedup_for_ms", Value::Null),
        ("--dedup-for 0s", "dedup_for_ms", json!(0)),
        ("--dedup-ids 0", "dedup_ids", json!(0)),
    ] {
        shell.run(&format!("topic set s t {flags}")).succeeds();
        expected[field] = value;
        assert_eq!(settings(&shell), expected, "{flags}");
    }
}

#[test]
fn a_refused_set_changes_nothing() {
    let shell = created("");
    let before = settings(&shell);
    for (arguments, status, cause) in [
        ("s t --sync --queues 2", 1, "cannot be changed to 2"),
        ("s t --sync --max-size 1KiB", 2, "too small"),
        ("s t --sync --block-for 1s", 2, "needs --when-full block"),
        ("s t", 2, "name a setting"),
        ("s other --sync", 1, "there is no topic"),
        ("nowhere t --sync", 1, "there is no store"),
    ] {
        shell.run(&format!("topic set {arguments}")).fails(status, cause);
    }
    assert_eq!(shell.run("topic list s --json").json(), [json!({"topics": [before]})]);
    assert!(!shell.exists("nowhere"));
}

#[test]
fn a_refused_create_leaves_no_store() {
    let shell = Shell::new();
    for (arguments, cause) in [
        ("a/b", "invalid topic name"),
        ("t --queues 0", "number of queues"),
        ("t --segment-size 63KiB", "segment size"),
        ("t --segment-size big", "expected a size"),
        ("t --max-body-size 1GiB", "message bodies"),
        ("t --queues 2 --max-size 256KiB", "too small"),
        ("t --when-full reject --block-for 1s", "needs --when-full block"),
        ("t --keep-for 5", "--keep-for"),
        ("t --keep-size none", "0 to keep nothing"),
        ("t --dedup-for 5", "--dedup-for"),
        ("t --dedup-ids 100000001", "number of dedup ids"),
    ] {
        shell.run(&format!("topic create s {arguments}")).fails(2, cause);
        assert!(!shell.exists("s"), "{arguments}");
    }
}

#[test]
fn creating_again_succeeds_only_with_the_settings_that_the_topic_has() {
    let shell = created(EVERY_FLAG);
    let before = settings(&shell);
    for flags in [EVERY_FLAG, "", "--when-full block"] {
        shell.run(&format!("topic create s t {flags}")).succeeds();
    }
    shell.run("topic create s t --no-sync").fails(1, "sync yes (not no); `ferrylog topic set`");
    shell.run("topic create s t --no-compress").fails(1, "compress yes (not no)");
    shell.run("topic create s t --queues 3").fails(1, "queues 2 (not 3)");
    shell.run("topic create s t --dedup-for 1h").fails(1, "dedup-for 2h (not 1h)");
    assert_eq!(settings(&shell), before);
}

#[test]
fn blocking_lasts_3s_by_default_and_needs_a_cap() {
    let shell = Shell::new();
    shell.run("topic create s t --when-full block").fails(0, "no effect until");
    assert_eq!(settings(&shell)["block_for_ms"], 3000);
}

#[test]
fn keeping_nothing_removes_what_is_finished() {
    let shell = created("--segment-size 64KiB");
    shell.feed("send s t", kilobyte_lines(0..200)).succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    assert_eq!(shell.topic_stats()["messages"], 200);
    shell.run("topic set s t --keep-for 0s").succeeds();
    assert!(shell.topic_stats()["messages"].as_u64().unwrap() < 64);
}

#[test]
fn delete_removes_one_topic() {
    let shell = Shell::with("", "a\n");
    shell.feed("send s other", "b\n").succeeds();
    shell.run("topic delete s t --yes").succeeds();
    shell.run("topic delete s t --yes").fails(1, "there is no topic");
    shell.run("topic list s t").fails(1, "there is no topic");
    assert_eq!(shell.run("read s other").succeeds(), "b\n");
}
