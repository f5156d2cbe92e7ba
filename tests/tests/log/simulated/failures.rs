//! A log stays consistent when the disk refuses a call.

use std::io::ErrorKind::{Other, StorageFull};

use ferrylog_simulation::{Call, NO_DESCRIPTOR, SimulatedDisk};
use ferrylog_storage::{Error, Message, Offset};
use ferrylog_tests::{SMALL_SEGMENT, unsynced};

use super::{
    STORE, bodies, bodies_after_reopening, copy_on_write, in_place, path_with_extension, queue_on,
    synced,
};

#[test]
fn a_failed_sync_is_never_retried() {
    let (disk, store, queue) = in_place(synced());
    queue.append(Message::new("confirmed")).unwrap();
    disk.fail_once(Call::Sync, 0, Other);
    assert!(matches!(queue.append(Message::new("unknown")), Err(Error::OutcomeUnknown { .. })));

    assert_eq!(bodies(&queue), [b"confirmed"]);
    disk.take_calls();
    assert!(matches!(queue.append(Message::new("refused")), Err(Error::SyncFailed { .. })));
    assert!(matches!(store.flush(), Err(Error::SyncFailed { .. })));
    assert!(matches!(store.close(), Err(Error::SyncFailed { .. })));
    assert!(!disk.take_calls().iter().any(|call| matches!(call, Call::Write | Call::Sync)));
}

#[test]
fn a_rename_that_fails_is_tried_again_by_the_next_sync() {
    let (disk, store, queue) = in_place(synced());
    disk.fail_once(Call::Rename, 0, Other);
    let large = vec![1; 100_000];
    assert!(matches!(queue.append(Message::new(&large)), Err(Error::OutcomeUnknown { .. })));
    queue.append(Message::new("two")).unwrap();
    path_with_extension(&disk, "log");
    assert_eq!(bodies_after_reopening(&disk, store), [&large[..], b"two"]);
}

#[test]
fn a_roll_that_fails_at_any_step_stores_nothing_and_can_be_repeated() {
    for call in [Call::Create, Call::Reserve, Call::Map, Call::Write] {
        let (disk, store, queue) = in_place(unsynced().segment_bytes(SMALL_SEGMENT));
        queue.append(Message::new(&[1; 40_000])).unwrap();
        disk.on_call(move |made| if made == call { Err(StorageFull.into()) } else { Ok(()) });
        let refused = queue.append(Message::new(&[2; 40_000]));
        assert!(matches!(refused, Err(Error::DiskFull { .. })), "{call:?}: {refused:?}");
        disk.on_call(|_| Ok(()));
        assert_eq!(queue.append(Message::new(&[3; 40_000])).unwrap().offset, Offset(1));
        assert_eq!(bodies_after_reopening(&disk, store), [[1; 40_000], [3; 40_000]]);
    }
}

#[test]
fn a_batch_that_fails_part_way_leaves_nothing() {
    let (disk, store, queue) = copy_on_write();
    queue.append(Message::new("one")).unwrap();
    disk.fail_once(Call::Write, 2, Other);
    assert!(matches!(
        queue.append_batch(&vec![Message::new(&[9; 3000]); 20]),
        Err(Error::Io { .. })
    ));
    assert_eq!(bodies(&queue), [b"one"]);
    disk.take_calls();
    queue.append(Message::new("two")).unwrap();
    assert!(disk.take_calls().contains(&Call::Create));
    assert_eq!(bodies_after_reopening(&disk, store), [b"one", b"two"]);
}

#[test]
fn a_write_that_meets_a_disk_that_is_full_for_a_moment_is_stored_once() {
    let (disk, store, queue) = copy_on_write();
    queue.append(Message::new("one")).unwrap();
    disk.fail_once(Call::Write, 1, StorageFull);
    queue.append(Message::new(&[0; 10_000])).unwrap();
    assert_eq!(bodies_after_reopening(&disk, store), [&b"one"[..], &[0; 10_000]]);
}

