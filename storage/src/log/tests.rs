//! What a log asks of the disk, and what it does when the disk refuses.

use std::io::ErrorKind::{Other, StorageFull};
use std::sync::{Arc, Barrier};
use std::thread;

use tempfile::TempDir;

use crate::disk::spy::{Call, NO_DESCRIPTOR, Spy};
use crate::{Durability, Error, Message, Offset, Queue, Store, StoreOptions, TopicOptions};

const SMALL_SEGMENT: usize = 64 << 10;

fn spied_queue(spy: Spy, options: TopicOptions) -> (TempDir, Store, Queue, Arc<Spy>) {
    let dir = tempfile::tempdir().unwrap();
    let (store, spy) = spy.open(dir.path());
    let queue = store.ensure_topic("t", options).unwrap().queues()[0].clone();
    spy.take_calls();
    (dir, store, queue, spy)
}

fn synced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Sync)
}

fn bodies(queue: &Queue) -> Vec<Vec<u8>> {
    let mut reader = queue.reader(Offset(0));
    std::iter::from_fn(|| reader.read().unwrap()).map(|record| record.body().to_vec()).collect()
}

fn bodies_after_reopening(dir: &TempDir, store: Store) -> Vec<Vec<u8>> {
    let _ = store.close();
    bodies(&Store::open(dir).unwrap().topic("t").unwrap().queues()[0])
}

#[test]
fn streaming_makes_under_one_system_call_in_a_thousand_appends() {
    let (_dir, _store, queue, spy) = spied_queue(Spy::default(), TopicOptions::new());
    for _ in 0..200_000 {
        queue.append(Message::new(&[7; 100])).unwrap();
    }
    assert!(spy.take_calls().len() < 200);
}

#[test]
fn a_roll_makes_no_append_wait_for_a_sync() {
    let (_dir, _store, queue, spy) =
        spied_queue(Spy::default(), TopicOptions::new().segment_bytes(SMALL_SEGMENT));
    for _ in 0..10 {
        queue.append(Message::new(&[7; 40_000])).unwrap();
    }
    let calls = spy.take_calls();
    assert_eq!(calls.iter().filter(|&&call| call == Call::Create).count(), 10);
    assert!(!calls.contains(&Call::Sync) && !calls.contains(&Call::SyncDir));
}

#[test]
fn a_synced_append_is_one_write_and_one_sync_once_its_segment_is_named() {
    let (_dir, _store, queue, spy) = spied_queue(Spy::default(), synced());
    queue.append(Message::new("first")).unwrap();
    assert!(spy.take_calls().ends_with(&[Call::Write, Call::Sync, Call::Rename, Call::SyncDir]));
    queue.append(Message::new("second")).unwrap();
    assert_eq!(spy.take_calls(), [Call::Write, Call::Sync]);
}

#[test]
fn appends_during_a_sync_share_the_next_and_stay_hidden_until_then() {
    let (_dir, _store, queue, spy) = spied_queue(Spy::default(), synced());
    let (entered, release) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let gate = parking_lot::Mutex::new(Some((entered.clone(), release.clone())));
    spy.on_call(move |call| {
        if let Some((entered, release)) = (call == Call::Sync).then(|| gate.lock().take()).flatten()
        {
            entered.wait();
            release.wait();
        }
        Ok(())
    });
    thread::scope(|scope| {
        scope.spawn(|| queue.append(Message::new("leader")).unwrap());
        entered.wait();
        for _ in 0..8 {
            scope.spawn(|| queue.append(Message::new("follower")).unwrap());
        }
        while queue.log.appended_end() < Offset(9) {
            thread::yield_now();
        }
        let visible_during_the_sync = bodies(&queue).len();
        release.wait();
        assert_eq!(visible_during_the_sync, 0);
    });
    assert_eq!(spy.take_calls().iter().filter(|&&call| call == Call::Sync).count(), 2);
    assert_eq!(bodies(&queue).len(), 9);
}

