//! Sends that gather during a sync are written together, and still end each in its own way.

use ferrylog::{Error, Message, Receipt, Result};
use ferrylog_tests::{Hold, TOPIC};

use crate::rig::{FILLER, Rig};
use crate::{TIMEOUT, assert_fails, ended, is_unknown, message, sized, synced};

/// Also returns how many operations of the disk followed the sync that was held.
fn send_during_a_sync<const N: usize>(
    rig: &Rig,
    sent: [Message<'static>; N],
) -> ([Result<Receipt>; N], u64) {
    let (hold, _first) = (rig.hold_sync(), rig.producer.send_async(TOPIC, message(FILLER)));
    hold.await_call();
    let (sendings, before) =
        (sent.map(|sent| rig.producer.send_async(TOPIC, sent)), rig.disk.operations());
    drop(hold);
    (sendings.map(ended), rig.disk.operations() - before - 1)
}

#[test]
fn they_take_one_write_and_one_sync_and_each_has_its_own_receipt() {
    let rig = Rig::new(synced());
    let sent =
        [message("a").dedup_id("1"), message("b"), message("again").dedup_id("1"), message("c")];
    let (results, operations) = send_during_a_sync(&rig, sent);
    let places = results.map(|result| result.map(|it| (it.offset.0, it.duplicate)).unwrap());
    assert_eq!((places, operations), ([(3, false), (4, false), (3, true), (5, false)], 2));
    assert_eq!(rig.after_power_cut(), ["a", "b", "c"]);
}

#[test]
fn one_that_is_refused_fails_alone() {
    let rig = Rig::new(synced().max_body_bytes(100));
    let ([a, large, b], _) =
        send_during_a_sync(&rig, [message("a"), sized("large", 101), message("b")]);
    assert_fails!(large, Error::TooLarge { .. });
    assert!(a.is_ok() && b.is_ok());
    assert_eq!(rig.after_power_cut(), ["a", "b"]);
}

#[test]
fn one_that_times_out_behind_a_hung_sync_is_not_stored() {
    let rig = Rig::new(synced());
    let (hold, first) = (rig.hold_sync(), rig.producer.send_async(TOPIC, message("first")));
    hold.await_call();
    let second = rig.producer.send_async(TOPIC, message("second"));
    rig.clock.advance(TIMEOUT);
    assert!(is_unknown(&ended(first)));
    assert_fails!(ended(second), Error::TimedOut { .. });
    drop(hold);
    assert_eq!(rig.stored(), ["first"]);
}

#[test]
fn those_that_a_call_leaves_behind_do_not_wait_for_another_sync() {
    let rig = Rig::new(synced().max_body_bytes(100));
    let (hold, _first) = (rig.hold_sync(), rig.producer.send_async(TOPIC, message(FILLER)));
    hold.await_call();
    let sent = [message("a"), sized("large", 101), sized("larger", 102)];
    let [_a, _large, larger] = sent.map(|sent| rig.producer.send_async(TOPIC, sent));
    // The first sync, the write of "a", and then its sync.
    let next = Hold::at(&rig.disk, 2);
    drop(hold);
    next.await_call();
    assert_fails!(ended(larger), Error::TooLarge { .. });
}
