//! The HTTP API may only grow. `routes/0.1.json` is what `/openapi.json` gave in that release.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use ferrylog::Failure;
use ferrylog_net::api::{Fail, LetterFilter, Receive, SendBatch};
use ferrylog_net::{HttpOptions, Service};
use ferrylog_tests::Fixture;
use ferrylog_tests::loopback::{Packet, Port};
use serde_json::{Value, json};

const PROSE: [&str; 6] = ["description", "summary", "example", "examples", "tags", "info"];

fn released() -> Value {
    serde_json::from_str(include_str!("../../routes/0.1.json")).unwrap()
}

fn current() -> Value {
    let (fixture, port) = (Fixture::default(), Port::reserve());
    let socket = TcpListener::bind(port.address).unwrap();
    let _listener = Service::new(&fixture.store).listen(socket, &HttpOptions::new()).unwrap();
    let mut connection = TcpStream::connect(port.address).unwrap();
    connection.write_all(b"GET /openapi.json HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    serde_json::from_slice(&Packet::read(&mut BufReader::new(connection)).unwrap().body).unwrap()
}

/// Where `new` lacks something that `old` has.
fn missing(old: &Value, new: &Value, path: &str) -> Vec<String> {
    let is_prose = |name: &str| PROSE.contains(&name) && !path.ends_with("/properties");
    match (old, new) {
        (Value::Object(old), new) => (old.iter().filter(|(name, _)| !is_prose(name)))
            .flat_map(|(name, old)| missing(old, &new[name], &format!("{path}/{name}")))
            .collect(),
        (Value::Array(old), Value::Array(new)) => (old.iter())
            .filter(|old| new.iter().all(|new| !missing(old, new, path).is_empty()))
            .map(|old| format!("{path}: {old}"))
            .collect(),
        (old, new) => Vec::from_iter((old != new).then(|| format!("{path}: {old}"))),
    }
}

#[test]
fn every_released_route_field_and_value_is_still_there() {
    assert_eq!(missing(&released(), &current(), ""), [""; 0]);

    let mut shrunk = released();
    shrunk["components"]["schemas"]["Receive"]["properties"]["tags"].take();
    shrunk["components"]["schemas"]["Code"]["enum"].as_array_mut().unwrap().pop();
    assert!(missing(&released(), &shrunk, "").len() >= 2);
}

#[test]
fn no_released_request_needs_more_than_it_did() {
    let (released, current) = (released(), current());
    for (name, old) in released["components"]["schemas"].as_object().unwrap() {
        if old["additionalProperties"] == false {
            assert_eq!(
                current["components"]["schemas"][name]["required"], old["required"],
                "{name}"
            );
        }
    }
    let required = |request: &Value| {
        let parameters = request["parameters"].as_array().into_iter().flatten();
        parameters.filter(|parameter| parameter["required"] == true).count()
    };
    for (path, methods) in released["paths"].as_object().unwrap() {
        for (method, old) in methods.as_object().unwrap() {
            assert_eq!(required(&current["paths"][path][method]), required(old), "{method} {path}");
        }
    }
}

/// A broker refuses a field that it does not know, so a later one must be left out unless it is used.
#[test]
fn a_default_request_has_only_fields_that_every_released_broker_knows() {
    let schemas = &released()["components"]["schemas"];
    for (name, request) in [
        ("Receive", json!(Receive::default())),
        ("SendBatch", json!(SendBatch::default())),
        ("LetterFilter", json!(LetterFilter::default())),
        ("Fail", json!(Fail::new(Vec::new(), &Failure::new("no")))),
    ] {
        for field in request.as_object().unwrap().keys() {
            assert!(schemas[name]["properties"].get(field).is_some(), "{name} has {field}");
        }
    }
}
