//! A topic's settings, across a network.

use std::io::Write;
use std::thread;

use ferrylog::{Brokers, Durability, Message, Producer, ProducerOptions, TopicOptions, WhenFull};
use ferrylog_net::Access;
use ferrylog_net::api::TopicSettings;
use ferrylog_tests::TOPIC;
use ferrylog_tests::loopback::{Peer, Port};
use serde_json::{Value, json};

use crate::{Served, client};

/// What a producer asks of a broker that has no topic.
fn asked_to_create(options: TopicOptions) -> Value {
    let empty = Peer::start(&Port::reserve(), |_, mut connection| {
        let body = r#"{"code": "topic_not_found", "message": "none"}"#;
        write!(connection, "HTTP/1.1 404 No\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
    });
    let brokers = Brokers::new().with("a", client(&empty.url)).unwrap();
    let producer = ProducerOptions::new().timeout(ferrylog_tests::PATIENCE).create_topics(options);
    Producer::with_name_server(brokers, producer).send(TOPIC, Message::new("m")).unwrap_err();
    let put = empty.requests.drain().into_iter().find(|request| request.line.starts_with("PUT"));
    serde_json::from_slice(&put.unwrap().body).unwrap()
}

#[test]
fn a_broker_is_told_the_settings_that_were_stated_whatever_its_defaults() {
    let stating = TopicOptions::new();
    for (options, expected) in [
        (stating, json!({})),
        (stating.durability(Durability::Sync), json!({"sync": true})),
        (stating.durability(Durability::Interval), json!({"sync": false})),
        (stating.compress(true), json!({"compress": true})),
        (stating.queues(1).max_bytes(None), json!({"queues": 1, "max_size": null})),
        (
            stating.when_full(WhenFull::Block(TopicOptions::FOREVER)),
            json!({"when_full": "block", "block_for_ms": null}),
        ),
    ] {
        assert_eq!(asked_to_create(options), expected);
    }
}

#[test]
fn a_change_through_the_broker_undoes_none_that_its_program_makes_meanwhile() {
    let served = Served::new();
    let (store, topic) = (&served.fixture.store, &served.fixture.topic);
    let before = topic.options();
    thread::scope(|scope| {
        scope.spawn(|| {
            for ids in 1..=50 {
                let mut settings = TopicSettings::default();
                settings.dedup_ids = Some(ids);
                served.service.change_topic(TOPIC, &settings).unwrap();
            }
        });
        for bytes in 1..=50 {
            store.ensure_topic(TOPIC, TopicOptions::new().keep_bytes(bytes)).unwrap();
            // It waits for any change that is under way.
            store.ensure_topic(TOPIC, TopicOptions::new()).unwrap();
            assert_eq!(topic.options().get_keep_bytes(), bytes);
        }
    });
    assert_eq!(topic.options(), before.dedup_ids(50).keep_bytes(50));
}
