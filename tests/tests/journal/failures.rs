//! Syncs that fail, and whom each failure reaches.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use ferrylog::broker::{Broker, Parcel, Request};
use ferrylog_simulation::{Call, Fault, SimulatedDisk};
use ferrylog_storage::internals::{AppendOptions, block_on, waker_fn};
use ferrylog_storage::seams::{checkpoint, lead_commit, step_background, write_transaction};
use ferrylog_storage::{
    Durability, Error, Message, Offset, QueueId, Status, TopicOptions, Verdict, WhenFull,
};
use ferrylog_tests::{PATIENCE, read_all, until};

use crate::rig::Rig;

/// Holds up the next `count` syncs. Each hands over a channel, and does as it is then told.
fn hold_syncs(rig: &Rig, count: usize) -> mpsc::Receiver<mpsc::Sender<std::io::Result<()>>> {
    let ((held, syncs), seen) = (mpsc::channel(), AtomicUsize::new(0));
    rig.disk.on_call(move |call| {
        if call != Call::Sync || seen.fetch_add(1, Ordering::Relaxed) >= count {
            return Ok(());
        }
        let (verdict, told) = mpsc::channel();
        held.send(verdict).unwrap();
        told.recv().unwrap_or(Ok(()))
    });
    syncs
}

#[test]
fn a_failed_sync_of_the_journal_stops_every_write_and_says_so() {
    let rig = Rig::new(0, TopicOptions::new());
    rig.send("a", "confirmed");
    let progress = rig.progress().remove(0);
    rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    let unknown = rig.queue("a").append(Message::new("unknown"));
    assert!(matches!(unknown, Err(Error::OutcomeUnknown { .. })));

    rig.syncs();
    for refused in [
        rig.queue("b").append_deferred(Message::new("refused")).map(drop),
        progress.set_status(Offset(0), Status::Done),
        rig.store.transaction().append(&rig.queue("b"), Message::new("refused")).commit().map(drop),
        rig.store.delete_topic("b"),
        rig.store.close(),
    ] {
        let error = refused.unwrap_err();
        assert!(matches!(error, Error::SyncFailed { .. }), "{error}");
        assert!(error.to_string().contains("journal"), "{error}");
    }
    assert_eq!(rig.syncs(), 0);
    assert_eq!(rig.after_power_cut().texts("a")[0], "confirmed");
}

#[test]
fn a_queue_whose_own_sync_fails_keeps_its_journal_and_stops_no_other() {
    for seed in 0..8 {
        let rig = Rig::new(seed, TopicOptions::new());
        rig.send("a", "confirmed");
        rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
        for _ in 0..2 {
            assert!(matches!(checkpoint(&rig.store), Err(Error::SyncFailed { .. })));
        }
        rig.send("b", "later");
        rig.store.close().unwrap_err();

        // The cache still has what the failed sync lost, and the replay must not trust it.
        let rig = rig.after_kill().after_power_cut();
        assert_eq!([rig.texts("a"), rig.texts("b")], [["confirmed"], ["later"]]);
    }
}

#[test]
fn a_send_is_not_confirmed_once_the_last_sync_of_its_queue_has_failed() {
    let rig = Rig::new(0, TopicOptions::new());
    let (queue, syncs) = (rig.queue("a"), hold_syncs(&rig, 2));
    thread::scope(|scope| {
        scope.spawn(|| rig.send("b", "earlier"));
        let earlier_commit = syncs.recv().unwrap();
        queue.append_deferred(Message::new("lost")).unwrap();
        let commit = queue.start_sync().unwrap();
        scope.spawn(|| rig.store.close().unwrap_err());
        syncs.recv().unwrap().send(Err(ErrorKind::Other.into())).unwrap();
        until(|| queue.reader(Offset(0)).read().is_err());
        earlier_commit.send(Ok(())).unwrap();
        assert!(matches!(commit.wait(), Err(Error::SyncFailed { .. })));
    });
}

#[test]
fn the_failure_of_a_queues_own_sync_does_not_reach_the_next_commit() {
    let rig = Rig::new(0, TopicOptions::new());
    let (large, small) = (rig.queue("a"), rig.queue("b"));
    large.append_deferred(Message::new(vec![1; 300_000])).unwrap();
    let syncs = hold_syncs(&rig, 1);
    let failing = large.start_sync().unwrap();
    let own_sync = syncs.recv().unwrap();
    let mut transaction = rig.store.transaction();
    transaction.append(&small, Message::new("healthy"));
    let (_, next) = transaction.start_commit(&AppendOptions::new()).unwrap();
    own_sync.send(Err(ErrorKind::Other.into())).unwrap();

    assert!(matches!(failing.wait(), Err(Error::SyncFailed { .. })));
    next.wait().unwrap();
    assert_eq!(rig.after_power_cut().texts("b"), ["healthy"]);
}

