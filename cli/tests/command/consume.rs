use rustix::process::Signal;

use crate::Shell;

const DRAIN: &str = "consume s t --group g --drain --backoff 1ms --timeout 2m";

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn printing_goes_oldest_first_and_resumes() {
    let shell = Shell::with("--queues 4 --key-regex .$", &numbers(0..500));
    assert_eq!(shell.run("consume s t --group g --limit 120").succeeds(), numbers(0..120));
    assert_eq!(shell.run(DRAIN).succeeds(), numbers(120..500));
    assert_eq!(shell.run(DRAIN).succeeds(), "");
    shell.run("consume s other --group g").fails(1, "there is no topic");
    shell.run("consume s other --group g --create --drain").succeeds();
}

#[test]
fn a_closed_pipe_ends_the_command_and_what_was_not_written_stays() {
    let shell = Shell::with("", &numbers(0..3));
    for _ in 0..2 {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = shell
            .command("consume s t --group g --max-attempts 1")
            .stdout(writer)
            .status()
            .unwrap();
        assert_eq!((status.code(), shell.counts()), (Some(0), [3, 0, 0, 0]));
    }
    assert_eq!(shell.run(DRAIN).succeeds(), numbers(0..3));
}

#[test]
fn a_command_gets_the_body_and_its_details_as_plain_text() {
    let shell = Shell::with(
        "--format json --tag paid",
        r#"{"body": "$(touch body)", "key": "'; touch key #"}"#,
    );
    let id = shell.run("read s t --format json").json()[0]["id"].as_str().unwrap().to_owned();
    let names = ["ID", "TOPIC", "QUEUE", "OFFSET", "KEY", "TAG", "ATTEMPT"]
        .map(|name| format!("$FERRYLOG_{name}"));
    let output = shell.run(&format!("{DRAIN} --exec echo \"{}\"; cat", names.join("|")));
    assert_eq!(output.succeeds(), format!("{id}|t|0|0|'; touch key #|paid|1\n$(touch body)"));
    assert!(!shell.exists("body") && !shell.exists("key"));
}

#[test]
fn a_command_need_not_read_a_large_body() {
    let shell = Shell::with("", &"x".repeat(4 << 20));
    shell.run(&format!("{DRAIN} --exec true")).succeeds();
    assert_eq!(shell.counts(), [0; 4]);
}

#[test]
fn the_exit_status_decides_what_becomes_of_a_message() {
    let script = "read body; echo $body$FERRYLOG_ATTEMPT; [ $body = b ] || exit";
    for (flags, exit, calls, status, counts) in [
        ("", "1", "a1\na2\n", 1, [1, 0, 0, 1]),
        ("--on-dead continue", "1", "a1\na2\nb1\n", 0, [0, 0, 0, 1]),
        ("", "65", "a1\nb1\n", 0, [0, 0, 0, 1]),
        (
            "",
            "$(echo >> outage; [ $(wc -l < outage) -gt 3 ] && echo 0 || echo 69)",
            "a1\na1\na1\na1\nb1\n",
            0,
            [0; 4],
        ),
    ] {
        let shell = Shell::with("--key k", "a\nb\n");
        let outcome =
            shell.run(&format!("{DRAIN} --max-attempts 2 {flags} --exec {script} {exit}"));
        outcome.fails(status, "queue 0, offset 0, key \"k\": attempt 1 failed (exit status: ");
        assert_eq!((str::from_utf8(&outcome.out).unwrap(), shell.counts()), (calls, counts));
    }
}

#[test]
fn a_timeout_kills_the_whole_process_group() {
    let shell = Shell::with("", "m\n");
    // The output ends only when both sleeps are gone.
    let outcome = shell.run("consume s t --group g --drain --timeout 200ms --max-attempts 1 --exec (sleep 60; touch survived) & sleep 60");
    outcome.fails(0, "timed out");
    assert_eq!((shell.exists("survived"), shell.counts()), (false, [0, 0, 0, 1]));
}

#[test]
fn a_signal_lets_the_running_command_finish() {
    let shell = Shell::with("", "m\n");
    let mut consumer = shell.start(
        "consume s t --group g --timeout 2m --exec kill -s TERM $PPID; sleep 0.2; echo finished",
    );
    assert_eq!((consumer.line().as_deref(), consumer.status()), (Some("finished"), Some(0)));
    assert_eq!(shell.counts(), [0; 4]);
}

