//! How long a call may take, and how long a consumer that has died keeps its message.

use std::thread;
use std::time::Duration;

use ferrylog_net::Access;
use ferrylog_net::api::{GroupSettings, Receive};
use ferrylog_tests::loopback::Peer;
use ferrylog_tests::until;

use crate::{Running, Shell};

/// Gives the one message to a handler with the default timeout, in all three ways at once.
fn assert_done_by_one_attempt(flag: &str, handler: &str) {
    let consume = |shell: &Shell, store: &str| {
        let flags = "--group g --drain --max-attempts 1";
        shell.run(&format!("consume {store} t {flags} --{flag} {handler}")).succeeds();
    };
    let by_directory = |shell: &Shell| consume(shell, "s");
    let by_url = |shell: &Shell| {
        let broker = shell.serve("");
        consume(shell, &broker.url);
        broker.stop();
    };
    let by_file = |shell: &Shell| {
        let keys = format!("topic='t'\ngroup='g'\nmax_attempts=1\n{flag}='{handler}'");
        shell.write("file", format!("[[subscription]]\n{keys}"));
        let broker = shell.serve("--config file");
        until(|| broker.client().group_stats("t", "g").is_ok_and(|group| group.pending == 0));
        broker.stop();
    };
    let ways: [&(dyn Fn(&Shell) + Sync); 3] = [&by_directory, &by_url, &by_file];
    thread::scope(|scope| {
        for way in ways {
            scope.spawn(move || {
                let shell = Shell::with("", "m\n");
                way(&shell);
                assert_eq!(shell.counts(), [0; 4]);
            });
        }
    });
}

#[test]
fn a_command_of_six_seconds_runs_once() {
    assert_done_by_one_attempt("exec", "sleep 6");
}

#[test]
fn a_webhook_of_six_seconds_is_posted_once() {
    let peer = Peer::answering(|_| {
        thread::sleep(Duration::from_secs(6));
        "200 OK".into()
    });
    assert_done_by_one_attempt("webhook", &peer.url);
    assert_eq!(peer.requests.drain().len(), 3);
}

#[test]
fn a_webhook_gets_half_a_minute_and_a_command_a_whole_one() {
    let (shell, peer) = (Shell::with("", "m\n"), Peer::answering(|_| "200 OK".into()));
    let hook = format!("webhook='{}'", peer.url);
    let groups =
        [("hook", &*hook), ("command", "exec='true'"), ("slow", &format!("{hook}\ntimeout='2m'"))];
    let section = |(group, keys)| format!("[[subscription]]\ntopic='t'\ngroup='{group}'\n{keys}\n");
    shell.write("file", groups.map(section).concat());
    let broker = shell.serve("--config file");
    let running = |group| broker.client().live("t", group).unwrap().running;
    until(|| groups.iter().all(|(group, _)| running(group).is_some()));
    let timeouts = groups.map(|(group, _)| running(group).unwrap().timeout_ms);
    assert_eq!(timeouts, [30_000, 60_000, 120_000]);
}

/// Loses a consumer that has a message, by the broker's URL and by its socket. The group's
/// timeout is too long for any test to wait out.
fn assert_goes_to_another(lose: impl Fn(&mut Running) + Sync) {
    let by = |is_by_url: bool| {
        let shell = Shell::with("", "m\n");
        let (broker, mut settings) = (shell.serve(""), GroupSettings::default());
        settings.timeout_ms = Some(3_600_000);
        broker.client().override_settings("t", "g", &settings).unwrap();
        let store = if is_by_url { &broker.url } else { "s" };
        let consume = format!("consume {store} t --group g --exec echo has; sleep 600");
        let mut consumer = shell.start(&consume);
        consumer.line().unwrap();
        lose(&mut consumer);

        let mut request = Receive::default();
        request.wait_ms = 60_000;
        let messages = broker.client().receive("t", "g", &request).unwrap().messages;
        assert_eq!(Vec::from_iter(messages.iter().map(|message| message.attempt)), [2]);
    };
    thread::scope(|scope| {
        scope.spawn(|| by(true));
        by(false);
    });
}

#[test]
fn the_message_of_a_killed_consumer_does_not_wait_for_the_timeout() {
    assert_goes_to_another(|consumer| consumer.child.kill().unwrap());
}

#[test]
fn the_message_of_a_frozen_consumer_does_not_wait_for_the_timeout() {
    assert_goes_to_another(|consumer| consumer.freeze());
}
