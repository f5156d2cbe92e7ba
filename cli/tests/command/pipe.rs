//! `consume | worker`: a message is done only once the worker is past it.

use std::io::{PipeReader, Read};
use std::process::Stdio;

use ferrylog_tests::until;
use rustix::process::Signal;

use crate::{Outcome, Running, Shell};

const KEYINGS: [&str; 4] = ["", "--key k", "--queues 4 --key-regex .$", "--key-regex ^."];

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// That is the second after which a message with no successor is done.
fn outlast_the_second(shell: &Shell) {
    shell.feed("send s u --delay 1500ms", "m").succeeds();
    shell.run("consume s u --group g --drain").succeeds();
}

/// A reader that takes no more than it is asked for.
struct Worker {
    pipe: PipeReader,
    consumer: Running,
}

impl Worker {
    fn start(shell: &Shell, line: &str) -> Self {
        let (pipe, output) = std::io::pipe().unwrap();
        let child = shell.command(line).stdin(Stdio::null()).stdout(output).spawn().unwrap();
        Self { pipe, consumer: Running { child, out: None } }
    }

    #[track_caller]
    fn takes(&mut self, lines: &str) {
        let mut taken = vec![0; lines.len()];
        self.pipe.read_exact(&mut taken).unwrap();
        assert_eq!(str::from_utf8(&taken).unwrap(), lines);
    }

    fn crash(mut self) {
        drop(self.pipe);
        assert_eq!(self.consumer.status(), Some(0));
    }
}

#[test]
fn a_worker_that_crashes_on_its_third_line_leaves_that_and_the_rest() {
    for keying in KEYINGS {
        let shell = Shell::with(keying, &numbers(0..1000));
        let pipeline = "ferrylog consume s t --group g --drain | { read a; read b; read c; }";
        Outcome::of(&mut shell.script(pipeline)).succeeds();
        assert_eq!(shell.counts(), [998, 0, 0, 0], "{keying}");
        assert_eq!(shell.run("consume s t --group g --drain").succeeds(), numbers(2..1000));
    }
}

#[test]
fn through_a_broker_the_rest_comes_again_in_order_and_at_no_cost_in_attempts() {
    for (keying, order) in [("", "key"), ("--key k", "key"), ("", "queue")] {
        let shell = Shell::with(keying, &numbers(0..20));
        let broker = shell.serve("");
        let consume = format!("consume {} t --group g --order {order} --drain", broker.url);
        let mut worker = Worker::start(&shell, &consume);
        worker.takes(&numbers(0..3));
        worker.crash();
        let rest = shell.run(&format!("{consume} --format json")).json();
        assert!(rest.iter().all(|message| message["attempt"] == 1));
        let bodies = rest.iter().map(|message| format!("{}\n", message["body"].as_str().unwrap()));
        assert_eq!(String::from_iter(bodies), numbers(2..20));
    }
}

#[test]
fn a_message_stays_for_as_long_as_its_successor_is_not_taken() {
    let shell = Shell::with("--key k", &numbers(0..3));
    let mut worker = Worker::start(&shell, "consume s t --group g");
    worker.takes("0\n1\n");
    until(|| shell.counts() == [2, 2, 0, 0]);
    outlast_the_second(&shell);
    assert_eq!(shell.counts(), [2, 2, 0, 0]);
    worker.consumer.signal(Signal::KILL);
    worker.consumer.status();
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "1\n2\n");
}

#[test]
fn in_a_trickle_each_message_is_done_while_the_pipe_is_open_and_not_before_it_is_taken() {
    for keying in KEYINGS {
        let shell = Shell::with(keying, "10\n");
        let mut worker = Worker::start(&shell, "consume s t --group g");
        worker.takes("10\n");
        until(|| shell.counts() == [0; 4]);
        shell.feed(&format!("send s t {keying}"), "11\n").succeeds();
        until(|| shell.counts() == [1, 1, 0, 0]);
        worker.crash();
        assert_eq!(shell.counts(), [1, 0, 0, 0]);
    }
}

#[test]
fn the_last_message_stays_if_the_worker_crashes_on_it() {
    let shell = Shell::with("", "m\n");
    let mut worker = Worker::start(&shell, "consume s t --group g");
    until(|| rustix::io::ioctl_fionread(&worker.pipe).unwrap() > 0);
    // However slow this test is, the crash then comes within the command's second.
    worker.consumer.freeze();
    worker.takes("m\n");
    drop(worker.pipe);
    worker.consumer.signal(Signal::CONT);
    assert_eq!((worker.consumer.status(), shell.counts()), (Some(0), [1, 0, 0, 0]));
}

#[test]
fn a_limit_or_a_drain_ends_with_all_that_was_taken_done() {
    let shell = Shell::with("--key k", &numbers(0..5));
    for (flag, lines, left) in [("--limit 2", 2, 3), ("--drain", 3, 0)] {
        let pipeline = format!("ferrylog consume s t --group g {flag} | head -n {lines}");
        Outcome::of(&mut shell.script(&pipeline)).succeeds();
        assert_eq!(shell.counts(), [left, 0, 0, 0]);
    }
}

