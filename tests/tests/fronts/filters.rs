//! Taking only some of a topic's messages.

use ferrylog::{Batching, Dispatcher, Message, Order, Subscription};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, TOPIC, Watched};

use crate::{label, subscription};

fn with_events() -> Fixture {
    let fixture = Fixture::default();
    let messages = [
        Message::new("a").key("order-1").tag("created").header("region", "eu"),
        Message::new("b").key("order-1").tag("paid").header("region", "eu"),
        Message::new("c").key("order-2").tag("paid").header("region", "us"),
        Message::new("d").key("test-3").tag("refunded").header("region", "eu"),
        Message::new("e"),
    ];
    for message in messages {
        fixture.queue().append(message).unwrap();
    }
    fixture
}

/// The calls that a subscription makes until it has nothing left.
fn calls(fixture: &Fixture, subscription: Subscription) -> String {
    let watched = Watched::new(fixture, subscription.order(Order::Queue), |_| Ok(()));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    watched.dispatcher.shutdown(PATIENCE).unwrap();
    watched.calls.drain().join(" ")
}

#[test]
fn tags_choose_whole_names_and_a_star_takes_the_untagged_too() {
    for (expression, expected) in [
        ("paid", "b#1 c#1"),
        ("refunded || created", "a#1 d#1"),
        ("pai || Paid", ""),
        ("*", "a#1 b#1 c#1 d#1 e#1"),
    ] {
        assert_eq!(calls(&with_events(), subscription().tags(expression)), expected);
    }
}

#[test]
fn a_predicate_sees_the_key_and_the_headers() {
    let european_orders = subscription().filter(|record| {
        record.key().is_some_and(|key| key.starts_with("order-"))
            && record.header("region") == Some("eu")
    });
    assert_eq!(calls(&with_events(), european_orders), "a#1 b#1");
}

#[test]
fn a_predicate_is_asked_only_about_what_the_tags_let_through() {
    let asked = Inbox::default();
    let noted = asked.clone();
    let both = subscription().tags("paid").filter(move |record| {
        noted.put(record.offset().0);
        record.header("region") == Some("us")
    });
    assert_eq!(calls(&with_events(), both), "c#1");
    assert_eq!(asked.drain(), [1, 2]);
}

#[test]
fn a_message_at_which_the_predicate_panics_is_delivered() {
    let careless = subscription().filter(|record| record.header("region").unwrap() == "us");
    assert_eq!(calls(&with_events(), careless), "c#1 e#1");
}

#[test]
fn what_a_group_filters_out_is_done_for_it_and_for_no_other() {
    let fixture = with_events();
    assert_eq!(calls(&fixture, subscription().tags("paid")), "b#1 c#1");
    assert_eq!(fixture.stats(GROUP).pending, 0);

    let fixture = fixture.reopen();
    assert_eq!(calls(&fixture, subscription()), "");
    assert_eq!(calls(&fixture, Subscription::new(TOPIC, "audit")), "a#1 b#1 c#1 d#1 e#1");
}

#[test]
fn what_is_filtered_out_takes_no_room_in_a_batch() {
    let (fixture, batches) = (with_events(), Inbox::<Vec<String>>::default());
    let (dispatcher, noted) = (Dispatcher::new(&fixture.store), batches.clone());
    let subscription = subscription().tags("created || refunded");
    let subscribed = dispatcher.subscribe_batch(subscription, Batching::up_to(2), move |batch| {
        noted.put(batch.iter().map(label).collect());
        Ok(())
    });
    subscribed.unwrap().wait_drained(PATIENCE).unwrap();
    assert_eq!(batches.drain(), [["a#1", "d#1"]]);
}
