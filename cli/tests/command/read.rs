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
fn a_message_is_read_by_its_id() {
    let shell = Shell::with("--queues 2", "a\nb\nc\n");
    for message in shell.run("read s t --format json").json() {
        let id = message["id"].as_str().unwrap();
        assert_eq!(shell.run(&format!("read s t --format json --id {id}")).json(), [message]);
    }
    let unknown = format!("read s t --id {}", "0".repeat(32));
    shell.run(&unknown).fails(1, "no message or dead letter with the id");
    shell.run(&format!("{unknown} --follow")).fails(2, "cannot be used with");
    shell.run("read s t --id 17").fails(2, "--id");
}

#[test]
fn tags_narrow_what_is_read() {
    let shell = Shell::with("", "untagged\n");
    for tag in ["a", "b", "c"] {
        shell.feed(&format!("send s t --tag {tag}"), tag).succeeds();
    }
    for (flags, expected) in
        [("c||a", "a\nc\n"), ("b||c --limit 1", "b\n"), ("z", ""), ("*", "untagged\na\nb\nc\n")]
    {
        assert_eq!(shell.run(&format!("read s t --tags {flags}")).succeeds(), expected, "{flags}");
    }
    shell.run("read s t --tags a|b").fails(2, "'||' is the only operator");
}

#[test]
fn an_offset_that_is_gone_is_not_passed_over_in_silence() {
    let shell = Shell::with("", "a\nb\nc\n");
    shell.run("topic set s t --keep-for 0s").succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    shell.feed("send s t", "d\n").succeeds();
    let read = shell.run("read s t --from 1");
    assert_eq!(read.succeeds(), "d\n");
    assert!(read.errors.contains("missed 2 messages from offset 1,"), "{}", read.errors);
    assert_eq!(shell.run("read s t").errors, "");
}

#[test]
fn a_body_that_a_line_cannot_carry_is_printed_and_named_once() {
    for (body, cause) in [
        ("a\nb", "has a line feed"),
        ("a\r", "ends in CR"),
        ("", "is empty"),
        ("\u{feff}a", "starts with a byte order mark"),
    ] {
        let line = serde_json::json!({"body": body}).to_string();
        let shell = Shell::with("--format json", &format!("{line}\n{line}\n"));
        shell.run("consume s t --group dead --drain --exec exit 65").succeeds();
        for command in ["read s t", "consume s t --group g --drain", "dead list s t --group dead"] {
            let printed = shell.run(command);
            assert_eq!(printed.fails(0, cause).succeeds(), format!("{body}\n{body}\n"));
            assert_eq!(printed.errors.matches("--format json").count(), 1, "{command}");
        }
        assert_eq!(shell.run("read s t --format json").errors, "");
    }
}
