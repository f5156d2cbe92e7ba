//! Where a group starts, moving it, and finding how far a message has got.

use std::iter;
use std::time::Duration;

use ferrylog::{
    Backoff, Clock, Dispatcher, Error, Failure, Message, Position, Producer, Stage, Subscription,
    TopicOptions,
};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC, append_numbered, unsynced};

use crate::steps::{NONE, calls, fail_the_bad, group, letters, on_manual_clock, restart};
use crate::{GROUP, HOUR, MINUTE, Watched, stuck_until, subscription};

#[test]
fn a_new_group_starts_where_it_is_told_to() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["k:old"]);
    clock.advance(MINUTE);
    fixture.send(["k:recent"]);
    let groups = [
        ("earliest", Position::Earliest, &["old#1", "recent#1", "new#1"][..]),
        ("time", Position::Time(clock.wall()), &["recent#1", "new#1"]),
        ("future", Position::Time(clock.wall() + HOUR), &["new#1"]),
        ("latest", Position::Latest, &["new#1"]),
    ]
    .map(|(name, start, expected)| {
        let settings = Subscription::new(TOPIC, name).start_at(start);
        (name, Watched::new(&fixture, settings, |_| Ok(())), expected)
    });
    fixture.send(["k:new"]);
    for (name, watched, expected) in groups {
        assert_eq!(calls(&watched), expected, "{name}");
    }
}

#[test]
fn a_group_that_exists_carries_on_whatever_its_start() {
    let mut fixture = Fixture::default();
    fixture.send(["k:skipped"]);
    let mut watched = Watched::new(&fixture, subscription().start_at(Position::Latest), |_| Ok(()));
    for start in [Position::Latest, Position::Earliest] {
        fixture = restart(fixture, watched);
        fixture.send(["k:while-down"]);
        watched = Watched::new(&fixture, subscription().start_at(start), |_| Ok(()));
        assert_eq!(calls(&watched), ["while-down#1"]);
    }
}

#[test]
fn latest_on_a_topic_that_does_not_exist_yet_misses_nothing() {
    let fixture = Fixture::default();
    let producer = Producer::new(&fixture.store);
    // The first send races with the opening of the group.
    for topic in (0..10).map(|number| format!("later-{number}")) {
        let settings = Subscription::new(&topic, GROUP).timeout(HOUR).start_at(Position::Latest);
        let watched = Watched::new(&fixture, settings, |_| Ok(()));
        for body in ["first", "second"] {
            producer.send(&topic, Message::new(body).key("k")).unwrap();
        }
        assert_eq!(calls(&watched), ["first#1", "second#1"]);
    }
}

#[test]
fn a_seek_is_refused_while_subscribed_and_afterwards_replays_or_skips() {
    let (fixture, clock) = on_manual_clock();
    fixture.send(["k:old"]);
    clock.advance(MINUTE);
    fixture.send(["k:recent"]);
    let mut watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    assert_eq!(calls(&watched), ["old#1", "recent#1"]);
    for (position, expected) in [
        (Position::Time(clock.wall()), &["recent#1", "new#1"][..]),
        (Position::Latest, &[]),
        (Position::Earliest, &["old#1", "recent#1", "new#1", "new#1", "new#1"]),
    ] {
        assert!(matches!(group(&fixture).seek(position), Err(Error::GroupInUse { .. })));
        watched.handle.unsubscribe();
        watched.handle.wait_stopped(PATIENCE).unwrap();
        fixture.send(["k:new"]);
        group(&fixture).seek(position).unwrap();
        watched = Watched::new(&fixture, subscription(), |_| Ok(()));
        assert_eq!(calls(&watched), expected, "{position:?}");
    }
}

