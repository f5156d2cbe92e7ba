//! Commands that reach a directory through the command that owns it.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ferrylog::Store;
use ferrylog_net::{Access, Client, ClientOptions, Service};
use ferrylog_tests::until;
use rustix::process::Signal;

use crate::{Running, Shell};

const SOCKET: &str = "s/ferrylog-socket";

#[test]
fn what_one_sends_the_other_consumes_whichever_came_first() {
    let shell = Shell::new();
    let mut sender = shell.start_owner("one");
    let mut consumer = shell.start("consume s t --group g");
    assert_eq!(consumer.line().as_deref(), Some("one"));

    drop(sender.child.stdin.take());
    assert_eq!(sender.status(), Some(0));
    for line in ["two", "three"] {
        shell.feed("send s t", line).succeeds();
        assert_eq!(consumer.line().as_deref(), Some(line));
    }
    consumer.signal(Signal::TERM);
    assert_eq!((consumer.line(), consumer.status()), (None, Some(0)));
    assert_eq!((shell.counts(), shell.exists(SOCKET)), ([0; 4], false));
}

#[test]
fn a_send_takes_over_from_an_owner_that_ends_or_is_killed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let shell = Shell::new();
        let (mut first, mut second) = (shell.start_owner("one"), shell.start_owner("two"));
        first.signal(signal);
        first.status();
        second.type_in("three\n");
        assert!(second.line().unwrap().contains("\"offset\":2"));

        shell.feed("send s t", "four").succeeds();
        shell.run("repair s --yes").fails(1, &format!("in use by process {}", second.child.id()));
        assert_eq!(shell.run("read s t").succeeds(), "one\ntwo\nthree\nfour\n");
    }
}

#[test]
fn a_consumer_takes_over_from_an_owner_that_is_killed() {
    let shell = Shell::new();
    let owner = shell.start_owner("one");
    let mut consumer = shell.start("consume s t --group g");
    assert_eq!(consumer.line().as_deref(), Some("one"));
    until(|| shell.counts() == [0; 4]);

    drop(owner);
    shell.feed("send s t", "two").succeeds();
    assert_eq!(consumer.line().as_deref(), Some("two"));
}

#[test]
fn two_consumers_share_a_group() {
    let shell = Shell::with("", "a\nb\n");
    // Each has one worker, which waits until the other's has a message too.
    let consume = "consume s t --group g --workers 1 --timeout 2m --drain --exec \
        m=$(cat); touch $m; until [ -e a ] && [ -e b ]; do sleep 0.01; done; echo $m";
    let mut consumers = [shell.start(consume), shell.start(consume)];
    let printed = BTreeSet::from(consumers.each_mut().map(|consumer| consumer.line().unwrap()));
    assert_eq!(Vec::from_iter(printed), ["a", "b"]);
    for mut consumer in consumers {
        assert_eq!((consumer.line(), consumer.status()), (None, Some(0)));
    }
}

#[test]
fn a_redrive_reaches_the_consumer_that_owns_the_store() {
    let shell = Shell::with("", "m\n");
    let mut consumer =
        shell.start("consume s t --group g --exec [ -e mended ] || exit 65; echo ok");
    until(|| shell.run("dead list s t --group g").out == b"m\n");
    shell.write("mended", "");
    shell.run("dead redrive s t --group g").succeeds();
    assert_eq!(consumer.line().as_deref(), Some("ok"));
}

#[test]
fn a_group_that_is_being_consumed_is_not_moved_or_deleted() {
    let shell = Shell::with("", "m\n");
    let mut owner = shell.start("consume s t --group g --timeout 2m --exec echo has; sleep 600");
    owner.line().unwrap();
    for command in [
        "group seek s t --group g --to latest",
        "group delete s t --group g --yes",
        "topic delete s t --yes",
        "consume s t --group g --order none",
    ] {
        shell.run(command).fails(1, "group \"g\" is in use");
    }
}

#[test]
fn a_send_to_a_full_topic_waits_for_the_other_terminal_to_make_room() {
    let shell = Shell::new();
    let create = "topic create s t --max-size 256KiB --when-full block --block-for forever";
    shell.run(create).succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    let lines = crate::kilobyte_lines(0..1000);
    shell.write("lines", &lines);

    let mut sender = shell.start("send s t lines");
    until(|| shell.counts()[0] > 0);
    assert_eq!(shell.run("consume s t --group g --limit 1000").succeeds(), lines);
    assert_eq!(sender.status(), Some(0));
}

