//! Readers of the journal beside a full disk, a deletion, a new owner or a failing read.

use std::io::ErrorKind;
use std::sync::{Mutex, mpsc};
use std::thread;

use ferrylog::{Message, Store, TopicOptions};
use ferrylog_simulation::{Call, SimulatedDisk};
use ferrylog_storage::internals::Snapshots;
use ferrylog_storage::seams::checkpoint;
use ferrylog_tests::texts;

use crate::backup_in_use::{keeping_all, owner};
use crate::backup_transactions::{create_outputs, has_whole_transactions, numbers, pass_on};

/// Runs `look`, with `act` before that step of it. Returns `None` if it has fewer steps.
fn interrupted<T>(
    (disk, step): (&SimulatedDisk, u64),
    act: impl FnOnce() + Send + 'static,
    look: impl FnOnce() -> T,
) -> Option<T> {
    let (acted, has_acted) = mpsc::channel();
    disk.interrupt_at(disk.operations() + step, move || {
        act();
        acted.send(()).unwrap();
    });
    let seen = look();
    disk.interrupt_at(u64::MAX, || {});
    has_acted.try_recv().ok().map(|()| seen)
}

fn read_only(disk: &SimulatedDisk, path: &str) -> Store {
    disk.options().read_only(true).open(path).unwrap()
}

/// Makes a checkpoint that has no room for the journal's header, and so cuts off its commits.
fn cut_short(disk: &SimulatedDisk, store: &Store) {
    // The first try ends all but the outputs, and each other has room for the watermark of one.
    let has_ended = |writes| {
        let left = Mutex::new(0..writes);
        disk.on_call(move |call| match call {
            Call::Write if left.lock().unwrap().next().is_none() => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        });
        checkpoint(store).is_ok()
    };
    assert!([0, 2, 2].into_iter().any(has_ended));
    disk.on_call(|_| Ok(()));
    let journal = store.path().join("ferrylog-journal").to_string_lossy().into_owned();
    let mut files = disk.files().into_iter();
    assert!(files.any(|(path, size)| path.to_string_lossy().starts_with(&journal) && size == 4096));
}

#[test]
fn a_backup_does_not_miss_a_generation_that_is_cut_short_before_it_is_read() {
    for step in 0.. {
        let disk = SimulatedDisk::copy_on_write(0);
        let store = owner(&disk, "/short", keeping_all());
        create_outputs(&store);
        pass_on(&store, [0]);
        checkpoint(&store).unwrap();
        let same = (disk.clone(), store.clone());
        let act = move || {
            pass_on(&same.1, [1]);
            cut_short(&same.0, &same.1);
        };
        if interrupted((&disk, step), act, || store.backup("/short-copy").unwrap()).is_none() {
            return assert!(step > 50);
        }
        let copy = disk.options().reserve_bytes(0).open("/short-copy").unwrap();
        assert!(has_whole_transactions(&copy), "step {step}");
    }
}

#[test]
fn a_follower_does_not_take_a_file_that_is_being_reused_for_one_that_is_cut_short() {
    for step in 0.. {
        let disk = SimulatedDisk::copy_on_write(0);
        let store = owner(&disk, "/reused", keeping_all());
        create_outputs(&store);
        for offset in 0..2 {
            pass_on(&store, [offset]);
            cut_short(&disk, &store);
        }
        let (mut snapshots, (opened, has_opened)) =
            (Snapshots::new("/reused".as_ref(), disk.options()), mpsc::channel());
        let open = move || {
            snapshots.open().unwrap();
            opened.send(snapshots).unwrap();
        };
        if interrupted((&disk, step), open, || pass_on(&store, [2])).is_none() {
            return assert!(step > 5);
        }
        pass_on(&store, [3]);
        let beside = has_opened.recv().unwrap().open().unwrap();
        assert_eq!(numbers(&beside, "a"), [0, 1, 2, 3], "step {step}");
        assert_eq!(numbers(&read_only(&disk, "/reused"), "a"), [0, 1, 2, 3]);
    }
}

/// Deletes the topic `a`, which takes a send between the two checkpoints of that. Within the second,
/// once another topic has begun the next generation, it runs `meanwhile`.
fn delete_with_two_generations(
    disk: &SimulatedDisk,
    store: &Store,
    meanwhile: impl FnOnce() + Send + 'static,
) {
    let queue = |name| store.ensure_topic(name, TopicOptions::new()).unwrap().queues()[0].clone();
    let [deleted, other, earlier] = ["a", "b", "c"].map(queue);
    earlier.append(Message::new("earlier")).unwrap();
    let (same, deleter) = ((disk.clone(), store.clone()), thread::current().id());
    let state = Mutex::new((Some(deleted), Some(meanwhile)));
    disk.on_call(move |call| {
        let (disk, store) = &same;
        let is_due = thread::current().id() == deleter && matches!(call, Call::Write | Call::Sync);
        let Some(Ok(mut state)) = is_due.then(|| state.try_lock()) else { return Ok(()) };
        let has_next = |file| {
            let bytes = disk.read(store.path().join(format!("ferrylog-journal-{file}"))).unwrap();
            bytes.windows(4).any(|window| window == b"next")
        };
        if let Some(deleted) = state.0.take() {
            deleted.append(Message::new("deleted")).unwrap();
        } else if state.1.is_some() && store.topic("a").is_err() {
            other.append(Message::new("next")).unwrap();
            // The first file had the earlier send, and the second has the deleted one.
            state.1.take_if(|_| has_next(0)).into_iter().for_each(|meanwhile| meanwhile());
        }
        Ok(())
    });
    store.delete_topic("a").unwrap();
    disk.on_call(|_| Ok(()));
}

