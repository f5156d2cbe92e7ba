//! Receiving, and answering for what was received.

use std::thread;

use ferrylog::Failure;
use ferrylog_net::api::Receive;
use ferrylog_net::api::{Fail, Next, Order};
use ferrylog_net::{Access, Code};
use ferrylog_tests::{GROUP, PATIENCE, TOPIC, until};

use crate::{HOUR, RECEIVE, SECOND, Served, labels, receive, request};

#[test]
fn a_key_is_with_one_consumer_at_a_time() {
    let served = Served::holding(["a:1", "a:2", "b:3", "4"]);
    let first = served.available();
    assert_eq!(labels(&first), ["1#1", "3#1", "4#1"]);
    assert!(served.available().is_empty());

    let mut request = receive();
    request.ack = vec![first[0].lease];
    let second = served.client.receive(TOPIC, GROUP, &request).unwrap();
    assert_eq!((labels(&second.messages), second.lease_ms), (vec!["2#1".into()], 60_000));
    assert_eq!(served.client.ack(TOPIC, GROUP, &request.ack).unwrap().expired, request.ack);
    assert_eq!(served.fixture.stats(GROUP).pending, 3);
}

#[test]
fn one_message_ends_the_wait_of_one_consumer_and_a_shutdown_that_of_the_rest() {
    let (served, mut request) = (Served::new(), receive());
    request.wait_ms = 60_000;
    let wait = || served.client.receive(TOPIC, GROUP, &request).unwrap().messages.len();
    thread::scope(|scope| {
        let consumers = [(); 5].map(|()| scope.spawn(wait));
        until(|| served.waiting_consumers() == 5);
        served.fixture.send(["m"]);
        until(|| served.waiting_consumers() == 4);
        served.service.shutdown(SECOND / 1000).unwrap();
        assert_eq!(consumers.map(|consumer| consumer.join().unwrap()).iter().sum::<usize>(), 1);
    });
}

