use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ferrylog_tests::loopback::{Peer, Port};
use ferrylog_tests::{Inbox, until};

use crate::broker::Broker;
use crate::{Outcome, Running, Shell};

const WAYS: [&str; 4] = ["owner", "guest", "url", "file"];

/// A webhook for the group `g`, with the processes that it takes.
struct Hook {
    /// The store, or its broker's URL.
    location: String,
    log: Inbox<String>,
    _poster: Running,
    _owner: Option<Broker>,
}

impl Hook {
    /// It has four workers, and gives each message one attempt.
    fn start(shell: &Shell, way: &str, url: &str, backoff: &str) -> Self {
        let owner = ["guest", "url"].contains(&way).then(|| shell.serve(""));
        let location = owner.as_ref().filter(|_| way == "url").map_or("s", |owner| &owner.url);
        let settings = format!(
            "[[subscription]]\ntopic = 't'\ngroup = 'g'\nwebhook = '{url}'\nworkers = 4\n\
             max_attempts = 1\ntimeout = '2m'\nbackoff = '{backoff}'"
        );
        shell.write("f.toml", settings);
        let line = match way {
            "file" => "serve s --listen 127.0.0.1:0 --config f.toml".into(),
            _ => format!(
                "consume {location} t --group g --webhook {url} --workers 4 --max-attempts 1 \
                 --timeout 2m --backoff {backoff}"
            ),
        };
        let (mut poster, log) = (shell.start_with(&line, Stdio::piped()), Inbox::default());
        let (lines, noted) = (poster.errors(), log.clone());
        thread::spawn(move || lines.for_each(|line| noted.put(line)));
        Self { location: location.into(), log, _poster: poster, _owner: owner }
    }

    fn says(&self, words: &str) -> String {
        std::iter::repeat_with(|| self.log.take()).find(|line| line.contains(words)).unwrap()
    }
}

/// `consume` and the broker each have their own words for it.
fn pause_in(line: &str) -> Duration {
    let (_, rest) = line.split_once("pausing for ").or(line.split_once("Pause(")).unwrap();
    let (wait, _) = rest.split_once(" at no cost").or(rest.split_once(')')).unwrap();
    humantime::parse_duration(wait).unwrap()
}

#[test]
fn a_busy_endpoint_costs_no_attempt_and_gets_the_longer_wait_up_to_an_hour() {
    for way in WAYS {
        for (header, seconds) in [(1, 600..=750), (99_999_999, 3600..=3600)] {
            let shell = Shell::with("", "m\n");
            let peer = Peer::answering(move |_| format!("429 No\nretry-after: {header}"));
            let line = Hook::start(&shell, way, &peer.url, "10m").says("answered 429");
            assert!(seconds.contains(&pause_in(&line).as_secs()), "{way}: {line}");
            assert_eq!(shell.counts()[3], 0);
        }
    }
}

#[test]
fn a_gone_endpoint_makes_one_letter_and_is_not_called_while_that_stands() {
    for (way, change) in WAYS.iter().flat_map(|way| [(way, "redrive"), (way, "purge --yes")]) {
        let shell = Shell::with("", "1\n2\n3\n4\n5\n6\n");
        let (together, posts) = (Barrier::new(4), AtomicUsize::new(0));
        let peer = Peer::answering(move |_| match posts.fetch_add(1, SeqCst) {
            ..4 => (together.wait(), "410 Gone".into()).1,
            _ => "200 OK".into(),
        });
        let hook = Hook::start(&shell, way, &peer.url, "1ms");
        until(|| shell.topic_stats()["groups"][0]["dead"].as_u64() > Some(0));
        assert_eq!(shell.counts()[3], 1, "{way}");
        hook.log.drain();
        hook.says("is not called");
        assert_eq!(peer.requests.drain().len(), 4, "{way}");

        shell.run(&format!("dead {change} {} t --group g", hook.location)).succeeds();
        for _ in 0..if change == "redrive" { 6 } else { 5 } {
            assert_eq!(peer.requests.take().headers["ferrylog-attempt"], "1");
        }
        until(|| shell.counts() == [0; 4]);
    }
}

#[test]
fn the_status_decides_and_the_secret_signs() {
    let shell = Shell::with("", "200\n422\n500\n");
    let peer = Peer::answering(|request| format!("{} Words", request.text()));
    let mut consume = shell.command(&format!(
        "consume s t --group g --drain --order queue --max-attempts 2 --timeout 2m --webhook {}",
        peer.url
    ));
    Outcome::of(consume.env("FERRYLOG_WEBHOOK_SECRET", "no secret!")).fails(2, "WEBHOOK_SECRET");
    Outcome::of(consume.env("FERRYLOG_WEBHOOK_SECRET", "whsec_c2VjcmV0")).fails(0, "answered 500");

    let requests = peer.requests.drain();
    assert!(requests.iter().all(|request| request.headers["webhook-signature"].starts_with("v1,")));
    let bodies = Vec::from_iter(requests.iter().map(|request| request.text()));
    assert_eq!(bodies, ["200", "422", "500", "500"]);
    assert_eq!(shell.run("dead list s t --group g").succeeds(), "422\n500\n");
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
