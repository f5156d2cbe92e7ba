//! The relay, to real servers of NATS. What they hold is read with NATS's own client.

mod access;
mod duplicates;
mod kills;
mod limits;
mod messages;
mod outages;

use std::fs;
use std::thread;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::{self, Context, stream};
use async_nats::{ConnectOptions, Message};
use ferrylog_tests::until;
use futures_util::StreamExt;
use tokio::runtime::Runtime;

use crate::outside_server::Server;

const STREAM: &str = "S";
const SUBJECT: &str = "shop.orders";

struct Nats {
    nodes: Vec<Server>,
    runtime: Runtime,
    options: fn() -> ConnectOptions,
}

impl Nats {
    /// One node, with a stream.
    fn new() -> Self {
        let mut nats = Self::planned(1, "");
        nats.start();
        nats.make_stream(stream::Config::default());
        nats
    }

    /// `config` is for the servers' files.
    fn planned(size: usize, config: &str) -> Self {
        let mut nodes = Vec::from_iter((0..size).map(|_| Server::new()));
        let routes =
            Vec::from_iter(nodes.iter().map(|one| format!("nats://{}", one.peer_port.address)));
        for (at, node) in nodes.iter_mut().enumerate() {
            fs::write(node.path("config"), format!("server_name: node{at}\n{config}")).unwrap();
            let port = node.port.address.port();
            node.command = format!("nats-server -c config -js -sd data -a 127.0.0.1 -p {port}");
            if size > 1 {
                let (own, all) = (&routes[at], routes.join(","));
                node.command += &format!(" --cluster_name C --cluster {own} --routes {all}");
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { nodes, runtime, options: ConnectOptions::new }
    }

    fn start(&mut self) {
        self.nodes.iter_mut().for_each(Server::start);
    }

    fn url(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|one| format!("nats://{}", one.port.address)))
            .join(",")
    }

    /// For `consume`, from the store `s`.
    fn relaying(&self, flags: &str) -> String {
        format!("consume s t --group g --nats {} --subject {SUBJECT} {flags}", self.url())
    }

    /// Tries on a new connection until it succeeds, since a cluster may be electing a leader.
    fn ask<T>(&self, request: impl AsyncFn(Context) -> Result<T, async_nats::Error>) -> T {
        let attempt = async || {
            let servers = Vec::from_iter(self.url().split(',').map(String::from));
            let mut context = jetstream::new((self.options)().connect(servers).await?);
            context.set_timeout(Duration::from_secs(2));
            request(context).await
        };
        let mut answer = None;
        until(|| {
            answer = self.runtime.block_on(attempt()).ok();
            answer.is_some() || (thread::sleep(Duration::from_millis(100)), false).1
        });
        answer.unwrap()
    }

    /// Creates the stream, or changes it.
    fn make_stream(&self, config: stream::Config) {
        let (name, subjects, num_replicas) =
            (STREAM.into(), vec!["shop.*".into()], self.nodes.len());
        let config = stream::Config { name, subjects, num_replicas, ..config };
        self.ask(async |context| Ok(context.create_or_update_stream(config.clone()).await?));
    }

    fn info(&self) -> stream::Info {
        self.ask(async |context| Ok(context.get_stream(STREAM).await?.cached_info().clone()))
    }

    fn messages(&self) -> Vec<Message> {
        let count = self.info().state.messages as usize;
        self.ask(async |context| {
            let stream = context.get_stream(STREAM).await?;
            let all = stream.create_consumer(OrderedConfig::default()).await?.messages().await?;
            let all: Vec<_> = all.take(count).collect().await;
            all.into_iter().map(|one| Ok(one?.message)).collect()
        })
    }

    fn bodies(&self) -> Vec<String> {
        self.messages().iter().map(|one| str::from_utf8(&one.payload).unwrap().into()).collect()
    }
}

/// The id that it has in the store.
fn id_of(message: &Message) -> &str {
    &header(message, "Nats-Msg-Id").unwrap()[..32]
}

fn header<'m>(message: &'m Message, name: &str) -> Option<&'m str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}
