//! A reply that takes longer to arrive than its leases last.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use ferrylog_net::api::GroupSettings;
use ferrylog_net::{Access, Client, ClientOptions, Consumer};
use ferrylog_tests::loopback::{Packet, Peer, Port};
use ferrylog_tests::{GROUP, Inbox, TOPIC, until};

use crate::{SECOND, Served, client, receive};

/// Runs a consumer for one message, through a proxy that takes each reply whole and calls `delay`
/// with the request and the reply before it passes that on. Returns the attempts that were handled.
fn attempts_through(
    served: &Served,
    delay: impl Fn(&Packet, &Packet) + Send + Sync + 'static,
) -> Vec<u32> {
    let (address, attempts) = (served.port.address, Mutex::new(Vec::new()));
    let link = Peer::start(&Port::reserve(), move |asked, mut connection| {
        let mut broker = TcpStream::connect(address).unwrap();
        broker.write_all(&asked.to_bytes()).unwrap();
        let reply = Packet::read(&mut BufReader::new(broker)).unwrap();
        delay(asked, &reply);
        let _ = connection.write_all(&reply.to_bytes());
    });
    let consumer = Consumer::new(TOPIC, GROUP).workers(1).limit(1);
    let ending = consumer.run(&client(&link.url), |attempt| {
        attempts.lock().unwrap().push(attempt.attempt());
        Ok(())
    });
    ending.map(|_| attempts.into_inner().unwrap()).unwrap()
}

fn has_first_attempt(reply: &Packet) -> bool {
    reply.text().contains("\"attempt\":1")
}

#[test]
fn a_consumer_keeps_the_leases_of_a_reply_that_is_on_its_way() {
    let served = Served::holding(["m"]);
    let (clock, extensions) = (served.clock.clone(), Inbox::default());
    let count = AtomicU32::new(0);
    let attempts = attempts_through(&served, move |asked, reply| {
        if asked.line.contains("/extend") && count.fetch_add(1, SeqCst) < 3 {
            clock.advance(3 * SECOND);
            extensions.put(());
        } else if has_first_attempt(reply) {
            (0..3).for_each(|_| extensions.take());
        }
    });
    assert_eq!(attempts, [1]);
}

#[test]
fn no_handler_starts_under_a_lease_that_has_expired_on_the_way() {
    let served = Served::holding(["m"]);
    let (clock, broker, mut brief) =
        (served.clock.clone(), served.client.clone(), GroupSettings::default());
    brief.timeout_ms = Some(1);
    broker.override_settings(TOPIC, GROUP, &brief).unwrap();
    let attempts = attempts_through(&served, move |_, reply| {
        if has_first_attempt(reply) {
            // The consumer's own clock must see the millisecond pass too.
            thread::sleep(SECOND / 1000);
            until(|| {
                clock.advance(60 * SECOND);
                broker.group_stats(TOPIC, GROUP).unwrap().retrying == 1
            });
            broker.override_settings(TOPIC, GROUP, &GroupSettings::default()).unwrap();
            clock.advance(SECOND);
        }
    });
    assert_eq!(attempts, [2]);
}

#[test]
fn a_plain_lease_gets_a_second_more_for_each_64_kib_of_its_reply() {
    let served = Served::holding([&*"x".repeat(3 << 20)]);
    let received = served.client.receive(TOPIC, GROUP, &receive()).unwrap();
    served.clock.advance((60 + 47) * SECOND);
    assert!(served.available().is_empty());
    let expired = served.client.ack(TOPIC, GROUP, &[received.messages[0].lease]).unwrap().expired;
    assert_eq!((received.lease_ms, expired), (60_000, Vec::new()));
}

#[test]
fn a_reply_that_keeps_coming_is_not_given_up_at_the_clients_timeout() {
    let (body, timeout) = (r#"{"topics": []}"#, 2 * SECOND);
    let broker = Peer::start(&Port::reserve(), move |_, mut connection| {
        write!(connection, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
        for byte in body.bytes() {
            thread::sleep(timeout / 10);
            connection.write_all(&[byte]).unwrap();
        }
    });
    let client = Client::with_options(&broker.url, ClientOptions::new().timeout(timeout)).unwrap();
    assert!(client.topics().unwrap().is_empty());
}

#[test]
fn a_message_is_not_thrown_away_because_the_answers_to_its_extensions_are_slow_too() {
    let served = Served::holding(["m"]);
    let (clock, has_arrived) = (served.clock.clone(), AtomicU32::new(0));
    let attempts = attempts_through(&served, move |asked, reply| {
        // These are longer than the consumer waits at first, and than its lease.
        if asked.line.contains("/extend") {
            thread::sleep(3 * SECOND);
        } else if has_first_attempt(reply) {
            thread::sleep(5 * SECOND);
            has_arrived.store(1, SeqCst);
        } else if has_arrived.load(SeqCst) == 1 {
            // A lease that was abandoned ends here.
            clock.advance(5 * SECOND);
        }
    });
    assert_eq!(attempts, [1]);
}
