//! Brokers that have joined a real etcd, which is changed and checked with its own `etcdctl`.

mod access;
mod addresses;
mod backups;
mod members;
mod outages;
mod settings;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::thread;
use std::time::Duration;

use ferrylog::{FaultAvoidance, Message, Producer, ProducerOptions, Receipt};
use ferrylog_net::Etcd;
use ferrylog_tests::{PATIENCE, until};

use crate::broker::Broker;
use crate::outside_server::Server;
use crate::{Outcome, Shell};

const KEYS: usize = 24;

struct Cluster {
    shell: Shell,
    members: Vec<Server>,
    url: String,
    /// What `etcdctl` needs besides the endpoints.
    control_flags: String,
}

impl Cluster {
    fn new() -> Self {
        let mut cluster = Self::planned(1, "http");
        cluster.start_etcd();
        cluster
    }

    fn planned(size: usize, scheme: &str) -> Self {
        let mut members = Vec::from_iter((0..size).map(|_| Server::new()));
        let peer = |(at, one): (usize, &Server)| format!("{at}={}", one.peer_port.url());
        let peers = Vec::from_iter(members.iter().enumerate().map(peer)).join(",");
        for (at, member) in members.iter_mut().enumerate() {
            let (own, peer) =
                (format!("{scheme}://{}", member.port.address), member.peer_port.url());
            member.command = format!(
                "etcd --name {at} --data-dir data --listen-client-urls {own} \
                 --advertise-client-urls {own} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer} --initial-cluster {peers}"
            );
        }
        let url =
            Vec::from_iter(members.iter().map(|one| format!("{scheme}://{}", one.port.address)));
        let url = url.join(",").replacen("http", "etcd", 1);
        Self { shell: Shell::new(), members, url, control_flags: String::new() }
    }

    fn start_etcd(&mut self) {
        self.members.iter_mut().for_each(Server::start);
        self.control("get /");
    }

    /// Runs `etcdctl` until it succeeds, and returns what it prints.
    #[track_caller]
    fn control(&self, line: &str) -> String {
        let mut command = Command::new("etcdctl");
        command.args(["--endpoints", &self.url.replacen("etcd", "http", 1)]);
        command.args(self.control_flags.split_whitespace().chain(line.split(' ')));
        let mut outcome = Outcome::of(&mut command);
        soon(|| {
            let is_away = outcome.errors.contains("deadline") || outcome.errors.contains("leader");
            if outcome.status != 0 && is_away {
                outcome = Outcome::of(&mut command);
                return false;
            }
            true
        });
        outcome.succeeds().trim().into()
    }

    /// The command for a broker whose store has its name. Later flags may name another port.
    fn serving(&self, name: &str, flags: &str) -> Command {
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        self.shell
            .command(&format!("serve {name} --name {name} --etcd {} {listen} {flags}", self.url))
    }

    fn serve(&self, name: &str, flags: &str) -> Broker {
        Broker::start(&mut self.serving(name, flags))
    }

    /// `ETCD` stands for the URL.
    fn run(&self, line: &str, input: &str) -> Outcome {
        self.shell.feed(&line.replace("ETCD", &self.url), input)
    }

    /// Nothing but news from etcd steers it away from a broker, or towards one.
    fn producer(&self) -> Producer {
        let options = (ProducerOptions::new().timeout(PATIENCE))
            .fault_avoidance(FaultAvoidance::off())
            .refresh_routes_every(Duration::MAX);
        Producer::with_name_server(Etcd::new(&self.url).unwrap(), options)
    }

    /// The names of those that are.
    fn alive(&self) -> String {
        let brokers = Etcd::new(&self.url).unwrap().brokers().unwrap_or_default();
        brokers.into_iter().filter(|one| one.alive).map(|one| one.name.to_string()).collect()
    }
}

/// Looks less often than `until`, since each look is a request.
#[track_caller]
fn soon(mut has_happened: impl FnMut() -> bool) {
    until(|| has_happened() || (thread::sleep(Duration::from_millis(25)), false).1);
}

/// The names of the brokers that a round of sends without a key reaches.
fn keyless(producer: &Producer) -> String {
    let receipts = producer.send_each("t", (0..24).map(|_| Message::new("keyless")));
    let names = BTreeSet::from_iter(receipts.into_iter().map(|receipt| receipt.unwrap().broker));
    names.iter().map(|name| &**name).collect()
}

fn place(receipt: Receipt) -> String {
    format!("{}{}", receipt.broker, receipt.queue)
}

/// The broker and the queue of each key.
fn keyed(producer: &Producer) -> BTreeMap<String, String> {
    let send = |key: String| {
        let receipt = producer.send("t", Message::new("keyed").key(&key)).unwrap();
        (key, place(receipt))
    };
    (0..KEYS).map(|number| format!("k{number}")).map(send).collect()
}

fn places(keys: &BTreeMap<String, String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(keys.values().cloned())).join(" ")
}

fn key_on(broker: char, keys: &BTreeMap<String, String>) -> &str {
    keys.iter().find(|(_, place)| place.starts_with(broker)).unwrap().0
}