#[test]
fn a_request_to_several_queues_is_confirmed_in_those_whose_sync_has_not_failed() {
    let rig = Rig::new(0, TopicOptions::new().queues(2));
    let parcel = |queue, bytes| {
        Parcel::new(QueueId(queue), vec![Message::new(vec![1; bytes])], false, Duration::ZERO)
    };
    let request = Request::new("a", 2, vec![parcel(0, 300_000), parcel(1, 10)]);
    rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    let answers = rig.store.send(&request).unwrap();
    assert!(matches!(answers[..], [Err(Error::OutcomeUnknown { .. }), Ok(_)]), "{answers:?}");
    assert_eq!(rig.after_power_cut().store.topic("a").unwrap().queues()[1].end(), Offset(1));
}

#[test]
fn a_queue_that_has_failed_is_kept_out_of_the_commits_of_others() {
    let rig = Rig::new(0, TopicOptions::new());
    let (failed, healthy) = (rig.queue("a"), rig.queue("b"));
    failed.append_deferred(Message::new(vec![1; 300_000])).unwrap();
    rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    for _ in 0..2 {
        let mut transaction = rig.store.transaction();
        let (_, commit) =
            write_transaction(transaction.append(&healthy, Message::new("m"))).unwrap();
        assert!(matches!(rig.store.flush(), Err(Error::SyncFailed { .. })));
        step_background(&rig.store);
        lead_commit(&rig.store, &commit).unwrap();
    }
    assert_eq!(rig.after_power_cut().texts("b"), ["m", "m"]);
}

#[test]
fn a_transaction_is_not_committed_without_a_queue_that_has_closed_undecided() {
    // With nothing mapped, a commit can be held up while it reads a queue.
    let disk = SimulatedDisk::new(0);
    let store = disk.options().max_mapped_bytes(0).open("/closed-undecided").unwrap();
    let [a, b] = ["a", "b"]
        .map(|name| store.ensure_topic(name, TopicOptions::new()).unwrap().queues()[0].clone());
    let mut transaction = store.transaction();
    transaction.append(&a, Message::new("half")).append(&b, Message::new("half"));
    write_transaction(&transaction).unwrap();

    let ((held, calls), step) = (mpsc::channel(), AtomicUsize::new(0));
    disk.on_call(move |call| {
        let is_helper = thread::current().name() == Some("ferrylog-sync");
        let wanted = [Call::Write, Call::Write, Call::SyncDir, Call::Other];
        let at = step.load(Ordering::Relaxed);
        if wanted.get(at) != Some(&call) || is_helper != (call == Call::Other) {
            return Ok(());
        }
        step.store(at + 1, Ordering::Relaxed);
        if call == Call::Write {
            return Err(ErrorKind::Other.into());
        }
        let (go_on, told) = mpsc::channel::<()>();
        held.send(go_on).unwrap();
        told.recv().or(Ok(()))
    });
    thread::scope(|scope| {
        scope.spawn(|| store.delete_topic("b").unwrap_err());
        let last_sync_of_b = calls.recv_timeout(PATIENCE).unwrap();
        let commit = a.start_sync().unwrap();
        let gathering_of_a = calls.recv_timeout(PATIENCE).unwrap();
        drop(last_sync_of_b);
        until(|| b.reader(Offset(0)).read().is_err());
        drop(gathering_of_a);
        assert!(commit.wait().is_err());
    });
    let rig = Rig { disk, store: store.clone() }.after_power_cut();
    assert_eq!(rig.texts("a"), rig.texts("b"));
}

#[test]
fn a_readers_waker_that_panics_keeps_nobody_from_hearing_of_a_commit() {
    let rig = Rig::new(0, TopicOptions::new());
    let queue = rig.queue("a");
    for offset in 0..2 {
        assert!(queue.watch(Offset(offset), &waker_fn(|| panic!("the runtime is gone"))));
        queue.append_deferred(Message::new("m")).unwrap();
        block_on(queue.start_sync().unwrap(), PATIENCE).unwrap().unwrap();
    }
}

#[test]
fn a_panic_within_a_commit_fails_it_and_stops_the_store() {
    let rig = Rig::new(0, TopicOptions::new());
    let queue = rig.queue("a");
    queue.append_deferred(Message::new("m")).unwrap();
    rig.disk.on_call(|call| if call == Call::Sync { panic!("a bug") } else { Ok(()) });
    let outcome = block_on(queue.start_sync().unwrap(), PATIENCE);
    rig.disk.on_call(|_| Ok(()));
    assert!(matches!(outcome, Some(Err(_))));
    assert!(rig.queue("b").append(Message::new("refused")).is_err());
}

