//! The broker, its client and webhooks, over loopback.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod consumers;
mod forwarding;
mod full_topics;
mod guards;
mod heartbeats;
mod later;
mod leases;
mod limits;
mod lost_replies;
mod marks;
mod mounting;
mod paging;
mod sending;
mod settings;
mod slow_links;
mod space;
mod successors;
mod topics;
mod transactions;
mod webhooks;

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Brokers, Producer, ProducerOptions, StoreOptions, TopicOptions};
use ferrylog_net::api::{LeaseToken, Leased, Receive};
use ferrylog_net::{Access, Client, ClientOptions, HttpOptions, Listener, Service};
use ferrylog_tests::loopback::{Packet, Port};
use ferrylog_tests::{Fixture, GROUP, PATIENCE, TOPIC, unsynced};
use serde_json::Value;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const MESSAGES: &str = "/v1/topics/orders/messages";
const RECEIVE: &str = "/v1/topics/orders/groups/billing/receive";

/// A store that is being served. Its time passes only when the test says so.
struct Served {
    client: Client,
    service: Service,
    port: Port,
    clock: Arc<ManualClock>,
    _listener: Listener,
    fixture: Fixture,
}

impl Served {
    fn new() -> Self {
        Self::with(unsynced(), HttpOptions::new().client_timeout(PATIENCE))
    }

    fn with(topic: TopicOptions, options: HttpOptions) -> Self {
        let clock = ManualClock::new();
        let fixture = Fixture::with(StoreOptions::new().clock(clock.clone()), topic);
        let (service, port) = (Service::new(&fixture.store), Port::reserve());
        let _listener = service.listen(TcpListener::bind(port.address).unwrap(), &options).unwrap();
        Self { client: client(&port.url()), service, port, clock, _listener, fixture }
    }

    /// With each `key:body` or `body`.
    fn holding<const N: usize>(messages: [&str; N]) -> Self {
        let served = Self::new();
        served.fixture.send(messages);
        served
    }

    fn producer(&self) -> Producer {
        let brokers = Brokers::new().with("only", self.client.clone()).unwrap();
        Producer::with_name_server(brokers, ProducerOptions::new().timeout(PATIENCE))
    }

    /// A connection on which these bytes have been sent.
    fn connect(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut connection = TcpStream::connect(self.port.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection.write_all(bytes.as_ref()).unwrap();
        connection
    }

    fn ask(&self, request: impl AsRef<[u8]>) -> Reply {
        Reply::on(&self.connect(request))
    }

    /// What the group has to give now.
    fn available(&self) -> Vec<Leased> {
        self.client.receive(TOPIC, GROUP, &receive()).unwrap().messages
    }

    /// Waits for the next message, which must be this `body#attempt`.
    #[track_caller]
    fn expect(&self, expected: &str) -> LeaseToken {
        let mut request = receive();
        (request.limit, request.wait_ms) = (Some(1), 60_000);
        let messages = self.client.receive(TOPIC, GROUP, &request).unwrap().messages;
        assert_eq!(labels(&messages), [expected]);
        messages[0].lease
    }

    fn waiting_consumers(&self) -> u64 {
        let running = self.service.live(TOPIC, GROUP).unwrap().running;
        running.map_or(0, |running| running.waiting_consumers)
    }
}

fn client(url: &str) -> Client {
    Client::with_options(url, ClientOptions::new().timeout(PATIENCE)).unwrap()
}

/// For all that there is, with retries that need no time to pass.
fn receive() -> Receive {
    let mut request = Receive::default();
    (request.limit, request.settings.backoff_ms) = (Some(usize::MAX), Some(0));
    request
}

fn label(message: &Leased) -> String {
    format!("{}#{}", str::from_utf8(message.record.body()).unwrap(), message.attempt)
}

fn labels(messages: &[Leased]) -> Vec<String> {
    messages.iter().map(label).collect()
}

/// `start` is a method and a path, and any headers on further lines.
fn request(start: &str, body: &str) -> String {
    let (line, headers) = start.split_once('\n').unwrap_or((start, "accept: */*"));
    let host = if headers.contains("host:") { "" } else { "host: localhost\n" };
    let head = format!("{line} HTTP/1.1\n{host}{headers}\ncontent-length: {}\n\n", body.len());
    head.replace('\n', "\r\n") + body
}

#[derive(Debug)]
struct Reply(Packet);

impl Reply {
    #[track_caller]
    fn on(connection: &TcpStream) -> Self {
        Self(Packet::read(&mut BufReader::new(connection)).unwrap())
    }

    fn status(&self) -> u16 {
        self.0.line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.0.body).unwrap()
    }

    #[track_caller]
    fn refuses(&self, status: u16, code: &str) {
        let found = (self.status(), self.json()["code"].clone());
        assert_eq!(found, (status, code.into()), "{}", self.0.text());
    }
}
