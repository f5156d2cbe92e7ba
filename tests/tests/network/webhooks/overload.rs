//! Endpoints that answer 429, 502, 503 or 504.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use ferrylog::Backoff;
use ferrylog_tests::{Inbox, subscription, until};

use super::rig::{HOUR, Rig, SECOND, ways};

const NOW: Duration = Duration::ZERO;
const TICK: Duration = Duration::from_millis(50);

#[test]
fn overload_costs_no_attempt() {
    for (way, status) in ways().flat_map(|way| [429, 502, 503, 504].map(|status| (way, status))) {
        let rig = Rig::new(way, move |_| format!("{status} Busy"));
        rig.fixture.send(["a:1", "b:2", "a:3"]);
        rig.subscribe(subscription().max_attempts(1));
        assert!(rig.posts_over(5).len() >= 5);
        assert_eq!(rig.pending_and_dead(), (3, 0), "{way:?}, {status}");
        rig.mend();
        assert_eq!(rig.posts_over(3).len(), 3);
        assert_eq!(rig.pending_and_dead(), (0, 0));
    }
}

#[test]
fn a_wait_is_the_longer_of_retry_after_and_the_backoff_up_to_an_hour() {
    for (way, status) in ways().flat_map(|way| [429, 500].map(|status| (way, status))) {
        for (header, wait) in [(1, 60), (120, 120), (99_999_999, 3600)] {
            let rig = Rig::new(way, move |_| format!("{status} No\nretry-after: {header}"));
            rig.fixture.send(["a:1"]);
            rig.subscribe(subscription().backoff(Backoff::fixed(60 * SECOND)));
            let posts = [NOW, (wait - 1) * SECOND, SECOND].map(|time| rig.posts_after(time).len());
            assert_eq!(posts, [1, 0, 1], "{way:?}, {status}, {header}");
        }
    }
}

#[test]
fn all_keys_of_an_endpoint_wait_and_other_endpoints_do_not() {
    for way in ways() {
        for answer in ["429 Busy\nretry-after: 60", "502 Busy"] {
            let rig = Rig::new(way, move |_| answer.into());
            rig.fixture.send(["a:1", "b:2", "c:3", "other:4"]);
            rig.subscribe(subscription().workers(1));
            let expected: &[_] = if way.is_by_key { &["1#1", "4#1"] } else { &["1#1"] };
            assert_eq!(rig.posts_after(NOW), expected, "{way:?}, {answer}");
        }
    }
}

#[test]
fn a_message_that_is_refused_while_others_succeed_uses_up_its_attempts() {
    for way in ways() {
        for refusal in ["503 No", "503 No\nretry-after: 1"] {
            let rig = Rig::new(way, move |post| {
                if post.text() == "poison" { refusal } else { "200 OK" }.into()
            });
            rig.fixture.send(["a:poison", "b:1", "c:2"]);
            rig.subscribe(subscription().workers(1).max_attempts(3));
            (0..12).for_each(|_| drop(rig.posts_after(SECOND)));
            assert_eq!(rig.pending_and_dead(), (0, 1), "{way:?}, {refusal}");
        }
    }
}

#[test]
fn two_such_messages_do_not_pass_for_an_outage() {
    for way in ways() {
        let rig = Rig::new(way, |post| format!("{} Words", post.text()));
        rig.fixture.send(["a:502", "b:502"]);
        rig.subscribe(subscription().workers(1).max_attempts(3));
        rig.posts_over(4);
        rig.fixture.send(["c:200"]);
        rig.posts_over(12);
        assert_eq!(rig.pending_and_dead(), (0, 2), "{way:?}");
    }
}

#[test]
fn two_such_messages_use_up_their_attempts_after_the_others_are_done() {
    for way in ways() {
        let rig = Rig::new(way, |post| format!("{} Words", post.text()));
        let status = |number| if [2, 9].contains(&number) { 502 } else { 200 };
        rig.fixture.send((0..20).map(|number| format!("{number}:{}", status(number))));
        rig.subscribe(subscription().workers(1).max_attempts(5));
        (0..400).for_each(|_| drop(rig.posts_after(TICK)));
        assert_eq!(rig.pending_and_dead(), (0, 2), "{way:?}");
    }
}

