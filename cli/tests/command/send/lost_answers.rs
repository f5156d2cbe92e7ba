//! The store's owner, or a broker, goes away under a request.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use ferrylog_tests::loopback::{Packet, Port};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::{Outcome, Running, Shell};

const SEND: &str = "t lines --format json --receipts";

/// Bare, keyed and identified lines, some of them alike. Returns their bodies, sorted.
fn write_lines(shell: &Shell) -> Vec<String> {
    let message = |number: u32| match number % 3 {
        0 => json!({"body": "alike"}),
        1 => json!({"body": format!("keyed {number}"), "key": number % 7, "delay": "1h"}),
        _ => json!({"body": format!("identified {number}"), "dedup_id": number}),
    };
    shell.write("lines", String::from_iter((0..60).map(|number| format!("{}\n", message(number)))));
    sorted((0..60).map(|number| message(number)["body"].as_str().unwrap().into()))
}

pub fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

pub fn stored(shell: &Shell) -> Vec<String> {
    sorted(shell.run("read s t").succeeds().lines().map(String::from))
}

pub fn ask(mut server: impl Read + Write, request: &Packet) -> Packet {
    server.write_all(&request.to_bytes()).unwrap();
    Packet::read(&mut BufReader::new(server)).unwrap()
}

/// Passes requests on until one has messages, and returns that with its connection.
fn relay_until_batch<C: Read + Write, S: Read + Write>(
    mut accept: impl FnMut() -> C,
    connect: impl Fn() -> S,
) -> (Packet, C) {
    loop {
        let mut client = BufReader::new(accept());
        let request = Packet::read(&mut client).unwrap();
        if request.line.contains("/batch") {
            return (request, client.into_inner());
        }
        let mut reply = ask(connect(), &request);
        reply.headers.insert("connection".into(), "close".into());
        client.get_mut().write_all(&reply.to_bytes()).unwrap();
    }
}

/// The request as far as a killed owner got with it.
fn first_messages(request: &Packet, count: usize) -> Packet {
    let mut batch: Value = serde_json::from_slice(&request.body).unwrap();
    batch["messages"].as_array_mut().unwrap().truncate(count);
    with_body(request, &batch)
}

pub fn with_body(request: &Packet, body: &Value) -> Packet {
    let mut changed = Packet { body: body.to_string().into(), ..request.clone() };
    changed.headers.insert("content-length".into(), changed.body.len().to_string());
    changed
}

/// Waits for its end, and checks that each line has the receipt of a message of its own.
fn assert_all_confirmed(shell: &Shell, mut sender: Running) {
    let receipts: Vec<Value> =
        std::iter::from_fn(|| sender.line()).map(|line| line.parse().unwrap()).collect();
    assert_eq!((sender.status(), receipts.len()), (Some(0), 60));
    let mut read = shell.run("read s t --format json").json();
    let lines = fs::read_to_string(shell.0.path().join("lines")).unwrap();
    for (receipt, line) in receipts.iter().zip(lines.lines()) {
        let message = read.remove(read.iter().position(|one| one["id"] == receipt["id"]).unwrap());
        assert_eq!(message["body"], line.parse::<Value>().unwrap()["body"]);
        assert_eq!(receipt["duplicate"], false);
    }
}

/// Starts a `send`, lets `meanwhile` deal with its batch, and kills the owner before it answers.
fn kill_owner_under_send(shell: &Shell, meanwhile: impl FnOnce(&Packet, UnixStream)) -> Running {
    let owner = shell.serve("");
    let [socket, moved] = ["s/ferrylog-socket", "moved"].map(|name| shell.0.path().join(name));
    fs::rename(&socket, &moved).unwrap();
    let relay = UnixListener::bind(&socket).unwrap();
    let sender = shell.start(&format!("send s {SEND}"));
    let connect = || UnixStream::connect(&moved).unwrap();
    let (request, _unanswered) = relay_until_batch(|| relay.accept().unwrap().0, connect);
    fs::rename(&moved, &socket).unwrap();
    meanwhile(&request, UnixStream::connect(&socket).unwrap());
    drop(owner);
    sender
}

#[test]
fn each_line_is_stored_once_however_far_a_killed_owner_got() {
    for (window, count) in [("", 0), ("", 31), ("--dedup-for 0s", 60), ("--dedup-ids 1", 59)] {
        let shell = Shell::new();
        shell.run(&format!("topic create s t --queues 3 {window}")).succeeds();
        let bodies = write_lines(&shell);
        let sender = kill_owner_under_send(&shell, |request, owner| {
            ask(owner, &first_messages(request, count));
        });
        assert_all_confirmed(&shell, sender);
        assert_eq!(stored(&shell), bodies, "{window} {count}");
    }
}

