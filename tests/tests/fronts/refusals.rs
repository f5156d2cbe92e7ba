//! Subscriptions and changes that are refused, each by the name of what is wrong.

use std::any::Any;
use std::time::Duration;

use ferrylog::{
    Backoff, Batching, Dispatcher, Error, OnDamage, Order, Position, Result, Subscription,
};
use ferrylog_tests::{Fixture, GROUP, TOPIC};

use crate::{HOUR, SECOND, available, pull, subscription};

type Change = fn(Subscription) -> Subscription;
/// Subscribes, for as long as what it returns is kept.
type Front = fn(&Dispatcher, Subscription) -> Result<Box<dyn Any>>;

const FRONTS: [Front; 4] = [
    |to, settings| Ok(Box::new(to.subscribe(settings, |_| Ok(()))?)),
    |to, settings| Ok(Box::new(to.subscribe_batch(settings, Batching::up_to(2), |_| Ok(()))?)),
    |to, settings| Ok(Box::new(to.subscribe_async(settings, |_| async { Ok(()) })?)),
    |to, settings| Ok(Box::new(to.subscribe_pull(settings)?)),
];

#[track_caller]
fn assert_invalid<T>(outcome: Result<T>, name: &str) {
    let error = outcome.err().unwrap();
    assert!(matches!(error, Error::InvalidSetting { setting, .. } if setting == name), "{error}");
    assert!(error.to_string().contains(name), "{error}");
}

/// Each change comes with a good one, which must not be made either.
fn assert_refused_and_nothing_changes(changes: &[(Change, &str)]) {
    let fixture = Fixture::default();
    fixture.send(["m"; 3]);
    let (_dispatcher, receiver) = pull(&fixture, subscription().workers(1).timeout(HOUR));
    for (change, name) in changes {
        let good_and_bad = |settings: Subscription| change(settings.workers(2).timeout(SECOND));
        assert_invalid(receiver.handle().reconfigure(good_and_bad), name);
    }
    // This would bring out anything that had been kept.
    receiver.handle().reconfigure(|settings| settings).unwrap();
    assert_eq!((receiver.handle().stats().unwrap().timeout, available(&receiver).len()), (HOUR, 1));
}

#[test]
fn fixed_settings_cannot_be_changed() {
    assert_refused_and_nothing_changes(&[
        (|_| Subscription::new("other", GROUP), "topic"),
        (|_| Subscription::new(TOPIC, "other"), "group"),
        (|settings| settings.order(Order::Queue), "order"),
        (|settings| settings.start_at(Position::Latest), "start position"),
        (|settings| settings.tags("paid"), "tag expression"),
        (|settings| settings.oldest_first(true), "choice of oldest first"),
        (|settings| settings.on_damage(OnDamage::Stop), "choice on damage"),
        (|settings| settings.filter(|_| false), "filter or hook"),
        (|settings| settings.on_dead_letter(|_| {}), "filter or hook"),
    ]);
}

#[test]
fn settings_cannot_be_changed_to_nonsense() {
    assert_refused_and_nothing_changes(&[
        (|settings| settings.workers(0), "number of workers"),
        (|settings| settings.workers(4097), "number of workers"),
        (|settings| settings.max_attempts(0), "number of attempts"),
        (|settings| settings.max_age(Duration::ZERO), "limit on age"),
        (|settings| settings.timeout(Duration::ZERO), "timeout"),
        (|settings| settings.adaptive_timeout(HOUR, SECOND), "timeout"),
        (|settings| settings.backoff(Backoff::list([])), "backoff"),
        (|settings| settings.rate(0.0), "rate"),
        (|settings| settings.rate(-1.0), "rate"),
        (|settings| settings.rate(f64::NAN), "rate"),
    ]);
}

#[test]
fn a_malformed_tag_expression_is_refused_by_every_front_and_makes_no_group() {
    let fixture = Fixture::default();
    let dispatcher = Dispatcher::new(&fixture.store);
    for front in FRONTS {
        for expression in ["", "paid ||", "paid && shipped", "paid*"] {
            assert_invalid(front(&dispatcher, subscription().tags(expression)), "tag expression");
        }
    }
    assert_eq!(fixture.topic.stats().unwrap().groups, []);
}

#[test]
fn a_batch_of_nothing_or_of_too_many_is_refused() {
    let fixture = Fixture::default();
    let dispatcher = Dispatcher::new(&fixture.store);
    for (batching, name) in [
        (Batching::up_to(0), "number of messages in a batch"),
        (Batching::up_to(100_001), "number of messages in a batch"),
        (Batching::up_to(1).max_bytes(0), "number of bytes in a batch"),
    ] {
        assert_invalid(dispatcher.subscribe_batch(subscription(), batching, |_| Ok(())), name);
    }
}

#[test]
fn a_group_cannot_be_subscribed_twice_through_any_front_or_dispatcher() {
    let fixture = Fixture::default();
    let (one, another) = (Dispatcher::new(&fixture.store), Dispatcher::new(&fixture.store));
    for topic in [TOPIC, "later"] {
        for (number, first) in FRONTS.into_iter().enumerate() {
            let group = format!("group-{number}");
            let _subscribed = first(&one, Subscription::new(topic, &group)).unwrap();
            for (second, dispatcher) in FRONTS.iter().flat_map(|it| [(it, &one), (it, &another)]) {
                let error = second(dispatcher, Subscription::new(topic, &group)).unwrap_err();
                assert!(matches!(error, Error::GroupInUse { .. }), "{error}");
                assert!(error.to_string().contains(&group), "{error}");
            }
        }
    }
}
