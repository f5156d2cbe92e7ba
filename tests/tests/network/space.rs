//! Truncating, compacting, and what holes in a queue mean for a caller.

use std::io::Write;
use std::thread;
use std::time::Duration;

use ferrylog::{Message, Offset, QueueId};
use ferrylog_net::api::{LossCause, Marks, ReadQuery, SendBatch, Start, Truncate};
use ferrylog_net::{Access, Client, ClientOptions, Code, HttpOptions};
use ferrylog_tests::loopback::{Peer, Port};
use ferrylog_tests::{
    GROUP, Inbox, SMALL_SEGMENT, TOPIC, append_numbered, finish, numbered, unsynced,
};
use serde_json::json;

use crate::{MESSAGES, Served, receive, request};

const TRUNCATE: &str = "POST /v1/topics/orders/queues/0/truncate";
const COMPACT: &str = "POST /v1/topics/orders/compact";

fn keeping_nothing() -> Served {
    let topic = unsynced().segment_bytes(SMALL_SEGMENT).keep_for(Duration::ZERO);
    Served::with(topic, HttpOptions::new())
}

/// Has the group finish all but these, and the store remove what it can.
fn finish_all_but(served: &Served, unfinished: impl Fn(u64) -> bool) {
    let (queue, progress) = (served.fixture.queue(), served.fixture.progress(GROUP));
    finish(&progress, (queue.first().0..queue.end().0).filter(|&offset| !unfinished(offset)));
    served.client.compact(TOPIC).unwrap();
}

