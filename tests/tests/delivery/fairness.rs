//! Whose turn it is, when there is more to do than there are workers.

use ferrylog::{Backoff, Dispatcher, Message, Producer, Subscription};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC};

use crate::steps::{calls, on_manual_clock};
use crate::{GROUP, HOUR, MINUTE, Watched, stuck_until, subscription};

#[test]
fn keys_with_long_backlogs_take_turns_with_each_other_and_with_fresh_keys() {
    let (fixture, clock) = on_manual_clock();
    fixture.send([["a:a"; 1000], ["b:b"; 1000]].concat());
    let settings = subscription().workers(1).backoff(Backoff::fixed(MINUTE));
    let watched = Watched::new(&fixture, settings, |delivery| {
        let is_first = [0, 1000].contains(&delivery.offset().0);
        if is_first && delivery.attempt() == 1 { Err("once".into()) } else { Ok(()) }
    });
    assert_eq!(calls(&watched), ["a#1", "b#1"]);

    watched.handle.pause().unwrap();
    fixture.send((0..1000).map(|key| format!("{key}:fresh")));
    clock.advance(MINUTE);
    watched.handle.resume().unwrap();
    let calls = calls(&watched);
    assert_eq!(calls.len(), 3000);
    // All three have work left throughout these.
    for window in calls[..1500].windows(6) {
        let has_turn = |name| window.iter().any(|call| call.starts_with(name));
        assert!(["a", "b", "fresh"].into_iter().all(has_turn), "{window:?}");
    }
}

#[test]
fn a_subscription_whose_many_workers_are_all_stuck_keeps_no_other_waiting() {
    const WORKERS: usize = 32;
    let (fixture, outcome) = (Fixture::default(), Inbox::default());
    fixture.send(["stuck"; 2 * WORKERS]);
    let stuck = Watched::new(&fixture, subscription().workers(WORKERS), stuck_until(&outcome));
    (0..WORKERS).for_each(|_| drop(stuck.calls.take()));

    let settings = Subscription::new(TOPIC, "mail").timeout(HOUR);
    stuck.dispatcher.subscribe(settings, |_| Ok(())).unwrap().wait_idle(PATIENCE).unwrap();
    assert_eq!(
        (fixture.stats("mail").pending, fixture.stats(GROUP).in_flight),
        (0, WORKERS as u64)
    );
    (0..2 * WORKERS).for_each(|_| outcome.put(Ok(())));
}

#[test]
fn subscriptions_that_never_run_dry_keep_no_other_waiting() {
    let fixture = Fixture::default();
    let (dispatcher, producer) = (Dispatcher::new(&fixture.store), Producer::new(&fixture.store));
    for topic in (0..4).map(|number| format!("busy-{number}")) {
        producer.send(&topic, Message::new("")).unwrap();
        let (settings, producer) = (Subscription::new(topic, GROUP).workers(1), producer.clone());
        let busy = dispatcher.subscribe(settings, move |delivery| {
            producer.send(delivery.topic(), Message::new(""))?;
            Ok(())
        });
        busy.unwrap().wait_idle(PATIENCE).unwrap();
    }
    fixture.send(["m"; 100]);
    dispatcher.subscribe(subscription(), |_| Ok(())).unwrap().wait_idle(PATIENCE).unwrap();
    assert_eq!(fixture.stats(GROUP).pending, 0);
    dispatcher.shutdown(PATIENCE).unwrap();
}
