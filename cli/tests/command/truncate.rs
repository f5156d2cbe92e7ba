//! `topic truncate`.

use std::process::Stdio;

use serde_json::json;

use crate::Shell;
use crate::terminal::Terminal;

/// Of five messages, the group `g` has finished one and `h` all.
fn with_two_groups() -> Shell {
    let shell = Shell::with("", "a\nb\nc\nd\ne\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    shell.run("consume s t --group h --drain").succeeds();
    shell
}

const WHAT_GOES: &str =
    "3 messages before offset 3 from queue 0 of topic \"t\"; group \"g\" loses 2 unfinished";

#[test]
fn it_says_what_goes_and_each_group_counts_its_loss() {
    let shell = with_two_groups();
    let truncated = shell.run("topic truncate s t --queue 0 --before 3 --yes");
    assert_eq!(truncated.fails(0, "").errors, format!("ferrylog: removed {WHAT_GOES}\n"));
    assert_eq!(shell.run("read s t").succeeds(), "d\ne\n");
    shell.run("read s t --from 0").fails(0, "missed 3 messages from offset 0,");

    let stats = shell.topic_stats();
    let losses = json!([{"queue": 0, "first": 1, "end": 3, "messages": 2, "cause": "truncated"}]);
    assert_eq!(
        [&stats["groups"][0]["losses"], &stats["groups"][1]["losses"]],
        [&losses, &json!([])]
    );
    let rows = shell.run("stats s").rows();
    assert!(rows.contains(&"group g, queue 0, offsets 1 to 2: 2 messages truncated".into()));
    let consumed = shell.run("consume s t --group g --drain");
    assert_eq!(consumed.fails(0, "has so far lost 2 messages").succeeds(), "d\ne\n");
}

#[test]
fn the_question_says_the_same_beforehand() {
    let (shell, mut terminal) = (with_two_groups(), Terminal::new());
    let mut command = shell.command("topic truncate s t --queue 0 --before 3");
    let mut asking = command.stdin(terminal.line()).stderr(terminal.line()).spawn().unwrap();
    let question = terminal.shows("[y/N]");
    terminal.type_in("n\n");
    assert_eq!(asking.wait().unwrap().code(), Some(1));
    assert!(question.contains(WHAT_GOES), "{question}");
}

#[test]
fn a_repeat_or_a_refusal_changes_nothing() {
    let shell = with_two_groups();
    shell.run("topic truncate s t --queue 0 --before 3 --yes").succeeds();
    let before = shell.topic_stats();
    for (arguments, status, words) in [
        (
            "t --queue 0 --before 3",
            0,
            "removed 0 messages before offset 3 from queue 0 of topic \"t\"\n",
        ),
        ("t --queue 0 --before 0", 0, "removed 0 messages"),
        ("t --queue 0 --before 6", 1, "offset 6 is past the end of queue 0, which is 5"),
        ("t --queue 1 --before 4", 1, "no queue 1"),
        ("other --queue 0 --before 4", 1, "there is no topic"),
        ("t --queue 0", 2, "--before"),
        ("t --before 4", 2, "--queue"),
    ] {
        shell.run(&format!("topic truncate s {arguments} --yes")).fails(status, words);
        assert_eq!(shell.topic_stats(), before, "{arguments}");
    }
}

#[test]
fn offsets_go_on_after_everything_is_truncated() {
    let shell = with_two_groups();
    shell.run("topic truncate s t --queue 0 --before 5 --yes").succeeds();
    assert_eq!(shell.run("read s t").succeeds(), "");
    assert_eq!(shell.feed("send s t --receipts", "f\n").json()[0]["offset"], 5);
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "f\n");
}

#[test]
fn a_running_consumer_is_told_and_takes_it_for_no_damage() {
    for is_served in [false, true] {
        let shell = Shell::with("--delay 1h", "later\n");
        shell.feed("send s t", "now\n").succeeds();
        let _broker = is_served.then(|| shell.serve(""));
        let mut consumer = shell.start_with("consume s t --group g --drain", Stdio::piped());
        assert_eq!(consumer.line().as_deref(), Some("now"));
        shell.run("topic truncate s t --queue 0 --before 1 --yes").fails(0, "loses 1");
        let errors = Vec::from_iter(consumer.errors());
        assert_eq!(errors, ["ferrylog: queue 0, offset 0: 1 message truncated"]);
        assert_eq!(consumer.status(), Some(0));
    }
}
