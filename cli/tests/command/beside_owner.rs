use std::process::{self, Stdio};

use ferrylog::Store;

use crate::{Outcome, Shell};

fn assert_all_can_look(shell: &Shell) {
    for command in ["topic list s", "group list s t --json", "stats s"] {
        let outcome = shell.run(command);
        assert!(!outcome.succeeds().is_empty() && outcome.errors.is_empty(), "{outcome:?}");
    }
    shell.run("verify s").fails(0, "1 intact message in ");
    shell.run("backup s copy").fails(0, "no damage");
    assert_eq!(shell.run("read copy t").succeeds(), "one\n");
}

#[test]
fn looking_works_beside_a_send() {
    let shell = Shell::new();
    let mut sender = shell.start_owner("one");
    assert_all_can_look(&shell);
    sender.type_in("two\n");
    assert!(sender.line().unwrap().contains("\"offset\":1"));
}

#[test]
fn looking_works_beside_a_consume() {
    let shell = Shell::with("", "one\n");
    let mut consumer = shell.start("consume s t --group g");
    assert_eq!(consumer.line().as_deref(), Some("one"));
    assert_all_can_look(&shell);
}

#[test]
fn an_owner_that_does_not_share_is_named_with_the_alternatives() {
    let shell = Shell::with("", "one\n");
    let _owner = Store::open(shell.0.path().join("s")).unwrap();
    let commands = [
        "send s t",
        "consume s t --group g",
        "serve s --listen 127.0.0.1:0",
        "topic create s other",
        "topic set s t --sync",
        "topic delete s t --yes",
        "group delete s t --group g --yes",
        "group seek s t --group g --to latest",
        "dead redrive s t --group g",
        "dead purge s t --group g --yes",
        "repair s --yes",
    ];
    // All at once, since each waits a little for the owner.
    let running = commands.map(|command| shell.command(command).stderr(Stdio::piped()).spawn());
    for child in running {
        let outcome = Outcome::from(child.unwrap().wait_with_output().unwrap());
        outcome.fails(1, &format!("in use by process {}", process::id())).fails(1, "share");
    }
}
