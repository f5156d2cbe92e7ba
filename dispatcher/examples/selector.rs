//! A selector of one's own keeps a queue for express orders, and spreads the others by their ids.
//! Each order has one queue, so its events stay in order.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{
    BrokerQueue, Delivery, Dispatcher, Message, Producer, QueueId, Store, Subscription, Target,
    TopicOptions,
};

const ORDERS: usize = 10;
const EVENTS: [&str; 4] = ["created", "paid", "packed", "shipped"];
const PATIENCE: Duration = Duration::from_secs(60);

/// Given the topic's queues, the message and the sender's argument, returns the index of a queue.
fn by_order(queues: &[BrokerQueue], message: &Message, order_id: usize) -> usize {
    match message.get_tag() {
        Some("express") => 0,
        _ => 1 + order_id % (queues.len() - 1),
    }
}

fn is_express(order_id: usize) -> bool {
    order_id.is_multiple_of(5)
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(dir.path())?;
    store.ensure_topic("orders", TopicOptions::new().queues(4))?;

    let producer = Producer::new(&store);
    for event in EVENTS {
        for order_id in 0..ORDERS {
            let tag = if is_express(order_id) { "express" } else { "standard" };
            // The selector picks the queue. Within it, the key keeps an order's events in order.
            let message = Message::new(event).key(order_id.to_string()).tag(tag);
            producer.send(Target::selected("orders", by_order, order_id), message)?;
        }
    }

    let (warehouse, handled) = mpsc::channel();
    let dispatcher = Dispatcher::new(&store);
    let subscription = Subscription::new("orders", "warehouse").workers(4);
    dispatcher.subscribe(subscription, move |delivery: &Delivery| {
        let order_id: usize = delivery.key().unwrap_or_default().parse()?;
        let event = str::from_utf8(delivery.body())?.to_owned();
        Ok(warehouse.send((delivery.queue(), order_id, event))?)
    })?;
    dispatcher.wait_drained(PATIENCE)?;
    dispatcher.shutdown(PATIENCE)?;

    let mut orders: BTreeMap<(QueueId, usize), Vec<String>> = BTreeMap::new();
    for (queue, order_id, event) in handled.try_iter() {
        orders.entry((queue, order_id)).or_default().push(event);
    }
    for (&(queue, order_id), events) in &orders {
        println!("queue {queue}, order {order_id}: {}", events.join(", "));
        ensure!(*events == EVENTS, "the order is incomplete or out of order");
        ensure!((queue == QueueId(0)) == is_express(order_id), "the order is in the wrong queue");
    }
    ensure!(orders.len() == ORDERS, "an order is missing");
    println!("\nall checks passed");
    Ok(store.close()?)
}

#[test]
fn the_story_comes_true() -> Result<()> {
    main()
}
