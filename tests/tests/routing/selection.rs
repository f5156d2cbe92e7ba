use std::thread;

use ferrylog::{Message, Producer, ProducerOptions, QueueId, TopicOptions};
use ferrylog_tests::{Fixture, TOPIC};

#[test]
fn messages_without_a_key_take_the_queues_in_turn() {
    let fixture = Fixture::new(TopicOptions::new().queues(3));
    fixture.send(vec!["m"; 30]);
    assert!(fixture.topic.queues().iter().all(|queue| queue.end().0 == 10));
}

#[test]
fn a_key_has_one_queue_however_it_is_sent() {
    let fixture = Fixture::new(TopicOptions::new().queues(10));
    let (producer, message) = (Producer::new(&fixture.store), Message::new("m").key("abc"));
    let mut sent = vec![
        producer.send(TOPIC, &message).unwrap(),
        producer.send_deferred(TOPIC, &message).unwrap(),
    ];
    sent.extend(producer.send_batch(TOPIC, &[Message::new("no key"), message]).unwrap());
    let places: Vec<_> = sent.iter().map(|sent| (sent.queue, sent.offset.0)).collect();
    assert_eq!(places, [0, 1, 2, 3].map(|offset| (QueueId(7), offset)));
}

#[test]
fn first_sends_at_once_create_one_topic() {
    let fixture = Fixture::default();
    let options = TopicOptions::new().queues(2);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                Producer::with_options(
                    &fixture.store,
                    ProducerOptions::new().create_topics(options),
                )
                .send("new", Message::new("m"))
                .unwrap()
            });
        }
    });
    let fixture = fixture.reopen();
    let topic = fixture.store.topic("new").unwrap();
    assert_eq!((topic.options(), topic.stats().unwrap().messages), (options, 8));
}