#[test]
fn a_killed_consumer_leaves_no_command_running() {
    let shell = Shell::with("", "m\n");
    let mut consumer = shell
        .start("consume s t --group g --timeout 2m --exec echo started; sleep 60; echo survived");
    assert_eq!(consumer.line().as_deref(), Some("started"));
    assert_eq!(shell.counts(), [1, 1, 0, 0]);
    consumer.signal(Signal::KILL);
    assert_eq!(consumer.line(), None);
}

#[test]
fn a_drain_that_is_interrupted_is_a_failure() {
    let shell = Shell::with("--key k", "a\nb\n");
    shell
        .run("consume s t --group g --drain --backoff 1h --exec kill -s TERM $PPID; exit 1")
        .fails(1, "interrupted");
}

#[test]
fn a_dead_letter_that_cannot_be_written_is_reported() {
    let shell = Shell::with("", "m\n");
    shell
        .run(&format!("{DRAIN} --exec touch s/topics/t/groups/g/0/dead; exit 65"))
        .fails(0, "a dead letter stays in its queue");
}

#[test]
fn tags_choose_for_one_group_only() {
    let tagged = ["a", "b", "c"].map(|tag| format!(r#"{{"body": "{tag}", "tag": "{tag}"}}"#));
    let shell = Shell::with("--format json", &tagged.join("\n"));
    assert_eq!(shell.run(&format!("{DRAIN} --tags a||c")).succeeds(), "a\nc\n");
    assert_eq!(shell.counts(), [0; 4]);
    assert_eq!(shell.run("consume s t --group other --drain").succeeds(), "a\nb\nc\n");
    shell.run(&format!("{DRAIN} --tags a|c")).fails(2, "invalid tag expression");
}

#[test]
fn only_a_new_group_starts_where_it_is_told() {
    let shell = Shell::with("", "old\n");
    assert_eq!(shell.run(&format!("{DRAIN} --from latest")).succeeds(), "");
    shell.feed("send s t", "new\n").succeeds();
    assert_eq!(shell.run(&format!("{DRAIN} --from latest")).succeeds(), "new\n");
}

#[test]
fn a_rate_holds_back_the_second_message_and_nonsense_is_refused() {
    let shell = Shell::with("", "first\nsecond\n");
    let mut slow = shell.start("consume s t --group g --rate 0.0001");
    assert_eq!(slow.line().unwrap(), "first");
    slow.signal(Signal::TERM);
    assert_eq!(slow.line(), None);
    for rate in ["0", "NaN"] {
        shell.run(&format!("{DRAIN} --rate {rate}")).fails(2, "invalid rate");
    }
}

#[test]
fn draining_waits_for_a_delayed_message() {
    let shell = Shell::with("--key k --delay 1s", "later\n");
    shell
        .feed("send s t --key k --format json", r#"{"body": "last", "delay": "1001ms"}"#)
        .succeeds();
    assert_eq!(shell.run(DRAIN).succeeds(), "later\nlast\n");
}

#[test]
fn a_redriven_letter_is_delivered_under_its_id_before_what_it_held() {
    let shell = Shell::with("--key k", "paid\nrefunded\n");
    shell.run(&format!("{DRAIN} --max-attempts 2 --exec exit 1")).fails(1, "held");
    shell.run("dead redrive s t --group g").succeeds();
    let mut sent = shell.run("read s t --format json").json();
    sent.iter_mut().for_each(|message| message["attempt"] = 1.into());
    assert_eq!(shell.run(&format!("{DRAIN} --format json")).json(), sent);
    assert_eq!(shell.counts(), [0; 4]);
}

#[test]
fn a_message_that_kept_killing_the_command_is_reported_as_a_dead_letter() {
    let shell = Shell::with("", "fatal\n");
    for _ in 0..5 {
        let status = shell.command(&format!("{DRAIN} --exec kill -9 $PPID")).status().unwrap();
        assert_eq!(status.code(), None);
    }
    let outcome = shell.run(&format!("{DRAIN} --exec cat"));
    assert_eq!(outcome.succeeds(), "");
    assert!(outcome.errors.contains("(interrupted); it is a dead letter"), "{}", outcome.errors);
}
