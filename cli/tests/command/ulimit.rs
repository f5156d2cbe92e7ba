//! Under the limits that a shell or a service manager sets.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use ferrylog::Message;
use ferrylog_net::api::{SendBatch, TopicSettings};
use ferrylog_net::{Access, Code};
use ferrylog_tests::until;

use crate::broker::Broker;
use crate::{Outcome, Running, Shell, kilobyte_lines};

const SERVE: &str = "exec ferrylog serve s --listen 127.0.0.1:0";
/// In blocks of 512 bytes.
const ONE_MIB_FILES: &str = "ulimit -f 2048";

/// With 2 MB of messages, in files that are below the limit.
fn long_topic() -> Shell {
    let shell = Shell::new();
    shell.run("topic create s t --segment-size 64KiB --no-sync").succeeds();
    shell.feed("send s t", kilobyte_lines(0..2000)).succeeds();
    shell
}

fn with_small_files(shell: &Shell, script: &str) -> Outcome {
    Outcome::of(&mut shell.script(&format!("{ONE_MIB_FILES}; {script}")))
}

#[test]
fn idle_connections_leave_the_store_its_descriptors() {
    let shell = Shell::new();
    let broker = Broker::start(&mut shell.script(&format!("ulimit -n 200; {SERVE}")));
    let (address, socket) =
        (&broker.url["http://".len()..], shell.0.path().join("s/ferrylog-socket"));
    let _idle =
        Vec::from_iter((0..200).map(|_| {
            (TcpStream::connect(address).unwrap(), UnixStream::connect(&socket).unwrap())
        }));

    let (client, mut settings) = (broker.client(), TopicSettings::default());
    (settings.queues, settings.segment_size) = (Some(100), Some(64 << 10));
    until(|| client.topic_or_create("t", &settings).is_ok());
    let batch = SendBatch::new(vec![Message::new(vec![b'x'; 40_000]); 200]);
    until(|| match client.send("t", &batch) {
        Err(error) if error.code() == Code::Busy => false,
        sent => sent.unwrap().len() == 200,
    });
    let said = broker.stop();
    assert!(!said.contains("open files"), "{said}");
}

#[test]
fn too_few_descriptors_are_an_error_at_the_start() {
    let shell = Shell::new();
    let serve = |script: &str| {
        let mut broker = Running::start(shell.script(script).stderr(std::process::Stdio::piped()));
        let said = broker.errors().next().unwrap();
        assert!(said.contains("`ulimit -n` is") && said.contains("at least"), "{said}");
        assert_eq!(broker.status(), Some(1));
    };
    serve(&format!("ulimit -n 64; {SERVE}"));
    shell.write("c", "[[subscription]]\ntopic = 't'\ngroup = 'g'\nexec = 'true'\nworkers = 100");
    serve(&format!("ulimit -n 256; {SERVE} --config c"));
    assert!(!shell.exists("s"));
}

#[test]
fn output_that_reaches_the_limit_on_files_is_an_error_and_loses_nothing() {
    let shell = long_topic();
    with_small_files(&shell, "exec ferrylog read s t > out").fails(1, "File too large");
    with_small_files(&shell, "exec ferrylog consume s t --group g --drain > out")
        .fails(1, "File too large");
    assert!(shell.counts()[0] >= 2000 - (1 << 20) / 1000);
}

#[test]
fn a_store_or_a_backup_that_reaches_it_is_an_error() {
    let line = "x".repeat(2 << 20);
    let shell = Shell::with("", &line);
    with_small_files(&shell, "exec ferrylog backup s copy").fails(1, "too large");
    with_small_files(&shell, "exec ferrylog send other t < input").fails(1, "too large");

    let broker = Broker::start(&mut shell.script(&format!("{ONE_MIB_FILES}; {SERVE}")));
    let refusal = broker.client().send("u", &SendBatch::new(vec![Message::new(line)])).unwrap_err();
    assert!(refusal.to_string().contains("too large"), "{refusal}");
    broker.client().health().unwrap();
}

#[test]
fn a_log_that_has_reached_it_stops_nothing() {
    let shell = Shell::new();
    shell.write("log", vec![0; 1 << 20]);
    with_small_files(&shell, "exec ferrylog read missing t 2>> log").fails(1, "");
}

#[test]
fn a_body_beyond_it_is_reported_and_kept() {
    let shell = Shell::with("", &"x".repeat(2 << 20));
    let script = format!("{ONE_MIB_FILES}; exec ferrylog consume s t --group g --exec true");
    let mut consumer = Running::start(shell.script(&script).stderr(std::process::Stdio::piped()));
    assert!(consumer.errors().any(|line| line.contains("File too large")));
    drop(consumer);
    assert_eq!(shell.counts()[3], 0);
}

#[test]
fn a_command_still_gets_the_signal() {
    let script = "ferrylog consume s t --group g --drain --exec \
        'head -c 2000000 /dev/zero > big; kill -l $?'";
    assert_eq!(with_small_files(&Shell::with("", "one"), script).succeeds(), "XFSZ\n");
}