#[test]
fn a_signal_ends_it_although_nobody_reads_and_what_was_not_taken_stays() {
    let shell = Shell::with("--key k", &numbers(0..3));
    let mut worker = Worker::start(&shell, "consume s t --group g");
    worker.takes("0\n");
    until(|| shell.counts() == [3, 2, 0, 0]);
    worker.consumer.signal(Signal::TERM);
    assert_eq!((worker.consumer.status(), shell.counts()), (Some(0), [3, 0, 0, 0]));
    assert_eq!(std::io::read_to_string(worker.pipe).unwrap(), "");
}

#[test]
fn a_worker_that_is_busy_holds_up_only_its_own_key() {
    let shell = Shell::with("--key-regex ^.", "a1\na2\na3\nb1\nb2\n");
    let mut busy = Worker::start(&shell, "consume s t --group g");
    busy.takes("a1\n");
    until(|| shell.counts()[1] == 2);
    let mut other = Worker::start(&shell, "consume s t --group g");
    other.takes("b1\nb2\n");
    busy.takes("a2\na3\n");
}

#[test]
fn redriven_letters_of_one_key_wait_for_the_worker_too() {
    let shell = Shell::with("--key k", &numbers(0..4));
    shell.run("consume s t --group g --drain --exec exit 65").succeeds();
    shell.run("dead redrive s t --group g").succeeds();
    shell.feed("send s t --key k", "4\n").succeeds();
    let mut worker = Worker::start(&shell, "consume s t --group g");
    worker.takes("0\n1\n");
    until(|| rustix::io::ioctl_fionread(&worker.pipe).unwrap() > 0);
    worker.crash();
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), numbers(1..5));
}

#[test]
fn a_message_that_is_larger_than_the_pipe_is_done_only_once_all_of_it_is_taken() {
    let large = "x".repeat(300_000) + "\n";
    let shell = Shell::with("", &large.repeat(3));
    let mut worker = Worker::start(&shell, "consume s t --group g --drain");
    worker.takes(&large);
    worker.takes(&large);
    worker.takes("xxx");
    worker.crash();
    assert_eq!(shell.counts(), [2, 0, 0, 0]);
}

#[test]
fn a_new_owner_neither_finishes_nor_repeats_the_message_that_the_worker_is_on() {
    for signal in [Signal::TERM, Signal::KILL] {
        let shell = Shell::with("--key k", "0\n");
        let mut owner = shell.serve("");
        let mut worker = Worker::start(&shell, "consume s t --group g");
        worker.takes("0\n");
        owner.process.signal(signal);
        owner.process.status();
        shell.feed("send s t --key k", "1\n2\n").succeeds();
        worker.takes("1\n");
        until(|| rustix::io::ioctl_fionread(&worker.pipe).unwrap() > 0);
        worker.crash();
        assert_eq!(shell.counts(), [2, 0, 0, 0]);
    }
}

#[test]
fn being_killed_again_and_again_is_not_held_against_a_message() {
    let shell = Shell::with("", "0\n1\n");
    for _ in 0..6 {
        let mut worker = Worker::start(&shell, "consume s t --group g");
        worker.takes("0\n");
        until(|| rustix::io::ioctl_fionread(&worker.pipe).unwrap() > 0);
        worker.consumer.signal(Signal::KILL);
        worker.consumer.status();
    }
    assert_eq!(shell.run("consume s t --group g --drain").succeeds(), "0\n1\n");
}

#[test]
fn a_message_stays_while_a_rate_holds_its_successor_back() {
    for flags in ["", "--order none", "--order queue"] {
        let shell = Shell::with("--key k", &numbers(0..2));
        let mut worker =
            Worker::start(&shell, &format!("consume s t --group g --rate 0.001 {flags}"));
        worker.takes("0\n");
        outlast_the_second(&shell);
        worker.crash();
        assert_eq!(shell.counts(), [2, 0, 0, 0]);
    }
}

#[test]
fn a_long_line_is_in_the_pipe_whole_or_not_at_all() {
    let long = "x".repeat(100_000) + "\n";
    let shell = Shell::with("", &format!("short\n{long}"));
    let mut worker = Worker::start(&shell, "consume s t --group g");
    worker.takes("short\n");
    until(|| rustix::io::ioctl_fionread(&worker.pipe).unwrap() > 0);
    worker.consumer.signal(Signal::KILL);
    assert_eq!(std::io::read_to_string(worker.pipe).unwrap().len(), long.len());
}

#[test]
fn a_group_that_is_probing_after_an_outage_drains_into_a_pipe() {
    let shell = Shell::with("--key k", &numbers(0..3));
    let broker = shell.serve("");
    let consume = format!("consume {} t --group g", broker.url);
    shell.run(&format!("{consume} --workers 1 --exec kill -s TERM $PPID; exit 69")).succeeds();
    assert_eq!(shell.run(&format!("{consume} --drain")).succeeds(), numbers(0..3));
}

#[test]
fn a_signal_does_not_finish_a_message_whose_successor_is_held_back() {
    let shell = Shell::with("--key k", &numbers(0..2));
    let mut worker = Worker::start(&shell, "consume s t --group g --rate 0.001");
    worker.takes("0\n");
    outlast_the_second(&shell);
    worker.consumer.signal(Signal::TERM);
    assert_eq!((worker.consumer.status(), shell.counts()), (Some(0), [2, 0, 0, 0]));
}
