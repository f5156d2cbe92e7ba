//! The relay beside a bare publisher, each into a fresh stream.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, jetstream};
use ferrylog::{Dispatcher, Durability, Message, Producer, Subscription};
use ferrylog_bench::{Bench, TOPIC};
use ferrylog_net::Relay;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::jetstream::Cluster;
use crate::{BODY, KEYS};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Work {
    pub nodes: usize,
    pub messages: usize,
    /// How many publishes are under way.
    pub window: usize,
}

impl Work {
    /// A backlog, in order by key. The time includes connecting, and the last sync of its status.
    pub fn relay(self) -> Result<Duration> {
        let (cluster, bench) = (Cluster::start(self.nodes)?, Bench::new(1, Durability::Interval)?);
        let (producer, dispatcher) = (Producer::new(&bench.store), Dispatcher::new(&bench.store));
        for number in 0..self.messages {
            producer.send(TOPIC, Message::new(&BODY).key((number % KEYS).to_string()))?;
        }
        bench.store.flush()?;
        let (relay, started) = (Relay::new(&cluster.leader, TOPIC)?, Instant::now());
        relay.subscribe(&dispatcher, Subscription::new(TOPIC, "relay").workers(self.window))?;
        dispatcher.wait_drained(PATIENCE)?;
        dispatcher.shutdown(PATIENCE)?;
        self.check(&cluster, started.elapsed())
    }

    /// `labelled` gives each message an id and a key, as the relay does.
    pub fn publish(self, labelled: bool) -> Result<Duration> {
        let cluster = Cluster::start(self.nodes)?;
        // As many threads as the relay has, which is quicker than one.
        let runtime = tokio::runtime::Runtime::new()?;
        let connect = async { async_nats::connect(&cluster.leader).await.map(jetstream::new) };
        let context = &runtime.block_on(connect)?;
        let started = Instant::now();
        let publish = async |number: usize| {
            let mut headers = HeaderMap::new();
            if labelled {
                headers.insert(NATS_MESSAGE_ID, format!("{number:032x}"));
                headers.insert("Ferrylog-Key", (number % KEYS).to_string());
            }
            anyhow::Ok(context.publish_with_headers(TOPIC, headers, BODY[..].into()).await?.await?)
        };
        let acks = stream::iter(0..self.messages).map(publish).buffer_unordered(self.window);
        runtime.block_on(acks.try_for_each(async |_| Ok(())))?;
        self.check(&cluster, started.elapsed())
    }

    fn check(self, cluster: &Cluster, time: Duration) -> Result<Duration> {
        let (stored, messages) = (cluster.stored()?, self.messages);
        ensure!(stored == messages as u64, "{stored} of {messages} messages were stored");
        Ok(time)
    }
}
