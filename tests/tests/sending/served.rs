//! What a power cut or a failed sync leaves of the sends that a broker has taken.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use ferrylog::broker::{Parcel, Request};
use ferrylog::{Brokers, Message, Producer, QueueId};
use ferrylog_net::api::SendBatch;
use ferrylog_net::{Access, Client, Code, HttpOptions, Listener, Service};
use ferrylog_simulation::Fault;
use ferrylog_tests::loopback::{Packet, Port};
use ferrylog_tests::{TOPIC, unsynced};

use crate::durability::{plain, raised, survivors};
use crate::rig::Rig;
use crate::{message, options, synced};

struct Served {
    service: Service,
    client: Client,
    port: Port,
    _listener: Listener,
}

impl Served {
    fn new(rig: &Rig) -> Self {
        let (service, port) = (Service::new(&rig.store), Port::reserve());
        let socket = TcpListener::bind(port.address).unwrap();
        let _listener = service.listen(socket, &HttpOptions::new()).unwrap();
        Self { service, client: Client::new(&port.url()).unwrap(), port, _listener }
    }

    fn post(&self, query: &str, body: &[u8]) {
        let mut connection = TcpStream::connect(self.port.address).unwrap();
        let (path, length) = (format!("/v1/topics/{TOPIC}/messages?{query}"), body.len());
        write!(connection, "POST {path} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n").unwrap();
        connection.write_all(body).unwrap();
        assert_eq!(Packet::read(&mut BufReader::new(connection)).unwrap().line, "HTTP/1.1 200 OK");
    }

    fn send_batch(&self, sent: Message<'static>, sync: bool, atomic: bool) {
        let mut batch = SendBatch::new(vec![sent]);
        (batch.sync, batch.atomic) = (sync, atomic);
        self.client.send(TOPIC, &batch).unwrap();
    }

    fn produce(&self, sent: Message<'static>) {
        let brokers = Brokers::new().with("only", self.client.clone()).unwrap();
        Producer::with_name_server(brokers, options()).send(TOPIC, sent).unwrap();
    }
}

/// Sends `m`, and asks for a sync or does not.
type Way = fn(&Served, bool);

fn m(sync: bool) -> Message<'static> {
    if sync { raised("m") } else { plain("m") }
}

const WAYS: [(&str, Way); 8] = [
    ("one", |served, sync| served.post(&format!("sync={sync}"), m(false).get_body())),
    ("batch", |served, sync| served.send_batch(m(false), sync, false)),
    ("atomic", |served, sync| served.send_batch(m(false), sync, true)),
    ("raised", |served, sync| served.send_batch(m(sync), false, false)),
    ("here", |served, sync| {
        drop(served.service.send(TOPIC, &SendBatch::new(vec![m(sync)])).unwrap())
    }),
    ("producer", |served, sync| served.produce(m(sync))),
    ("later", |served, sync| {
        served.send_batch(m(false), false, false);
        if sync {
            served.client.sync(TOPIC).unwrap();
        }
    }),
    ("shutdown", |served, sync| {
        served.send_batch(m(false), false, false);
        if sync {
            served.service.shutdown(Duration::ZERO).unwrap();
        }
    }),
];

#[test]
fn a_confirmed_send_survives_a_power_cut_if_it_or_its_topic_asks_for_that() {
    for (name, way) in WAYS {
        let left = |topic, sync| survivors(topic, |rig| way(&Served::new(rig), sync));
        assert_eq!(left(unsynced(), true), ["m"], "{name}");
        assert_eq!(left(synced(), false), ["m"], "{name}");
        assert_eq!(left(unsynced(), false), [""; 0], "{name}");
    }
}

#[test]
fn a_batch_whose_sync_fails_has_an_unknown_outcome_and_no_receipt() {
    let send = |rig: &Rig| Served::new(rig).client.send(TOPIC, &SendBatch::new(vec![message("m")]));
    let (steps, rig) = (Rig::new(synced()).steps(|rig| drop(send(rig))), Rig::new(synced()));
    rig.disk.fail_at(rig.disk.operations() + steps.end - 1, Fault::Once);
    let error = send(&rig).unwrap_err();
    assert_eq!((error.code(), error.receipts().len()), (Code::OutcomeUnknown, 0));
}

#[test]
fn a_batch_or_a_call_takes_one_sync_however_many_queues_it_has() {
    const QUEUES: u32 = 64;
    let rig = Rig::new(synced().queues(QUEUES));
    let (served, sent) = (Served::new(&rig), vec![Message::new("m"); QUEUES as usize]);
    assert_eq!(rig.syncs(|| drop(served.client.send(TOPIC, &SendBatch::new(sent)).unwrap())), 1);

    let parcel = |queue| Parcel::new(QueueId(queue), vec![message("m")], false, Duration::ZERO);
    let call = Request::new(TOPIC, QUEUES, (0..QUEUES).map(parcel).collect());
    let store = || ferrylog::broker::Broker::send(&rig.store, &call).unwrap();
    assert_eq!(rig.syncs(|| assert!(store().iter().all(Result::is_ok))), 1);
}