#[test]
fn a_failed_sync_is_never_retried() {
    let (_dir, store, queue, spy) = spied_queue(Spy::default(), synced());
    queue.append(Message::new("confirmed")).unwrap();
    spy.fail_once(Call::Sync, 0, Other);
    assert!(matches!(queue.append(Message::new("unknown")), Err(Error::OutcomeUnknown { .. })));

    assert_eq!(bodies(&queue), [b"confirmed"]);
    spy.take_calls();
    assert!(matches!(queue.append(Message::new("refused")), Err(Error::SyncFailed { .. })));
    assert!(matches!(store.flush(), Err(Error::SyncFailed { .. })));
    assert!(matches!(store.close(), Err(Error::SyncFailed { .. })));
    assert_eq!(spy.take_calls(), []);
}

#[test]
fn a_rename_that_fails_is_tried_again_by_the_next_sync() {
    let (dir, store, queue, spy) = spied_queue(Spy::default(), synced());
    spy.fail_once(Call::Rename, 0, Other);
    assert!(matches!(queue.append(Message::new("one")), Err(Error::OutcomeUnknown { .. })));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&dir, store), [b"one", b"two"]);
}

#[test]
fn a_roll_that_fails_at_any_step_stores_nothing_and_can_be_repeated() {
    for call in [Call::Create, Call::Reserve, Call::Map, Call::Write] {
        let (dir, store, queue, spy) =
            spied_queue(Spy::default(), TopicOptions::new().segment_bytes(SMALL_SEGMENT));
        queue.append(Message::new(&[1; 40_000])).unwrap();
        spy.fail_once(call, 0, StorageFull);
        assert!(
            matches!(queue.append(Message::new(&[2; 40_000])), Err(Error::DiskFull { .. })),
            "{call:?}"
        );
        assert_eq!(queue.append(Message::new(&[3; 40_000])).unwrap().offset, Offset(1));
        assert_eq!(bodies_after_reopening(&dir, store), [[1; 40_000], [3; 40_000]]);
    }
}

#[test]
fn a_batch_that_fails_part_way_leaves_nothing() {
    let (dir, store, queue, spy) = spied_queue(Spy::copy_on_write(), TopicOptions::new());
    queue.append(Message::new("one")).unwrap();
    spy.fail_once(Call::Write, 2, StorageFull);
    assert!(matches!(
        queue.append_batch(&vec![Message::new(&[9; 3000]); 20]),
        Err(Error::DiskFull { .. })
    ));
    assert_eq!(bodies(&queue), [b"one"]);
    spy.take_calls();
    queue.append(Message::new("two")).unwrap();
    assert!(spy.take_calls().contains(&Call::Create));
    assert_eq!(bodies_after_reopening(&dir, store), [b"one", b"two"]);
}

#[test]
fn a_closed_segment_is_durably_reopened_before_it_is_written() {
    let (dir, store, queue, _) = spied_queue(Spy::default(), TopicOptions::new());
    queue.append(Message::new("one")).unwrap();
    store.close().unwrap();

    let (store, spy) = Spy::copy_on_write().open(dir.path());
    spy.take_calls();
    store.topic("t").unwrap().queues()[0].append(Message::new("two")).unwrap();
    let mut calls = spy.take_calls();
    calls.retain(|call| matches!(call, Call::Create | Call::Write | Call::Sync));
    assert_eq!(calls, [Call::Write, Call::Sync, Call::Write]);
}

#[test]
fn a_failed_write_is_durably_cut_off() {
    let (dir, store, queue, spy) = spied_queue(Spy::copy_on_write(), TopicOptions::new());
    queue.append(Message::new("one")).unwrap();
    spy.fail_once(Call::Write, 1, StorageFull);
    assert!(matches!(queue.append(Message::new(&[0; 10_000])), Err(Error::DiskFull { .. })));
    assert!(spy.take_calls().ends_with(&[Call::Write, Call::Truncate, Call::Sync]));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&dir, store), [b"one", b"two"]);
}

