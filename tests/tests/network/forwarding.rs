//! Sends that go with an acknowledgement.

use ferrylog::{Message, Position, TopicOptions};
use ferrylog_net::api::{Forward, LeaseToken, Next};
use ferrylog_net::{Access, Attempt, Code, Consumer, Event, HttpOptions};
use ferrylog_tests::{GROUP, Inbox, PATIENCE, SMALL_SEGMENT, TOPIC, numbered, texts, unsynced};
use serde_json::json;

use crate::{HOUR, Served, receive, request};

const ACK: &str = "POST /v1/topics/orders/groups/billing/ack";

fn stored(served: &Served, topic: &str) -> Vec<String> {
    let topic = served.fixture.store.topic(topic).ok();
    topic.iter().flat_map(|topic| topic.queues()).flat_map(texts).collect()
}

fn forward(lease: LeaseToken, topic: &str, body: &str) -> Forward {
    Forward::new(lease, topic, vec![Message::new(body.to_owned())])
}

fn draining() -> Consumer {
    Consumer::new(TOPIC, GROUP).group_settings(receive().settings).drain(true).timeout(PATIENCE)
}

#[test]
fn an_acknowledgement_stores_its_sends_once_however_often_it_is_made() {
    let served = Served::holding(["k:a"]);
    let lease = served.expect("a#1");
    let sends = json!([
        {"lease": lease, "topic": "next", "messages": [{"body": "1", "key": "k"}, {"body": "2"}]},
        {"lease": lease, "topic": "audit", "queue": 0, "messages": [{"body": "3"}]},
    ]);
    let ack = request(ACK, &json!({"leases": [lease], "sends": sends}).to_string());
    assert_eq!(served.ask(&ack).json(), json!({"expired": []}));
    assert_eq!(served.ask(&ack).json(), json!({"expired": [lease]}));
    assert_eq!([stored(&served, "next"), stored(&served, "audit")].concat(), ["1", "2", "3"]);
    assert_eq!(served.fixture.stats(GROUP).pending, 0);
}

#[test]
fn a_malformed_acknowledgement_answers_no_lease() {
    let served = Served::holding(["a", "b"]);
    let (first, second) = (served.expect("a#1"), served.expect("b#1"));
    for sends in [forward(second, "next", "m"), forward(first, "a/b", "m")] {
        let error = served.client.ack_and_send(TOPIC, GROUP, &[first], &[sends]).unwrap_err();
        assert_eq!(error.code(), Code::Invalid);
    }
    assert_eq!(served.client.ack(TOPIC, GROUP, &[first, second]).unwrap().expired, []);
}

#[test]
fn an_expired_lease_sends_nothing() {
    let served = Served::holding(["a"]);
    let late = served.expect("a#1");
    served.clock.advance(HOUR);
    served.expect("a#2");
    let answered = served.client.ack_and_send(TOPIC, GROUP, &[late], &[forward(late, "next", "m")]);
    assert_eq!(answered.unwrap().expired, [late]);
    assert!(served.fixture.store.topic("next").is_err());
}

#[test]
fn each_lease_is_committed_or_refused_whole_and_on_its_own() {
    let served = Served::holding(["a:fits", "b:large", "c:full"]);
    let store = &served.fixture.store;
    store.ensure_topic("next", TopicOptions::new().max_body_bytes(10)).unwrap();
    let small = unsynced().segment_bytes(SMALL_SEGMENT).max_bytes(256 << 10);
    let full = store.ensure_topic("full", small).unwrap();
    full.ensure_group(GROUP, Position::Earliest).unwrap();
    numbered(0..1000).find(|body| full.queues()[0].append(Message::new(body)).is_err()).unwrap();

    let leases = ["fits#1", "large#1", "full#1"].map(|label| served.expect(label));
    let mut sends = Vec::from_iter(
        leases.iter().zip(["a", "b", "c"]).map(|(&it, body)| forward(it, "next", body)),
    );
    let long = "x".repeat(30_000);
    sends.extend([forward(leases[1], "next", &long), forward(leases[2], "full", &long)]);
    let answered = served.client.ack_and_send(TOPIC, GROUP, &leases, &sends).unwrap();
    let outcomes = answered.refused.iter().zip(&answered.fates);
    assert_eq!(
        Vec::from_iter(outcomes.map(|(refused, fate)| (refused.lease, refused.code, fate.next))),
        [(leases[1], Code::TooLarge, Next::Dead), (leases[2], Code::TopicFull, Next::Pause)]
    );
    assert_eq!(stored(&served, "next"), ["a"]);
}

#[test]
fn a_remote_handler_forwards_only_its_successes_once_and_in_key_order() {
    let served = Served::new();
    served.fixture.send((0..200).map(|number| format!("{}:{number}", number % 7)));
    let handle = |attempt: &Attempt<'_>| {
        attempt.send("next", Message::new(attempt.body()).key(attempt.key().unwrap()))?;
        let fails = attempt.attempt() == 1 && attempt.offset().0.is_multiple_of(3);
        if fails { Err("once".into()) } else { Ok(()) }
    };
    draining().run_batches(&served.client, 3, |all| all.iter().map(handle).collect()).unwrap();
    let mut numbers =
        Vec::from_iter(stored(&served, "next").iter().map(|it| it.parse::<u32>().unwrap()));
    numbers.sort_by_key(|number| number % 7);
    assert_eq!(numbers, Vec::from_iter((0..7).flat_map(|key| (key..200).step_by(7))));
}

#[test]
fn sends_that_fit_in_no_request_make_a_dead_letter_and_the_rest_of_the_batch_goes_on() {
    let options = HttpOptions::new().client_timeout(PATIENCE).max_request_bytes(16 << 10);
    let (served, failures) = (Served::with(unsynced(), options), Inbox::default());
    served.fixture.send(["10000", "20000", "10001"]);
    let noted = failures.clone();
    let consumer = draining().workers(1).on_event(move |event| {
        if let Event::Failed { message, next, .. } = event {
            noted.put((message.record.offset().0, next));
        }
    });
    let handle = |attempt: &Attempt<'_>| {
        Ok(attempt
            .send("next", Message::new("x".repeat(str::from_utf8(attempt.body())?.parse()?)))?)
    };
    consumer.run_batches(&served.client, 3, |all| all.iter().map(handle).collect()).unwrap();
    assert_eq!(failures.drain(), [(1, Some(ferrylog::Next::Dead { holds: false }))]);
    assert_eq!(Vec::from_iter(stored(&served, "next").iter().map(String::len)), [10_000, 10_001]);
}
