//! Errors, panics, timeouts and dead letters.

use std::time::Duration;

use anyhow::Context;
use ferrylog::{
    Backoff, Dispatcher, Durability, Error, FailedAttempt, Failure, Message, Next, OnDamage,
    OnDead, Subscription, TopicOptions,
};
use ferrylog_simulation::{Call, SimulatedDisk};
use ferrylog_tests::files::{self, FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC};

use crate::{GROUP, HOUR, Watched, subscription};

fn reporting_to(failures: &Inbox<FailedAttempt>) -> Subscription {
    let failures = failures.clone();
    subscription().on_failure(move |failed| failures.put(failed.clone()))
}

#[test]
fn errors_and_panics_are_retried_and_end_as_a_dead_letter_that_holds_its_key() {
    let (fixture, failures) = (Fixture::default(), Inbox::default());
    fixture.send(["order:payment", "order:refund"]);
    let watched =
        Watched::new(&fixture, reporting_to(&failures).max_attempts(3), |delivery| match delivery
            .attempt()
        {
            1 => Ok("x".parse::<u8>().map(drop).context("cannot charge")?),
            2 => Ok(Err::<(), Box<dyn std::error::Error>>("boxed".into())?),
            attempt => panic!("at {attempt}"),
        });
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 1);
    assert_eq!(watched.calls.drain(), ["payment#1", "payment#2", "payment#3"]);
    let failures = failures.drain();
    let reasons: Vec<&str> = failures.iter().map(|failed| &*failed.reason).collect();
    assert_eq!(
        reasons,
        ["cannot charge: invalid digit found in string", "boxed", "panicked: at 3"]
    );
    assert_eq!(failures[2].next, Next::Dead { holds: true });

    watched.dispatcher.shutdown(PATIENCE).unwrap();
    let fixture = fixture.reopen();
    let verdict = fixture.progress(GROUP).dead_letters().next().unwrap().unwrap().verdict;
    assert_eq!((verdict.attempts, &*verdict.reason), (3, "panicked: at 3"));
    fixture.send(["order:later", "other:free"]);
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 2);
    assert_eq!(watched.calls.drain(), ["free#1"]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (2, 1));
}

#[test]
fn a_hold_outlasts_the_floor_passing_its_message() {
    let fixture = Fixture::default();
    fixture.send(["order:payment"]);
    let watched = Watched::new(&fixture, subscription().max_attempts(1), |_| Err("no".into()));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    watched.dispatcher.shutdown(PATIENCE).unwrap();

    let fixture = fixture.reopen();
    fixture.send(["order:refund"]);
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    assert_eq!(
        (watched.dispatcher.wait_drained(PATIENCE).unwrap().held, watched.calls.drain().len()),
        (1, 0)
    );
}

#[test]
fn a_timeout_cancels_the_call_and_counts_as_a_failure() {
    let (fixture, failures) = (Fixture::default(), Inbox::default());
    fixture.send(["k:hangs"]);
    let subscription = reporting_to(&failures).timeout(Duration::from_millis(5)).max_attempts(2);
    let cancelled = Inbox::default();
    let noticed = cancelled.clone();
    let watched = Watched::new(&fixture, subscription, move |delivery| {
        noticed.put(delivery.wait_cancelled(Duration::MAX) && delivery.is_cancelled());
        Err("too late to matter".into())
    });
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    let seen: Vec<_> =
        failures.drain().into_iter().map(|failed| (failed.attempt, failed.reason)).collect();
    assert_eq!(seen, [1, 2].map(|attempt| (attempt, "timed out after 5ms".to_owned())));
    assert_eq!(cancelled.drain(), [true, true]);
    assert_eq!(fixture.stats(GROUP).dead, 1);
}

#[test]
fn a_retry_that_is_not_due_stays_on_its_timer_after_a_crash() {
    let fixture = Fixture::without_flusher();
    fixture.send(["k:fails", "k:behind"]);
    let watched =
        Watched::new(&fixture, subscription().backoff(Backoff::exponential(HOUR, HOUR)), |_| {
            Err("no".into())
        });
    let idle = watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!((idle.retrying, idle.held, fixture.stats(GROUP).retrying), (1, 1, 1));

    let recovered = fixture.after_crash(|_| {});
    let watched = Watched::new(&recovered, subscription(), |_| Ok(()));
    assert_eq!(
        (watched.dispatcher.wait_idle(PATIENCE).unwrap(), watched.calls.drain().len()),
        (idle, 0)
    );
}

