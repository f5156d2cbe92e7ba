//! Messages with ids that become dead letters.

use ferrylog::{Delivery, Failure};
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, Watched, subscription, unsynced};

use crate::rig::{message, repeat_of};

fn reject(_: &Delivery) -> Result<(), Failure> {
    Err(Failure::reject("no"))
}

/// The calls since the last time, once there are no more to come.
fn calls(watched: &Watched) -> Vec<String> {
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    watched.calls.drain()
}

#[test]
fn neither_a_dead_letter_nor_its_redrive_is_a_duplicate_but_sending_it_again_is() {
    let fixture = Fixture::default();
    let first = fixture.queue().append(message("a")).unwrap();
    let watched = Watched::new(&fixture, subscription(), reject);
    for _ in 0..3 {
        assert_eq!((calls(&watched), fixture.stats(GROUP).dead), (vec!["a#1".into()], 1));
        assert_eq!(fixture.queue().append(message("a")).unwrap(), repeat_of(first));
        assert_eq!(fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap(), 1);
    }
}

#[test]
fn two_messages_with_one_id_make_two_letters() {
    let fixture = Fixture::new(unsynced().dedup_ids(1));
    for id in ["a", "b", "a"] {
        fixture.queue().append(message(id)).unwrap();
    }
    let watched = Watched::new(&fixture, subscription(), reject);
    assert_eq!((calls(&watched).len(), fixture.stats(GROUP).dead), (3, 3));
}

#[test]
fn a_letter_keeps_its_id_through_each_round() {
    let (fixture, seen) = (Fixture::default(), Inbox::default());
    fixture.queue().append(message("a")).unwrap();
    let noted = seen.clone();
    let watched = Watched::new(&fixture, subscription(), move |delivery| {
        noted.put(delivery.dedup_id().map(str::to_owned));
        reject(delivery)
    });
    for _ in 0..3 {
        calls(&watched);
        assert_eq!(seen.take().as_deref(), Some("a"));
        fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap();
    }
}
