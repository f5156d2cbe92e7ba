//! NATS JetStream's side: its servers, a stream in files, and NATS's own client.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, Context, stream};
use ferrylog_bench::TOPIC;
use futures_util::{StreamExt, TryStreamExt};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use crate::process::Server;
use crate::{BATCH, BODY, MESSAGES};

/// Its client keeps sending while so many batches are unanswered. ferrylog's has one out at a time.
const BATCHES_UNDER_WAY: usize = 4;

const TIME_TO_ELECT: Duration = Duration::from_secs(60);

/// Servers with one stream, of which each has a copy.
pub struct Cluster {
    /// The address of the server that leads the stream.
    pub leader: String,
    /// Connected to that one.
    pub context: Context,
    pub runtime: Runtime,
    _servers: Vec<Server>,
}

impl Cluster {
    pub fn start(nodes: usize) -> Result<Self> {
        let ports: Vec<TcpSocket> = (0..nodes).map(|_| reserve_port()).collect::<Result<_>>()?;
        let route = |port: &TcpSocket| Ok(format!("nats://{}", port.local_addr()?));
        let routes: Vec<String> = ports.iter().map(route).collect::<Result<_>>()?;
        let servers: Vec<Server> =
            (0..nodes).map(|node| start(node, &routes)).collect::<Result<_>>()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect = async |server: &Server| {
            anyhow::Ok(jetstream::new(async_nats::connect(&server.address).await?))
        };
        let find_leader = async || {
            let config =
                stream::Config { name: TOPIC.into(), num_replicas: nodes, ..Default::default() };
            let mut context = connect(&servers[0]).await?;
            // A cluster that has no leader yet does not answer.
            context.set_timeout(Duration::from_secs(1));
            let mut stream = context.create_stream(config).await?;
            let leader = stream.info().await?.cluster.clone().and_then(|cluster| cluster.leader);
            let node: usize = leader.filter(|_| nodes > 1).map_or(Ok(0), |name| name.parse())?;
            anyhow::Ok((servers[node].address.clone(), connect(&servers[node]).await?))
        };
        let started = Instant::now();
        loop {
            match runtime.block_on(find_leader()) {
                Ok((leader, context)) => {
                    return Ok(Self { leader, context, runtime, _servers: servers });
                }
                Err(error) if started.elapsed() > TIME_TO_ELECT => return Err(error),
                Err(_) => std::thread::sleep(Duration::from_millis(250)),
            }
        }
    }

    pub fn stored(&self) -> Result<u64> {
        let stream = self.runtime.block_on(self.context.get_stream(TOPIC))?;
        Ok(stream.cached_info().state.messages)
    }
}

/// A server can listen on it, but the system gives it to nobody else.
fn reserve_port() -> Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    Ok(socket)
}

fn start(node: usize, routes: &[String]) -> Result<Server> {
    let command = |directory: &Path| {
        let mut command = Command::new("nats-server");
        command.args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"]).arg(directory);
        if routes.len() > 1 {
            command.args(["--name", &node.to_string(), "--cluster_name", TOPIC]);
            command.args(["--cluster", &routes[node], "--routes", &routes.join(",")]);
        }
        Ok(command)
    };
    Server::start(command, "Listening for client connections on ")
}

/// It has no batches, so this keeps that many acknowledgements outstanding.
async fn publish(context: &Context, messages: usize, batch: usize) -> Result<()> {
    let window = if batch > 1 { batch * BATCHES_UNDER_WAY } else { 1 };
    let publish = async |_| anyhow::Ok(context.publish(TOPIC, BODY[..].into()).await?.await?);
    let acks = futures_util::stream::iter(0..messages).map(publish).buffered(window);
    acks.try_for_each(async |_| Ok(())).await
}

pub fn send(messages: usize, batch: usize) -> Result<Duration> {
    let (cluster, started) = (Cluster::start(1)?, Instant::now());
    cluster.runtime.block_on(publish(&cluster.context, messages, batch))?;
    let (time, stored) = (started.elapsed(), cluster.stored()?);
    ensure!(stored == messages as u64, "{stored} of {messages} messages were stored");
    Ok(time)
}

/// Each message is acknowledged without waiting. The time ends when the server has them all.
pub fn receive() -> Result<Duration> {
    let cluster = Cluster::start(1)?;
    cluster.runtime.block_on(async {
        publish(&cluster.context, MESSAGES, BATCH).await?;
        let stream = cluster.context.get_stream(TOPIC).await?;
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
