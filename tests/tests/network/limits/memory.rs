//! Callers that together want more memory than the broker has for them.

use std::io::{Read, Write};
use std::net::TcpStream;

use ferrylog::{Message, QueueId, WhenFull};
use ferrylog_net::api::{ReadQuery, Receive};
use ferrylog_net::{Access, Code};
use ferrylog_tests::{GROUP, TOPIC, unsynced, until};

use super::head;
use crate::{HOUR, MESSAGES, Served, labels, receive, request};

/// Of a reply that stays unread.
fn status_of(connection: &TcpStream) -> u16 {
    let mut line = [0; 12];
    until(|| connection.peek(&mut line).unwrap() == line.len());
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

/// Sends the request again and again, and reads no reply, until it is refused.
fn until_busy(served: &Served, request: &str) -> Vec<TcpStream> {
    let connections = (0..10).map(|_| served.connect(request));
    let unread = Vec::from_iter(connections.take_while(|one| status_of(one) != 503));
    assert!(unread.len() < 10, "it was never refused");
    unread
}

#[test]
fn replies_that_nobody_reads_take_only_so_much_memory() {
    let (served, read) = (Served::new(), request("GET /v1/topics/orders/queues/0/messages", ""));
    served.fixture.store.ensure_topic(TOPIC, unsynced().max_body_bytes(32 << 20)).unwrap();
    served.fixture.queue().append(Message::new(vec![b'x'; 32 << 20])).unwrap();
    let mut acking = Receive::default();
    acking.ack = vec![served.available()[0].lease];
    let unread = [(); 8].map(|()| served.connect(&read));
    unread.iter().for_each(|connection| assert_eq!(connection.peek(&mut [0]).unwrap(), 1));

    let head = |connection: TcpStream| std::io::read_to_string(connection.take(12)).unwrap();
    assert_eq!(head(served.connect(&read)), "HTTP/1.1 503");
    assert_eq!(served.client.receive(TOPIC, GROUP, &acking).unwrap().expired, []);
    drop(unread);
    until(|| head(served.connect(&read)) == "HTTP/1.1 200");
}

#[test]
fn a_consumer_gets_what_there_is_room_for_and_the_rest_costs_no_attempt() {
    let served = Served::holding(["small"]);
    served.fixture.store.ensure_topic(TOPIC, unsynced().max_body_bytes(32 << 20)).unwrap();
    served.fixture.queue().append(Message::new(vec![b'x'; 32 << 20])).unwrap();
    let unread = until_busy(&served, &request("GET /v1/topics/orders/queues/0/messages", ""));

    assert_eq!(labels(&served.available()), ["small#1"]);
    assert_eq!(served.client.receive(TOPIC, GROUP, &receive()).unwrap_err().code(), Code::Busy);
    drop(unread);
    until(|| {
        let received = served.client.receive(TOPIC, GROUP, &receive());
        received.map(|received| assert_eq!(received.messages[0].attempt, 1)).is_ok()
    });
}

/// Adds bodies of each size that lack their last byte, until another of that size is refused.
fn stall_until_busy(served: &Served, sizes: &[usize]) -> Vec<TcpStream> {
    let mut stalled = Vec::new();
    for bytes in sizes {
        let whole = head(&format!("content-length: {bytes}")) + &"x".repeat(*bytes);
        let send = |part: &str| {
            let mut connection = served.connect("");
            // After a refusal the broker reads on only for a moment.
            let is_sent = connection.write_all(part.as_bytes()).is_ok();
            is_sent.then_some(connection)
        };
        until(|| {
            stalled.extend(send(&whole[..whole.len() - 1]));
            send(&whole).is_none_or(|connection| status_of(&connection) == 503)
        });
    }
    stalled
}

#[test]
fn stalled_sends_of_every_size_keep_out_no_acknowledgement_and_no_small_send() {
    let served = Served::new();
    let _stalled = stall_until_busy(&served, &[16_000_000, 1_000_000, 100_000]);
    let leases = vec!["0".repeat(32).parse().unwrap(); 1096];
    assert_eq!(served.client.ack(TOPIC, GROUP, &leases).unwrap().expired, leases);
    assert_eq!(served.ask(request(&format!("POST {MESSAGES}"), "small")).status(), 200);
}

#[test]
fn receipts_that_nobody_reads_stop_large_sends_before_they_store_anything() {
    let (served, messages) = (Served::new(), vec![r#"{"body":0}"#; 100_000].join(","));
    let _stalled = stall_until_busy(&served, &[16_000_000]);
    let batch = request("POST /v1/topics/orders/batch", &format!(r#"{{"messages":[{messages}]}}"#));
    let unread = until_busy(&served, &batch);
    assert_eq!(served.fixture.queue().end().0, 100_000 * unread.len() as u64);
}

#[test]
fn empty_headers_count_towards_the_size_of_a_page() {
    let (served, mut query) = (Served::new(), ReadQuery::default());
    let message = (0..32_000).fold(Message::new(""), |message, _| message.header("", ""));
    (0..80).for_each(|_| _ = served.fixture.queue().append(message.clone()).unwrap());
    query.limit = Some(80);
    assert!(served.service.read(TOPIC, QueueId(0), &query).unwrap().messages.len() < 80);
}

#[test]
fn one_huge_reply_that_nobody_reads_leaves_room_for_others() {
    let served = Served::holding([&*"x".repeat(100_000)]);
    served.fixture.store.ensure_topic(TOPIC, unsynced().max_body_bytes(32 << 20)).unwrap();
    served.fixture.queue().append(Message::new(vec![1; 17 << 20])).unwrap();
    let read = request("GET /v1/topics/orders/queues/0/messages?from=1", "");
    let _unread = until_busy(&served, &read);
    assert_eq!(served.client.receive(TOPIC, GROUP, &Receive::default()).unwrap().messages.len(), 1);
}

#[test]
fn sends_that_wait_for_room_leave_memory_for_other_topics() {
    let served = Served::new();
    let blocking = unsynced().max_bytes(Some(16 << 20)).when_full(WhenFull::Block(HOUR));
    let topic = served.fixture.store.ensure_topic("full", blocking).unwrap();
    topic.ensure_group(GROUP, Default::default()).unwrap();
    let body = "x".repeat(4 << 20);
    let send = |topic: &str| request(&format!("POST /v1/topics/{topic}/messages"), &body);
    let _waiting = Vec::from_iter((0..40).map(|_| served.connect(send("full"))));
    assert_eq!(served.ask(send("other")).status(), 200);
}

#[test]
fn a_list_of_queue_ends_has_a_limit() {
    let ends = "0,".repeat(100_001) + "0";
    let batch = format!(r#"{{"messages": [], "marks": {{"first": 1, "resent_since": [{ends}]}}}}"#);
    let reply = Served::new().ask(request("POST /v1/topics/orders/batch", &batch));
    assert!(reply.0.text().contains("at most 100,000"), "{}", reply.0.text());
}
