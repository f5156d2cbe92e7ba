//! Who may call.

use std::net::TcpListener;

use ferrylog_net::{Access, Client, ClientOptions, Code, HttpOptions, Service};
use ferrylog_tests::{Fixture, read_all, unsynced};

use crate::{MESSAGES, RECEIVE, Served, request};

fn with_token() -> Served {
    Served::with(unsynced(), HttpOptions::new().token("sesame".parse().unwrap()))
}

#[test]
fn every_path_but_health_needs_the_token() {
    let served = with_token();
    let description = served.ask(request("GET /openapi.json\nauthorization: bearer sesame", ""));
    let description = description.json();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (path, methods) in paths.iter().filter(|(path, _)| *path != "/health") {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            served.ask(request(&line, "")).refuses(401, "unauthorized");
        }
    }
    for path in ["/openapi.json", "/health/../v1/stats", "/nothing"] {
        served.ask(request(&format!("GET {path}"), "")).refuses(401, "unauthorized");
    }
    served.client.health().unwrap();
}

#[test]
fn only_the_whole_token_will_do() {
    let served = with_token();
    for wrong in ["Bearer", "Bearer ", "Bearer sesam", "Bearer sesames", "Basic sesame", "sesame"] {
        let reply = served.ask(request(&format!("GET /v1/stats\nauthorization: {wrong}"), ""));
        reply.refuses(401, "unauthorized");
    }
    let options = ClientOptions::new().token("sesame\n".parse().unwrap());
    assert!(!format!("{options:?}").contains("sesame"));
    Client::with_options(&served.port.url(), options).unwrap().stats().unwrap();
}

#[test]
fn a_page_of_another_origin_cannot_send() {
    let served = Served::new();
    let post = |headers: &str| served.ask(request(&format!("POST {MESSAGES}\n{headers}"), "m"));
    for headers in [
        "origin: https://example.com\ncontent-type: text/plain",
        "origin: http://localhost:8080",
        "origin: null",
        "sec-fetch-site: cross-site",
        "sec-fetch-site: same-site",
        // The page's own name has been made to resolve to this machine.
        "host: example.com\norigin: http://example.com\nsec-fetch-site: same-origin",
        "host: localhost.example.com",
    ] {
        let reply = post(headers);
        reply.refuses(403, "forbidden");
        assert!(!reply.0.headers.keys().any(|name| name.starts_with("access-control")));
    }
    assert!(read_all(served.fixture.queue()).is_empty());
    for headers in ["origin: http://localhost", "host: 127.0.0.1:1", "host: [::1]:1"] {
        assert_eq!(post(headers).status(), 200, "{headers}");
    }
}

#[test]
fn an_address_that_others_can_reach_needs_a_token() {
    let (fixture, socket) = (Fixture::default(), TcpListener::bind("0.0.0.0:0").unwrap());
    let refusal = Service::new(&fixture.store).listen(socket, &HttpOptions::new()).unwrap_err();
    assert_eq!(refusal.code(), Code::Invalid);
}

#[test]
fn no_caller_can_name_a_webhook_or_a_command() {
    let served = Served::new();
    for field in [r#"{"webhook": "x"}"#, r#"{"exec": "x"}"#] {
        let live = "PUT /v1/topics/orders/groups/billing/settings";
        served.ask(request(live, field)).refuses(400, "invalid");
        for body in [field, &format!(r#"{{"settings": {field}}}"#)] {
            served.ask(request(&format!("POST {RECEIVE}"), body)).refuses(400, "invalid");
        }
    }
}

#[test]
fn nonsense_is_refused_in_json_and_makes_nothing() {
    let served = Served::new();
    for (line, body, status, code) in [
        ("GET /v2/stats", "", 404, "path_not_found"),
        ("DELETE /v1/stats", "", 405, "path_not_found"),
        ("POST /v1/topics/..%2Fout/messages", "m", 400, "invalid"),
        ("POST /v1/topics/new/messages?key=%ff", "m", 400, "invalid"),
        ("POST /v1/topics/new/messages?key=%00", "m", 400, "contains_nul"),
        ("POST /v1/topics/new/messages?kye=k", "m", 400, "invalid"),
        ("POST /v1/topics/new/batch", r#"{"messages": [{"body": "a"}, {}]}"#, 400, "invalid"),
        ("POST /v1/topics/new/batch", "[[]]", 400, "invalid"),
        ("PUT /v1/topics/new", r#"{"queues": 0}"#, 400, "invalid"),
        ("POST /v1/topics/new/groups/g/receive", "", 404, "topic_not_found"),
        ("GET /v1/topics/orders/queues/1/messages", "", 404, "queue_not_found"),
        ("GET /v1/topics/orders/groups/g", "", 404, "group_not_found"),
        ("POST /v1/topics/orders/groups/g/receive", r#"{"tags": "||"}"#, 400, "invalid"),
        ("POST /v1/topics/orders/groups/g/ack", r#"{"leases": ["x"]}"#, 400, "invalid"),
    ] {
        served.ask(request(line, body)).refuses(status, code);
    }
    let topics = served.client.stats().unwrap();
    assert_eq!((topics.len(), topics[0].groups.len()), (1, 0));
}

#[test]
fn without_the_token_not_even_health_has_its_body_read() {
    let unfinished = "GET /health HTTP/1.1\r\nhost: localhost\r\ncontent-length: 1000000\r\n\r\n";
    with_token().ask(unfinished).refuses(401, "unauthorized");
}

#[test]
fn every_request_refuses_a_parameter_that_it_does_not_know() {
    let served = Served::holding(["m"]);
    let description = served.ask(request("GET /openapi.json", "")).json();
    let paths = description["paths"].as_object().unwrap();
    for (path, methods) in paths.iter().filter(|(path, _)| path.starts_with("/v1/")) {
        let path =
            path.replace("{topic}", "orders").replace("{group}", "g").replace("{queue}", "0");
        for method in methods.as_object().unwrap().keys() {
            let start = format!("{} {path}?dry_run=true", method.to_uppercase());
            served.ask(request(&start, "{}")).refuses(400, "invalid");
        }
    }
    assert_eq!(served.available().len(), 1);
    served
        .ask(request("POST /v1/topics/orders/groups/billing/dead/purge", ""))
        .refuses(400, "invalid");
}

#[test]
fn a_broker_that_is_guarded_elsewhere_takes_any_host_but_no_foreign_page() {
    let served = Served::with(Default::default(), HttpOptions::new().guarded_elsewhere());
    assert_eq!(served.ask(request("GET /v1/topics\nhost: queue.example", "")).status(), 200);
    let foreign = "GET /v1/topics\nhost: queue.example\norigin: http://other.example";
    served.ask(request(foreign, "")).refuses(403, "forbidden");
}

#[test]
fn a_short_token_will_do_only_on_loopback() {
    let check = |address: &str, length| {
        let options = HttpOptions::new().token("x".repeat(length).parse().unwrap());
        options.check_address(address.parse().unwrap()).map_err(|error| error.to_string())
    };
    assert_eq!((check("127.0.0.1:1", 1), check("0.0.0.0:1", 16)), (Ok(()), Ok(())));
    assert!(check("0.0.0.0:1", 15).unwrap_err().contains("at least 16 characters"));
}
