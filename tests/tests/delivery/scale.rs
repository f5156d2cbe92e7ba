//! Sizes at which a limit or a race would show.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Backoff, Dispatcher, Message, Producer, StoreOptions};
use ferrylog_tests::{Fixture, PATIENCE, TOPIC, unsynced};

use crate::{GROUP, HOUR, SECOND, Watched, subscription};

#[test]
fn with_every_other_of_two_million_messages_done_exactly_the_rest_arrive_after_a_restart() {
    const MESSAGES: usize = 2_000_000;
    let clock = ManualClock::new();
    let fixture = Fixture::with(StoreOptions::new().clock(clock.clone()), unsynced());
    let batch =
        Vec::from_iter((0..1000).map(|index| Message::new("").key(["down", ""][index % 2])));
    for _ in 0..MESSAGES / batch.len() {
        fixture.queue().append_batch(&batch).unwrap();
    }
    // Returns how often each message succeeded.
    let run = |fixture: &Fixture, is_down: bool| {
        let successes: Arc<[AtomicU8]> = (0..MESSAGES).map(|_| AtomicU8::new(0)).collect();
        let (dispatcher, noted) = (Dispatcher::new(&fixture.store), successes.clone());
        let settings = subscription().workers(2).backoff(Backoff::fixed(SECOND));
        let subscribed = dispatcher.subscribe(settings, move |delivery| {
            if is_down && delivery.key().is_some() {
                return Err("down".into());
            }
            noted[delivery.offset().0 as usize].fetch_add(1, Relaxed);
            Ok(())
        });
        subscribed.unwrap().wait_idle(PATIENCE).unwrap();
        dispatcher.shutdown(PATIENCE).unwrap();
        Vec::from_iter(successes.iter().map(|count| count.load(Relaxed)))
    };
    let first_pair_unlike = |pair: [u8; 2], all: Vec<u8>| all.chunks(2).position(|two| two != pair);

    assert_eq!(first_pair_unlike([0, 1], run(&fixture, true)), None);
    let fixture = fixture.reopen();
    assert_eq!(fixture.stats(GROUP).pending, MESSAGES as u64 / 2);
    clock.advance(HOUR);
    assert_eq!(first_pair_unlike([1, 0], run(&fixture, false)), None);
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn workers_that_stepped_aside_from_quick_calls_all_come_back_for_slow_ones() {
    const WORKERS: usize = 4;
    const QUICK_CALLS: usize = 20_000;
    // With no flusher and no timer, nothing but the standby can bring them back.
    let options = StoreOptions::new().clock(ManualClock::new()).flush_interval(Duration::MAX);
    let fixture = Fixture::with(options, unsynced());
    let stretch =
        [vec![Message::new(""); QUICK_CALLS], vec![Message::new("slow"); WORKERS]].concat();
    for _ in 0..25 {
        fixture.queue().append_batch(&stretch).unwrap();
    }
    let (dispatcher, all_in_a_call) = (Dispatcher::new(&fixture.store), Barrier::new(WORKERS));
    let subscribed = dispatcher.subscribe(subscription().workers(WORKERS), move |delivery| {
        if !delivery.body().is_empty() {
            all_in_a_call.wait();
        }
        Ok(())
    });
    subscribed.unwrap().wait_idle(PATIENCE).unwrap();
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn no_wake_up_is_lost_in_a_hundred_thousand_rounds() {
    // With no flusher and no timer, nothing but the send can wake the subscription.
    let options = StoreOptions::new().clock(ManualClock::new()).flush_interval(Duration::MAX);
    let fixture = Fixture::with(options, unsynced().queues(2));
    let (watched, producer) =
        (Watched::new(&fixture, subscription(), |_| Ok(())), Producer::new(&fixture.store));
    for round in 0..100_000 {
        // The second of a key races with the first one's letting go of it.
        let key = ["", "", "k", "k"][round % 4];
        producer.send(TOPIC, Message::new(round.to_string()).key(key)).unwrap();
        assert_eq!(watched.calls.take(), format!("{round}#1"));
    }
}
