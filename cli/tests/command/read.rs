use std::fs;

use serde_json::json;

use crate::Shell;

#[test]
fn flags_narrow_what_is_read() {
    let shell = Shell::with(r"--queues 2 --key-regex ^\w+", "21 a\nabc b\n21 c\nabc d\n");
    let time = shell.run("read s t --format json --key 21").json()[1]["timestamp"].clone();
    for (flags, expected) in [
        ("", "21 a\n21 c\nabc b\nabc d\n"),
        ("--queue 1", "abc b\nabc d\n"),
        ("--key abc --limit 1", "abc b\n"),
        ("--from 1", "21 c\nabc d\n"),
        ("--from 99", ""),
        (&format!("--from {}", time.as_str().unwrap()), "21 c\nabc d\n"),
        ("--from 2000-01-01T00:00:00+02:00 --limit 3", "21 a\n21 c\nabc b\n"),
    ] {
        assert_eq!(shell.run(&format!("read s t {flags}")).succeeds(), expected, "{flags}");
    }
    shell.run("read s t --queue 2").fails(1, "no queue 2");
    shell.run("read s t --from yesterday").fails(2, "expected an offset");
    shell.run("read s other").fails(1, "there is no topic \"other\"");
}

#[test]
fn damage_is_named_and_ends_with_status_3() {
    let shell = Shell::with("", "one\ntwo\nthree\n");
    let files = fs::read_dir(shell.0.path().join("s/topics/t/queues/0")).unwrap();
    let segment = files
        .map(|entry| entry.unwrap().path())
        .find(|path| path.extension().unwrap() == "log")
        .unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    let position = bytes.windows(3).rposition(|window| window == b"two").unwrap();
    bytes[position] ^= 1;
    fs::write(segment, bytes).unwrap();

    assert_eq!(
        shell.run("read s t").fails(3, "queue 0: offsets 1 to 1 are damaged").out,
        b"one\nthree\n"
    );
    assert_eq!(shell.run("consume s t --group g --drain").fails(3, "offset 1").out, b"one\n");
}

#[test]
fn stats_count_messages_and_each_groups_progress() {
    let shell = Shell::with("", "a\nb\nc\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    assert_eq!(
        shell.topic_stats(),
        json!({
            "name": "t", "messages": 3, "bytes": 75, "dropped": 0,
            "queues": [{"queue": 0, "first": 0, "end": 3}],
            "groups": [{"name": "g", "pending": 2, "in_flight": 0, "retrying": 0, "dead": 0}],
        })
    );
    let table = shell.run("stats s");
    assert!(
        table
            .succeeds()
            .split_whitespace()
            .collect::<Vec<_>>()
            .ends_with(&["g", "2", "0", "0", "0"])
    );
}
