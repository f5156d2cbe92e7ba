//! A topic that drops its oldest messages.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use ferrylog::{Backoff, Delivery, Dispatcher, Failure, Loss, LossCause, Offset, WhenFull};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, Watched, finish, numbered, subscription};

use crate::{CAP, bury, capped};

const HOUR: Duration = Duration::from_secs(3600);

fn total(losses: &[Loss]) -> u64 {
    losses.iter().map(|loss| loss.messages).sum()
}

/// Sends until the first segment is dropped, and returns the new first offset.
fn send_until_one_drop(fixture: &Fixture) -> u64 {
    while fixture.queue().first() == Offset(0) {
        fixture.send(numbered(0..1));
    }
    fixture.queue().first().0
}

#[test]
fn each_groups_loss_is_exact_and_durable() {
    let fixture = Fixture::still(capped(WhenFull::DropOldest));
    let [ahead, patchy, idle] = ["ahead", "patchy", "idle"].map(|group| fixture.progress(group));
    fixture.send(numbered(0..100));
    finish(&ahead, 0..100);
    finish(&patchy, (0..100).step_by(2));
    bury(&patchy, 1).unwrap();
    finish(&idle, [0, 4]);
    let first = send_until_one_drop(&fixture);

    for fixture in [&fixture.after_crash(|_| {}), &fixture] {
        let lost = ["ahead", "patchy", "idle"].map(|group| fixture.stats(group).lost);
        assert_eq!(lost, [0, first / 2 - 1, first - 2]);
        let (stats, loss) =
            (fixture.topic.stats().unwrap(), fixture.stats("patchy").losses.remove(0));
        assert_eq!((loss.offsets, loss.cause), (Offset(3)..Offset(first), LossCause::Dropped));
        assert_eq!((stats.dropped, stats.messages), (first - 2, fixture.queue().end().0 - first));
        assert_eq!(fixture.stats("patchy").pending, stats.messages - (100 - first) / 2);
    }
}

#[test]
fn with_no_group_the_topic_is_a_ring() {
    let fixture = Fixture::new(capped(WhenFull::DropOldest).queues(2));
    fixture.send(numbered(0..5000));
    let stats = fixture.reopen().topic.stats().unwrap();
    assert_eq!(stats.messages + stats.dropped, 5000);
    assert!(
        stats.file_bytes <= CAP && stats.queues.iter().all(|queue| queue.end - queue.first > 100),
        "{stats:?}"
    );
}

#[test]
fn dropped_messages_in_flight_or_awaiting_a_retry_release_their_keys() {
    let fixture = Fixture::new(capped(WhenFull::DropOldest));
    let (outcome, body) = (Inbox::<Result<(), Failure>>::default(), Inbox::default());
    let (told, read) = (outcome.clone(), body.clone());
    let watched = Watched::new(
        &fixture,
        subscription().backoff(Backoff::exponential(HOUR, HOUR)),
        move |delivery| match delivery.body() {
            b"stuck" => told.take().inspect_err(|_| read.put(delivery.body().to_vec())),
            b"failing" => Err("no".into()),
            _ => Ok(()),
        },
    );
    let padded = |text: &str| format!("{text:<50000}");
    fixture.send(["a:stuck", "b:failing", "a:behind", &padded("b:behind")]);
    assert_eq!(
        BTreeSet::from([watched.calls.take(), watched.calls.take()]),
        ["failing#1", "stuck#1"].map(String::from).into()
    );
    // They wait behind the others, in a later segment.

    fixture.send([padded("a:next-a"), padded("b:next-b")]);
    while fixture.queue().first() == Offset(0) {
        fixture.send(numbered(0..1).map(|body| format!("a:{body}")));
    }
    assert_eq!((fixture.queue().first(), watched.losses.take().messages), (Offset(4), 4));
    assert_eq!(watched.calls.take(), "next-b#1");

    // A key's calls never overlap, so this key is free only once its call returns.
    outcome.put(Err("late".into()));
    assert_eq!((watched.calls.take(), body.take()), ("next-a#1".into(), b"stuck".into()));
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 0);
    let stats = fixture.stats(GROUP);
    assert_eq!((stats.lost, stats.pending, stats.dead), (4, 0, 0));
}

