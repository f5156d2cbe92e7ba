//! A step of a pipeline: each message is completed and passed on, in one synced transaction.

use std::time::Duration;

use anyhow::Result;
use ferrylog::{Delivery, Dispatcher, Durability, Message, TopicOptions};
use ferrylog_bench::rounds::Rounds;
use ferrylog_bench::{BODY, Bench};

use crate::kernel;
use crate::peers::sqlite;
use crate::report::{Row, Target::AtLeast};
use crate::synced::{GENERATION, LEAD_IN, SHORT_ROUND};
use crate::throughput::rate;

const NEXT_TOPIC: &str = "next";
const KEYS: u64 = 1_000;
const MESSAGES: u64 = 2 * GENERATION;

pub fn run(rounds: Rounds) -> Result<Row> {
    let [ours, sqlite] = rounds.medians([&|| rate(MESSAGES, forward()), &|| {
        rate(SHORT_ROUND, sqlite::forward(LEAD_IN, SHORT_ROUND, &BODY))
    }])?;
    Ok(Row::against_peers(ours, [("SQLite", sqlite)]).target(AtLeast(20.0)))
}

fn forward() -> Result<Duration> {
    let mut bench = Bench::new(1, Durability::Interval)?;
    let (source, subscription) = (bench.topic.clone(), bench.new_group());
    let next = bench.store.ensure_topic(NEXT_TOPIC, TopicOptions::new())?;
    let mut round = |messages| {
        bench.topic = source.clone();
        bench.fill(messages, KEYS, &BODY)?;
        kernel::sync_all()?;
        // What is read back is what has arrived in the next topic.
        bench.topic = next.clone();
        let dispatcher = Dispatcher::new(&bench.store);
        bench.time_appends(messages, &BODY, || {
            dispatcher.subscribe(subscription.clone(), |delivery: &Delivery| {
                let key = delivery.key().unwrap_or_default();
                Ok(delivery.send(NEXT_TOPIC, Message::new(delivery.body()).key(key))?)
            })?;
            dispatcher.wait_idle(Duration::MAX)?;
            Ok(dispatcher.shutdown(Duration::MAX).map(drop)?)
        })
    };
    round(LEAD_IN)?;
    round(MESSAGES)
}
