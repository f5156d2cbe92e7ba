//! ferrylog's side: a service and a client with default settings, on a topic that is not synced.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use ferrylog::{Brokers, Message, Producer, ProducerOptions, Store};
use ferrylog_bench::{TOPIC, timed};
use ferrylog_net::api::{Receive, SendBatch, TopicSettings};
use ferrylog_net::{Access, Client, HttpOptions, Service};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::process::Server;
use crate::{BATCH, BODY, MESSAGES};

const ANNOUNCEMENT: &str = "listening on ";
const GROUP: &str = "bench";
const OTHER_TOPIC: &str = "other";
const WAITERS: u64 = 1000;

/// The consumers that wait at the broker during a send.
#[derive(Clone, Copy)]
pub enum Waiters {
    None,
    Elsewhere,
    /// On the topic itself, so that their group has to look at every message.
    Filtering,
}

pub fn serve(directory: &Path) -> Result<()> {
    let socket = TcpListener::bind("127.0.0.1:0")?;
    let (address, store) = (socket.local_addr()?, Store::open(directory)?);
    let _listener = Service::new(&store).listen(socket, &HttpOptions::new())?;
    eprintln!("{ANNOUNCEMENT}{address}");
    loop {
        thread::park();
    }
}

fn start() -> Result<(Server, Client)> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let command = |directory: &Path| {
        let mut command = Command::new(env::current_exe()?);
        command.arg("serve").arg(directory);
        Ok(command)
    };
    let server = Server::start(command, ANNOUNCEMENT)?;
    let client = Client::new(&format!("http://{}", server.address))?;
    // JetStream does not sync before it answers either.
    let mut unsynced = TopicSettings::default();
    unsynced.sync = Some(false);
    client.topic_or_create(TOPIC, &unsynced)?;
    Ok((server, client))
}

fn send_all(client: &Client, messages: usize, batch: usize, keys: Option<usize>) -> Result<()> {
    let message = |number: usize| match keys {
        Some(keys) => Message::new(&BODY).key((number % keys).to_string()),
        None => Message::new(&BODY),
    };
    for first in (0..messages).step_by(batch) {
        client.send(TOPIC, &SendBatch::new((first..first + batch).map(message).collect()))?;
    }
    Ok(())
}

fn check_stored(client: &Client, messages: usize) -> Result<()> {
    let stored: u64 = client.topic_stats(TOPIC)?.queues.iter().map(|queue| queue.end.0).sum();
    ensure!(stored == messages as u64, "{stored} of {messages} messages were stored");
    Ok(())
}

pub fn send(messages: usize, batch: usize, waiters: Waiters) -> Result<Duration> {
    let (server, client) = start()?;
    let topic = match waiters {
        Waiters::None => None,
        Waiters::Elsewhere => Some(OTHER_TOPIC),
        Waiters::Filtering => Some(TOPIC),
    };
    let _connections = topic.map(|topic| keep_waiting(&server, &client, topic)).transpose()?;
    let time = timed(|| send_all(&client, messages, batch, None))?;
    if let Some(topic) = topic {
        ensure!(waiting(&client, topic)? == WAITERS, "some consumers have stopped waiting");
    }
    check_stored(&client, messages).map(|()| time)
}

fn keep_waiting(server: &Server, client: &Client, topic: &str) -> Result<Vec<TcpStream>> {
    client.topic_or_create(topic, &TopicSettings::default())?;
    let body = r#"{"wait_ms": 60000, "tags": "never"}"#;
    let request = format!(
        "POST /v1/topics/{topic}/groups/{GROUP}/receive HTTP/1.1\r\nhost: localhost\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let wait = |earlier: u64| {
        let mut connection = TcpStream::connect(&server.address)?;
        connection.write_all(request.as_bytes())?;
        while waiting(client, topic)? <= earlier {}
        Ok(connection)
    };
    (0..WAITERS).map(wait).collect()
}

fn waiting(client: &Client, topic: &str) -> Result<u64> {
    Ok(client.live(topic, GROUP)?.running.map_or(0, |running| running.waiting_consumers))
}

pub fn produce() -> Result<Duration> {
    let (_server, client) = start()?;
    let brokers = Brokers::new().with("only", client.clone())?;
    let producer = Producer::with_name_server(brokers, ProducerOptions::new());
    let time = timed(|| {
        for _ in 0..MESSAGES / BATCH {
            let receipts = producer.send_each(TOPIC, (0..BATCH).map(|_| Message::new(&BODY)));
            receipts.into_iter().try_for_each(|receipt| receipt.map(drop))?;
        }
        Ok(())
    })?;
    check_stored(&client, MESSAGES).map(|()| time)
}

/// The time includes the last acknowledgement.
pub fn receive(keys: Option<usize>) -> Result<Duration> {
    let (_server, client) = start()?;
    send_all(&client, MESSAGES, BATCH, keys)?;
    client.sync(TOPIC)?;
    let (mut request, mut arrived) = (Receive::default(), 0);
    request.limit = Some(BATCH);
    let time = timed(|| {
        loop {
            let messages = client.receive(TOPIC, GROUP, &request)?.messages;
            arrived += messages.iter().filter(|message| message.record.body() == BODY).count();
            request.ack = messages.iter().map(|message| message.lease).collect();
            if messages.is_empty() {
                return Ok(());
            }
        }
    })?;
    let pending = client.group_stats(TOPIC, GROUP)?.pending;
    ensure!((arrived, pending) == (MESSAGES, 0), "{arrived} arrived, and {pending} are pending");
    Ok(time)
}