#[test]
fn a_seek_forward_leaves_a_dead_letter_holding_and_a_seek_back_takes_it_away() {
    let fixture = Fixture::default();
    fixture.send(["k:bad", "k:skipped"]);
    let watched = Watched::new(&fixture, subscription().max_attempts(1), fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1"]);

    let fixture = restart(fixture, watched);
    group(&fixture).seek(Position::Latest).unwrap();
    fixture.send(["k:held"]);
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    assert_eq!(calls(&watched), NONE);

    let fixture = restart(fixture, watched);
    group(&fixture).seek(Position::Earliest).unwrap();
    let watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    assert_eq!(calls(&watched), ["bad#1", "skipped#1", "held#1"]);
    assert_eq!(letters(&fixture).len(), 0);
}

#[test]
fn find_follows_a_message_through_every_stage_of_a_running_subscription() {
    let ((fixture, clock), outcome) = (on_manual_clock(), Inbox::default());
    let stages = || {
        let groups = fixture.topic.find("k").flat_map(|found| found.unwrap().groups);
        Vec::from_iter(groups.map(|(_, stage)| stage))
    };
    fixture.send(["k:first", "other:free", "k:stuck", "k:last"]);
    let settings = subscription().max_attempts(2).backoff(Backoff::fixed(MINUTE));
    let watched = Watched::new(&fixture, settings, stuck_until(&outcome));
    let check_a_call = |call: &str, answer: Result<(), Failure>, afterwards: [Stage; 2]| {
        while watched.calls.take() != call {}
        assert_eq!(stages(), [Stage::Done, Stage::InFlight, Stage::Waiting]);
        outcome.put(answer);
        watched.dispatcher.wait_idle(PATIENCE).unwrap();
        assert_eq!(stages()[1..], afterwards);
    };
    check_a_call("stuck#1", Err("no".into()), [Stage::Retrying { attempts: 1 }, Stage::Waiting]);
    clock.advance(MINUTE);
    check_a_call("stuck#2", Err("no".into()), [Stage::Dead, Stage::Waiting]);
    group(&fixture).redrive(|_| true).unwrap();
    check_a_call("stuck#1", Ok(()), [Stage::Done, Stage::Done]);
}

#[test]
fn a_group_that_is_declared_keeps_its_messages_until_it_subscribes() {
    let fixture = Fixture::new(unsynced().keep_bytes(0));
    fixture.send(["before"]);
    fixture.topic.ensure_group("mail", Position::Latest).unwrap();
    let fixture = fixture.after_crash(|_| {});
    ferrylog_tests::append_numbered(fixture.queue(), 0..200);
    let billing = Watched::new(&fixture, subscription(), |_| Ok(()));
    billing.dispatcher.wait_drained(PATIENCE).unwrap();
    fixture.store.flush().and_then(|()| fixture.store.reclaim()).unwrap();

    for (group, pending) in [("mail", 200), (GROUP, 0)] {
        let again = fixture.topic.ensure_group(group, Position::Earliest).unwrap();
        assert_eq!(again.stats().unwrap().pending, pending);
    }
}

#[test]
fn a_group_that_subscribed_before_its_topic_existed_gets_all_that_is_sent_while_it_is_away() {
    let disk = SimulatedDisk::new(0);
    let subscription = Subscription::new("later", GROUP).start_at(Position::Latest);
    let store = disk.options().open("/early").unwrap();
    let dispatcher = Dispatcher::new(&store);
    dispatcher.subscribe(subscription.clone(), |_| Ok(())).unwrap();
    dispatcher.shutdown(PATIENCE).unwrap();
    disk.cut_power();

    let store = disk.options().open("/early").unwrap();
    assert!(store.topics().unwrap().is_empty());
    store.backup("/copy").unwrap();
    for store in [store, disk.options().open("/copy").unwrap()] {
        let topic = store.ensure_topic("later", TopicOptions::new().queues(2)).unwrap();
        append_numbered(&topic.queues()[1], 0..5);
        assert_eq!(topic.group(GROUP).unwrap().stats().unwrap().pending, 5);
        let receiver = Dispatcher::new(&store).subscribe_pull(subscription.clone()).unwrap();
        let leases = Vec::from_iter(iter::from_fn(|| receiver.receive(Duration::ZERO).unwrap()));
        assert_eq!(leases.len(), 5);
    }
}

#[test]
fn a_waiting_group_outlasts_a_failure_at_any_step_of_its_topics_creation() {
    for fault in [Fault::Crash, Fault::Once] {
        for step in 0.. {
            let disk = SimulatedDisk::new(step);
            let store = disk.options().open("/awaited").unwrap();
            store.await_topic("later", GROUP).unwrap();
            let struck = disk.operations() + step;
            disk.fail_at(struck, fault);
            let created = store.ensure_topic("later", TopicOptions::new().queues(3));
            let was_struck = disk.operations() > struck;
            disk.cut_power();

            let store = disk.options().open("/awaited").unwrap();
            let topic = store.topic_or_create("later", TopicOptions::new()).unwrap();
            assert!(created.is_err() || topic.queues().len() == 3, "at step {step}");
            append_numbered(&topic.queues()[0], 0..1);
            assert_eq!(topic.group(GROUP).unwrap().stats().unwrap().pending, 1, "at step {step}");
            assert!(store.recovery().damage.is_empty(), "at step {step}");
            if !was_struck {
                assert!(step > 0 && created.is_ok());
                break;
            }
        }
    }
}
