//! A lease that its consumer keeps renewing is short, however long the attempt may take.

use std::io::{self, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog_net::api::GroupSettings;
use ferrylog_net::{Access, Consumer};
use ferrylog_tests::loopback::{Peer, Port};
use ferrylog_tests::{GROUP, Inbox, TOPIC, until};
use serde_json::{Value, json};

use crate::{HOUR, RECEIVE, SECOND, Served, client, request};

fn set_timeout(served: &Served, timeout: Duration) {
    let mut settings = GroupSettings::default();
    settings.timeout_ms = Some(timeout.as_millis() as u64);
    served.client.override_settings(TOPIC, GROUP, &settings).unwrap();
}

fn ask(served: &Served, body: Value) -> Value {
    served.ask(request(&format!("POST {RECEIVE}"), &body.to_string())).json()
}

/// Runs it for one message, which must come with this much time.
#[track_caller]
fn assert_gets(timeout: Duration, consumer: Consumer, served: &Served) {
    served.fixture.send(["m"]);
    let (before, calls) = (Instant::now(), Inbox::default());
    let ending = consumer.limit(1).run(&served.client, |attempt| {
        calls.put((attempt.deadline(), Instant::now()));
        Ok(())
    });
    ending.unwrap();
    let (deadline, during) = calls.take();
    assert!((before..=during).contains(&(deadline - timeout)), "{:?}", deadline - before);
}

#[test]
fn a_call_gets_its_own_timeout_or_else_a_minute_or_the_groups_if_that_is_longer() {
    let (served, consumer) = (Served::new(), || Consumer::new(TOPIC, GROUP));
    assert_gets(60 * SECOND, consumer(), &served);
    set_timeout(&served, SECOND);
    assert_gets(60 * SECOND, consumer(), &served);
    set_timeout(&served, HOUR);
    assert_gets(HOUR, consumer(), &served);
    assert_gets(10 * SECOND, consumer().timeout(10 * SECOND), &served);
}

#[test]
fn only_a_request_with_a_heartbeat_gets_a_lease_that_is_shorter_than_the_timeout() {
    let served = Served::holding(["a", "b", "c", "d", "e"]);
    for (body, lease_ms) in [
        (json!({}), 60_000),
        (json!({"lease_ms": 1000}), 60_000),
        (json!({"heartbeat_ms": 5000}), 5000),
        (json!({"heartbeat_ms": u64::MAX}), 60_000),
        (json!({"heartbeat_ms": 5000, "lease_ms": 8000}), 8000),
    ] {
        let reply = ask(&served, body);
        assert_eq!([&reply["lease_ms"], &reply["timeout_ms"]], [lease_ms, 60_000]);
    }
    assert_eq!(ask(&served, json!({"heartbeat_ms": 0}))["code"], "invalid");
}

#[test]
fn what_ends_a_long_poll_comes_again_if_it_is_never_renewed_and_its_answer_is_refused() {
    let served = Served::new();
    let body = json!({"heartbeat_ms": 5000, "wait_ms": 60_000, "settings": {"backoff_ms": 0}});
    let reply = thread::scope(|scope| {
        let poll = scope.spawn(|| ask(&served, body));
        until(|| served.waiting_consumers() == 1 || poll.is_finished());
        served.fixture.send(["m"]);
        poll.join().unwrap()
    });
    let lease = reply["messages"][0]["lease"].as_str().unwrap().parse().unwrap();
    served.clock.advance(5 * SECOND);
    until(|| served.fixture.stats(GROUP).retrying == 1);
    assert_eq!(served.client.ack(TOPIC, GROUP, &[lease]).unwrap().expired, [lease]);
    served.expect("m#2");
}

#[test]
fn a_whole_batch_comes_again_if_its_consumer_is_cut_off_before_its_first_renewal() {
    let served = Served::holding(["a", "b"]);
    let (address, has_batch, may_end) = (served.port.address, Inbox::default(), Inbox::default());
    let link = Peer::start(&Port::reserve(), move |asked, mut connection| {
        if asked.line.contains("/receive") {
            let mut broker = TcpStream::connect(address).unwrap();
            let start = format!("POST {RECEIVE}\nconnection: close");
            broker.write_all(request(&start, asked.text()).as_bytes()).unwrap();
            io::copy(&mut broker, &mut connection).unwrap();
        }
    });
    let consumer = Consumer::new(TOPIC, GROUP).workers(1);
    thread::scope(|scope| {
        scope.spawn(|| {
            consumer.run_batches(&client(&link.url), 2, |attempts| {
                consumer.stop();
                has_batch.put(attempts.len());
                may_end.take()
            })
        });
        assert_eq!(has_batch.take(), 2);
        served.clock.advance(5 * SECOND);
        until(|| served.fixture.stats(GROUP).retrying == 2);
        may_end.put(vec![Ok(()), Ok(())]);
    });
    assert_eq!(served.fixture.stats(GROUP).pending, 2);
}