#[test]
fn a_failed_write_is_durably_cut_off() {
    let (disk, store, queue) = copy_on_write();
    queue.append(Message::new("one")).unwrap();
    disk.fail_once(Call::Write, 1, Other);
    assert!(matches!(queue.append(Message::new(&[0; 10_000])), Err(Error::Io { .. })));
    assert!(disk.take_calls().ends_with(&[Call::Write, Call::Truncate, Call::Sync]));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&disk, store), [b"one", b"two"]);
}

#[test]
fn a_failed_write_never_returns_even_if_all_that_it_lacked_was_zeros() {
    for cause in [Other, NO_DESCRIPTOR] {
        let (disk, _store, queue) = copy_on_write();
        queue.append(Message::new("one")).unwrap();
        disk.fail_once(Call::Write, 1, cause);
        queue.append(Message::new(&[0; 10_000])).unwrap_err();
        queue.append(Message::new("two")).unwrap();
        let as_after_a_kill = disk.options().read_only(true).open(STORE).unwrap();
        let stored = bodies(&as_after_a_kill.topic("t").unwrap().queues()[0]);
        assert!(stored == [b"one", b"two"], "after {cause}");
        assert_eq!(disk.signals(), 0);
    }
}

#[test]
fn recovery_fails_if_it_cannot_write_the_tail_again_unless_the_disk_is_only_full() {
    let (disk, store, queue) = in_place(synced());
    disk.fail_once(Call::Sync, 0, Other);
    queue.append(Message::new("unknown")).unwrap_err();
    store.close().unwrap_err();
    for (cause, opens) in [(Other, false), (StorageFull, true)] {
        disk.fail_once(Call::Write, 0, cause);
        assert_eq!(disk.options().open(STORE).is_ok(), opens, "{cause}");
    }
}

#[test]
fn a_failed_write_that_cannot_be_undone_has_an_unknown_outcome_and_stops_the_log() {
    let (disk, store, queue) = copy_on_write();
    queue.append(Message::new("one")).unwrap();
    disk.on_call(
        |call| if matches!(call, Call::Write | Call::Sync) { Err(Other.into()) } else { Ok(()) },
    );
    assert!(matches!(queue.append(Message::new("two")), Err(Error::OutcomeUnknown { .. })));
    disk.on_call(|_| Ok(()));
    assert!(matches!(queue.append(Message::new("three")), Err(Error::SyncFailed { .. })));
    assert!(matches!(store.flush(), Err(Error::SyncFailed { .. })));
    assert_eq!(disk.signals(), 0);
}

#[test]
fn recovery_writes_again_what_a_failed_sync_may_have_left_only_in_the_cache() {
    let (disk, store, queue) = in_place(synced());
    queue.append(Message::new("confirmed")).unwrap();
    disk.fail_once(Call::Sync, 0, Other);
    queue.append(Message::new("unknown")).unwrap_err();
    store.close().unwrap_err();

    disk.take_calls();
    drop(disk.options().open(STORE).unwrap());
    let mut calls = disk.take_calls();
    calls.retain(|call| matches!(call, Call::Write | Call::Sync));
    // The journal's header and its last commit come first.
    assert!(calls.starts_with(&[Call::Write, Call::Write, Call::Sync]), "{calls:?}");
}

#[test]
fn a_file_that_cannot_double_grows_by_what_it_needs() {
    let (disk, _store, queue) = in_place(synced());
    queue.append(Message::new(&[1; 60_000])).unwrap();
    disk.fail_once(Call::Reserve, 0, StorageFull);
    queue.append(Message::new(&[2; 10_000])).unwrap();
    assert_eq!(bodies(&queue), [vec![1; 60_000], vec![2; 10_000]]);
}

#[test]
fn a_passing_lack_of_descriptors_stops_nothing() {
    let (disk, store, queue) = queue_on(SimulatedDisk::copy_on_write(0), synced());
    queue.append(Message::new("one")).unwrap();
    disk.on_call(|_| Err(NO_DESCRIPTOR.into()));
    assert!(matches!(queue.append(Message::new("refused")), Err(Error::Io { .. })));
    disk.on_call(|_| Ok(()));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&disk, store), [b"one", b"two"]);
}