#[test]
fn the_same_lines_from_another_send_are_not_taken_for_those_in_doubt() {
    let shell = Shell::new();
    shell.run("topic create s t --queues 3").succeeds();
    let others = vec!["alike".to_owned(); 30];
    let bodies = sorted([write_lines(&shell), others.clone()].concat());
    let sender = kill_owner_under_send(&shell, |request, owner| {
        shell.feed("send s t", others.join("\n")).succeeds();
        ask(owner, &first_messages(request, 10));
    });
    assert_all_confirmed(&shell, sender);
    assert_eq!(stored(&shell), bodies);
}

#[test]
fn lines_in_doubt_wait_for_room_in_a_full_topic() {
    let (shell, lines) = (Shell::new(), crate::kilobyte_lines(0..600));
    shell
        .run("topic create s t --max-size 256KiB --when-full block --block-for forever")
        .succeeds();
    shell.run("consume s t --group g --drain").succeeds();
    shell.write(
        "lines",
        String::from_iter(lines.lines().map(|line| json!({"body": line}).to_string())),
    );
    let mut sender = kill_owner_under_send(&shell, |request, owner| {
        assert!(ask(owner, request).text().contains("topic_full"));
    });
    sender.line().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| while sender.line().is_some() {});
        assert_eq!(shell.run("consume s t --group g --limit 600").succeeds(), lines);
    });
    assert_eq!((sender.status(), shell.counts()), (Some(0), [0; 4]));
}

#[test]
fn lines_through_an_owner_take_no_room_among_the_dedup_ids() {
    let shell = Shell::new();
    shell.run("topic create s t --dedup-ids 1").succeeds();
    let identified = || shell.feed("send s t --format json", r#"{"body": "once", "dedup_id": 1}"#);
    let owner = shell.serve("");
    identified().succeeds();
    shell.feed("send s t", "a\nb\n").succeeds();
    identified().fails(0, "skipped 1 duplicate");
    drop(owner);
    identified().fails(0, "skipped 1 duplicate");
}

/// Starts a `send` to the port, and returns its batch unanswered. The port is then free.
fn intercept(shell: &Shell, port: &Port, broker: &Broker) -> (Running, Packet, TcpStream) {
    let relay = TcpListener::bind(port.address).unwrap();
    let sender = shell.start_with(&format!("send {} {SEND}", port.url()), Stdio::piped());
    let (request, unanswered) = relay_until_batch(|| relay.accept().unwrap().0, || connect(broker));
    (sender, request, unanswered)
}

pub fn connect(broker: &Broker) -> TcpStream {
    TcpStream::connect(broker.url.trim_start_matches("http://")).unwrap()
}

#[test]
fn each_line_is_stored_once_by_a_restarted_broker_even_if_the_first_request_comes_late() {
    let (shell, port) = (Shell::new(), Port::reserve());
    let (bodies, first) = (write_lines(&shell), shell.serve(""));
    let (sender, request, unanswered) = intercept(&shell, &port, &first);
    ask(connect(&first), &first_messages(&request, 40));
    drop(first);
    let second = Broker::start(&mut shell.command(&format!("serve s --listen {}", port.address)));
    drop(unanswered);
    assert_all_confirmed(&shell, sender);

    assert!(ask(connect(&second), &request).line.contains("409"));
    assert_eq!(stored(&shell), bodies);
}

#[test]
fn lines_stay_in_doubt_if_retention_has_removed_what_would_tell() {
    let (shell, port) = (Shell::new(), Port::reserve());
    shell.run("topic create s t --keep-for 0s").succeeds();
    shell.write("lines", "{\"body\": 1}\n{\"body\": 2}\n");
    let first = shell.serve("");
    let (mut sender, request, unanswered) = intercept(&shell, &port, &first);
    ask(connect(&first), &request);
    first.stop();
    shell.run("consume s t --group g --drain").succeeds();
    shell.feed("send s t", "other\n").succeeds();
    let _second = Broker::start(&mut shell.command(&format!("serve s --listen {}", port.address)));
    drop(unanswered);

    let errors = String::from_iter(sender.errors());
    let outcome = Outcome { status: sender.status().unwrap(), out: Vec::new(), errors };
    outcome.fails(1, "line 1 to line 2 may or may not be stored").fails(1, "removed");
    assert_eq!(stored(&shell), ["other"]);
}
