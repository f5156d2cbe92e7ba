//! What the stream may take for a repeat, and what it may not.

use super::{Nats, SUBJECT};
use crate::Shell;

#[test]
#[ignore = "needs nats-server"]
fn each_group_gets_its_messages_into_the_stream_whatever_its_subject() {
    let (nats, shell) = (Nats::new(), Shell::with("--key k", "1\n2\n"));
    for (group, subject) in [("g", SUBJECT), ("audit", "shop.audit"), ("Nats-Msg-Id", SUBJECT)] {
        let line = nats.relaying("--drain").replace(SUBJECT, subject);
        shell.run(&line.replace("--group g", &format!("--group {group}"))).succeeds();
    }
    assert_eq!(nats.bodies(), ["1", "2", "1", "2", "1", "2"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_group_that_is_replayed_to_another_subject_arrives_there() {
    let (nats, shell) = (Nats::new(), Shell::with("", "1\n"));
    for subject in [SUBJECT, "shop.audit"] {
        shell.run(&nats.relaying("--drain").replace(SUBJECT, subject)).succeeds();
        shell.run("group seek s t --group g --to earliest").succeeds();
    }
    let messages = nats.messages();
    assert_eq!(Vec::from_iter(messages.iter().map(|one| &*one.subject)), [SUBJECT, "shop.audit"]);
}

#[test]
#[ignore = "needs nats-server"]
fn copies_of_a_store_relay_what_they_share_once_and_the_rest_each() {
    let (nats, shell) = (Nats::new(), Shell::with("--key k", "shared\n"));
    shell.run("backup s restored").succeeds();
    assert!(shell.script("cp -a s copied").status().unwrap().success());
    for store in ["s", "restored", "copied"] {
        shell.feed(&format!("send {store} t --key k"), store).succeeds();
        shell.run(&nats.relaying("--drain").replace(" s ", &format!(" {store} "))).succeeds();
    }
    assert_eq!(nats.bodies(), ["shared", "s", "restored", "copied"]);
}
