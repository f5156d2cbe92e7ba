//! Transactions over HTTP.

use std::thread;

use ferrylog::{Error, Message, WhenFull};
use ferrylog_net::api::SendTransaction;
use ferrylog_net::{Access, Code, HttpOptions};
use ferrylog_tests::{PATIENCE, TOPIC, texts, unsynced};
use serde_json::json;

use crate::{Reply, Served, request};

const OTHER: &str = "shipments";

/// One message for each of two topics, of which the first is yet to be created.
fn pair(message: Message<'static>) -> SendTransaction {
    let mut transaction = SendTransaction::default();
    transaction.send(OTHER, Message::new("other")).send(TOPIC, message);
    transaction
}

fn post(served: &Served, body: &serde_json::Value) -> Reply {
    served.ask(request("POST /v1/transactions", &body.to_string()))
}

fn in_other(served: &Served) -> Vec<String> {
    served.fixture.store.topic(OTHER).map_or(Vec::new(), |topic| texts(&topic.queues()[0]))
}

/// Its topic has no room for this message.
fn full(when_full: WhenFull) -> (Served, Message<'static>) {
    let topic = unsynced().max_bytes(256 << 10).when_full(when_full);
    let (served, message) =
        (Served::with(topic, HttpOptions::new()), Message::new(vec![b'm'; 120 << 10]));
    served.fixture.queue().append(&message).unwrap();
    (served, message)
}

#[test]
fn it_is_stored_through_a_client_a_service_and_a_producer() {
    let served = Served::new();
    for (access, offset) in [&served.client as &dyn Access, &served.service].into_iter().zip(0..) {
        let receipts = access.send_transaction(&pair(Message::new("m"))).unwrap();
        assert_eq!(Vec::from_iter(receipts.iter().map(|it| it.offset.0)), [offset; 2]);
    }
    let mut transaction = served.producer().transaction();
    transaction.send(OTHER, Message::new("other")).send(TOPIC, Message::new("m"));
    transaction.send("third", Message::new("m").key("k"));
    let receipts = transaction.commit().unwrap();
    assert_eq!(Vec::from_iter(receipts.iter().map(|it| it.offset.0)), [2, 2, 0]);
    assert_eq!([texts(served.fixture.queue()), in_other(&served)], [["m"; 3], ["other"; 3]]);
}

#[test]
fn a_refusal_stores_nothing_and_creates_no_topic() {
    let served = Served::with(unsynced().max_body_bytes(10), HttpOptions::new());
    let with = |last| json!({"sends": [{"topic": OTHER, "messages": [{"body": "good"}]}, last]});
    let large = json!({"topic": TOPIC, "messages": [{"body": "more than ten bytes"}]});
    post(&served, &with(large)).refuses(413, "too_large");
    post(&served, &with(json!({"topic": "no/name", "messages": [{"body": ""}]})))
        .refuses(400, "invalid");
    post(&served, &with(json!({"topic": TOPIC, "message": []}))).refuses(400, "invalid");

    let mut existing = pair(Message::new("m"));
    existing.must_exist = true;
    assert_eq!(served.client.send_transaction(&existing).unwrap_err().code(), Code::TopicNotFound);
    assert_eq!(served.fixture.store.topics().unwrap().len(), 1);
    assert_eq!(texts(served.fixture.queue()), [""; 0]);
}

#[test]
fn too_many_topics_or_messages_are_refused() {
    let served = Served::new();
    let send = |number, count| json!({"topic": format!("t{number}"), "messages": vec![json!({"body": ""}); count]});
    let topics = Vec::from_iter((0..=SendTransaction::MAX_TOPICS).map(|number| send(number, 1)));
    let messages = vec![send(0, SendTransaction::MAX_MESSAGES), send(1, 1)];
    for sends in [topics, messages] {
        post(&served, &json!({"sends": sends})).refuses(400, "invalid");
    }
    assert_eq!(served.fixture.store.topics().unwrap().len(), 1);
}

#[test]
fn a_full_topic_refuses_all_and_is_named() {
    let (served, message) = full(WhenFull::Reject);
    let reply = post(&served, &json!(pair(message.clone())));
    reply.refuses(429, "topic_full");
    assert_eq!(reply.json()["topic"], TOPIC);

    let mut transaction = served.producer().transaction();
    transaction.send(OTHER, Message::new("other")).send(TOPIC, message);
    let error = transaction.commit().unwrap_err();
    assert!(matches!(&error, Error::TopicFull { topic, .. } if topic == TOPIC), "{error}");
    assert_eq!(in_other(&served), [""; 0]);
}

#[test]
fn it_waits_for_room_in_a_topic_that_blocks_for_as_long_as_it_asks() {
    let (served, message) = full(WhenFull::Block(PATIENCE));
    let mut impatient = pair(message.clone());
    impatient.wait_ms = Some(1);
    assert_eq!(served.client.send_transaction(&impatient).unwrap_err().code(), Code::TopicFull);

    thread::scope(|scope| {
        let sent = scope.spawn(|| {
            let mut transaction = pair(message);
            served.client.send_transaction(transaction.send("marker", Message::new("m")))
        });
        // Its first try creates its topics.
        while served.fixture.store.topic("marker").is_err() && !sent.is_finished() {
            thread::yield_now();
        }
        assert_eq!(in_other(&served), [""; 0]);
        served.fixture.store.ensure_topic(TOPIC, unsynced().max_bytes(64 << 20)).unwrap();
        sent.join().unwrap().unwrap();
    });
    assert_eq!(in_other(&served), ["other"]);
}
