//! A broker with the default settings takes sends to new topics, and the power fails.

use std::collections::BTreeSet;
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::thread;

use ferrylog::{Brokers, Message, Producer, ProducerOptions, StoreOptions};
use ferrylog_net::api::SendBatch;
use ferrylog_net::{Access, Client};
use ferrylog_tests::child::Child;
use ferrylog_tests::loopback::{Packet, Port};
use ferrylog_tests::{Inbox, texts};

use crate::cuts;
use crate::file_system::{FileSystem, MIB};
use crate::system::retry;
use crate::volume::Volume;

/// Sends a body to a topic, and returns whether the broker has confirmed that.
type Route = fn(&Port, &str, &str) -> bool;

/// Each creates a missing topic in its own way.
const ROUTES: [Route; 3] = [post, send_batch, produce];

on_each_file_system!(a_new_topic_of_a_broker_loses_no_confirmed_message);

fn a_new_topic_of_a_broker_loses_no_confirmed_message(kind: FileSystem) {
    let (mut volume, mut random) = (Volume::new(kind, 2048 * MIB), cuts::random());
    let mut confirmed: BTreeSet<String> = BTreeSet::new();
    for cut in 0..cuts::count() {
        let (port, news) = (&Port::reserve(), &Inbox::default());
        let broker = start(volume.path(), port);
        // Every other cut follows the first confirmation at once.
        let awaited = if cut % 2 == 0 { 1 } else { random.u32(2..300) };
        thread::scope(|scope| {
            for (number, route) in ROUTES.into_iter().enumerate() {
                let topic = format!("t{cut}-{number}");
                scope.spawn(move || {
                    let bodies = (0..).map(|offset: u32| format!("{topic} {offset}"));
                    bodies
                        .take_while(|body| route(port, &topic, body))
                        .for_each(|body| news.put(body));
                });
            }
            confirmed.extend((0..awaited).map(|_| news.take()));
            volume.cut_power(broker);
        });
        confirmed.extend(news.drain());

        let found = stored(volume.path());
        let lost = Vec::from_iter(confirmed.difference(&found));
        println!("cut {cut}: {} confirmed, {} found", confirmed.len(), found.len());
        assert!(lost.is_empty(), "{} are lost, such as {:?}", lost.len(), lost[0]);
    }
}

fn start(directory: &Path, port: &Port) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_serving-child"));
    let broker = Child::spawn(command.arg(directory).arg(port.address.to_string()));
    retry(|| Ok(Client::new(&port.url())?.health()?));
    broker
}

fn post(port: &Port, topic: &str, body: &str) -> bool {
    let line = format!("POST /v1/topics/{topic}/messages HTTP/1.1");
    let request =
        format!("{line}\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let Ok(mut connection) = TcpStream::connect(port.address) else { return false };
    connection.write_all(request.as_bytes()).is_ok()
        && Packet::read(&mut BufReader::new(connection))
            .is_some_and(|reply| reply.line.contains(" 200 "))
}

fn send_batch(port: &Port, topic: &str, body: &str) -> bool {
    let batch = SendBatch::new(vec![Message::new(body.to_owned())]);
    Client::new(&port.url()).unwrap().send(topic, &batch).is_ok()
}

fn produce(port: &Port, topic: &str, body: &str) -> bool {
    let brokers = Brokers::new().with("only", Client::new(&port.url()).unwrap()).unwrap();
    let producer = Producer::with_name_server(brokers, ProducerOptions::new().retries(0));
    producer.send(topic, Message::new(body)).is_ok()
}

/// It only reads, so that recovering is left to the broker.
fn stored(directory: &Path) -> BTreeSet<String> {
    let topics = StoreOptions::new().read_only(true).open(directory).unwrap().topics().unwrap();
    topics.iter().flat_map(|topic| texts(&topic.queues()[0])).collect()
}
