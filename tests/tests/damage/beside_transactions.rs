//! Looking at a store while its owner commits transactions and makes checkpoints.

use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use ferrylog::{Position, Store};
use ferrylog_simulation::{SimulatedDisk, step_background};
use ferrylog_storage::internals::Snapshots;
use ferrylog_storage::seams::checkpoint;

use crate::backup_in_use::{MESSAGES, bury, keeping_all, owner, progress, send};
use crate::backup_transactions::{OUTPUTS, create_outputs, numbers, pass_on};

/// This is the number of a plain message that only fills a segment.
const FILLER: u64 = 99;

const ACTS: [fn(&Store); 5] = [
    // Sealing a segment raises its watermark with no checkpoint.
    |store| {
        pass_on(store, 2..4);
        (0..3).for_each(|_| send(store, "zz", FILLER));
        step_background(store);
    },
    |store| pass_on(store, 2..5),
    |store| checkpoint(store).unwrap(),
    |store| {
        pass_on(store, 2..4);
        checkpoint(store).unwrap();
        pass_on(store, 4..5);
    },
    |store| {
        for offset in 2..MESSAGES {
            checkpoint(store).unwrap();
            pass_on(store, [offset]);
        }
    },
];

/// Tests that share a process need paths of their own, even on different disks.
fn path() -> PathBuf {
    format!("/beside-{:?}", thread::current().id()).into()
}

/// Its journal has two transactions.
fn pipeline(disk: &SimulatedDisk) -> Store {
    let store = owner(disk, path().to_str().unwrap(), keeping_all());
    create_outputs(&store);
    pass_on(&store, 0..2);
    store
}

/// Runs `interrupted` once for each of its steps, with `interruption` before that step.
fn at_every_step(
    interrupted: impl Fn(&SimulatedDisk, &Store),
    interruption: impl Fn(&SimulatedDisk, &Store) + Copy + Send + 'static,
) {
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let (store, (came, has_come)) = (pipeline(&disk), mpsc::channel());
        let same = (disk.clone(), store.clone());
        disk.interrupt_at(disk.operations() + step, move || {
            interruption(&same.0, &same.1);
            came.send(()).unwrap();
        });
        interrupted(&disk, &store);
        disk.interrupt_at(u64::MAX, || {});
        if has_come.try_recv().is_err() {
            return assert!(step > 5);
        }
    }
}

fn read_only(disk: &SimulatedDisk) -> Store {
    disk.options().read_only(true).open(path()).unwrap()
}

fn pending(store: &Store) -> u64 {
    store.topic("z").unwrap().stats().unwrap().groups[0].pending
}

fn check_opening(disk: &SimulatedDisk, _: &Store) {
    let beside = read_only(disk);
    disk.interrupt_at(u64::MAX, || {});
    assert!(beside.recovery().damage.is_empty(), "{:?}", beside.recovery().damage);
    let [first, mut second] = OUTPUTS.map(|topic| numbers(&beside, topic));
    second.retain(|&number| number != FILLER);
    assert!(first == second && first.starts_with(&[0, 1]), "{first:?} {second:?}");
}

fn check_verification(disk: &SimulatedDisk, _: &Store) {
    assert_eq!(disk.options().verify(path()).unwrap().damage, []);
}

#[test]
fn a_read_only_store_has_whole_transactions_and_finds_no_damage() {
    for act in ACTS {
        at_every_step(check_opening, move |_, store| act(store));
        at_every_step(|_, store| act(store), check_opening);
    }
}

#[test]
fn verify_takes_no_commit_or_checkpoint_for_damage() {
    for act in ACTS {
        at_every_step(check_verification, move |_, store| act(store));
        at_every_step(|_, store| act(store), check_verification);
    }
}

#[test]
fn a_read_only_store_shows_what_a_later_owner_does() {
    for seed in 0..20 {
        let disk = SimulatedDisk::new(seed);
        let store = pipeline(&disk);
        bury(&progress(&store, "z"), 2, false);
        disk.cut_power();
        drop(store);
        let beside = read_only(&disk);
        let counts = || {
            let group = beside.topic("z").unwrap().stats().unwrap().groups.remove(0);
            (beside.topic("z").unwrap().queues()[0].end().0 - group.pending, group.dead)
        };
        assert_eq!(counts(), (3, 1), "seed {seed}");

        let store = disk.options().reserve_bytes(0).open(path()).unwrap();
        store.topic("z").unwrap().group("g").unwrap().seek(Position::Earliest).unwrap();
        assert_eq!(counts(), (0, 0), "seed {seed}");
        bury(&progress(&store, "z"), 0, false);
        assert_eq!(counts(), (1, 1), "seed {seed}");
    }
}

#[test]
fn a_store_that_is_opened_within_a_commit_shows_the_later_ones_of_its_groups() {
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let (store, (opened, has_opened)) = (pipeline(&disk), mpsc::channel());
        let same = disk.clone();
        disk.interrupt_at(disk.operations() + step, move || opened.send(read_only(&same)).unwrap());
        bury(&progress(&store, "z"), 2, false);
        disk.interrupt_at(u64::MAX, || {});
        let Ok(beside) = has_opened.try_recv() else { return assert!(step > 5) };
        bury(&progress(&store, "z"), 3, false);
        let dead = beside.topic("z").unwrap().stats().unwrap().groups[0].dead;
        assert_eq!((pending(&beside), dead), (2, 2), "step {step}");
        store.topic("z").unwrap().group("g").unwrap().seek(Position::Earliest).unwrap();
        assert_eq!(pending(&beside), MESSAGES, "step {step}");
    }
}

#[test]
fn a_follower_hears_of_commits_to_its_topic_and_sees_them() {
    let disk = SimulatedDisk::new(0);
    let store = pipeline(&disk);
    let mut snapshots = Snapshots::new(&path(), disk.options());
    for offset in 2..MESSAGES {
        assert_eq!(numbers(&snapshots.open().unwrap(), "a"), Vec::from_iter(0..offset));
        assert!(!snapshots.has_new_commits("a"));
        pass_on(&store, [offset]);
        assert!(snapshots.has_new_commits("a"));
        if offset % 2 == 0 {
            checkpoint(&store).unwrap();
        }
    }
    bury(&progress(&store, "a"), 0, false);
    assert!(!snapshots.has_new_commits("zz"));
}

#[test]
fn a_follower_does_not_read_the_journal_again() {
    let steps_after = |transactions: u64| {
        let disk = SimulatedDisk::new(0);
        let store = pipeline(&disk);
        let output = store.topic("a").unwrap();
        for _ in 0..transactions {
            let message = ferrylog::Message::new([0; 100].as_slice());
            store.transaction().append(&output.queues()[0], message).commit().unwrap();
        }
        let mut snapshots = Snapshots::new(&path(), disk.options());
        snapshots.open().unwrap();
        let before = disk.operations();
        assert_eq!(
            snapshots.open().unwrap().topic("a").unwrap().queues()[0].end().0,
            2 + transactions
        );
        disk.operations() - before
    };
    assert_eq!(steps_after(1), steps_after(300));
}
