//! Removing dead letters, and so freeing what they hold.

use ferrylog::Order;
use ferrylog_tests::{Fixture, Inbox};

use crate::steps::{NONE, calls, fail_the_bad, group, letters, restart};
use crate::{GROUP, Watched, subscription};

#[test]
fn a_purge_frees_its_key_at_once_and_for_good_and_no_other() {
    let fixture = Fixture::default();
    fixture.send(["a:bad", "b:bad", "a:a1", "b:b1", "a:a2"]);
    let watched = Watched::new(&fixture, subscription().max_attempts(1), fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1", "bad#1"]);

    assert_eq!(group(&fixture).purge(|letter| letter.record.key() == Some("a")).unwrap(), 1);
    assert_eq!([watched.calls.take(), watched.calls.take()], ["a1#1", "a2#1"]);
    assert_eq!(calls(&watched), NONE);

    let fixture = restart(fixture, watched);
    fixture.send(["a:a3"]);
    assert_eq!(calls(&Watched::new(&fixture, subscription(), |_| Ok(()))), ["a3#1"]);
    assert_eq!((fixture.stats(GROUP).pending, fixture.stats(GROUP).dead), (1, 1));
}

#[test]
fn a_purge_frees_a_queue_that_is_ordered_as_a_whole() {
    let fixture = Fixture::default();
    fixture.send(["a:bad", "b:second", "third"]);
    let settings = subscription().order(Order::Queue).max_attempts(1);
    let watched = Watched::new(&fixture, settings, fail_the_bad);
    assert_eq!(calls(&watched), ["bad#1"]);
    group(&fixture).purge(|_| true).unwrap();
    assert_eq!(calls(&watched), ["second#1", "third#1"]);
}

#[test]
fn the_dead_letter_hook_can_purge_its_own_letter() {
    let (fixture, counts) = (Fixture::default(), Inbox::default());
    fixture.send(["k:bad-1", "k:bad-2", "k:good"]);
    let (topic, purged) = (fixture.topic.clone(), counts.clone());
    let settings = subscription().max_attempts(1).on_dead_letter(move |dead| {
        let group = topic.group(GROUP).unwrap();
        purged.put(group.purge(|letter| letter.record.id() == dead.record.id()).unwrap());
    });
    let watched = Watched::new(&fixture, settings, fail_the_bad);
    assert_eq!(calls(&watched), ["bad-1#1", "bad-2#1", "good#1"]);
    assert_eq!((counts.drain(), letters(&fixture).len()), (vec![1, 1], 0));
}