#[test]
fn a_dead_letter_that_cannot_be_copied_stays_dead_and_is_copied_at_the_next_start() {
    let fixture = Fixture::default();
    fixture.send(["bad"]);
    drop(fixture.progress(GROUP));
    let obstacle = fixture.path().join("topics/orders/groups/billing/0/dead");
    std::fs::write(&obstacle, "not a directory").unwrap();
    let watched = Watched::new(&fixture, subscription(), |_| Err(Failure::reject("malformed")));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    watched.dispatcher.shutdown(PATIENCE).unwrap();
    assert_eq!(fixture.progress(GROUP).floor().0, 0);

    let fixture = fixture.reopen_after(|_| std::fs::remove_file(obstacle).unwrap());
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    watched.dispatcher.shutdown(PATIENCE).unwrap();
    fixture.store.reclaim().unwrap();
    assert_eq!(
        (watched.calls.drain().len(), fixture.stats(GROUP).dead, fixture.progress(GROUP).floor().0),
        (0, 1, 1)
    );
}

#[test]
fn a_panicking_hook_harms_nothing() {
    let fixture = Fixture::default();
    fixture.send(["m"]);
    let watched = Watched::new(
        &fixture,
        subscription().max_attempts(2).on_failure(|_| panic!("hook")),
        |_| Err("no".into()),
    );
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!(watched.calls.drain(), ["m#1", "m#2"]);
}

#[test]
fn damage_is_never_delivered_and_stops_a_subscription_that_says_so() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a", "b"]);
    let damaged = fixture.reopen().after_crash(|dir| {
        files::edit(&files::segments(dir)[0], |bytes| {
            bytes[FIRST_POSITION + 2 * RECORD_HEAD + 1] = b'x'
        });
    });
    let watched = Watched::new(&damaged, subscription().on_damage(OnDamage::Stop), |_| Ok(()));
    assert!(matches!(watched.dispatcher.wait_idle(PATIENCE), Err(Error::DamagedRecords { .. })));
    assert!(matches!(watched.handle.wait_stopped(PATIENCE), Err(Error::DamagedRecords { .. })));
    assert_eq!((watched.calls.drain(), damaged.stats(GROUP).pending), (vec!["a#1".into()], 1));
}

#[test]
fn a_wait_reports_a_message_that_cannot_be_made_durable() {
    let disk = SimulatedDisk::new(0);
    let store = disk.options().flush_interval(Duration::MAX).open("/undurable").unwrap();
    let topic =
        store.ensure_topic(TOPIC, TopicOptions::new().durability(Durability::Sync)).unwrap();
    let dispatcher = Dispatcher::new(&store);
    dispatcher.subscribe(subscription(), |_| Ok(())).unwrap();
    topic.queues()[0].append_deferred(Message::new("m")).unwrap();
    disk.fail_once(Call::Sync, 0, std::io::ErrorKind::Other);
    assert!(matches!(dispatcher.wait_idle(PATIENCE), Err(Error::SyncFailed { .. })));
}

#[test]
fn giving_up_spends_no_more_attempts_and_holds_the_key_as_the_group_chose() {
    for (on_dead, calls) in
        [(OnDead::Hold, &["payment#1"][..]), (OnDead::Continue, &["payment#1", "refund#1"])]
    {
        let fixture = Fixture::default();
        fixture.send(["order:payment", "order:refund"]);
        let settings = subscription().on_dead(on_dead);
        let watched = Watched::new(&fixture, settings, |_| Err(Failure::give_up("unreadable")));
        watched.dispatcher.wait_drained(PATIENCE).unwrap();
        assert_eq!(watched.calls.drain(), calls);
        assert_eq!(fixture.stats(GROUP).dead, calls.len() as u64);
    }
}
