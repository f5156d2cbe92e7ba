//! Callers that ask too much, or take too long.

mod groups;
mod memory;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ferrylog::Message;
use ferrylog_net::{Access, HttpOptions};
use ferrylog_tests::{PATIENCE, read_all, unsynced, until};

use crate::{HOUR, MESSAGES, RECEIVE, Reply, Served, request};

fn served(options: impl FnOnce(HttpOptions) -> HttpOptions) -> Served {
    Served::with(unsynced(), options(HttpOptions::new().client_timeout(PATIENCE)))
}

fn impatient() -> Served {
    served(|options| options.client_timeout(Duration::from_millis(500)))
}

fn head(header: &str) -> String {
    format!("POST {MESSAGES} HTTP/1.1\r\nhost: localhost\r\n{header}\r\n\r\n")
}

/// Waits for the end of the connection, and returns how many bytes came.
#[track_caller]
fn bytes_until_closed(mut connection: TcpStream) -> usize {
    let mut bytes = Vec::new();
    if let Err(error) = connection.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes.len()
}

#[test]
fn a_body_that_is_too_large_is_refused_before_it_has_all_come() {
    let served = served(|options| options.max_request_bytes(1000));
    let announced = served.ask(head("content-length: 1000000000000"));
    announced.refuses(413, "too_large");
    assert_eq!(announced.json()["limit"]["max_bytes"], 1000);

    let chunk = format!("258\r\n{}\r\n", "x".repeat(600));
    served.ask(head("transfer-encoding: chunked") + &chunk + &chunk).refuses(413, "too_large");
    assert!(read_all(served.fixture.queue()).is_empty());
    assert_eq!(served.ask(request(&format!("POST {MESSAGES}"), &"x".repeat(1000))).status(), 200);
}

#[test]
fn an_endless_head_is_refused() {
    let served = Served::new();
    let mut connection = served.connect("GET /health HTTP/1.1\r\nx: ");
    while connection.write_all(&[b'x'; 4096]).is_ok() {}
    served.client.health().unwrap();
}

#[test]
fn a_connection_over_the_limit_is_told_so_until_another_ends() {
    let served = served(|options| options.max_connections(2));
    let health = request("GET /health", "");
    let poll = request(&format!("POST {RECEIVE}"), r#"{"wait_ms": 60000}"#);
    let [first, _second] = [(); 2].map(|()| served.connect(&poll));
    until(|| served.waiting_consumers() == 2);

    let _silent = [(); 8].map(|()| served.connect(""));
    let refusal = served.ask(&health);
    refusal.refuses(503, "busy");
    assert_eq!(refusal.0.headers["retry-after"], "1");
    drop(first);
    until(|| served.client.health().is_ok());
}

#[test]
fn an_idle_connection_gives_its_place_to_a_new_one() {
    for sent in ["".into(), "GET /hea".into(), request("GET /health", "")] {
        let served = served(|options| options.max_connections(1).client_timeout(HOUR));
        let idle = served.connect(sent);
        until(|| served.client.health().is_ok());
        bytes_until_closed(idle);
    }
}

#[test]
fn a_body_that_began_fast_earns_no_long_stall() {
    let body = "x".repeat(15 << 20);
    impatient().ask(head("content-length: 16000000") + &body).refuses(408, "too_slow");
}

#[test]
fn a_head_has_room_for_the_longest_labels_and_little_more() {
    let (served, label) = (Served::new(), "%C3%A9".repeat(512));
    let send = format!("POST {MESSAGES}?key={label}&tag={label}&dedup_id={label}");
    assert_eq!(served.ask(request(&send, "")).status(), 200);
    assert_eq!(served.ask(request(&format!("{send}\nx: {}", "x".repeat(8000)), "")).status(), 431);
}

#[test]
fn lists_and_tags_are_refused_beyond_their_limits() {
    let (served, token) = (Served::new(), format!(r#""{}""#, "0".repeat(32)));
    let list = |name: &str| format!(r#"{{"{name}": [{}]}}"#, [&*token; 100_001].join(","));
    for (action, body, limit) in [
        ("ack", list("leases"), "100,000"),
        ("fail", list("leases"), "100,000"),
        ("extend", list("leases"), "100,000"),
        ("receive", list("ack"), "100,000"),
        ("dead/purge", list("keys"), "100,000"),
        ("dead/redrive", list("ids"), "100,000"),
        ("receive", format!(r#"{{"tags": "{}a"}}"#, "a||".repeat(1400)), "4 KiB"),
    ] {
        let path = format!("POST /v1/topics/orders/groups/billing/{action}");
        let refusal = served.ask(request(&path, &body));
        refusal.refuses(400, "invalid");
        assert!(refusal.0.text().contains(limit), "{action}: {}", refusal.0.text());
    }
}

#[test]
fn an_error_quotes_only_the_start_of_what_is_wrong() {
    let body = format!(r#"{{"{}": 1}}"#, "x".repeat(1 << 20));
    let refusal = Served::new().ask(request(&format!("POST {RECEIVE}"), &body));
    refusal.refuses(400, "invalid");
    assert!(refusal.0.body.len() < 5000);
}

#[test]
fn a_client_that_stalls_is_cut_off_and_stores_nothing() {
    let served = impatient();
    let [silent, in_head, in_body] =
        ["".into(), "POST /v1/to".into(), head("content-length: 9") + "half"]
            .map(|bytes| served.connect(bytes));
    Reply::on(&in_body).refuses(408, "too_slow");
    assert_eq!([silent, in_head, in_body].map(bytes_until_closed), [0; 3]);
    assert!(read_all(served.fixture.queue()).is_empty());
}

#[test]
fn a_client_that_leaves_its_replies_unread_is_cut_off() {
    const REQUESTS: usize = 50;
    let (served, body) = (impatient(), vec![b'x'; 3 << 20]);
    served.fixture.queue().append(Message::new(&body)).unwrap();
    let read = request("GET /v1/topics/orders/queues/0/messages", "");
    let mut connection = served.connect(read.repeat(REQUESTS));
    until(|| connection.write_all(b"\r\n").is_err());
    assert!(bytes_until_closed(connection) < REQUESTS * body.len());
}

#[test]
fn a_consumer_that_waits_is_not_a_slow_client() {
    let served = impatient();
    let reply = served.ask(request(&format!("POST {RECEIVE}"), r#"{"wait_ms": 1200}"#));
    assert_eq!(reply.json()["messages"].as_array().map(Vec::len), Some(0));
}

#[test]
fn a_producers_call_has_no_more_messages_than_a_batch() {
    let (served, messages) = (Served::new(), [r#"{"body":""}"#; 60_000].join(","));
    let parcel =
        |number| format!(r#"{{"number": {number}, "queue": 0, "messages": [{messages}]}}"#);
    let call = format!(
        r#"{{"producer": 1, "call": 1, "settled_below": 0, "queues": 1, "parcels": [{}, {}]}}"#,
        parcel(1),
        parcel(2)
    );
    served.ask(request("POST /v1/topics/orders/parcels", &call)).refuses(400, "invalid");
}
