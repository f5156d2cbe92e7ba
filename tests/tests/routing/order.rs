//! From a selector to the handlers: each order's events arrive in order.

use std::time::Duration;

use ferrylog::{
    Backoff, BrokerQueue, Delivery, Dispatcher, Durability, Message, Order, Producer, Subscription,
    Target, TopicOptions,
};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC};

const ORDERS: usize = 10;
const EVENTS: usize = 20;

fn by_order(queues: &[BrokerQueue], _: &Message, order_id: usize) -> usize {
    order_id % queues.len()
}

/// Event `n` of the topic belongs to order `n % ORDERS`. Every seventh is sent blocking, among
/// others that are still under way.
fn send_events(fixture: &Fixture) {
    let (producer, mut sendings) = (Producer::new(&fixture.store), Vec::new());
    for event in 0..ORDERS * EVENTS {
        let target = Target::selected(TOPIC, by_order, event % ORDERS);
        let message = Message::new(event.to_string()).key(format!("order-{}", event % ORDERS));
        if event % 7 == 0 {
            producer.send(target, message).unwrap();
        } else {
            sendings.push(producer.send_async(target, message));
        }
    }
    assert!(sendings.into_iter().all(|sending| sending.wait().is_ok()));
}

/// Sends while two groups consume, and gives the events that each handled, with their queues.
fn handled(options: TopicOptions, order: Order) -> [Vec<(usize, usize)>; 2] {
    let fixture = Fixture::new(options);
    let dispatcher = Dispatcher::new(&fixture.store);
    let groups = ["billing", "shipping"].map(|group| {
        let subscription = Subscription::new(TOPIC, group)
            .order(order)
            .workers(4)
            .timeout(Duration::MAX)
            .backoff(Backoff::fixed(Duration::from_millis(1)));
        let handled = Inbox::default();
        let noted = handled.clone();
        let handler = move |delivery: &Delivery| {
            let event: usize = str::from_utf8(delivery.body())?.parse()?;
            // A retry gives later events the chance to overtake.
            if event.is_multiple_of(9) && delivery.attempt() == 1 {
                return Err("not yet".into());
            }
            noted.put((event, delivery.queue().0 as usize));
            Ok(())
        };
        dispatcher.subscribe(subscription, handler).unwrap();
        handled
    });
    send_events(&fixture);
    dispatcher.wait_drained(PATIENCE).unwrap();
    groups.map(|handled| handled.drain())
}

#[test]
fn the_events_of_ten_orders_reach_two_groups_in_order_for_each_order() {
    for durability in [Durability::Interval, Durability::Sync] {
        for handled in handled(TopicOptions::new().queues(4).durability(durability), Order::Key) {
            for order in 0..ORDERS {
                let own = handled.iter().copied().filter(|(event, _)| event % ORDERS == order);
                let expected = (0..EVENTS).map(|step| (step * ORDERS + order, order % 4));
                assert_eq!(Vec::from_iter(own), Vec::from_iter(expected));
            }
        }
    }
}

#[test]
fn with_one_queue_and_queue_order_the_whole_topic_arrives_in_order() {
    for durability in [Durability::Interval, Durability::Sync] {
        for handled in handled(TopicOptions::new().durability(durability), Order::Queue) {
            assert_eq!(handled, Vec::from_iter((0..ORDERS * EVENTS).map(|event| (event, 0))));
        }
    }
}
