use std::time::{Duration, Instant};

use crate::{Outcome, Shell, kilobyte_lines};

/// With the group `g`.
fn capped(when_full: &str) -> Shell {
    let shell = Shell::new();
    shell.run(&format!("topic create s t --max-size 256KiB --when-full {when_full}")).succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    shell
}

#[test]
fn a_full_topic_stops_the_send_and_the_lines_before_are_stored() {
    for when_full in ["reject", "reject --sync", "block --block-for 10ms"] {
        let shell = capped(when_full);
        let sent = shell.feed("send s t --receipts", kilobyte_lines(0..500));
        let stored = shell.topic_stats()["messages"].as_u64().unwrap();
        sent.fails(
            1,
            &format!("line {} was not sent (the lines before it are stored)", stored + 1),
        )
        .fails(1, "is full at its limit of 262144 bytes: group \"g\" has not finished");
        assert_eq!(shell.run("read s t").succeeds(), kilobyte_lines(0..stored));
        assert_eq!(str::from_utf8(&sent.out).unwrap().lines().count() as u64, stored);
    }
}

/// Runs the command that a refusal suggests.
fn do_as_told(shell: &Shell, refused: &Outcome) -> Outcome {
    let command = refused.fails(1, "`ferrylog topic truncate").errors.split('`').nth(1).unwrap();
    Outcome::of(&mut shell.script(&format!("{command} --yes")))
}

#[test]
fn a_topic_that_is_full_of_history_names_a_command_that_makes_room_and_costs_no_group() {
    let keeps_all = "--keep-for forever --keep-size unlimited";
    for (flags, consume) in
        [("", None), ("", Some("--from latest")), (keeps_all, Some("--limit 70"))]
    {
        let shell = Shell::new();
        shell.run(&format!("topic create s t --max-size 256KiB {flags}")).succeeds();
        shell.feed("send s t", kilobyte_lines(0..130)).succeeds();
        if let Some(flags) = consume {
            shell.run(&format!("consume s t --group g --drain {flags}")).succeeds();
        }
        let truncated = do_as_told(&shell, &shell.feed("send s t", kilobyte_lines(0..500)));
        assert!(!truncated.fails(0, "removed").errors.contains("loses"), "{}", truncated.errors);
        shell.feed("send s t", kilobyte_lines(0..20)).succeeds();
    }
}

#[test]
fn the_suggested_command_names_the_store_as_it_was_given() {
    let shell = Shell::new();
    let broker = shell.serve("");
    for store in ["\"it's mine\"", &broker.url] {
        let script = format!(
            "ferrylog topic create {store} t --max-size 256KiB; ferrylog send {store} t lines"
        );
        shell.write("lines", kilobyte_lines(0..500));
        do_as_told(&shell, &Outcome::of(&mut shell.script(&script))).fails(0, "removed");
    }
}

#[test]
fn no_truncation_is_suggested_while_a_group_is_the_cause() {
    let refused = capped("reject").feed("send s t", kilobyte_lines(0..500));
    assert!(!refused.fails(1, "has not finished").errors.contains("truncate"));
}

#[test]
fn a_send_waits_for_as_long_as_the_topic_says_even_beyond_a_producers_3s() {
    let (shell, started) = (capped("block --block-for 4s"), Instant::now());
    shell.feed("send s t", kilobyte_lines(0..500)).fails(1, "is full");
    assert!(started.elapsed() >= Duration::from_secs(4));
}

#[test]
fn a_full_topic_takes_more_once_it_is_consumed() {
    let shell = capped("block --block-for 10ms");
    shell.feed("send s t", kilobyte_lines(0..500)).fails(1, "is full");
    shell.run("consume s t --group g --drain").succeeds();
    shell.feed("send s t", kilobyte_lines(0..100)).succeeds();
}

#[test]
fn a_line_of_more_than_half_the_cap_is_refused() {
    let shell = capped("drop-oldest");
    let sent = shell.feed("send s t", format!("one\n{}\n", "x".repeat(128 << 10)));
    sent.fails(1, "line 2 was not sent").fails(1, "the limit is 131072");
    assert_eq!(shell.run("read s t").succeeds(), "one\n");
}

#[test]
fn a_topic_that_drops_takes_any_input_and_the_drops_are_no_damage() {
    let shell = capped("drop-oldest");
    let sent = shell.feed("send s t", kilobyte_lines(0..1000));
    let stats = shell.topic_stats();
    let dropped = stats["dropped"].as_u64().unwrap();
    assert!(stats["file_bytes"].as_u64().unwrap() <= 256 << 10);
    assert_eq!(stats["groups"][0]["lost"], dropped);

    let consumed = shell.run("consume s t --group g --drain");
    assert_eq!(consumed.succeeds(), kilobyte_lines(dropped..1000));
    for (outcome, verb) in [(sent, "had"), (consumed, "lost")] {
        outcome.fails(0, &format!("has so far {verb} {dropped} messages"));
        assert_eq!(outcome.errors.lines().count(), 1);
    }
    assert_eq!(shell.feed("send s t", "fits\n").errors, "");
}

#[test]
fn a_new_cap_that_is_about_to_drop_messages_is_warned_of() {
    let shell = Shell::with("", &kilobyte_lines(0..300));
    let set = shell.run("topic set s t --max-size 256KiB --when-full drop-oldest");
    set.fails(0, "the next send drops whole segments");
    assert_eq!(shell.topic_stats()["messages"], 300);
}
