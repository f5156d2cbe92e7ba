//! Endpoints that answer 410.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ferrylog::{Dispatcher, Group, SubscriptionHandle, WhenFull};
use ferrylog_net::{Endpoint, Webhook};
use ferrylog_tests::loopback::Peer;
use ferrylog_tests::{
    Fixture, GROUP, Inbox, PATIENCE, PER_SEGMENT, SMALL_SEGMENT, numbered, subscription, unsynced,
};

use super::rig::{Rig, Way, ways};

/// Four posts were in flight together, and two more messages were never posted.
fn stopped(way: Way) -> (Rig, SubscriptionHandle, Group) {
    let (together, posts) = (Barrier::new(4), AtomicUsize::new(0));
    let rig = Rig::new(way, move |_| {
        if posts.fetch_add(1, SeqCst) < 4 {
            together.wait();
        }
        "410 Gone".into()
    });
    rig.fixture.send(["a:1", "b:2", "c:3", "d:4", "a:5", "e:6"]);
    let handle = rig.subscribe(subscription().workers(4).max_attempts(1));
    assert_eq!(rig.posts_over(5), ["1#1", "2#1", "3#1", "4#1"], "{way:?}");
    assert_eq!(rig.pending_and_dead(), (5, 1));
    let group = rig.fixture.topic.group(GROUP).unwrap();
    (rig, handle, group)
}

#[test]
fn calls_resume_when_the_letter_is_redriven_or_purged_or_at_a_restart() {
    for (way, how) in ways().flat_map(|way| ["redrive", "purge", "restart"].map(|how| (way, how))) {
        let (rig, handle, group) = stopped(way);
        rig.mend();
        match how {
            "redrive" => assert_eq!(group.redrive(|_| true).unwrap(), 1),
            "purge" => assert_eq!(group.purge(|_| true).unwrap(), 1),
            _ => {
                handle.unsubscribe();
                handle.wait_stopped(PATIENCE).unwrap();
                rig.subscribe(subscription());
            }
        }
        let posts = rig.posts_over(3);
        assert_eq!(posts.len(), if how == "redrive" { 6 } else { 5 }, "{way:?}, {how}");
        assert!(posts.iter().all(|post| post.ends_with("#1")), "{posts:?}");
        assert_eq!(rig.pending_and_dead(), (0, u64::from(how == "restart")));
    }
}

#[test]
fn an_endpoint_that_is_still_gone_makes_one_letter_again() {
    for way in ways() {
        let (rig, _, group) = stopped(way);
        group.purge(|_| true).unwrap();
        assert!(!rig.posts_over(3).is_empty());
        assert!(rig.posts_over(3).is_empty());
        assert_eq!(rig.pending_and_dead(), (4, 1), "{way:?}");
    }
}

#[test]
fn other_endpoints_go_on() {
    for way in ways().filter(|way| way.is_by_key) {
        let (rig, ..) = stopped(way);
        rig.fixture.send(["f:7", "other:8"]);
        assert_eq!(rig.posts_after(Duration::ZERO), ["8#1"]);
    }
}

#[test]
fn a_message_that_is_dropped_under_its_post_makes_no_letter_and_stops_nothing() {
    let topic = unsynced().segment_bytes(SMALL_SEGMENT).max_bytes(4 * SMALL_SEGMENT as u64);
    let (fixture, answers) =
        (Fixture::new(topic.when_full(WhenFull::DropOldest)), Inbox::default());
    let given = answers.clone();
    let peer = Peer::answering(
        move |post| if post.text() == "first" { given.take() } else { "200 OK".into() },
    );
    fixture.send(["first"]);
    let (dispatcher, webhook) =
        (Dispatcher::new(&fixture.store), Webhook::to(Endpoint::new(&peer.url).unwrap()));
    dispatcher.subscribe(subscription().workers(1), webhook.handler()).unwrap();
    peer.requests.take();
    fixture.send(numbered(0..8 * PER_SEGMENT));
    answers.put("410 Gone".into());
    dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(fixture.stats(GROUP).dead, 0);
}

#[test]
fn purging_another_letter_resumes_nothing() {
    for way in ways() {
        let rig = Rig::new(way, |post| format!("{} No", post.text()));
        rig.fixture.send(["a:400", "a:410", "a:200"]);
        rig.subscribe(subscription());
        assert_eq!(rig.posts_over(1), ["400#1", "410#1"], "{way:?}");
        let group = rig.fixture.topic.group(GROUP).unwrap();
        assert_eq!(group.purge(|letter| letter.record.body() == b"400").unwrap(), 1);
        assert!(rig.posts_over(2).is_empty());
    }
}
