//! Deleting topics and groups.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrylog::{Error, Message, Offset, Position, Producer, WhenFull};
use ferrylog_simulation::{Call, Fault, SimulatedDisk};
use ferrylog_storage::seams;
use ferrylog_tests::{
    Fixture, TOPIC, append_numbered, files, finish, numbered, read_all, unsynced,
};

use crate::{bury, capped};

#[test]
fn a_deleted_topic_is_gone_for_its_handles_and_starts_afresh_at_the_next_send() {
    let fixture = Fixture::default();
    let producer = Producer::new(&fixture.store);
    let old = producer.send(TOPIC, Message::new("old")).unwrap();
    finish(&fixture.progress("g"), [0]);
    let held = read_all(fixture.queue()).remove(0);
    fixture.store.delete_topic(TOPIC).unwrap();

    assert_eq!(
        (held.body(), files::contents(&fixture.path().join("topics")).len()),
        (&b"old"[..], 0)
    );
    assert!(matches!(fixture.queue().append(Message::new("m")), Err(Error::TopicNotFound { .. })));
    assert!(matches!(fixture.store.delete_topic(TOPIC), Err(Error::TopicNotFound { .. })));
    let new = producer.send(TOPIC, Message::new("new")).unwrap();
    assert!(new.offset == old.offset && new.id != old.id);
    assert_eq!(fixture.reopen().topic.stats().unwrap().groups, []);
}

#[test]
fn what_is_in_use_or_missing_is_not_deleted() {
    let fixture = Fixture::default();
    let _progress = fixture.progress("g");
    assert!(matches!(fixture.store.delete_topic(TOPIC), Err(Error::GroupInUse { .. })));
    assert!(matches!(fixture.topic.delete_group("g"), Err(Error::GroupInUse { .. })));
    assert!(matches!(fixture.topic.delete_group("other"), Err(Error::GroupNotFound { .. })));
    assert_eq!(fixture.topic.stats().unwrap().groups.len(), 1);
}

#[test]
fn a_deleted_group_pins_nothing_and_leaves_nothing_to_its_successor() {
    let fixture = Fixture::still(capped(WhenFull::DropOldest).keep_for(Duration::ZERO));
    let (kept, doomed) = (fixture.progress("kept"), fixture.progress("doomed"));
    fixture.send(numbered(0..1000));
    bury(&doomed, 999).unwrap();
    finish(&kept, 0..1000);
    assert!(fixture.stats("doomed").lost > 0);
    drop(doomed);
    fixture.topic.delete_group("doomed").unwrap();
    fixture.store.reclaim().unwrap();

    assert_eq!(fixture.progress("doomed").floor(), Offset(1000));
    let stats = fixture.stats("doomed");
    assert_eq!((stats.lost, stats.dead), (0, 0));
}

#[test]
fn a_power_cut_at_any_step_leaves_all_of_a_topic_or_group_or_none() {
    let (before, path) = (SimulatedDisk::new(0), "/deleting");
    let store = before.options().open(path).unwrap();
    let topic = store.ensure_topic(TOPIC, unsynced().queues(2)).unwrap();
    topic.queues().iter().for_each(|queue| append_numbered(queue, 0..1));
    store
        .claim_group(TOPIC, "g")
        .unwrap()
        .open()
        .unwrap()
        .iter()
        .for_each(|progress| finish(progress, [0]));
    store.close().unwrap();

    let mut outcomes = Vec::new();
    for step in 0.. {
        let disk = before.snapshot();
        let store = disk.options().open(path).unwrap();
        disk.fail_at(disk.operations() + step, Fault::Crash);
        let deleted =
            store.topic(TOPIC).unwrap().delete_group("g").and_then(|()| store.delete_topic(TOPIC));
        disk.cut_power();
        let stats = disk
            .options()
            .open(path)
            .unwrap()
            .topics()
            .unwrap()
            .pop()
            .map(|topic| topic.stats().unwrap());
        outcomes.push(
            stats.map(|stats| (stats.messages, stats.groups.first().map(|group| group.pending))),
        );
        assert_eq!(disk.options().verify(path).unwrap().damage, []);
        if deleted.is_ok() {
            break;
        }
    }
    assert_eq!(outcomes.last(), Some(&None));
    outcomes.sort_unstable();
    outcomes.dedup();
    assert_eq!(outcomes, [None, Some((2, None)), Some((2, Some(0)))]);
}

#[test]
fn a_deletion_that_fails_at_any_step_never_brings_the_group_back_empty() {
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let store = disk.options().open("/failing").unwrap();
        let topic = store.ensure_topic(TOPIC, unsynced().keep_for(Duration::ZERO)).unwrap();
        append_numbered(&topic.queues()[0], 0..2);
        finish(&store.claim_group(TOPIC, "g").unwrap().open().unwrap()[0], [0]);
        store.flush().unwrap();
        let struck = disk.operations() + step;
        disk.fail_at(struck, Fault::Once);
        let _ = topic.delete_group("g");
        if disk.operations() <= struck {
            break;
        }
        store.reclaim().unwrap();
        assert!(
            topic.stats().unwrap().groups.iter().all(|group| group.pending == 1),
            "step {step}"
        );
    }
}

#[test]
fn a_group_that_survives_a_failed_deletion_keeps_its_losses() {
    let mut survivors = 0;
    for seed in 0..32 {
        let (disk, path) = (SimulatedDisk::new(seed), "/surviving");
        let store = disk.options().open(path).unwrap();
        let topic = store.ensure_topic(TOPIC, capped(WhenFull::DropOldest)).unwrap();
        topic.ensure_group("g", Position::Earliest).unwrap();
        append_numbered(&topic.queues()[0], 0..1000);
        let lost = topic.group("g").unwrap().stats().unwrap().lost;
        seams::checkpoint(&store).unwrap();
        let syncs = AtomicU64::new(0);
        disk.on_call(move |call| {
            let fails = call == Call::SyncDir && syncs.fetch_add(1, Relaxed) <= seed % 2;
            if fails { Err(ErrorKind::Other.into()) } else { Ok(()) }
        });
        topic.delete_group("g").unwrap_err();
        disk.on_call(|_| Ok(()));
        disk.cut_power();
        drop((topic, store));

        let topic = disk.options().open(path).unwrap().topic(TOPIC).unwrap();
        if let Ok(group) = topic.group("g") {
            survivors += 1;
            assert!(lost > 0 && group.stats().unwrap().lost == lost, "with seed {seed}");
        }
    }
    assert!(survivors > 0);
}
