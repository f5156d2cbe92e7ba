//! A group's status stays consistent on a disk that copies on write, refuses calls or is damaged.
//!
//! Each test has a path of its own, since groups are claimed by path across all disks.

use std::io::ErrorKind;

use ferrylog_simulation::{Call, NO_DESCRIPTOR, SimulatedDisk};
use ferrylog_storage::{
    Durability, Error, Message, Offset, Progress, Status, Store, TopicOptions, Verdict,
};

use super::path_with_extension;

fn progress_through(store: &Store, messages: usize) -> Progress {
    let topic =
        store.ensure_topic("t", TopicOptions::new().durability(Durability::Interval)).unwrap();
    topic.queues()[0].append_batch(&vec![Message::new("m"); messages]).unwrap();
    store.claim_group("t", "g").unwrap().open().unwrap().remove(0)
}

#[test]
fn status_needs_no_mapped_stores_where_they_are_unsafe() {
    let disk = SimulatedDisk::copy_on_write(0);
    let store = disk.options().open("/unmapped").unwrap();
    let progress = progress_through(&store, 2000);
    progress.set_status(Offset(1999), Status::Done).unwrap();
    assert_eq!(progress.status(Offset(1999)).unwrap(), Status::Done);
    assert_eq!(progress.pending_before(Offset(2000)).unwrap(), 1999);
    assert_eq!(disk.signals(), 0);
}

#[test]
fn a_start_that_cannot_wait_leaves_the_check_for_clones_to_another_write() {
    let store = SimulatedDisk::new(0).options().open("/at-once").unwrap();
    let progress = progress_through(&store, 3);
    progress.set_status(Offset(0), Status::Done).unwrap();
    store.flush().unwrap();
    assert!(!progress.start_at_once(Offset(2), Default::default()));
    progress.set_status(Offset(1), Status::Done).unwrap();
    assert!(progress.start_at_once(Offset(2), Default::default()));
}

#[test]
fn a_failed_sync_stops_the_index() {
    let disk = SimulatedDisk::new(0);
    let store = disk.options().open("/stopped").unwrap();
    let progress = progress_through(&store, 2);
    store.flush().unwrap();
    progress.set_status(Offset(0), Status::Done).unwrap();
    disk.fail_once(Call::Sync, 0, ErrorKind::Other);
    for _ in 0..2 {
        assert!(matches!(store.flush(), Err(Error::SyncFailed { .. })));
    }
    assert!(matches!(progress.set_status(Offset(1), Status::Done), Err(Error::SyncFailed { .. })));
}

#[test]
fn a_sync_that_found_no_descriptor_is_made_by_the_next_flush() {
    for seed in 0..8 {
        let (disk, path) = (SimulatedDisk::new(seed), format!("/postponed-{seed}"));
        let store = disk.options().open(&path).unwrap();
        let progress = progress_through(&store, 2);
        store.flush().unwrap();
        progress.set_status(Offset(1), Status::Done).unwrap();
        disk.on_call(|call| if call == Call::Sync { Err(NO_DESCRIPTOR.into()) } else { Ok(()) });
        assert!(matches!(store.flush(), Err(Error::Io { .. })));
        disk.on_call(|_| Ok(()));
        store.flush().unwrap();
        disk.cut_power();
        drop((progress, store));

        let progress = progress_through(&disk.options().open(&path).unwrap(), 0);
        assert_eq!(progress.status(Offset(1)).unwrap(), Status::Done, "seed {seed}");
    }
}

#[test]
fn a_message_is_not_marked_dead_unless_its_copy_is_durable() {
    let disk = SimulatedDisk::new(0);
    let store = disk.options().open("/not-dead").unwrap();
    let progress = progress_through(&store, 1);
    let record = progress.queue().reader(Offset(0)).read().unwrap().unwrap();
    disk.on_call(|call| if call == Call::Sync { Err(NO_DESCRIPTOR.into()) } else { Ok(()) });
    assert!(progress.bury(&record, &Verdict::new(1, "no")).is_err());
    assert_eq!(progress.status(Offset(0)).unwrap(), Status::NEW);
}

#[test]
fn dead_lettering_that_failed_after_its_copy_ends_in_one_state_whatever_follows() {
    for (follows, letters) in [("bury", 1), ("open", 1), ("success", 0)] {
        let disk = SimulatedDisk::new(0);
        let store = disk.options().open("/half-dead").unwrap();
        let progress = progress_through(&store, 1);
        let record = progress.queue().reader(Offset(0)).read().unwrap().unwrap();
        let verdict = Verdict::new(1, "no").holding(true);
        disk.on_call(|call| if call == Call::Sync { Err(NO_DESCRIPTOR.into()) } else { Ok(()) });
        let failed = progress.bury(&record, &verdict);
        assert!(matches!(failed, Err(Error::OutcomeUnknown { .. })), "{failed:?}");
        disk.on_call(|_| Ok(()));
        match follows {
            "bury" => drop(progress.bury(&record, &verdict)),
            "success" => progress.complete_late(Offset(0)).unwrap(),
            _ => {
                drop(progress);
                store.claim_group("t", "g").unwrap().open().unwrap();
            }
        }
        store.flush().unwrap();
        let stats = store.topic("t").unwrap().stats().unwrap().groups.remove(0);
        assert_eq!((stats.pending, stats.dead), (0, letters), "{follows}");
    }
}

#[test]
fn a_repair_clears_a_word_that_the_end_of_its_file_cuts_short() {
    let disk = SimulatedDisk::new(0);
    let store = disk.options().open("/cut-short").unwrap();
    progress_through(&store, 2).set_status(Offset(1), Status::Done).unwrap();
    store.close().unwrap();
    let path = path_with_extension(&disk, "status");
    disk.write(&path, &disk.read(&path).unwrap()[..12]);

    assert_eq!(disk.options().verify("/cut-short").unwrap().damage.len(), 1);
    disk.options().repair("/cut-short").unwrap();
    assert_eq!(disk.options().verify("/cut-short").unwrap().damage, []);
}

#[test]
fn condemned_messages_are_found_without_a_step_for_each_offset_between_them() {
    let (disk, far) = (SimulatedDisk::new(0), Offset(1 << 50));
    let condemned = Status::Condemned { tries: Default::default(), holds: true };
    let store = disk.options().open("/far-apart").unwrap();
    progress_through(&store, 1).set_status(Offset(0), condemned).unwrap();
    store.flush().unwrap();
    disk.kill();
    disk.write(format!("/far-apart/topics/t/queues/0/{:020}-{:020}.extent", 0, far.0), &[]);

    let progress = progress_through(&disk.options().open("/far-apart").unwrap(), 1);
    progress.set_status(far, condemned).unwrap();
    let mut holders = Vec::new();
    progress.each_holder(|record| holders.push(record.offset())).unwrap();
    assert_eq!(holders, [Offset(0), far]);
}