#[test]
fn a_dozen_such_messages_hold_up_a_good_one_for_under_two_minutes() {
    for way in ways().filter(|way| !way.is_by_key) {
        let rig = Rig::new(way, |post| format!("{} Words", post.text()));
        rig.fixture.send((0..12).map(|key| format!("{key}:502")).chain(["x:200".into()]));
        rig.subscribe(subscription().workers(1).backoff(Backoff::default()));
        let mut posts = (0..120 * 20).flat_map(|_| rig.posts_after(TICK));
        assert!(posts.any(|post| post == "200#1"), "{way:?}");
    }
}

#[test]
fn a_success_that_began_before_an_outage_blames_no_message() {
    for way in ways() {
        let answers = Inbox::default();
        let given = answers.clone();
        let rig = Rig::new(way, move |post| match post.text() == "slow" {
            true => given.take(),
            false => "503 No".into(),
        });
        rig.fixture.send(["s:slow"]);
        let handle = rig.subscribe(subscription().workers(2).max_attempts(1));
        rig.peer.requests.take();
        rig.fixture.send(["a:1"]);
        until(|| !handle.stats().unwrap().recent_failures.is_empty());
        answers.put("200 OK".into());
        rig.posts_after(NOW);
        assert_eq!(rig.posts_over(3), ["1#1"; 3], "{way:?}");
        assert_eq!(rig.pending_and_dead(), (1, 0));
    }
}

#[test]
fn a_rate_limit_that_names_no_wait_is_kept_to_and_makes_no_dead_letter() {
    for (way, keys) in ways().flat_map(|way| [0, 1, 3, 8, 50].map(|keys| (way, keys))) {
        // A post takes four ticks' worth, so five get through in a second.
        let bucket = Arc::new(AtomicI32::new(20));
        let left = bucket.clone();
        let rig = Rig::new(way, move |_| {
            let taken = left.fetch_update(SeqCst, SeqCst, |left| (left >= 4).then_some(left - 4));
            if taken.is_ok() { "200 OK" } else { "429 No" }.into()
        });
        rig.fixture.send((0..100u32).map(|number| match number.checked_rem(keys) {
            Some(key) => format!("{key}:m"),
            None => "m".into(),
        }));
        rig.subscribe(subscription().workers(4).max_attempts(5).backoff(Backoff::default()));
        let mut posts = 0;
        for _ in 0..20 * 20 {
            posts += rig.posts_after(TICK).len();
            bucket.store((bucket.load(SeqCst) + 1).min(20), SeqCst);
        }
        let (pending, dead) = rig.pending_and_dead();
        let (done, case) = (100 - pending as usize, format!("{way:?}, {keys} keys"));
        assert_eq!(dead, 0, "{case}");
        assert!(done >= 40 && posts < 2 * done, "{case}: {posts} posts for {done} messages");
    }
}

#[test]
fn a_backlog_gets_through_a_rate_limit_with_no_dead_letter() {
    for way in ways() {
        let allowance = Arc::new(AtomicI32::new(0));
        let left = allowance.clone();
        let rig = Rig::new(way, move |_| {
            if left.fetch_sub(1, SeqCst) > 0 { "200 OK" } else { "429 No\nretry-after: 1" }.into()
        });
        rig.fixture.send((0..60).map(|number| format!("{number}:m")));
        rig.subscribe(subscription().workers(32));
        for _ in 0..80 {
            rig.posts_after(NOW);
            allowance.store(2, SeqCst);
            rig.posts_after(SECOND);
        }
        assert_eq!(rig.pending_and_dead(), (0, 0), "{way:?}");
    }
}

#[test]
fn overload_that_has_lasted_a_day_costs_attempts() {
    for way in ways() {
        let rig = Rig::new(way, |_| "503 No".into());
        rig.fixture.send(["a:1"]);
        rig.subscribe(subscription().max_attempts(2));
        assert_eq!([NOW, 23 * HOUR].map(|time| rig.posts_after(time)), [["1#1"]; 2], "{way:?}");
        assert_eq!(rig.posts_over(3), ["1#1", "1#2"]);
        assert_eq!(rig.pending_and_dead(), (0, 1));
    }
}
