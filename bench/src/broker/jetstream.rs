//! NATS JetStream's side: one server, a stream in files, and NATS's own client.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, Context, stream};
use ferrylog_bench::TOPIC;
use futures_util::{StreamExt, TryStreamExt};

use crate::process::Server;
use crate::{BATCH, BODY, MESSAGES};

/// Its client keeps sending while so many batches are unanswered. ferrylog's has one out at a time.
const BATCHES_UNDER_WAY: usize = 4;

fn with_stream(
    round: impl AsyncFnOnce(&Context, stream::Stream) -> Result<Duration>,
) -> Result<Duration> {
    let command = |directory: &Path| {
        let mut command = Command::new("nats-server");
        command.args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"]).arg(directory);
        Ok(command)
    };
    let server = Server::start(command, "Listening for client connections on ")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let context = jetstream::new(async_nats::connect(&server.address).await?);
        let config = stream::Config { name: TOPIC.into(), ..Default::default() };
        round(&context, context.create_stream(config).await?).await
    })
}

/// It has no batches, so this keeps that many acknowledgements outstanding.
async fn publish(context: &Context, messages: usize, batch: usize) -> Result<()> {
    let window = if batch > 1 { batch * BATCHES_UNDER_WAY } else { 1 };
    let publish = async |_| anyhow::Ok(context.publish(TOPIC, BODY[..].into()).await?.await?);
    let acks = futures_util::stream::iter(0..messages).map(publish).buffered(window);
    acks.try_for_each(async |_| Ok(())).await
}

pub fn send(messages: usize, batch: usize) -> Result<Duration> {
    with_stream(async |context, mut stream| {
        let started = Instant::now();
        publish(context, messages, batch).await?;
        let (time, stored) = (started.elapsed(), stream.info().await?.state.messages);
        ensure!(stored == messages as u64, "{stored} of {messages} messages were stored");
        Ok(time)
    })
}

/// Each message is acknowledged without waiting. The time ends when the server has them all.
pub fn receive() -> Result<Duration> {
    with_stream(async |context, stream| {
        publish(context, MESSAGES, BATCH).await?;
        let config = pull::Config {
            durable_name: Some(TOPIC.into()),
            max_ack_pending: (BATCH * BATCHES_UNDER_WAY) as i64,
            ..Default::default()
        };
        let (mut consumer, started) = (stream.create_consumer(config).await?, Instant::now());
        let mut messages = consumer.stream().max_messages_per_batch(BATCH).messages().await?;
        for _ in 0..MESSAGES {
            let message = messages.next().await.context("the messages ended early")??;
            ensure!(message.payload[..] == BODY, "a message has changed");
            message.ack().await.map_err(|cause| anyhow!(cause))?;
        }
        while consumer.info().await?.num_ack_pending > 0 {}
        Ok(started.elapsed())
    })
}