#[test]
fn a_reader_does_not_replay_a_deleted_topic_into_its_successor() {
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let store = disk.options().reserve_bytes(0).open("/remade").unwrap();
        let ((resume, resumed), (started, reader)) = (mpsc::channel::<()>(), mpsc::channel());
        let same = disk.clone();
        delete_with_two_generations(&disk, &store, move || {
            let (running, has_stopped) = mpsc::channel::<()>();
            let mut snapshots = Snapshots::new("/remade".as_ref(), same.options());
            let pause = move || {
                drop(running);
                resumed.recv().unwrap_err();
            };
            let open = move || {
                interrupted((&same, step), pause, || drop(snapshots.open().unwrap()))?;
                Some(snapshots)
            };
            started.send(thread::spawn(open)).unwrap();
            has_stopped.recv().unwrap_err();
        });
        let topic = store.ensure_topic("a", TopicOptions::new()).unwrap();
        topic.queues()[0].append(Message::new("new")).unwrap();
        drop(resume);
        let Some(mut snapshots) = reader.try_recv().unwrap().join().unwrap() else {
            return assert!(step > 20);
        };
        let beside = snapshots.open().unwrap();
        assert!(beside.recovery().damage.is_empty(), "step {step}: {:?}", beside.recovery());
        assert_eq!(texts(&beside.topic("a").unwrap().queues()[0]), ["new"], "step {step}");
    }
}

/// Runs `look` at a store that has lost its power, with a new owner before every third step.
fn with_a_new_owner_at_every_step<T>(
    path: &'static str,
    look: impl Fn(&SimulatedDisk) -> T,
    is_right: impl Fn(&SimulatedDisk, T) -> bool,
) {
    for seed in 0..3 {
        let crashed = SimulatedDisk::new(seed);
        let store = owner(&crashed, path, keeping_all());
        create_outputs(&store);
        checkpoint(&store).unwrap();
        pass_on(&store, 0..4);
        crashed.cut_power();
        drop(store);
        for step in (0..).step_by(3) {
            let disk = crashed.snapshot();
            let options = disk.options().reserve_bytes(0);
            let replay = move || drop(options.open(path).unwrap());
            let Some(seen) = interrupted((&disk, step), replay, || look(&disk)) else { break };
            assert!(is_right(&disk, seen), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_backup_has_what_only_the_journal_had_if_an_owner_replays_it_meanwhile() {
    let back_up = |disk: &SimulatedDisk| read_only(disk, "/taken").backup("/taken-copy").unwrap();
    with_a_new_owner_at_every_step("/taken", back_up, |disk, ()| {
        let copy = disk.options().reserve_bytes(0).open("/taken-copy").unwrap();
        has_whole_transactions(&copy) && numbers(&copy, "a").len() == 4
    });
}

#[test]
fn a_read_only_store_keeps_what_only_the_journal_had_if_an_owner_replays_it_meanwhile() {
    let read = |disk: &SimulatedDisk| {
        let beside = read_only(disk, "/replayed");
        ["a", "zz"].map(|topic| numbers(&beside, topic))
    };
    with_a_new_owner_at_every_step("/replayed", read, |_, seen| seen == [[0, 1, 2, 3]; 2]);
}

#[test]
fn a_follower_loses_no_commit_to_a_read_that_fails() {
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let store = owner(&disk, "/failing", keeping_all());
        create_outputs(&store);
        pass_on(&store, [0]);
        let mut snapshots = Snapshots::new("/failing".as_ref(), disk.options());
        snapshots.open().unwrap();
        pass_on(&store, [1]);
        let same = disk.clone();
        let fail = move || same.fail_once(Call::Other, 0, ErrorKind::Other);
        let Some(has_new) = interrupted((&disk, step), fail, || snapshots.has_new_commits("a"))
        else {
            return assert!(step > 5);
        };
        assert!(has_new);
        assert_eq!(numbers(&snapshots.open().unwrap(), "a"), [0, 1], "step {step}");
    }
}

#[test]
fn a_store_that_is_upgraded_while_it_is_opened_shows_whole_transactions() {
    let old = SimulatedDisk::new(0);
    let store = owner(&old, "/upgraded", keeping_all());
    create_outputs(&store);
    store.close().unwrap();
    drop(store);
    let marker = include_bytes!("../../stores/format-1/store/ferrylog-store");
    old.write("/upgraded/ferrylog-store", marker);
    (0..2).for_each(|file| old.remove(format!("/upgraded/ferrylog-journal-{file}")));
    for step in 0.. {
        let disk = old.snapshot();
        let options = disk.options().reserve_bytes(0);
        let upgrade = move || pass_on(&options.open("/upgraded").unwrap(), [0]);
        let Some(beside) = interrupted((&disk, step), upgrade, || read_only(&disk, "/upgraded"))
        else {
            return assert!(step > 20);
        };
        assert_eq!(numbers(&beside, "a"), numbers(&beside, "zz"), "step {step}");
    }
}