#[test]
fn a_failed_write_never_returns_even_if_all_that_it_lacked_was_zeros() {
    for cause in [StorageFull, NO_DESCRIPTOR] {
        let (dir, _store, queue, spy) = spied_queue(Spy::copy_on_write(), TopicOptions::new());
        queue.append(Message::new("one")).unwrap();
        spy.fail_once(Call::Write, 1, cause);
        queue.append(Message::new(&[0; 10_000])).unwrap_err();
        queue.append(Message::new("two")).unwrap();
        let as_after_a_kill = StoreOptions::new().read_only(true).open(&dir).unwrap();
        let stored = bodies(&as_after_a_kill.topic("t").unwrap().queues()[0]);
        assert!(stored == [b"one", b"two"], "after {cause}");
    }
}

#[test]
fn recovery_fails_if_it_cannot_write_the_tail_again_unless_the_disk_is_only_full() {
    let (dir, store, queue, spy) = spied_queue(Spy::default(), synced());
    spy.fail_once(Call::Sync, 0, Other);
    queue.append(Message::new("unknown")).unwrap_err();
    store.close().unwrap_err();
    for (cause, opens) in [(Other, false), (StorageFull, true)] {
        spy.fail_once(Call::Write, 0, cause);
        assert_eq!(spy.try_open(dir.path()).is_ok(), opens, "{cause}");
    }
}

#[test]
fn a_failed_write_that_cannot_be_undone_has_an_unknown_outcome_and_stops_the_log() {
    let (_dir, store, queue, spy) = spied_queue(Spy::copy_on_write(), TopicOptions::new());
    queue.append(Message::new("one")).unwrap();
    spy.on_call(
        |call| if matches!(call, Call::Write | Call::Sync) { Err(Other.into()) } else { Ok(()) },
    );
    assert!(matches!(queue.append(Message::new("two")), Err(Error::OutcomeUnknown { .. })));
    spy.on_call(|_| Ok(()));
    assert!(matches!(queue.append(Message::new("three")), Err(Error::SyncFailed { .. })));
    assert!(matches!(store.flush(), Err(Error::SyncFailed { .. })));
}

#[test]
fn recovery_writes_again_what_a_failed_sync_may_have_left_only_in_the_cache() {
    let (dir, store, queue, spy) = spied_queue(Spy::default(), synced());
    queue.append(Message::new("confirmed")).unwrap();
    spy.fail_once(Call::Sync, 0, Other);
    queue.append(Message::new("unknown")).unwrap_err();
    store.close().unwrap_err();

    let mut calls = Spy::default().open(dir.path()).1.take_calls();
    calls.retain(|call| matches!(call, Call::Write | Call::Sync));
    assert!(calls.starts_with(&[Call::Write, Call::Sync]), "{calls:?}");
}

#[test]
fn a_file_that_cannot_double_grows_by_what_it_needs() {
    let (_dir, _store, queue, spy) = spied_queue(Spy::default(), synced());
    queue.append(Message::new(&[1; 60_000])).unwrap();
    spy.fail_once(Call::Reserve, 0, StorageFull);
    queue.append(Message::new(&[2; 10_000])).unwrap();
    assert_eq!(bodies(&queue), [vec![1; 60_000], vec![2; 10_000]]);
}

#[test]
fn a_passing_lack_of_descriptors_stops_nothing() {
    let (dir, store, queue, spy) = spied_queue(Spy::default(), synced());
    queue.append(Message::new("one")).unwrap();
    spy.on_call(|_| Err(NO_DESCRIPTOR.into()));
    assert!(matches!(queue.append(Message::new("refused")), Err(Error::Io { .. })));
    spy.on_call(|_| Ok(()));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&dir, store), [b"one", b"two"]);
}
