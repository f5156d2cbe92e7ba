//! Going through a group's letters while something else changes them.

use std::sync::{Barrier, mpsc};
use std::thread;

use ferrylog::{Error, Offset, Stage, TopicOptions};
use ferrylog_storage::simulation::step_background;
use ferrylog_tests::finish;

use crate::rig::{CONDEMNED, KEY, LARGE, Rig, of, verdict};

#[test]
fn a_holder_that_dies_again_meanwhile_is_visited_once() {
    let rig = Rig::new();
    rig.send(3, 10);
    let copies = rig.bury(0..3);
    rig.group().redrive(|_| true).unwrap();
    let (progress, mut visited) = (rig.progress(), Vec::new());
    let visit = |record: &ferrylog::Record| {
        if visited.is_empty() {
            // One that has been visited, and one that has not.
            copies[..2].iter().for_each(|&copy| drop(progress.bury_again(copy, &verdict())));
        }
        visited.push(record.offset().0);
    };
    progress.each_holder(visit).unwrap();
    assert_eq!(visited, [0, 2, 1]);
}

#[test]
fn a_holder_that_gets_its_letter_meanwhile_is_visited_once_and_a_purged_one_not_at_all() {
    let rig = Rig::with(0, TopicOptions::new().keep_bytes(0));
    rig.send(4, LARGE);
    let (progress, mut visited) = (rig.progress(), Vec::new());
    (0..4).for_each(|offset| progress.set_status(Offset(offset), CONDEMNED).unwrap());
    let visit = |record: &ferrylog::Record| {
        if visited.is_empty() {
            rig.store.reclaim().unwrap();
            rig.group().purge(of(2)).unwrap();
        }
        visited.push(record.offset().0);
    };
    progress.each_holder(visit).unwrap();
    assert_eq!((visited, rig.queue().first()), (vec![0, 1, 3], Offset(4)));
}

#[test]
fn a_letter_that_two_threads_bury_again_is_replaced_once() {
    let rig = Rig::new();
    rig.send(200, 10);
    let copies = rig.bury(0..200);
    rig.group().redrive(|_| true).unwrap();
    let (progress, start) = (rig.progress(), Barrier::new(2));
    let bury_all_again = || {
        let bury_again = |&copy| {
            start.wait();
            progress.bury_again(copy, &verdict()).err()
        };
        let errors: Vec<Error> = copies.iter().filter_map(bury_again).collect();
        errors.iter().all(|error| matches!(error, Error::NoSuchOffset { .. }))
    };
    thread::scope(|scope| {
        scope.spawn(|| assert!(bury_all_again()));
        assert!(bury_all_again());
    });
    assert_eq!(progress.open_letters(), Offset(200)..Offset(400));
}

#[test]
fn a_message_that_gets_its_letter_meanwhile_is_listed_once() {
    for step in 0.. {
        let rig = Rig::with(0, TopicOptions::new().keep_bytes(0));
        rig.send(4, LARGE);
        let progress = rig.progress();
        finish(&progress, [1, 3]);
        [0, 2].iter().for_each(|&offset| progress.set_status(Offset(offset), CONDEMNED).unwrap());
        let (reader, store, (acted, has_acted)) =
            (rig.read_only(), rig.store.clone(), mpsc::channel());
        rig.disk.interrupt_at(rig.disk.operations() + step, move || {
            store.reclaim().unwrap();
            acted.send(()).unwrap();
        });
        let mut listed = reader.listed();
        rig.disk.interrupt_at(u64::MAX, || {});
        listed.sort_unstable();
        assert_eq!(listed, [0, 2], "at step {step}");
        if has_acted.try_recv().is_err() {
            return;
        }
    }
}

#[test]
fn a_message_that_dies_during_a_search_is_found_dead() {
    let rig = Rig::new();
    rig.send(6, LARGE);
    let mut stages = rig.topic.find(KEY).map(|found| found.unwrap().groups[0].1);
    assert_eq!(stages.next(), Some(Stage::Waiting));
    rig.bury([1]);
    assert_eq!(stages.next(), Some(Stage::Dead));
    // Now the floor passes them too.
    finish(&rig.progress(), [0, 2, 4]);
    rig.bury([3]);
    step_background(&rig.store);
    assert_eq!(Vec::from_iter(stages), [Stage::Done, Stage::Dead, Stage::Done, Stage::Waiting]);
}