#[test]
fn a_dry_run_counts_what_a_truncation_then_removes() {
    let served = Served::holding(["a", "b", "c", "d"]);
    served.client.ack(TOPIC, GROUP, &[served.expect("a#1")]).unwrap();
    let truncate = |body: &str| served.ask(request(TRUNCATE, body)).json();
    let expected = json!({"messages": 3, "groups": [{"name": GROUP, "lost": 2}]});
    assert_eq!(truncate(r#"{"before": 3, "dry_run": true}"#), expected);
    assert_eq!(served.fixture.queue().first(), Offset(0));
    assert_eq!(truncate(r#"{"before": 3}"#), expected);
    assert_eq!(truncate(r#"{"before": 3}"#), json!({"messages": 0, "groups": []}));

    let (mut losses, mut offsets) = (Vec::new(), Vec::new());
    ferrylog_tests::until(|| {
        let received = served.client.receive(TOPIC, GROUP, &receive()).unwrap();
        losses.extend(received.losses.iter().map(|loss| (loss.cause, loss.messages)));
        offsets.extend(received.messages.iter().map(|message| message.record.offset().0));
        !losses.is_empty() && !offsets.is_empty()
    });
    assert_eq!((losses, offsets), (vec![(LossCause::Truncated, 2)], vec![3]));
}

#[test]
fn a_bad_request_removes_nothing() {
    let served = Served::holding(["a", "b"]);
    for body in ["", "{}", r#"{"before": -1}"#, r#"{"before": 1, "dryrun": true}"#] {
        served.ask(request(TRUNCATE, body)).refuses(400, "invalid");
    }
    served.ask(request(TRUNCATE, r#"{"before": 3}"#)).refuses(404, "offset_not_found");
    served.ask(request(COMPACT, r#"{"dry_run": true}"#)).refuses(400, "invalid");
    let mut truncate = Truncate::default();
    truncate.before = Offset(1);
    let refusal = served.client.truncate(TOPIC, QueueId(1), &truncate).unwrap_err();
    assert_eq!((refusal.code(), served.fixture.queue().first()), (Code::QueueNotFound, Offset(0)));
}

#[test]
fn a_compaction_shows_in_its_reply_the_stats_and_the_metrics() {
    let served = Served::with(unsynced().compress(true), HttpOptions::new());
    append_numbered(served.fixture.queue(), 0..500);
    finish(&served.fixture.progress(GROUP), [0]);
    let compacted = served.client.compact(TOPIC).unwrap();
    assert!(compacted.file_bytes < compacted.file_bytes_before / 2, "{compacted:?}");

    let stats = served.client.topic_stats(TOPIC).unwrap();
    let metrics = served.ask(request("GET /metrics", "")).0.text().to_owned();
    for (name, in_reply, in_stats) in [
        ("reclaimable", compacted.reclaimable_bytes, stats.reclaimable_bytes),
        ("compression_saved", compacted.compression_saved_bytes, stats.compression_saved_bytes),
    ] {
        assert!(in_reply > 0 && in_reply == in_stats, "{name}");
        let line = format!("ferrylog_topic_{name}_bytes{{topic=\"orders\"}} {in_stats}\n");
        assert!(metrics.contains(&line), "{metrics}");
    }
}

#[test]
fn a_client_waits_for_a_compaction_beyond_its_timeout() {
    let held = Inbox::default();
    let inbox = held.clone();
    let broker = Peer::start(&Port::reserve(), move |_, connection| {
        inbox.put(connection.try_clone().unwrap());
    });
    let options = ClientOptions::new().timeout(Duration::from_millis(200));
    let client = Client::with_options(&broker.url, options).unwrap();
    thread::scope(|scope| {
        let compacting = scope.spawn(|| client.compact(TOPIC));
        let mut connection = held.take();
        // This one began later, and has had its whole timeout.
        assert!(client.health().unwrap_err().is_unanswered());
        let body = r#"{"file_bytes_before": 2, "file_bytes": 1, "reclaimable_bytes": 0,
            "compression_saved_bytes": 1}"#;
        write!(connection, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        assert_eq!(compacting.join().unwrap().unwrap().file_bytes, 1);
    });
}

#[test]
fn a_topic_that_is_full_with_no_group_names_the_truncation() {
    let served = Served::with(unsynced().max_bytes(256 << 10), HttpOptions::new());
    let batch = SendBatch::new(numbered(0..500).map(Message::new).collect());
    let of_batch = served.client.send(TOPIC, &batch).unwrap_err();
    let of_one = served.ask(request(&format!("POST {MESSAGES}"), &"x".repeat(50_000)));
    of_one.refuses(429, "topic_full");
    let half = of_batch.receipts().len().div_ceil(2);
    let command = format!("`ferrylog topic truncate STORE orders --queue 0 --before {half}`");
    for message in [of_batch.to_string(), of_one.json()["message"].to_string()] {
        assert!(message.contains(&command), "{message}");
    }
}

/// Reads on to the end a message at a time, and returns the offsets and where removals were told.
fn page_on(served: &Served, query: &mut ReadQuery) -> (Vec<u64>, Vec<u64>) {
    let (mut offsets, mut told) = (Vec::new(), Vec::new());
    query.limit = Some(1);
    loop {
        let page = served.client.read(TOPIC, QueueId(0), query).unwrap();
        offsets.extend(page.messages.iter().map(|message| message.record.offset().0));
        told.extend(page.removed.map(|removed| removed.first.0));
        (query.from, query.told_until) = (Some(Start::Offset(page.next)), page.told_until);
        if page.next == page.end {
            return (offsets, told);
        }
    }
}

#[test]
fn pages_tell_once_of_the_holes_that_there_are_and_again_of_later_ones() {
    let (served, mut query) = (keeping_nothing(), ReadQuery::default());
    let is_unfinished = |offset| offset % 100 == 0;
    for start in [0, 600] {
        append_numbered(served.fixture.queue(), start..start + 600);
        finish_all_but(&served, is_unfinished);
        let (offsets, told) = page_on(&served, &mut query);
        assert!(offsets.starts_with(&[0, 100, 200, 300, 400, 500].map(|it| start + it)));
        assert_eq!(told, [start + 1]);
    }
}

#[test]
fn a_resend_is_in_doubt_only_if_a_message_of_it_may_lie_in_a_hole() {
    let served = keeping_nothing();
    let send = |first, bodies: &[&'static str], since: Option<Vec<u64>>| {
        let mut batch = SendBatch::new(bodies.iter().copied().map(Message::new).collect());
        let marks = batch.marks.insert(Marks::default());
        (marks.first, marks.resent_since) = (first, since);
        served.client.send(TOPIC, &batch)
    };
    append_numbered(served.fixture.queue(), 0..200);
    let kept = send(10, &["a", "b"], None).unwrap();
    send(20, &["c", "d"], None).unwrap();
    append_numbered(served.fixture.queue(), 204..400);
    finish_all_but(&served, |offset| (200..203).contains(&offset));

    assert_eq!(send(10, &["a", "b"], Some(vec![0])).unwrap(), kept);
    assert_eq!(send(20, &["c", "d"], Some(vec![200])).unwrap_err().code(), Code::OutcomeUnknown);
    assert_eq!(served.fixture.queue().end(), Offset(400));
}
