//! Posting messages to endpoints.

mod addresses;
mod gone;
mod overload;
mod rig;

use std::io::Write;
use std::net::Shutdown;
use std::time::Duration;

use ferrylog::testing::MadeUp;
use ferrylog::{Delivery, Dispatcher, Failure, FailureKind, Message};
use ferrylog_net::{Endpoint, Webhook};
use ferrylog_tests::loopback::{Peer, Port};
use ferrylog_tests::{Fixture, GROUP, PATIENCE, subscription, until};

use rig::{HOUR, SECOND, by_key};

fn post_within(time: Duration, url: &str, message: Message<'_>) -> Result<(), Failure> {
    let delivery = MadeUp::new(message).unwrap().subscription("orders", GROUP).attempt(3);
    let delivery = delivery.timeout(time).delivery();
    Webhook::to(Endpoint::new(url).unwrap()).handler()(&delivery)
}

fn post(url: &str, body: &str) -> Result<(), Failure> {
    post_within(PATIENCE, url, Message::new(body))
}

/// It answers with the status and the headers that are in the body.
fn obedient() -> Peer {
    Peer::answering(|request| request.text().into())
}

#[test]
fn the_status_decides() {
    let peer = obedient();
    for (statuses, kind) in [
        (&[200, 202, 299][..], None),
        (&[400, 410, 413, 415, 422], Some(FailureKind::Reject)),
        (&[429, 502, 503, 504], Some(FailureKind::Unavailable)),
        (&[401, 404, 408, 500], Some(FailureKind::Error)),
    ] {
        for status in statuses {
            let failure = post(&peer.url, &format!("{status} Words")).err();
            assert_eq!(failure.map(|failure| failure.kind()), kind, "{status}");
        }
    }
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let peer = obedient();
    let wait =
        |value| post(&peer.url, &format!("429 No\nretry-after: {value}")).unwrap_err().delay();
    assert_eq!(wait("120"), Some(Duration::from_secs(120)));
    for long in ["Fri, 01 Jan 2100 00:00:00 GMT", "99999999999999999999999"] {
        assert_eq!(wait(long), Some(HOUR));
    }
    for useless in ["", "0", "-1", "+1", "soon", "Thu, 01 Jan 2015 00:00:00 GMT"] {
        assert_eq!(wait(useless), Some(SECOND / 10), "the first gap");
    }
}

#[test]
fn a_date_to_retry_at_is_read_by_the_endpoints_clock() {
    let peer = obedient();
    for date in [
        "Thu, 01 Jan 2015 00:00:30 GMT",
        "Thursday, 01-Jan-15 00:00:30 GMT",
        "Thu Jan  1 00:00:30 2015",
    ] {
        let answer = format!("503 No\ndate: Thu, 01 Jan 2015 00:00:00 GMT\nretry-after: {date}");
        assert_eq!(post(&peer.url, &answer).unwrap_err().delay(), Some(30 * SECOND));
    }
}

#[test]
fn a_body_that_is_too_large_only_for_now_is_retried() {
    let failure = post(&obedient().url, "413 Later\nretry-after: 5").unwrap_err();
    assert_eq!((failure.kind(), failure.delay()), (FailureKind::Error, Some(5 * SECOND)));
}