#[test]
fn a_transaction_that_waits_for_a_queues_disk_holds_up_no_commit() {
    let rig = Rig::new(0, TopicOptions::new());
    rig.send("a", "before");
    rig.store.close().unwrap();
    // The first append to a queue that was closed takes a sync.
    let rig = rig.reopened();
    let (queue, syncs) = (rig.queue("a"), hold_syncs(&rig, 1));
    thread::scope(|scope| {
        let commit = || rig.store.transaction().append(&queue, Message::new("slow")).commit();
        scope.spawn(move || commit().unwrap());
        let _held = syncs.recv().unwrap();
        let other = scope.spawn(|| rig.send("b", "other"));
        until(|| other.is_finished());
    });
    assert_eq!(rig.texts("a"), ["before", "slow"]);
}

#[test]
fn a_file_that_a_full_disk_has_cut_short_is_reused_with_no_false_gap() {
    for step in 0.. {
        let rig = Rig::on(SimulatedDisk::copy_on_write(step), TopicOptions::new());
        let (progress, to) = (rig.progress().remove(0), rig.queue("b"));
        rig.send("a", "m");
        rig.disk.on_call(|call| match call {
            Call::Write => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        });
        checkpoint(&rig.store).unwrap();
        rig.disk.on_call(|_| Ok(()));
        assert!(rig.journal_files().iter().any(|&(_, bytes)| bytes == 4096));
        // The other file stays live, and says where the first one's commits used to end.
        rig.send("a", "m");
        rig.disk.stall_checkpoint(&rig.store).unwrap();
        assert_eq!(rig.read_only().texts("a"), ["m", "m"]);

        rig.disk.fail_at(rig.disk.operations() + step, Fault::Crash);
        let mut transaction = rig.store.transaction();
        transaction.complete(&progress, Offset(0)).append(&to, Message::new("once"));
        let has_returned = transaction.commit().is_ok() && !rig.disk.has_crashed();
        drop(progress);
        let after = rig.after_kill();
        assert!(after.store.recovery().damage.is_empty(), "at step {step}");
        let is_done = after.progress()[0].status(Offset(0)).unwrap() == Status::Done;
        assert_eq!(after.texts("b").len(), usize::from(is_done), "at step {step}");
        if has_returned {
            break;
        }
    }
}

#[test]
fn records_that_the_cache_has_lost_are_not_confirmed_through_the_journal() {
    let rig = Rig::new(0, TopicOptions::new());
    rig.queue("a").append_deferred(Message::new("evicted")).unwrap();
    // A failed writeback and an eviction leave zeros, and only a sync of that file reports it.
    let (path, _) = rig.files_named(".new").remove(0);
    let mut bytes = rig.disk.read(&path).unwrap();
    bytes[4096..].fill(0);
    rig.disk.write(&path, &bytes);
    rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    let error = rig.queue("a").sync().unwrap_err();
    assert!(matches!(&error, Error::SyncFailed { path: file, .. } if *file == path), "{error}");
}

#[test]
fn a_dead_letter_is_listed_whichever_write_fails() {
    for seed in 0..64 {
        let write = seed as usize % 8;
        let rig = Rig::new(seed, TopicOptions::new());
        rig.send("a", "m");
        let (progress, record) = (rig.progress().remove(0), read_all(&rig.queue("a")).remove(0));
        rig.disk.fail_once(Call::Write, write, ErrorKind::Other);
        let is_buried = progress.bury(&record, &Verdict::new(1, "no")).is_ok();
        rig.disk.on_call(|_| Ok(()));
        let listed = rig.store.topic("a").unwrap().group("g").unwrap().dead_letters().count();
        let is_marked = progress.status(Offset(0)).unwrap().is_finished();
        assert_eq!(listed, usize::from(is_buried || is_marked), "at write {write}");
    }
}

#[test]
fn a_full_topic_that_cannot_seal_its_segments_refuses_a_send_and_does_not_spin() {
    const MAX_RENAMES: usize = 1000;
    let dropping = TopicOptions::new().max_bytes(256 << 10).when_full(WhenFull::DropOldest);
    let (rig, renames) =
        (Rig::new(0, dropping.durability(Durability::Interval)), Arc::new(AtomicUsize::new(0)));
    let (progress, counted) = (rig.progress().remove(0), renames.clone());
    rig.disk.on_call(move |call| {
        // Only the first segment gets its name, until it is clear that the send would never end.
        let fails = call == Call::Rename
            && (1..MAX_RENAMES).contains(&counted.fetch_add(1, Ordering::Relaxed));
        if fails { Err(ErrorKind::Other.into()) } else { Ok(()) }
    });
    let (queue, message) = (rig.queue("a"), Message::new(vec![1; 20_000]));
    let send_and_finish =
        || progress.set_status(queue.append(message.clone())?.offset, Status::Done);
    assert!((0..100).any(|_| send_and_finish().is_err()));
    assert!(renames.load(Ordering::Relaxed) < MAX_RENAMES);
}
