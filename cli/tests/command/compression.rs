//! `--compress`, and `topic compact`.

use crate::{Shell, kilobyte_lines};

fn figure(shell: &Shell, field: &str) -> u64 {
    shell.topic_stats()[field].as_u64().unwrap()
}

#[test]
fn full_segments_are_compressed_by_the_time_that_a_send_ends() {
    let (shell, lines) = (Shell::new(), kilobyte_lines(0..1000));
    shell.run("topic create s t --compress --segment-size 64KiB").succeeds();
    shell.feed("send s t", &lines).succeeds();
    assert!(figure(&shell, "compression_saved_bytes") > 800_000);
    assert!(shell.run("stats s").rows()[0].ends_with(" saved by compression)"));
    assert_eq!(shell.run("read s t").succeeds(), lines);
}

#[test]
fn compact_compresses_the_last_segment_too_and_says_what_it_gained() {
    for way in ["directory", "owner", "URL"] {
        let (shell, lines) = (Shell::new(), kilobyte_lines(0..1000));
        shell.feed("send s t", &lines).succeeds();
        let broker = (way != "directory").then(|| shell.serve(""));
        let store = broker.as_ref().filter(|_| way == "URL").map_or("s", |broker| &broker.url);
        let compact = || shell.run(&format!("topic compact {store} t"));
        compact().fails(0, "freed nothing");

        shell.run(&format!("topic set {store} t --compress")).succeeds();
        compact().fails(0, "KiB; topic \"t\" has").fails(0, "saved by compression");
        assert!(figure(&shell, "file_bytes") < 200_000, "{way}");
        compact().fails(0, "freed nothing");

        shell.run(&format!("topic set {store} t --no-compress")).succeeds();
        shell.feed(&format!("send {store} t"), "more\n").succeeds();
        assert_eq!(shell.run(&format!("read {store} t")).succeeds(), lines + "more\n");
        shell.run(&format!("topic compact {store} other")).fails(1, "there is no topic");
    }
}

#[test]
fn compact_leaves_what_is_kept_for_replay_and_says_how_much() {
    let shell = Shell::with("", &kilobyte_lines(0..100));
    shell.run("consume s t --group g --drain").succeeds();
    shell.run("topic compact s t").fails(0, "freed nothing").fails(0, "KiB reclaimable");
    assert_eq!(figure(&shell, "reclaimable_bytes"), figure(&shell, "bytes"));
    assert_eq!(figure(&shell, "messages"), 100);
}

#[test]
fn a_follower_goes_on_past_a_compaction() {
    let shell = Shell::with("", "one\n");
    shell.run("topic set s t --compress").succeeds();
    let mut follower = shell.start("read s t --follow");
    assert_eq!(follower.line().as_deref(), Some("one"));
    for line in ["two", "three"] {
        shell.run("topic compact s t").succeeds();
        shell.feed("send s t", line).succeeds();
        assert_eq!(follower.line().as_deref(), Some(line));
    }
}
