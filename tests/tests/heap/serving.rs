//! Callers of a broker whose requests, or replies, are far larger in memory than on the wire.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use ferrylog::Message;
use ferrylog_net::{Access, HttpOptions, Listener, Service};
use ferrylog_tests::loopback::{Packet, Port};
use ferrylog_tests::{Fixture, PATIENCE, TOPIC, unsynced, until};

use crate::allocator::Heap;

const MIB: usize = 1 << 20;

struct Broker {
    service: Service,
    port: Port,
    _listener: Listener,
    fixture: Fixture,
}

impl Broker {
    fn new() -> Self {
        let (fixture, port) = (Fixture::with(Default::default(), unsynced()), Port::reserve());
        let (service, options) =
            (Service::new(&fixture.store), HttpOptions::new().client_timeout(PATIENCE));
        let _listener = service.listen(TcpListener::bind(port.address).unwrap(), &options).unwrap();
        Self { service, port, _listener, fixture }
    }

    fn post(&self, path: &str, body: &str) -> TcpStream {
        let mut connection = TcpStream::connect(self.port.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        let length = body.len();
        let head = format!("POST /v1/topics/{TOPIC}/{path} HTTP/1.1\r\ncontent-length: {length}");
        write!(connection, "{head}\r\n\r\n{body}").unwrap();
        connection
    }
}

#[test]
fn a_body_of_tiny_parts_takes_only_a_few_times_its_size() {
    let (heap, broker) = (Heap::take_over(), Broker::new());
    for (path, start, part, end) in [
        ("batch", r#"{"messages": [{"body": 0, "headers": {"#, r#""a":1,"#, r#""a":1}}]}"#),
        ("groups/g/receive", r#"{"tags": ""#, "a||", r#"a"}"#),
        ("groups/g/dead/purge", r#"{"keys": ["#, r#""a","#, r#""a"]}"#),
    ] {
        let body = format!("{start}{}{end}", part.repeat(8 * MIB / part.len()));
        let growth = heap.peak_growth_bytes(|| {
            Packet::read(&mut BufReader::new(broker.post(path, &body))).unwrap();
        });
        assert!(growth < 5 * body.len(), "{path} grew the heap by {growth}");
    }
}

#[test]
fn polls_that_wake_at_once_and_never_read_stay_within_the_budget() {
    let (heap, broker) = (Heap::take_over(), Broker::new());
    let poll = |number| {
        let group = format!("g{number}");
        let connection = broker.post(&format!("groups/{group}/receive"), r#"{"wait_ms": 60000}"#);
        until(|| broker.service.live(TOPIC, &group).unwrap().running.is_some());
        connection
    };
    let (polls, inflating) = (Vec::from_iter((0..50).map(poll)), Message::new(vec![0; MIB]));
    let growth = heap.peak_growth_bytes(|| {
        broker.fixture.queue().append(inflating).unwrap();
        polls.iter().for_each(|connection| assert_eq!(connection.peek(&mut [0]).unwrap(), 1));
    });
    assert!(growth < 160 * MIB, "they grew the heap by {growth}");
}
