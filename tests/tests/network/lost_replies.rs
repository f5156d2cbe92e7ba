//! A producer whose requests or replies go missing on the way.

use std::io::{BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use ferrylog::{Brokers, Error, Message, Producer, ProducerOptions};
use ferrylog_net::{HttpOptions, Listener, Service};
use ferrylog_tests::loopback::{Packet, Peer, Port};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC, texts};

use crate::{Reply, client};

/// What becomes of a call.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Passes,
    LosesRequest,
    LosesReply,
    /// And the broker then restarts.
    LosesReplyAndMemory,
}

struct Rig {
    producer: Producer,
    /// For the next calls. Any others pass.
    fates: Arc<Mutex<Vec<Fate>>>,
    lost_requests: Inbox<Packet>,
    broker: Arc<Mutex<Broker>>,
    fixture: Fixture,
}

struct Broker(Port, Listener);

impl Broker {
    fn start(store: &ferrylog::Store) -> Self {
        let port = Port::reserve();
        let socket = TcpListener::bind(port.address).unwrap();
        Self(port, Service::new(store).listen(socket, &HttpOptions::new()).unwrap())
    }

    fn ask(&self, request: &Packet) -> Packet {
        let Self(port, _listener) = self;
        let mut connection = TcpStream::connect(port.address).unwrap();
        connection.write_all(&request.to_bytes()).unwrap();
        Packet::read(&mut BufReader::new(connection)).unwrap()
    }
}

impl Rig {
    fn new(retries: u32) -> Self {
        let fixture = Fixture::default();
        let (fates, lost_requests) = (Arc::<Mutex<Vec<Fate>>>::default(), Inbox::default());
        let broker = Arc::new(Mutex::new(Broker::start(&fixture.store)));
        let shared = (fates.clone(), lost_requests.clone(), broker.clone(), fixture.store.clone());
        let proxy = Peer::start(&Port::reserve(), move |request, mut connection| {
            let (fates, lost_requests, broker, store) = &shared;
            let (mut fates, mut broker) = (fates.lock().unwrap(), broker.lock().unwrap());
            let is_send = ["/parcels", "/transactions"].iter().any(|it| request.line.contains(it));
            let is_fated = is_send && !fates.is_empty();
            match if is_fated { fates.remove(0) } else { Fate::Passes } {
                Fate::Passes => return drop(connection.write_all(&broker.ask(request).to_bytes())),
                Fate::LosesRequest => lost_requests.put(request.clone()),
                Fate::LosesReply => drop(broker.ask(request)),
                Fate::LosesReplyAndMemory => {
                    broker.ask(request);
                    *broker = Broker::start(store);
                }
            }
            connection.shutdown(Shutdown::Both).unwrap();
        });
        let brokers = Brokers::new().with("only", client(&proxy.url)).unwrap();
        let options = ProducerOptions::new().timeout(PATIENCE).retries(retries);
        let producer = Producer::with_name_server(brokers, options);
        producer.send(TOPIC, Message::new("first")).unwrap();
        Self { producer, fates, lost_requests, broker, fixture }
    }

    fn fate(&self, fates: impl IntoIterator<Item = Fate>) {
        self.fates.lock().unwrap().extend(fates);
    }

    fn commit(&self, body: &'static str) -> ferrylog::Result<()> {
        let mut transaction = self.producer.transaction();
        transaction.send(TOPIC, Message::new(body).key("k")).send("other", Message::new(body));
        transaction.commit().map(drop)
    }

    /// All but the first.
    fn stored(&self) -> Vec<String> {
        texts(self.fixture.queue()).split_off(1)
    }
}

#[test]
fn a_retry_after_a_lost_reply_gets_the_first_receipt_and_stores_nothing() {
    let rig = Rig::new(2);
    for (offset, key) in [(1, "k"), (2, "")] {
        rig.fate([Fate::LosesReply; 2]);
        let receipt = rig.producer.send(TOPIC, Message::new("m").key(key)).unwrap();
        assert_eq!((receipt.offset.0, receipt.duplicate), (offset, false));
    }
    assert_eq!((rig.stored().len(), rig.fates.lock().unwrap().len()), (2, 0));
}

#[test]
fn through_any_losses_a_keys_messages_are_stored_once_and_in_order() {
    let (rig, bodies) = (Rig::new(1000), Vec::from_iter((0..2000).map(|n| n.to_string())));
    let kinds = [Fate::Passes, Fate::LosesRequest, Fate::LosesReply];
    rig.fate((0..600).map(|_| fastrand::choice(kinds).unwrap()));
    for some in bodies.chunks(20) {
        let send = |body: &String| rig.producer.send_async(TOPIC, Message::new(body).key("k"));
        for sending in Vec::from_iter(some.iter().map(send)) {
            futures_executor::block_on(sending).unwrap();
        }
    }
    for late in rig.lost_requests.drain() {
        rig.broker.lock().unwrap().ask(&late);
    }
    assert_eq!(rig.stored(), bodies);
}

#[test]
fn a_call_that_arrives_after_a_later_one_is_refused() {
    let rig = Rig::new(0);
    rig.fate([Fate::LosesRequest]);
    let given_up = rig.producer.send(TOPIC, Message::new("earlier").key("k"));
    assert!(matches!(given_up, Err(Error::OutcomeUnknown { .. })), "{given_up:?}");
    rig.producer.send(TOPIC, Message::new("later").key("k")).unwrap();

    Reply(rig.broker.lock().unwrap().ask(&rig.lost_requests.take())).refuses(409, "conflict");
    assert_eq!(rig.stored(), ["later"]);
}

#[test]
fn across_a_restart_the_outcome_stays_unknown_unless_there_is_a_dedup_id() {
    let rig = Rig::new(2);
    rig.fate([Fate::LosesReplyAndMemory]);
    let plain = rig.producer.send(TOPIC, Message::new("plain"));
    assert!(matches!(plain, Err(Error::OutcomeUnknown { .. })), "{plain:?}");

    rig.fate([Fate::LosesReplyAndMemory]);
    assert!(rig.producer.send(TOPIC, Message::new("with id").dedup_id("id")).unwrap().duplicate);
    assert_eq!(rig.stored(), ["plain", "with id"]);
}

#[test]
fn a_transaction_whose_reply_is_lost_is_stored_once_and_its_outcome_is_unknown() {
    let rig = Rig::new(2);
    rig.fate([Fate::LosesReply]);
    assert!(matches!(rig.commit("m"), Err(Error::OutcomeUnknown { .. })));
    assert_eq!(rig.stored(), ["m"]);
}

#[test]
fn transactions_and_calls_that_arrive_after_each_other_are_refused() {
    let rig = Rig::new(0);
    let send = |body| rig.producer.send(TOPIC, Message::new(body).key("k")).map(drop);
    let deliver_late = || Reply(rig.broker.lock().unwrap().ask(&rig.lost_requests.take()));
    rig.fate([Fate::LosesRequest]);
    rig.commit("held up").unwrap_err();
    send("call").unwrap();
    deliver_late().refuses(409, "conflict");

    rig.fate([Fate::LosesRequest]);
    send("held up").unwrap_err();
    rig.commit("transaction").unwrap();
    deliver_late().refuses(409, "conflict");
    assert_eq!(rig.stored(), ["call", "transaction"]);
}
