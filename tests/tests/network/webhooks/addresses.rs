//! Where a webhook may connect. Every URL here leads to the test's own server.

use std::net::Ipv4Addr;

use ferrylog::FailureKind;
use ferrylog_net::{Endpoint, Webhook};
use ferrylog_tests::loopback::Peer;

use super::delivery;

/// Each key is a host.
fn to_hosts_at(peer: &Peer, scheme: &'static str) -> Webhook {
    let port = peer.url.rsplit(':').next().unwrap().to_owned();
    Webhook::by_key(move |host| Ok(Endpoint::new(&format!("{scheme}://{host}:{port}"))?))
}

/// The last two are no literals to the client, so they go through the resolver as a name does.
/// TLS takes neither for a name.
const HOSTS: [&str; 4] = ["127.0.0.1", "[::ffff:127.0.0.1]", "127.1", "2130706433"];

#[test]
fn a_customers_url_does_not_reach_a_private_address() {
    let peer = Peer::answering(|_| "200 OK".into());
    for (scheme, hosts) in [("http", &HOSTS[..]), ("https", &HOSTS[..2])] {
        let handler = to_hosts_at(&peer, scheme).handler();
        for host in hosts {
            let failure = handler(&delivery(host)).unwrap_err();
            assert!(failure.reason().contains("allow_addresses"), "{}", failure.reason());
            assert_eq!(failure.kind(), FailureKind::KeyUnavailable);
        }
    }
    assert!(peer.requests.drain().is_empty());
}

#[test]
fn an_allowed_address_is_reached_and_its_connection_serves_no_stricter_webhook() {
    let peer = Peer::answering(|_| "200 OK".into());
    let strict = to_hosts_at(&peer, "http");
    let lenient = strict.clone().allow_addresses(|address| address == Ipv4Addr::LOCALHOST);
    let narrowed = lenient.clone().allow_addresses(|_| false).handler();
    let (strict, lenient) = (strict.handler(), lenient.handler());
    for host in ["127.0.0.1", "127.1"] {
        lenient(&delivery(host)).unwrap();
        assert!(strict(&delivery(host)).is_err() && narrowed(&delivery(host)).is_err());
    }
    assert_eq!(peer.requests.drain().len(), 2);
}
