//! The figures of a running subscription.

use ferrylog::{
    Backoff, Clock, Failure, Message, Next, QueueId, Receiver, Subscription, SubscriptionStats,
};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, Watched};

use crate::{HOUR, SECOND, available, expect, pull, subscription, with_clock};

fn once_idle(receiver: &Receiver) -> SubscriptionStats {
    receiver.handle().wait_idle(PATIENCE).unwrap();
    receiver.handle().stats().unwrap()
}

#[test]
fn before_the_topic_exists_there_is_only_a_name_and_a_timeout() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, Subscription::new("later", GROUP));
    let mut expected = SubscriptionStats::default();
    (expected.group.name, expected.timeout) = (GROUP.into(), 60 * SECOND);
    expected.is_waiting_for_topic = true;
    assert_eq!(once_idle(&receiver), expected);
}

#[test]
fn the_group_counts_each_state_and_the_age_is_that_of_its_oldest_unfinished_message() {
    let (fixture, clock) = with_clock();
    let (_dispatcher, receiver) = pull(&fixture, subscription().backoff(Backoff::fixed(HOUR)));
    fixture.send(["done"]);
    expect(&receiver, "done#1").ack().unwrap();
    assert_eq!(once_idle(&receiver).oldest_age, None);
    clock.advance(HOUR);
    fixture.send(["retrying", "dead"]);
    expect(&receiver, "retrying#1").fail("no").unwrap();
    expect(&receiver, "dead#1").fail(Failure::reject("never")).unwrap();
    once_idle(&receiver);
    clock.advance(30 * SECOND);
    fixture.send(["running", "waiting"]);
    let _running = expect(&receiver, "running#1");

    let SubscriptionStats { group, oldest_age, .. } = receiver.handle().stats().unwrap();
    assert_eq!((group.pending, group.in_flight, group.retrying, group.dead), (3, 1, 1, 1));
    // A record's timestamp is coarser than the clock.
    assert_eq!(oldest_age.map(|age| age.as_secs()), Some(30));
}

#[test]
fn a_message_counts_as_delayed_until_it_is_due() {
    let (fixture, clock) = with_clock();
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    for delay in [HOUR, 3 * HOUR] {
        fixture.queue().append(Message::new("m").delay(delay)).unwrap();
    }
    for delayed in [2, 1, 0] {
        watched.handle.wait_idle(PATIENCE).unwrap();
        assert_eq!(watched.handle.stats().unwrap().delayed, delayed);
        clock.advance(2 * HOUR);
    }
}

#[test]
fn a_call_is_overdue_from_its_timeout_until_it_returns() {
    let ((fixture, clock), outcome) = (with_clock(), Inbox::default());
    fixture.send(["k:stuck"]);
    let given = outcome.clone();
    let subscription = subscription().timeout(SECOND);
    let Watched { handle, calls, dispatcher, .. } =
        Watched::new(&fixture, subscription, move |_| given.take());
    calls.take();
    assert_eq!(handle.stats().unwrap().overdue_calls, 0);
    clock.advance(SECOND);
    dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!(handle.stats().unwrap().overdue_calls, 1);
    outcome.put(Ok(()));
    dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(handle.stats().unwrap().overdue_calls, 0);
}

#[test]
fn the_ten_most_blocked_keys_are_listed_and_those_that_dead_letters_hold_are_counted() {
    let fixture = Fixture::default();
    // Key n has n messages behind its first.
    fixture.send((1..=12).flat_map(|key| vec![format!("{key}:m"); key + 1]));
    let watched = Watched::new(&fixture, subscription().max_attempts(1), |delivery| {
        let is_dead = matches!(delivery.key(), Some("1" | "11"));
        Err(if is_dead { "no".into() } else { Failure::key_unavailable("down").retry_after(HOUR) })
    });
    watched.handle.wait_idle(PATIENCE).unwrap();

    let stats = watched.handle.stats().unwrap();
    let listed =
        stats.most_blocked.into_iter().map(|it| (it.key, it.queue, it.waiting, it.is_held));
    let expected = (3..=12).rev().map(|key| (key.to_string(), QueueId(0), key, key == 11));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected));
    assert_eq!(stats.held_keys, 2);
}

#[test]
fn the_last_sixteen_failures_are_kept_latest_first_with_their_reasons_cut_short() {
    let (fixture, clock) = with_clock();
    let id = fixture.queue().append(Message::new("m").key("k")).unwrap().id;
    let subscription = subscription().max_attempts(20).backoff(Backoff::fixed(SECOND));
    let (_dispatcher, receiver) = pull(&fixture, subscription);
    for attempt in 1..=20 {
        expect(&receiver, &format!("m#{attempt}")).fail("é".repeat(100 * attempt)).unwrap();
        once_idle(&receiver);
        clock.advance(SECOND);
    }
    let failures = once_idle(&receiver).recent_failures;
    assert!(failures.iter().map(|failure| failure.attempt).eq((5..=20).rev()));
    let (last, first) = (&failures[0], &failures[15]);
    assert_eq!((last.id, last.key.as_deref(), last.at), (id, Some("k"), clock.wall() - SECOND));
    assert_eq!((last.next, &last.reason), (Next::Dead { holds: true }, &"é".repeat(1024)));
    assert_eq!((first.next, &first.reason), (Next::Retry(SECOND), &"é".repeat(500)));
}

#[test]
fn a_pause_and_an_outage_are_told_apart() {
    let (fixture, clock) = with_clock();
    let (_dispatcher, receiver) = pull(&fixture, subscription());
    let flags = || {
        let stats = once_idle(&receiver);
        (stats.is_paused, stats.is_unavailable)
    };
    receiver.handle().pause().unwrap();
    assert_eq!(flags(), (true, false));
    receiver.handle().resume().unwrap();

    fixture.send(["m"]);
    expect(&receiver, "m#1").fail(Failure::unavailable("down").retry_after(HOUR)).unwrap();
    assert_eq!(flags(), (false, true));
    clock.advance(HOUR);
    expect(&receiver, "m#1").ack().unwrap();
    assert_eq!(flags(), (false, false));
}

#[test]
fn it_says_when_it_has_stopped_reading_ahead() {
    let fixture = Fixture::default();
    fixture.send(["a:m", "b:m", "c:m"]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().max_tracked(2));
    let leases = available(&receiver);
    assert_eq!((leases.len(), receiver.handle().stats().unwrap().is_at_max_tracked), (2, true));

    leases.into_iter().for_each(|lease| lease.ack().unwrap());
    expect(&receiver, "m#1").ack().unwrap();
    assert!(!once_idle(&receiver).is_at_max_tracked);
}

#[test]
fn a_subscription_to_a_missing_topic_says_so() {
    let fixture = Fixture::default();
    let (_dispatcher, receiver) = pull(&fixture, ferrylog::Subscription::new("odrers", "billing"));
    let handle = receiver.handle();
    assert_eq!((handle.topic(), handle.group()), ("odrers", "billing"));
    assert!(handle.stats().unwrap().is_waiting_for_topic);
    fixture.store.ensure_topic("odrers", Default::default()).unwrap();
    assert!(!handle.stats().unwrap().is_waiting_for_topic);
}
