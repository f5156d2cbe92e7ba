//! Sequences that a random run of the default size may not come upon.

use std::io::ErrorKind;

use ferrylog::{Message, Offset, Store, TopicOptions};
use ferrylog_simulation::{Call, Fault, SimulatedDisk};
use ferrylog_storage::{Progress, Status, seams};
use ferrylog_tests::TOPIC;

/// What a failure or a cut leaves is drawn at random.
const SEEDS: u64 = 40;

fn open(disk: &SimulatedDisk, path: &str) -> (Store, Progress) {
    let store = disk.options().open(path).unwrap();
    store.ensure_topic(TOPIC, TopicOptions::new()).unwrap();
    let progress = store.claim_group(TOPIC, "billing").unwrap().open().unwrap().remove(0);
    (store, progress)
}

#[test]
fn a_status_that_a_failed_write_has_stored_is_flushed_like_any_other() {
    let mut stored = 0;
    for disk in (0..SEEDS).map(SimulatedDisk::copy_on_write) {
        let (store, progress) = open(&disk, "/status");
        progress.queue().append_batch(&[Message::new("first"), Message::new("second")]).unwrap();
        disk.fail_once(Call::Write, 0, ErrorKind::Other);
        progress.set_status(Offset(0), Status::Done).unwrap_err();
        if progress.status(Offset(0)).unwrap() == Status::Done {
            stored += 1;
            progress.set_status(Offset(1), Status::Done).unwrap();
            store.flush().unwrap();
            disk.cut_power();
            drop((store, progress));
            assert_eq!(open(&disk, "/status").1.floor(), Offset(2));
        }
    }
    assert!(stored > 0);
}

#[test]
fn a_replay_makes_durable_the_header_that_a_failed_sync_has_left_in_the_cache() {
    for disk in (0..SEEDS).map(SimulatedDisk::new) {
        let (store, progress) = open(&disk, "/header");
        progress.queue().append(Message::new("in the journal")).unwrap();
        // The watermark cannot be raised either, which leaves that to the replay.
        disk.fail_at(disk.operations(), Fault::ForGood);
        seams::checkpoint(&store).unwrap_err();
        disk.kill();
        drop((store, progress));

        let _replayed = open(&disk, "/header");
        disk.cut_power();
        assert_eq!(disk.options().verify("/header").unwrap().damage, []);
    }
}

/// The kill leaves a commit in the cache alone, and the cut comes while that is replayed.
#[test]
fn a_transaction_is_whole_after_a_kill_in_its_commit_and_a_cut_in_its_replay() {
    let killed = SimulatedDisk::new(0);
    let store = killed.options().open("/commit").unwrap();
    let topic = store.ensure_topic(TOPIC, TopicOptions::new().queues(2)).unwrap();
    let mut transaction = store.transaction();
    topic.queues().iter().for_each(|queue| _ = transaction.append(queue, Message::new("half")));
    let (_, commit) = seams::write_transaction(&transaction).unwrap();
    let disk = killed.clone();
    killed.on_call(move |call| {
        if call == Call::Sync {
            disk.kill();
        }
        Ok(())
    });
    seams::lead_commit(&store, &commit).unwrap_err();
    killed.on_call(|_| Ok(()));

    let ends = |disk: &SimulatedDisk| {
        let topic = disk.options().open("/commit").unwrap().topic(TOPIC).unwrap();
        Vec::from_iter(topic.queues().iter().map(|queue| queue.end().0))
    };
    assert_eq!(ends(&killed.snapshot()), [1, 1]);
    for step in 0.. {
        let mut has_opened = false;
        for draws in 0..SEEDS / 4 {
            let disk = killed.snapshot();
            // Each of these draws from the disk's generator, and so leads to another cut.
            (0..draws).for_each(|_| drop(disk.options()));
            disk.fail_at(disk.operations() + step, Fault::Crash);
            let opened = disk.options().open("/commit");
            has_opened = !disk.has_crashed();
            disk.cut_power();
            drop(opened);
            let ends = ends(&disk);
            assert_eq!(ends[0], ends[1], "at step {step}");
        }
        if has_opened {
            break;
        }
    }
}
