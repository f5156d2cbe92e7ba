use serde_json::json;

use crate::Shell;

fn with_two_groups() -> Shell {
    let shell = Shell::with("", "a\nb\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    shell.run("consume s t --group h --drain").succeeds();
    shell
}

#[test]
fn list_shows_each_groups_progress() {
    let shell = with_two_groups();
    assert_eq!(shell.run("group list s t").rows()[1..], ["g 1 0 0 0 0", "h 0 0 0 0 0"]);
    assert_eq!(shell.run("group list s t --group h").rows()[1..], ["h 0 0 0 0 0"]);
    let groups = &shell.topic_stats()["groups"];
    assert_eq!(shell.run("group list s t --json").json(), [json!({ "groups": groups })]);
}

#[test]
fn a_deleted_group_starts_afresh_and_the_others_do_not() {
    let shell = with_two_groups();
    shell.run("group delete s t --group g --yes").succeeds();
    assert_eq!(shell.run("group list s t").rows()[1..], ["h 0 0 0 0 0"]);
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "a\nb\n");
}

#[test]
fn what_is_missing_is_named() {
    let shell = Shell::with("", "a\n");
    for (command, status, cause) in [
        ("list s t", 0, "there are no groups"),
        ("list s t --group g", 1, "has no group \"g\""),
        ("list s other", 1, "there is no topic"),
        ("list nowhere t", 1, "there is no store"),
        ("delete s t --group g --yes", 1, "has no group \"g\""),
        ("delete s t --group ../t --yes", 2, "invalid group name"),
        ("delete s t --yes", 2, "--group"),
    ] {
        assert_eq!(shell.run(&format!("group {command}")).fails(status, cause).out, b"");
    }
}