#[test]
fn under_load_every_message_is_handled_in_order_or_reported_lost() {
    const SENT: u64 = 3 * 4000;
    let fixture = Fixture::new(capped(WhenFull::DropOldest));
    let handled: Inbox<(String, Offset)> = Inbox::default();
    let noted = handled.clone();
    let watched = Watched::new(
        &fixture,
        subscription().backoff(Backoff::exponential(Duration::from_millis(20), HOUR)),
        move |delivery| {
            if delivery.offset().0 % 97 == 0 && delivery.attempt() == 1 {
                return Err("once".into());
            }
            noted.put((delivery.key().unwrap().to_owned(), delivery.offset()));
            Ok(())
        },
    );
    let keyed =
        || numbered(0..SENT / 3).zip((0..7).cycle()).map(|(body, key)| format!("{key}:{body}"));
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| fixture.send(keyed())))));
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 0);

    let (mut handled, losses, stats) =
        (handled.drain(), watched.losses.drain(), fixture.stats(GROUP));
    handled.sort_by(|(key, _), (other, _)| key.cmp(other));
    assert!(handled.is_sorted_by(|earlier, later| earlier < later), "a key is out of order");
    let handled: BTreeSet<Offset> = handled.into_iter().map(|(_, offset)| offset).collect();
    let missed: Vec<Offset> =
        (0..SENT).map(Offset).filter(|offset| !handled.contains(offset)).collect();
    assert!(missed.iter().all(|offset| losses.iter().any(|loss| loss.offsets.contains(offset))));
    // One that is dropped while its call succeeds is both.
    assert!(
        missed.len() as u64 <= stats.lost && (total(&losses), stats.pending) == (stats.lost, 0),
        "{stats:?}"
    );
}

#[test]
fn a_group_that_has_paused_probes_again_although_its_message_is_dropped() {
    let fixture = Fixture::new(capped(WhenFull::DropOldest));
    let outcome = Inbox::default();
    let told = outcome.clone();
    let watched = Watched::new(&fixture, subscription().workers(1), move |delivery| {
        if delivery.offset() == Offset(0) { told.take() } else { Ok(()) }
    });
    fixture.send(["first"]);
    watched.calls.take();
    send_until_one_drop(&fixture);
    watched.losses.take();
    outcome.put(Err(Failure::unavailable("no uplink")));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(fixture.stats(GROUP).pending, 0);
}

#[test]
fn losses_are_reported_one_at_a_time_and_a_shutdown_names_the_hook_that_hangs() {
    let fixture = Fixture::new(capped(WhenFull::DropOldest));
    let (entered, release) = (Inbox::default(), Inbox::<()>::default());
    let (noted, released) = (entered.clone(), release.clone());
    let subscription =
        subscription().backoff(Backoff::exponential(HOUR, HOUR)).on_loss(move |loss| {
            noted.put(loss.offsets.start);
            released.take();
        });
    let dispatcher = Dispatcher::new(&fixture.store);
    dispatcher.subscribe(subscription, |_: &Delivery| Err(Failure::unavailable("down"))).unwrap();
    fixture.send(numbered(0..1000));
    assert_eq!(entered.take(), Offset(0));
    let running = dispatcher.shutdown(Duration::ZERO).unwrap().still_running;
    assert!(running.iter().any(|call| call.offset == Offset(0)), "{running:?}");
    assert_eq!(entered.drain(), []);
    (0..20).for_each(|_| release.put(()));
}

#[test]
fn a_wait_does_not_end_before_a_drop_is_reported() {
    for _ in 0..10 {
        let fixture = Fixture::new(capped(WhenFull::DropOldest));
        let retrying = subscription().backoff(Backoff::exponential(HOUR, HOUR));
        let watched = Watched::new(&fixture, retrying, |_| Err("no".into()));
        thread::scope(|scope| {
            scope.spawn(|| send_until_one_drop(&fixture));
            while fixture.queue().first() == Offset(0) {
                thread::yield_now();
            }
            watched.dispatcher.wait_idle(PATIENCE).unwrap();
            assert!(total(&watched.losses.drain()) > 0);
        });
    }
}
