//! A log makes only the system calls that it needs, and makes them in a safe order.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use ferrylog_simulation::Call;
use ferrylog_storage::Message;
use ferrylog_tests::{SMALL_SEGMENT, unsynced};

use super::{STORE, bodies, copy_on_write, in_place, path_with_extension, synced};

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
fn a_synced_append_is_one_write_and_one_sync_once_its_files_are_there() {
    let (disk, _store, queue) = in_place(synced());
    queue.append(Message::new("first")).unwrap();
    let syncs =
        disk.take_calls().into_iter().filter(|call| matches!(call, Call::Sync | Call::SyncDir));
    assert_eq!(syncs.count(), 1);

    queue.append(Message::new("second")).unwrap();
    assert_eq!(disk.take_calls(), [Call::Write, Call::Sync]);
}

#[test]
fn a_large_synced_append_syncs_its_own_file_and_then_names_it() {
    let (disk, _store, queue) = in_place(synced());
    queue.append(Message::new(&[1; 100_000])).unwrap();
    let naming = [Call::Write, Call::Sync, Call::Rename, Call::SyncDir, Call::Create];
    assert!(disk.take_calls().ends_with(&naming));

    queue.append(Message::new(&[2; 100_000])).unwrap();
    assert_eq!(disk.take_calls().iter().filter(|&&call| call == Call::Sync).count(), 1);
}

#[test]
fn appends_during_a_sync_share_the_next_and_stay_hidden_until_then() {
    let (disk, _store, queue) = in_place(synced());
    let (entered, release) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let barriers = Mutex::new(Some((entered.clone(), release.clone())));
    disk.on_call(move |call| {
        if let Some((entered, release)) =
            (call == Call::Sync).then(|| barriers.lock().unwrap().take()).flatten()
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
        // An append writes under the lock that a sync starts by taking, so the next sync has these.
        let segment = path_with_extension(&disk, "new");
        while disk.read(&segment).unwrap().windows(8).filter(|it| it == b"follower").count() < 8 {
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
