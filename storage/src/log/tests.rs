//! What a log asks of the disk, and what it does when the disk refuses.

use std::io::ErrorKind::{Other, StorageFull};
use std::sync::{Arc, Barrier};
use std::thread;

use super::index::Index;
use super::layout::{Cursor, WATERMARK_POSITION};
use super::{FileKind, SegmentName};
use crate::clock::Timestamp;
use crate::disk::Access;
use crate::id::SegmentId;
use crate::simulation::{Call, NO_DESCRIPTOR, SimulatedDisk};
use crate::slots::Slots;
use crate::{Durability, Error, Message, Offset, Queue, Store, TopicOptions};

const STORE: &str = "/store";
const SMALL_SEGMENT: usize = 64 << 10;

fn queue_on(disk: SimulatedDisk, options: TopicOptions) -> (SimulatedDisk, Store, Queue) {
    let store = disk.options().reserve_bytes(0).open(STORE).unwrap();
    let queue = store.ensure_topic("t", options).unwrap().queues()[0].clone();
    disk.take_calls();
    (disk, store, queue)
}

fn in_place(options: TopicOptions) -> (SimulatedDisk, Store, Queue) {
    queue_on(SimulatedDisk::new(0), options)
}

fn copy_on_write() -> (SimulatedDisk, Store, Queue) {
    queue_on(SimulatedDisk::copy_on_write(0), unsynced())
}

fn synced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Sync)
}

fn unsynced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Interval)
}

fn bodies(queue: &Queue) -> Vec<Vec<u8>> {
    let mut reader = queue.reader(Offset(0));
    std::iter::from_fn(|| reader.read().unwrap()).map(|record| record.body().to_vec()).collect()
}

fn bodies_after_reopening(disk: &SimulatedDisk, store: Store) -> Vec<Vec<u8>> {
    let _ = store.close();
    assert_eq!(disk.signals(), 0);
    bodies(&disk.options().open(STORE).unwrap().topic("t").unwrap().queues()[0])
}

#[test]
fn streaming_makes_under_one_system_call_in_a_thousand_appends() {
    let (disk, _store, queue) = in_place(unsynced());
    for _ in 0..200_000 {
        queue.append(Message::new(&[7; 100])).unwrap();
    }
    assert!(disk.take_calls().len() < 200);
}

#[test]
fn a_roll_makes_no_append_wait_for_a_sync() {
    let (disk, _store, queue) = in_place(unsynced().segment_bytes(SMALL_SEGMENT));
    for _ in 0..10 {
        queue.append(Message::new(&[7; 40_000])).unwrap();
    }
    let calls = disk.take_calls();
    assert_eq!(calls.iter().filter(|&&call| call == Call::Create).count(), 10);
    assert!(!calls.contains(&Call::Sync) && !calls.contains(&Call::SyncDir));
}

#[test]
fn a_synced_append_is_one_write_and_one_sync_once_its_segment_is_named() {
    let (disk, _store, queue) = in_place(synced());
    queue.append(Message::new("first")).unwrap();
    let naming = [Call::Write, Call::Sync, Call::Rename, Call::SyncDir, Call::Create];
    assert!(disk.take_calls().ends_with(&naming));
    queue.append(Message::new("second")).unwrap();
    assert_eq!(disk.take_calls(), [Call::Write, Call::Sync]);
}

#[test]
fn appends_during_a_sync_share_the_next_and_stay_hidden_until_then() {
    let (disk, _store, queue) = in_place(synced());
    let (entered, release) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let gate = parking_lot::Mutex::new(Some((entered.clone(), release.clone())));
    disk.on_call(move |call| {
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
    assert_eq!(disk.take_calls().iter().filter(|&&call| call == Call::Sync).count(), 2);
    assert_eq!(bodies(&queue).len(), 9);
}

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
    assert!(matches!(queue.append(Message::new("one")), Err(Error::OutcomeUnknown { .. })));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&disk, store), [b"one", b"two"]);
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
fn a_closed_segment_is_durably_reopened_before_it_is_written() {
    let (disk, store, queue) = copy_on_write();
    queue.append(Message::new("one")).unwrap();
    store.close().unwrap();

    let store = disk.options().reserve_bytes(0).open(STORE).unwrap();
    disk.take_calls();
    store.topic("t").unwrap().queues()[0].append(Message::new("two")).unwrap();
    let mut calls = disk.take_calls();
    calls.retain(|call| matches!(call, Call::Create | Call::Write | Call::Sync));
    assert_eq!(calls, [Call::Write, Call::Sync, Call::Write]);
    assert_eq!(disk.signals(), 0);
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
    assert!(calls.starts_with(&[Call::Write, Call::Sync]), "{calls:?}");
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
    let (disk, store, queue) = in_place(synced());
    queue.append(Message::new("one")).unwrap();
    disk.on_call(|_| Err(NO_DESCRIPTOR.into()));
    assert!(matches!(queue.append(Message::new("refused")), Err(Error::Io { .. })));
    disk.on_call(|_| Ok(()));
    queue.append(Message::new("two")).unwrap();
    assert_eq!(bodies_after_reopening(&disk, store), [b"one", b"two"]);
}

#[test]
fn no_append_goes_into_a_segment_that_claims_more_records_than_it_has_room_for() {
    let (disk, store, queue) = in_place(unsynced());
    queue.append(Message::new("first")).unwrap();
    let path = queue.log.spans().next().unwrap().name.path(queue.log.dir(), FileKind::Named);
    store.close().unwrap();
    let file = queue.log.context.disk.open(&path, Access::Write).unwrap();
    let mut slots = Slots::read(&*file, WATERMARK_POSITION).unwrap();
    let [_, position, identity] = slots.value().unwrap();
    slots.write(&*file, [1 << 40, position, identity]).unwrap();

    let (_disk, _store, queue) = queue_on(disk, unsynced());
    let offset = queue.append(Message::new("second")).unwrap().offset;
    assert_eq!(queue.reader(offset).read().unwrap().unwrap().body(), b"second");
}

#[test]
fn an_index_that_claims_more_records_than_there_is_room_for_is_damaged() {
    let (disk, _store, queue) = in_place(unsynced());
    let name = SegmentName { base: Offset(0), id: SegmentId(1) };
    let mut index = Index::new(name);
    let cursor = Cursor { offset: Offset(1 << 30), position: SMALL_SEGMENT };
    let entry = index.indexer.note(cursor, Timestamp(0)).unwrap();
    index.push(entry);
    disk.write("/index", &index.encode(Offset(u64::MAX)));
    let loaded = Index::load(&*queue.log.context.disk, name, "/index".as_ref());
    assert!(matches!(loaded, Err(Error::Damaged { .. })));
}
