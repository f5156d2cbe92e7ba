//! Batches with repeats in them.

use std::time::Duration;

use ferrylog::{Appended, Error};
use ferrylog_tests::{read_all, unsynced};

use crate::rig::{Rig, message, repeat_of, with_and_without_restart};

fn batch<const N: usize>(rig: &Rig, ids: [&str; N]) -> [Appended; N] {
    Vec::from_iter(rig.queue().append_batch(&ids.map(message)).unwrap()).try_into().unwrap()
}

#[test]
fn a_repeat_within_a_batch_is_left_out() {
    let rig = Rig::new();
    let [a, _, b, a_again, _, b_again] = batch(&rig, ["a", "", "b", "a", "", "b"]);
    assert_eq!([a_again, b_again], [a, b].map(repeat_of));
    assert_eq!(rig.stored(), "a - b -");
}

#[test]
fn a_batch_that_is_partly_repeats_stores_the_rest_and_names_each_message() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        let [a, b] = batch(&rig, ["a", "b"]);
        let rig = restart(&rig);
        let [b_again, c, a_again, none, d] = batch(&rig, ["b", "c", "a", "", "d"]);
        assert_eq!([a_again, b_again], [a, b].map(repeat_of));
        let stored = read_all(rig.queue()).into_iter().map(|record| (record.id(), false));
        assert!(stored.eq([a, b, c, none, d].map(|sent| (sent.id, sent.duplicate))));
        assert_eq!(batch(&restart(&rig), ["d", "c"]), [d, c].map(repeat_of));
    });
}

#[test]
fn a_batch_of_nothing_but_repeats_does_not_touch_the_disk() {
    let rig = Rig::new();
    let (first, operations) = (batch(&rig, ["a", "b"]), rig.disk.operations());
    assert_eq!(batch(&rig, ["a", "b"]), first.map(repeat_of));
    assert_eq!(rig.disk.operations(), operations);
}

#[test]
fn the_new_ids_of_a_batch_push_out_none_that_it_repeats() {
    let rig = Rig::with(unsynced().dedup_ids(1));
    rig.send("a");
    batch(&rig, ["b", "c", "a", "b"]);
    assert_eq!(rig.stored(), "a b c");
}

#[test]
fn with_no_window_a_batch_keeps_its_repeats() {
    for off in [unsynced().dedup_for(Duration::ZERO), unsynced().dedup_ids(0)] {
        let rig = Rig::with(off);
        assert_eq!(batch(&rig, ["a", "a"]).map(|sent| sent.duplicate), [false; 2]);
        assert_eq!(rig.stored(), "a a");
    }
}

#[test]
fn a_refused_batch_leaves_none_of_its_ids() {
    let rig = Rig::new();
    let refused = rig.queue().append_batch(&["a", "b\0"].map(message));
    assert!(matches!(refused, Err(Error::ContainsNul { what: "dedup id" })));
    assert_eq!(rig.repeats("a"), "");
}
