use std::io::{BufRead, BufReader};
use std::process::Stdio;

use ferrylog_tests::loopback::{Peer, Port};

use crate::{Outcome, Shell};

#[test]
fn the_status_decides_and_the_secret_signs() {
    let shell = Shell::with("", "200\n410\n503\n");
    let peer = Peer::answering(|request| format!("{} Words", request.text()));
    let mut consume = shell.command(&format!(
        "consume s t --group g --drain --order queue --max-attempts 2 --timeout 2m --webhook {}",
        peer.url
    ));
    Outcome::of(consume.env("FERRYLOG_WEBHOOK_SECRET", "no secret!")).fails(2, "WEBHOOK_SECRET");
    Outcome::of(consume.env("FERRYLOG_WEBHOOK_SECRET", "whsec_c2VjcmV0")).fails(0, "answered 503");

    let requests = peer.requests.drain();
    assert!(requests.iter().all(|request| request.headers["webhook-signature"].starts_with("v1,")));
    let bodies = Vec::from_iter(requests.iter().map(|request| request.text()));
    assert_eq!(bodies, ["200", "410", "503", "503"]);
    assert_eq!(shell.run("dead list s t --group g").succeeds(), "410\n503\n");
}

#[test]
fn an_endpoint_that_is_down_costs_no_attempt() {
    let (shell, port) = (Shell::with("", "m\n"), Port::reserve());
    let consume = "consume s t --group g --drain --max-attempts 1 --timeout 2m --webhook";
    let mut consumer = shell.start_with(&format!("{consume} {}", port.url()), Stdio::piped());
    let mut errors = BufReader::new(consumer.child.stderr.take().unwrap()).lines();
    assert!(errors.next().unwrap().unwrap().contains("at no cost in attempts"));

    let request = Peer::answering_at(&port, |_| "204 No Content".into()).requests.take();
    assert!(!request.headers.contains_key("webhook-signature"));
    assert_eq!((consumer.status(), shell.counts()), (Some(0), [0; 4]));
}
