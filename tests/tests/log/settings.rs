//! Stating some of a topic's settings, and not the others.

use std::fs;
use std::time::Duration;

use ferrylog::{Durability, Error, StoreOptions, TopicOptions, WhenFull};
use ferrylog_tests::{Fixture, TOPIC};

/// No setting is at its default.
fn unusual() -> TopicOptions {
    let is_sync = TopicOptions::new().get_durability() == Durability::Sync;
    (TopicOptions::new().queues(4))
        .durability(if is_sync { Durability::Interval } else { Durability::Sync })
        .segment_bytes(1 << 20)
        .max_body_bytes(1000)
        .max_bytes(8 << 20)
        .when_full(WhenFull::DropOldest)
        .keep_for(Duration::MAX)
        .keep_bytes(5)
        .dedup_for(Duration::ZERO)
        .dedup_ids(7)
}

fn ensure(fixture: &Fixture, options: TopicOptions) -> ferrylog::Result<TopicOptions> {
    fixture.store.ensure_topic(TOPIC, options).map(|topic| topic.options())
}

#[test]
fn ensuring_a_topic_keeps_what_an_operator_has_set() {
    let operators = TopicOptions::new().durability(Durability::Sync).max_bytes(1 << 20);
    for set in [operators.keep_for(Duration::MAX), unusual()] {
        let fixture = Fixture::with(StoreOptions::new(), set);
        assert_eq!(ensure(&fixture, TopicOptions::new()).unwrap(), set);
        assert_eq!(fixture.reopen().topic.options(), set);
    }
}

#[test]
fn a_setting_that_is_stated_at_its_default_changes_and_no_other_does() {
    let (fixture, usual) = (Fixture::with(StoreOptions::new(), unusual()), TopicOptions::new());
    let statements: [&dyn Fn(TopicOptions) -> TopicOptions; 9] = [
        &|options| options.durability(usual.get_durability()),
        &|options| options.segment_bytes(usual.get_segment_bytes()),
        &|options| options.max_body_bytes(usual.get_max_body_bytes()),
        &|options| options.max_bytes(None),
        &|options| options.when_full(usual.get_when_full()),
        &|options| options.keep_for(usual.get_keep_for()),
        &|options| options.keep_bytes(usual.get_keep_bytes()),
        &|options| options.dedup_for(usual.get_dedup_for()),
        &|options| options.dedup_ids(usual.get_dedup_ids()),
    ];
    for state in statements {
        let changed = ensure(&fixture, state(usual)).unwrap();
        assert_eq!(changed, state(unusual()));
        assert_ne!(changed, unusual());
        fixture.store.ensure_topic(TOPIC, unusual()).unwrap();
    }
    assert!(matches!(ensure(&fixture, usual.queues(1)), Err(Error::QueueCountFixed { .. })));
}

#[test]
fn the_options_of_a_topic_state_every_setting() {
    let fixture = Fixture::new(unusual().queues(1));
    let plain = fixture.store.ensure_topic("plain", TopicOptions::new()).unwrap().options();
    assert_eq!(ensure(&fixture, plain).unwrap(), TopicOptions::new());
}

#[test]
fn a_cap_is_checked_against_the_queues_that_the_topic_has() {
    let fixture = Fixture::with(StoreOptions::new(), unusual());
    let refusal = ensure(&fixture, TopicOptions::new().max_bytes(256 << 10));
    assert!(matches!(refusal, Err(Error::InvalidSetting { .. })), "{refusal:?}");
    assert_eq!(fixture.reopen().topic.options(), unusual());
}

#[test]
fn settings_that_were_lost_stay_cautious_unless_they_are_stated() {
    let fixture = Fixture::new(unusual())
        .reopen_after(|dir| fs::write(dir.join("topics/orders/settings"), "garbage").unwrap());
    let cautious = fixture.topic.options();
    assert_eq!(cautious.get_keep_for(), TopicOptions::FOREVER);
    fixture.store.ensure_topic(TOPIC, TopicOptions::new().max_bytes(8 << 20)).unwrap();

    let fixture = fixture.reopen();
    assert!(fixture.store.recovery().damage.is_empty());
    assert_eq!(fixture.topic.options(), cautious.max_bytes(8 << 20));
}