#[test]
fn a_consumer_that_hangs_up_while_it_waits_takes_nothing_with_it() {
    let served = Served::new();
    let connection = served.connect(request(&format!("POST {RECEIVE}"), r#"{"wait_ms": 60000}"#));
    until(|| served.waiting_consumers() == 1);
    drop(connection);
    until(|| served.waiting_consumers() == 0);
    served.fixture.send(["m"]);
    served.expect("m#1");
}

#[test]
fn a_lease_ends_on_time_unless_it_is_extended() {
    let served = Served::holding(["kept", "forgotten"]);
    let leases = [served.expect("kept#1"), served.expect("forgotten#1")];
    assert_eq!(served.client.extend(TOPIC, GROUP, &leases[..1], HOUR).unwrap().expired, []);

    served.clock.advance(HOUR - SECOND);
    served.expect("forgotten#2");
    assert_eq!(served.client.extend(TOPIC, GROUP, &leases, SECOND).unwrap().expired, leases[1..]);
    assert_eq!(served.client.ack(TOPIC, GROUP, &leases).unwrap().expired, leases[1..]);
    assert_eq!(served.fixture.stats(GROUP).pending, 1);
}

#[test]
fn each_kind_of_failure_has_its_fate() {
    let served = Served::holding(["k:m", "k:next"]);
    let fail = |expected: &str, failure: Failure| {
        let fail = Fail::new(vec![served.expect(expected)], &failure);
        let fate = served.client.fail(TOPIC, GROUP, &fail).unwrap().fates[0];
        served.clock.advance(HOUR);
        (fate.next, fate.after_ms)
    };
    assert_eq!(fail("m#1", Failure::new("busy").retry_after(SECOND)), (Next::Retry, Some(1000)));
    assert_eq!(fail("m#2", Failure::unavailable("down")).0, Next::Pause);
    assert_eq!(fail("m#2", Failure::key_unavailable("down")).0, Next::PauseKey);
    assert_eq!(fail("m#2", Failure::reject("malformed")), (Next::Dead, None));
    let give_up = Fail::new(vec![served.expect("next#1")], &Failure::give_up("unreadable"));
    let fate = served.client.fail(TOPIC, GROUP, &give_up).unwrap().fates[0];
    assert_eq!((fate.next, fate.holds), (Next::Dead, true));

    let letters = served.client.dead_letters(TOPIC, GROUP, &Default::default()).unwrap().letters;
    assert_eq!((letters.len(), letters[0].attempts, &*letters[0].reason), (2, 2, "malformed"));
}

#[test]
fn a_lease_means_nothing_to_another_group() {
    let served = Served::holding(["m"]);
    let lease = served.expect("m#1");
    assert_eq!(served.client.receive(TOPIC, "other", &receive()).unwrap().messages.len(), 1);
    assert_eq!(served.client.ack(TOPIC, "other", &[lease]).unwrap().expired, [lease]);
    assert_eq!([GROUP, "other"].map(|group| served.fixture.stats(group).pending), [1, 1]);
}

#[test]
fn the_order_of_a_group_changes_only_while_it_has_no_consumers() {
    let served = Served::holding(["k:a", "k:b", "k:c"]);
    let (lease, mut unordered) = (served.expect("a#1"), receive());
    unordered.order = Order::None;
    let ask = || served.client.receive(TOPIC, GROUP, &unordered);
    assert_eq!(ask().unwrap_err().code(), Code::GroupInUse);
    served.client.ack(TOPIC, GROUP, &[lease]).unwrap();
    assert_eq!(labels(&ask().unwrap().messages), ["b#1", "c#1"]);
}

#[test]
fn a_topic_that_is_made_again_has_its_groups_afresh() {
    let served = Served::holding(["old"]);
    let lease = served.expect("old#1");
    assert_eq!(served.client.delete_topic(TOPIC).unwrap_err().code(), Code::GroupInUse);
    served.client.ack(TOPIC, GROUP, &[lease]).unwrap();
    served.client.delete_topic(TOPIC).unwrap();
    served.ask(request("POST /v1/topics/orders/messages", "new"));
    served.expect("new#1");
}

#[test]
fn a_filter_passes_over_nothing_while_no_consumer_is_asking() {
    let (served, mut filtered) = (Served::new(), receive());
    filtered.tags = Some("other".into());
    assert!(served.client.receive(TOPIC, GROUP, &filtered).unwrap().messages.is_empty());
    served.fixture.send(["m"]);
    // Time enough for a subscription that still ran to get there.
    served.client.sync(TOPIC).unwrap();
    assert!(!served.client.live(TOPIC, GROUP).unwrap().running.unwrap().paused);
    served.expect("m#1");
}

#[test]
fn no_lease_lasts_for_longer_than_twelve_hours() {
    let (served, mut request) = (Served::holding(["m"]), receive());
    (request.lease_ms, request.settings.timeout_ms) = (Some(u64::MAX), Some(u64::MAX));
    let received = served.client.receive(TOPIC, GROUP, &request).unwrap();
    assert_eq!(received.lease_ms, 12 * 3_600_000);
    served.client.extend(TOPIC, GROUP, &[received.messages[0].lease], 100 * HOUR).unwrap();
    served.clock.advance(12 * HOUR);
    served.expect("m#2");
}

#[test]
fn whatever_is_asked_during_a_drain_the_leases_can_be_answered() {
    let served = Served::holding(["m"]);
    let lease = served.expect("m#1");
    thread::scope(|scope| {
        scope.spawn(|| served.service.shutdown(PATIENCE).unwrap());
        until(|| served.client.live(TOPIC, GROUP).unwrap().running.is_none());
        let refusal = served.client.override_settings(TOPIC, GROUP, &Default::default());
        assert_eq!(served.client.ack(TOPIC, GROUP, &[lease]).unwrap().expired, []);
        assert_eq!(refusal.unwrap_err().code(), Code::Closed);
    });
}

#[test]
fn a_drained_group_says_so_to_every_request_that_does_not_wait() {
    let (served, mut request) = (Served::new(), Receive::default());
    request.drain = true;
    for _ in 0..2000 {
        assert!(served.service.receive(TOPIC, GROUP, &request).unwrap().drained.is_some());
    }
}
