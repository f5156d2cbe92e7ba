use std::process::Stdio;

use serde_json::json;

use crate::Shell;

const ALL: &str = "a one\nb two\na three\nc four\n";

/// Group `g` has rejected them all. The key is the first word.
fn with_letters() -> Shell {
    let shell = Shell::with(r"--key-regex ^\w+", ALL);
    shell.run("consume s t --group g --drain --order queue --exec exit 65").succeeds();
    shell
}

fn ids(shell: &Shell) -> Vec<String> {
    let read = shell.run("read s t --format json").json();
    read.iter().map(|message| message["id"].as_str().unwrap().into()).collect()
}

fn listed(shell: &Shell, flags: &str) -> String {
    shell.run(&format!("dead list s t --group g {flags}")).succeeds().into()
}

#[test]
fn json_is_the_message_with_its_attempts_and_reason_and_can_be_sent() {
    let input = r#"{"body_base64": "/wA=", "key": "k", "tag": "x", "headers": {"h": "v"}}"#;
    let shell = Shell::with("--format json --queues 3", input);
    shell
        .run("consume s t --group g --drain --max-attempts 2 --backoff 1ms --exec exit 7")
        .succeeds();
    let mut expected = shell.run("read s t --format json").json().remove(0);
    (expected["attempts"], expected["reason"]) = (json!(2), json!("exit status: 7"));
    let letters = shell.run("dead list s t --group g --format json");
    assert_eq!(letters.json(), [expected]);

    shell.feed("send s copy --format json", &letters.out).succeeds();
    assert_eq!(shell.run("read s copy --key k").out, b"\xff\0\n");
}

#[test]
fn keys_and_ids_narrow_the_list() {
    let shell = with_letters();
    let ids = ids(&shell);
    for (flags, expected) in [
        ("", ALL),
        ("--key a", "a one\na three\n"),
        ("--key c --key b", "b two\nc four\n"),
        ("--key z", ""),
        (&format!("--id {0} --id {1} --id {0}", ids[3], ids[0]), "a one\nc four\n"),
        (&format!("--key a --id {}", ids[2]), "a three\n"),
    ] {
        assert_eq!(listed(&shell, flags), expected, "{flags}");
    }
}

#[test]
fn list_works_beside_an_owner() {
    let shell = with_letters();
    let _owner = shell.start_owner("five");
    assert_eq!(listed(&shell, ""), ALL);
}

#[test]
fn a_redriven_letter_is_pending_for_its_own_group_alone() {
    let shell = with_letters();
    shell.run("consume s t --group h --drain --exec exit 65").succeeds();
    shell.run("dead redrive s t --group g --key a").fails(0, "redrove 2 dead letters");
    assert_eq!((listed(&shell, ""), shell.counts()), ("b two\nc four\n".into(), [2, 0, 0, 2]));
    shell.run("dead redrive s t --group g").fails(0, "redrove 2 dead letters");
    shell.run("dead redrive s t --group g").fails(0, "redrove 0 dead letters");
    assert_eq!(shell.counts(), [4, 0, 0, 0]);
    assert_eq!(shell.topic_stats()["groups"][1]["dead"], 4);
}

#[test]
fn a_purged_letter_is_gone() {
    let shell = with_letters();
    let purged = shell.run(&format!("dead purge s t --group g --yes --id {}", ids(&shell)[1]));
    assert_eq!((purged.succeeds(), &*purged.errors), ("", "ferrylog: purged 1 dead letter\n"));
    assert_eq!(listed(&shell, ""), "a one\na three\nc four\n");
    shell.run("dead purge s t --group g --yes").fails(0, "purged 3 dead letters");
    assert_eq!(shell.counts(), [0, 0, 0, 0]);
}

#[test]
fn purging_a_letter_frees_what_it_held_back() {
    let shell = Shell::with("--key k", "one\ntwo\n");
    shell.run("consume s t --group g --drain --max-attempts 1 --exec false").fails(1, "held");
    shell.run("dead purge s t --group g --yes").succeeds();
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "two\n");
}

#[test]
fn an_id_that_matches_nothing_is_named_and_no_letter_changes() {
    let shell = with_letters();
    let (known, unknown) = (&ids(&shell)[0], "f".repeat(32));
    for command in ["list", "redrive", "purge --yes"] {
        let run = |flags: String| shell.run(&format!("dead {command} s t --group g {flags}"));
        let outcome = run(format!("--id {known} --id {unknown}"));
        assert!(!outcome.fails(1, &unknown).errors.contains(known));
        run(format!("--id {known} --key b")).fails(1, &format!("such a key and the id {known}"));
        assert_eq!(listed(&shell, ""), ALL);
    }
}

#[test]
fn a_damaged_letter_is_named_and_the_rest_are_dealt_with() {
    for (command, out, counts) in [
        ("list", "a one\na three\nc four\n", [0, 0, 0, 4]),
        ("redrive", "", [3, 0, 0, 0]),
        ("purge --yes", "", [0, 0, 0, 0]),
    ] {
        let shell = with_letters();
        shell.spoil_letter("b two");
        let outcome = shell.run(&format!("dead {command} s t --group g"));
        outcome.fails(3, "groups/g/0/dead/").fails(3, "offset 1 cannot be read");
        assert_eq!((&outcome.out[..], shell.counts()), (out.as_bytes(), counts), "{command}");
    }
}

#[test]
fn what_is_missing_is_named_and_not_created() {
    let shell = Shell::with("", "a\n");
    for command in ["list", "redrive", "purge --yes"] {
        for (rest, status, cause) in [
            ("s t --group g", 1, "has no group \"g\""),
            ("s other --group g", 1, "there is no topic"),
            ("nowhere t --group g", 1, "there is no store"),
            ("s t --group ../t", 2, "invalid group name"),
            ("s t --group g --id 17", 2, "32 hexadecimal digits"),
            ("s t", 2, "--group"),
        ] {
            shell.run(&format!("dead {command} {rest}")).fails(status, cause);
        }
    }
    assert_eq!(shell.topic_stats()["groups"], json!([]));
}

#[test]
fn a_drain_counts_the_losses_that_another_consumer_was_told_of() {
    let shell = Shell::with("", "bad\n");
    shell
        .run("consume s t --group g --drain --max-attempts 1 --exec false")
        .fails(0, "dead letter");
    shell.feed("send s t --delay 1h", "first\nsecond\n").succeeds();
    shell.feed("send s t", "now\n").succeeds();
    shell.run("topic truncate s t --queue 0 --before 2 --yes").fails(0, "loses 1");
    let mut owner = shell.start("consume s t --group g");
    assert_eq!(owner.line().as_deref(), Some("now"));

    let mut guest = shell.start_with("consume s t --group g --drain", Stdio::piped());
    let mut errors = guest.errors();
    let first = errors.next().unwrap();
    assert!(first.contains("has so far lost 1 message"), "{first}");
    shell.spoil_letter("bad");
    shell.run("dead purge s t --group g --yes").fails(3, "cannot be read");
    shell.run("topic truncate s t --queue 0 --before 3 --yes").fails(0, "loses 1");
    assert_eq!(
        Vec::from_iter(errors)[..2],
        ["", " to damage"].map(|how| format!(
            "ferrylog: group \"g\" has meanwhile lost 1 message{how}; `ferrylog stats` names them"
        ))
    );
    assert_eq!(guest.status(), Some(3));
}