#[test]
fn the_socket_has_the_directorys_permissions() {
    for mode in [0o700, 0o770] {
        let shell = Shell::with("", "one\n");
        fs::set_permissions(shell.0.path().join("s"), Permissions::from_mode(mode)).unwrap();
        let _owner = shell.start_owner("two");
        let socket = fs::metadata(shell.0.path().join(SOCKET)).unwrap();
        assert_eq!(socket.permissions().mode() & 0o777, mode);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_offers_the_same_with_one_call_however_long_its_path() {
    let (shell, name) = (Shell::new(), "d".repeat(200));
    let store = Store::open(shell.0.path().join(&name)).unwrap();
    let _socket = Service::new(&store).share().unwrap();
    shell.feed(&format!("send {name} t"), "one\n").succeeds();
    assert_eq!(store.topic("t").unwrap().stats().unwrap().messages, 1);
    assert_eq!(shell.run(&format!("consume {name} t --group g --drain")).succeeds(), "one\n");
}

#[test]
fn a_command_is_killed_with_the_owner_and_its_consumer_goes_on_under_any_successor() {
    let shell = Shell::with("", "m\n");
    let owner = shell.start_owner("n");
    let mut busy = shell.start(
        "consume s t --group g --order queue --drain --timeout 2m --exec \
         echo $(cat); [ -e killed ] || { sleep 60; echo survived; }",
    );
    assert_eq!(busy.line().as_deref(), Some("m"));
    let mut idle = shell.start("consume s t --group other");
    idle.line().unwrap();

    shell.write("killed", "");
    drop(owner);
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| busy.line())), ["m", "n"]);
    assert_eq!(busy.status(), Some(0));
}

#[test]
fn an_owner_that_is_ending_still_takes_the_sends_of_the_calls_that_it_waits_for() {
    let shell = Shell::new();
    let mut owner = shell.start_owner("m");
    let consume = "ferrylog consume s t --group g --drain --max-attempts 1 --timeout 30s --exec \
        'echo has; until [ -e ending ]; do sleep 0.01; done; ferrylog send s out'";
    let mut consumer = Running::start(&mut shell.script(&format!("exec {consume}")));
    consumer.line().unwrap();

    drop(owner.child.stdin.take());
    let client = Client::of_owner(shell.0.path().join("s"), ClientOptions::new());
    until(|| client.health().is_err());
    shell.write("ending", "");
    assert_eq!((consumer.status(), owner.status()), (Some(0), Some(0)));
    assert_eq!(shell.run("read s out").succeeds(), "m\n");
    assert_eq!(shell.run("dead list s t --group g").succeeds(), "");
}

#[test]
fn a_send_that_waits_for_room_outlives_the_owner_and_stores_nothing_twice() {
    let (shell, lines) = (Shell::new(), crate::kilobyte_lines(0..1000));
    let create = "topic create s t --max-size 256KiB --when-full block --block-for forever";
    shell.run(create).succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    shell.write("lines", &lines);
    let mut owner = shell.start_owner("first");
    let mut sender = shell.start("send s t lines --receipts");
    sender.line().unwrap();

    drop(owner.child.stdin.take());
    assert_eq!(owner.status(), Some(0));
    std::thread::scope(|scope| {
        scope.spawn(|| while sender.line().is_some() {});
        let consumed = shell.run("consume s t --group g --limit 1001");
        assert_eq!(consumed.succeeds(), format!("first\n{lines}"));
    });
    assert_eq!((sender.status(), shell.counts()), (Some(0), [0; 4]));
}

#[test]
fn a_topic_that_is_deleted_under_a_send_does_not_come_back() {
    let shell = Shell::new();
    let mut sender = shell.start_owner("one");
    shell.run("topic delete s t --yes").succeeds();
    sender.type_in("two\n");
    assert_eq!((sender.line(), sender.status()), (None, Some(1)));
}

#[test]
fn a_send_that_waits_for_room_goes_by_the_topics_settings_of_now() {
    let shell = Shell::new();
    let create = "topic create s t --max-size 256KiB --when-full block --block-for forever";
    shell.run(create).succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    shell.write("lines", crate::kilobyte_lines(0..1000));
    let mut sender = shell.start("send s t lines --receipts");
    sender.line().unwrap();
    shell.run("topic set s t --when-full reject").succeeds();
    until(|| sender.child.try_wait().unwrap().is_some());
    assert_eq!(sender.status(), Some(1));
}