#[test]
fn a_reply_that_repeats_the_request_leaks_nothing_of_it() {
    let peer = Peer::start(&Port::reserve(), |request, mut connection| {
        let (line, login) = (&request.line, &request.headers["authorization"]);
        let text = format!("No route: {line} {} {login}", line.replace('/', "%2F").to_uppercase());
        write!(connection, "HTTP/1.1 404 No\r\ncontent-length: {}\r\n\r\n{text}", text.len())
            .unwrap();
    });
    let endpoint = Endpoint::new(&format!("{}/zq/hunter2?t=swordfish", peer.url)).unwrap();
    let endpoint = endpoint.header("authorization", "Bearer sesame").unwrap();
    let mistake = endpoint.clone().header("authorization: sesame", "").unwrap_err();
    let webhook = Webhook::to(endpoint.clone().signed("whsec_c2VjcmV0".parse().unwrap()));
    let failure = webhook.clone().handler()(&delivery("k")).unwrap_err();
    let told = format!("{failure:?} {endpoint:?} {webhook:?} {mistake}").to_lowercase();
    assert!(told.contains("no route: post"), "{told}");
    for secret in ["zq", "hunter", "swordfish", "sesame", "c2vj"] {
        assert!(!told.contains(secret), "{told}");
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let (peer, elsewhere) = (obedient(), Peer::answering(|_| "200 OK".into()));
    for status in [301, 302, 303, 307, 308] {
        let failure = post(&peer.url, &format!("{status} Go\nlocation: {}", elsewhere.url));
        assert_eq!(failure.unwrap_err().kind(), Failure::new("").kind());
    }
    assert!(elsewhere.requests.drain().is_empty());
}

#[test]
fn an_endless_reply_is_cut_off_and_little_of_it_is_quoted() {
    let peer = Peer::start(&Port::reserve(), |request, mut connection| {
        write!(connection, "HTTP/1.1 {} Words\r\n\r\n", request.text()).unwrap();
        while connection.write_all(&[0x1b; 4096]).is_ok() {}
    });
    post(&peer.url, "200").unwrap();
    let failure = post(&format!("{}/secret?secret", peer.url), "500").unwrap_err();
    let reason = failure.reason();
    assert!(reason.len() < 2000 && !reason.contains('\x1b') && !reason.contains("secret"));
}

#[test]
fn only_an_endpoint_that_never_saw_the_message_is_unavailable() {
    let closed = Port::reserve();
    assert_eq!(post(&closed.url(), "m").unwrap_err().kind(), FailureKind::Unavailable);

    let hangs_up =
        Peer::start(&Port::reserve(), |_, connection| connection.shutdown(Shutdown::Both).unwrap());
    assert_eq!(post(&hangs_up.url, "m").unwrap_err().kind(), Failure::new("").kind());
    let silent = Peer::start(&Port::reserve(), |_, _| {});
    let failure = post_within(Duration::from_millis(200), &silent.url, Message::new("m"));
    assert!(failure.unwrap_err().reason().contains("timed out"));
}

#[test]
fn keys_tags_and_headers_stay_text() {
    let (peer, text) = (Peer::answering(|_| "200 OK".into()), "é\r\nx-extra: 1");
    let message = Message::new(b"\xff").key(text).tag(text).header("Content-Type", text);
    post_within(PATIENCE, &peer.url, message).unwrap();
    let request = peer.requests.take();
    for (name, value) in [
        ("ferrylog-key", "%C3%A9%0D%0Ax-extra%3A%201"),
        ("ferrylog-tag", "%C3%A9%0D%0Ax-extra%3A%201"),
        ("ferrylog-topic", "orders"),
        ("ferrylog-attempt", "3"),
        ("content-type", "application/json"),
    ] {
        assert_eq!(request.headers[name], value);
    }
    assert!(!request.headers.contains_key("x-extra") && request.body == b"\xff");

    post_within(PATIENCE, &peer.url, Message::new("").header("Content-Type", "text/csv")).unwrap();
    assert_eq!(peer.requests.take().headers["content-type"], "text/csv");
}

#[test]
fn a_dead_endpoint_pauses_only_its_key_and_costs_no_attempt() {
    let (fixture, dead) = (Fixture::default(), Port::reserve());
    let alive = Peer::answering(|_| "200 OK".into());
    fixture.send(["dead:1", "alive:2", "dead:3", "alive:4"]);
    let urls = [dead.url(), alive.url.clone()];
    let webhook = by_key(move |key| urls[usize::from(key == "alive")].clone());
    let (dispatcher, subscription) = (Dispatcher::new(&fixture.store), subscription());
    let subscription = subscription.max_attempts(1).timeout(PATIENCE).workers(1);
    let (handle, calls) =
        dispatcher.subscribe_async(subscription, webhook.async_handler()).unwrap();
    std::thread::spawn(|| futures_executor::block_on(calls));
    let next = |peer: &Peer| peer.requests.take().text().to_owned();

    assert_eq!([next(&alive), next(&alive)], ["2", "4"]);
    until(|| fixture.stats(GROUP).pending == 2);
    assert!(!handle.stats().unwrap().is_unavailable);
    let revived = Peer::answering_at(&dead, |_| "200 OK".into());
    assert_eq!([next(&revived), next(&revived)], ["1", "3"]);
    handle.wait_drained(PATIENCE).unwrap();
    assert_eq!(fixture.stats(GROUP).dead, 0);
}

fn delivery(key: &str) -> Delivery {
    MadeUp::new(Message::new("").key(key)).unwrap().timeout(PATIENCE).delivery()
}

#[test]
fn an_endpoint_that_is_gone_can_cost_attempts() {
    let gone = Port::reserve();
    let webhook = Webhook::to(Endpoint::new(&gone.url()).unwrap()).wait_out_outages(false);
    assert_eq!(webhook.handler()(&delivery("k")).unwrap_err().kind(), FailureKind::Error);
}

#[test]
fn an_endpoint_gets_its_own_headers_but_none_that_would_change_the_request() {
    let peer = Peer::answering(|_| "200 OK".into());
    let with = |name: &str, value: &str| Endpoint::new(&peer.url).unwrap().header(name, value);
    let endpoint = with("Authorization", "Bearer x").unwrap().header("content-type", "text/csv");
    Webhook::to(endpoint.unwrap()).handler()(&delivery("k")).unwrap();
    let headers = peer.requests.take().headers;
    assert_eq!([&headers["authorization"], &headers["content-type"]], ["Bearer x", "text/csv"]);

    for (name, value) in
        [("a b", ""), ("a", "secret\r\n"), ("Content-Length", "0"), ("webhook-id", "")]
    {
        let refusal = with(name, value).unwrap_err().to_string();
        assert!(refusal.contains(name) && !refusal.contains("secret"), "{refusal}");
    }
}

/// A pool tells endpoints apart by their text, so zeros before the port make many of one.
#[test]
fn idle_connections_are_limited_over_all_endpoints() {
    let peer = Peer::answering(|_| "200 OK".into());
    let port = peer.url.rsplit(':').next().unwrap().to_owned();
    let handler = by_key(move |zeros| format!("http://127.0.0.1:{zeros}{port}")).handler();
    for host in 0..300 {
        handler(&delivery(&"0".repeat(host))).unwrap();
    }
    let requests = peer.requests.drain();
    assert!(requests[..256].iter().all(|request| !request.headers.contains_key("connection")));
    assert!(requests[256..].iter().any(|request| request.headers.contains_key("connection")));
}
