//! What is sent, and what is refused.

use ferrylog::{Error, Message, Record};
use ferrylog_net::api::SendBatch;
use ferrylog_net::{Access, Code, HttpOptions};
use ferrylog_tests::{GROUP, TOPIC, read_all, texts, unsynced};
use proptest::prelude::*;

use crate::{HOUR, Served, labels};

fn batch<const N: usize>(bodies: [&'static str; N]) -> SendBatch {
    SendBatch::new(bodies.map(Message::new).into())
}

#[test]
fn any_message_comes_back_as_it_was_sent() {
    let served = Served::new();
    let (producer, label) = (served.producer(), "[^\0]{0,9}");
    let bodies = prop_oneof![any::<Vec<u8>>(), "(?s).*".prop_map(String::into_bytes)];
    proptest!(|(body in bodies, key in label, tag in label, value in label)| {
        let message = Message::new(body).key(key).tag(tag).header("é\n", value);
        let ids = [
            served.fixture.queue().append(message.clone()).unwrap().id,
            served.client.send(TOPIC, &SendBatch::new(vec![message.clone()])).unwrap()[0].id,
            producer.send(TOPIC, message).unwrap().id,
        ];
        let parts = |record: &Record| {
            let headers = Vec::from_iter(record.headers());
            format!("{:?}", (record.body(), record.key(), record.tag(), headers))
        };
        let stored = read_all(served.fixture.queue());
        for id in ids {
            let leased = served.client.receive(TOPIC, GROUP, &Default::default()).unwrap().messages.remove(0);
            prop_assert_eq!(leased.record.id(), id);
            prop_assert_eq!(parts(&leased.record), parts(&stored[stored.len() - 3]));
            served.client.ack(TOPIC, GROUP, &[leased.lease]).unwrap();
        }
    });
}

#[test]
fn a_delay_and_a_dedup_id_cross_the_network() {
    let served = Served::new();
    let (producer, message) = (served.producer(), Message::new("m").delay(HOUR).dedup_id("id"));
    let first = producer.send(TOPIC, &message).unwrap();
    let again = served.client.send(TOPIC, &SendBatch::new(vec![message])).unwrap()[0];
    assert_eq!((first.duplicate, again.duplicate, again.id), (false, true, first.id));
    assert_eq!(labels(&served.available()), [""; 0]);
    served.clock.advance(HOUR);
    served.expect("m#1");
}

#[test]
fn a_batch_is_stored_up_to_a_refusal_unless_it_is_atomic() {
    let served = Served::with(unsynced().max_body_bytes(5), HttpOptions::new());
    let mut batch = batch(["a", "b", "too large", "c"]);
    for (is_atomic, stored) in [(true, 0), (false, 2)] {
        batch.atomic = is_atomic;
        let refusal = served.client.send(TOPIC, &batch).unwrap_err();
        assert_eq!((refusal.code(), refusal.receipts().len()), (Code::TooLarge, stored));
        assert_eq!(texts(served.fixture.queue()), ["a", "b"][..stored]);
    }
}

#[test]
fn what_is_too_much_for_one_request_goes_in_several() {
    let served = Served::with(unsynced(), HttpOptions::new().max_request_bytes(2000));
    let mut bodies = Vec::from_iter((0..100).map(|number| format!("{number:500}")));
    bodies[70] = "x".repeat(2000);
    let messages = Vec::from_iter(bodies.iter().cloned().map(Message::new));

    let refusal = served.client.send(TOPIC, &SendBatch::new(messages.clone())).unwrap_err();
    assert!(refusal.receipts().iter().map(|receipt| receipt.offset.0).eq(0..70));
    let mut results = served.producer().send_each(TOPIC, messages);
    assert!(matches!(results.remove(70), Err(Error::TooLarge { limit: 2000, .. })));
    assert!(results.iter().all(Result::is_ok));
    bodies.remove(70);
    assert_eq!(texts(served.fixture.queue()), [&bodies[..70], &bodies].concat());
}

#[test]
fn a_producer_hears_of_a_full_topic_as_from_a_store() {
    let served = Served::with(unsynced().max_bytes(256 << 10), HttpOptions::new());
    served.available();
    let (producer, body) = (served.producer(), [0; 10_000]);
    let error = (0..100).find_map(|_| producer.send(TOPIC, Message::new(&body)).err()).unwrap();
    let local = served.fixture.queue().append(Message::new(&body)).unwrap_err();
    assert!(matches!(error, Error::TopicFull { .. }), "{error}");
    assert_eq!(error.to_string(), local.to_string());
}

#[test]
fn more_messages_than_a_batch_may_have_go_in_several() {
    let (served, messages) = (Served::new(), vec![Message::new(""); SendBatch::MAX_MESSAGES + 1]);
    assert_eq!(
        served.client.send(TOPIC, &SendBatch::new(messages.clone())).unwrap().len(),
        messages.len()
    );
}
