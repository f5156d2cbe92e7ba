//! Sends that wait for room.

use std::thread;
use std::time::Duration;

use ferrylog::{Message, WhenFull};
use ferrylog_net::api::SendBatch;
use ferrylog_net::{Access, Code, HttpOptions};
use ferrylog_tests::{GROUP, PATIENCE, TOPIC, numbered, unsynced, until};

use crate::{MESSAGES, Reply, Served, request};

fn blocking_for(time: Duration) -> Served {
    let topic = unsynced().max_bytes(256 << 10).when_full(WhenFull::Block(time));
    let served = Served::with(topic, HttpOptions::new().client_timeout(PATIENCE));
    // The group keeps all that it has not finished.
    served.available();
    served
}

/// More than the topic has room for.
fn too_many() -> SendBatch {
    SendBatch::new(numbered(0..500).map(Message::new).collect())
}

#[test]
fn every_kind_of_send_goes_on_once_a_consumer_makes_room() {
    let served = blocking_for(Duration::MAX);
    let (producer, batch) = (served.producer(), too_many());
    thread::scope(|scope| {
        scope.spawn(|| served.client.send(TOPIC, &batch).unwrap());
        scope.spawn(|| served.service.send(TOPIC, &batch).unwrap());
        scope.spawn(|| {
            assert!(producer.send_each(TOPIC, &batch.messages).iter().all(Result::is_ok))
        });
        scope.spawn(|| {
            for body in numbered(0..500) {
                assert_eq!(served.ask(request(&format!("POST {MESSAGES}"), &body)).status(), 200);
            }
        });
        let mut received = 0;
        until(|| {
            let leases = Vec::from_iter(served.available().iter().map(|message| message.lease));
            served.client.ack(TOPIC, GROUP, &leases).unwrap();
            received += leases.len();
            received == 2000
        });
    });
    assert_eq!(served.fixture.queue().end().0, 2000);
}

#[test]
fn a_wait_ends_at_the_topics_limit_with_the_receipts_so_far() {
    let served = blocking_for(Duration::from_millis(20));
    let refusal = served.client.send(TOPIC, &too_many()).unwrap_err();
    assert_eq!(refusal.code(), Code::TopicFull);
    assert_eq!(refusal.receipts().len() as u64, served.fixture.queue().end().0);
}

#[test]
fn any_number_that_wait_hold_up_nothing_else_and_are_answered_at_a_shutdown() {
    let (served, mut filling) = (blocking_for(Duration::MAX), too_many());
    filling.wait_ms = Some(0);
    assert_eq!(served.client.send(TOPIC, &filling).unwrap_err().code(), Code::TopicFull);
    let body = format!(r#"{{"messages": [{{"body": "{}"}}]}}"#, "x".repeat(100_000));
    let send = request("POST /v1/topics/orders/batch", &body);
    let waiting = Vec::from_iter((0..260).map(|_| served.connect(&send)));

    served.client.send("other", &too_many()).unwrap();
    assert!(waiting.iter().all(|connection| {
        connection.set_nonblocking(true).unwrap();
        let is_unanswered = connection.peek(&mut [0]).is_err();
        connection.set_nonblocking(false).unwrap();
        is_unanswered
    }));
    // The drain lasts for as long as these leases are out.
    let leases = Vec::from_iter(served.available().iter().map(|message| message.lease));
    thread::scope(|scope| {
        scope.spawn(|| served.service.shutdown(PATIENCE).unwrap());
        waiting.iter().for_each(|connection| Reply::on(connection).refuses(429, "topic_full"));
        served.client.ack(TOPIC, GROUP, &leases).unwrap();
    });
}

#[test]
fn a_send_that_waits_does_not_make_its_topic_again() {
    let served = blocking_for(Duration::MAX);
    thread::scope(|scope| {
        let sender = scope.spawn(|| served.client.send(TOPIC, &too_many()));
        until(|| served.fixture.queue().is_full_for(&too_many().messages[..1]));
        served.client.delete_topic(TOPIC).unwrap();
        sender.join().unwrap().unwrap_err();
    });
    assert!(served.client.topics().unwrap().is_empty());
}
