//! Standard error is a pipe that nobody reads.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use ferrylog_tests::until;
use rustix::process::Signal;

use crate::Shell;

#[test]
fn the_broker_delivers_and_ends_at_a_signal() {
    let shell = Shell::with("", &"m\n".repeat(100));
    let exec = "exec = 'head -c 50000 /dev/zero >&2; exit 65'";
    shell.write("file", format!("[[subscription]]\ntopic = 't'\ngroup = 'g'\n{exec}"));
    let mut broker = shell.start_with("serve s --listen 127.0.0.1:0 --config file", Stdio::piped());
    until(|| shell.topic_stats()["groups"][0]["dead"] == 100);
    broker.signal(Signal::TERM);
    until(|| broker.child.try_wait().unwrap().is_some());
    assert_eq!(broker.status(), Some(0));
}

#[test]
fn a_reader_that_comes_back_is_told_that_some_was_dropped() {
    let shell = Shell::with("", "m\n");
    let consume = "consume s t --group g --exec seq 1000000 >&2";
    let mut consumer = shell.start_with(consume, Stdio::piped());
    until(|| shell.topic_stats()["groups"][0]["pending"] == 0);
    assert!(consumer.errors().any(|line| line.contains("bytes of standard error were dropped")));
}

#[test]
fn a_reader_that_is_only_slow_does_not_put_off_the_end_after_a_signal() {
    let shell = Shell::with("", "m\n");
    let consume = "consume s t --group g --exec head -c 500000 /dev/zero >&2";
    let mut consumer = shell.start_with(consume, Stdio::piped());
    let (mut errors, mut taken) = (consumer.child.stderr.take().unwrap(), 0);
    errors.read_exact(&mut [0]).unwrap();
    consumer.signal(Signal::TERM);
    while consumer.child.try_wait().unwrap().is_none() {
        taken += errors.read(&mut [0; 4096]).unwrap();
        std::thread::sleep(Duration::from_millis(300));
    }
    assert!(taken < 400_000, "it waited until nearly all was read");
}
