//! Counting and finding a message while it moves to the end of the dead letters.

use std::sync::mpsc;

use ferrylog::{GroupStats, Offset, Stage};
use ferrylog_simulation::step_background;
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::TOPIC;

use crate::rig::{Rig, record, verdict};

fn with_a_message() -> Rig {
    let rig = Rig::new();
    rig.send(1, 10);
    rig
}

fn with_a_redriven_letter() -> Rig {
    let rig = with_a_message();
    die(&rig);
    rig.group().redrive(|_| true).unwrap();
    rig
}

/// Makes the only message a dead letter, wherever it is.
fn die(rig: &Rig) {
    rig.group().redrive(|_| true).unwrap();
    let letters = rig.progress().open_letters();
    if letters.is_empty() {
        rig.bury([0]);
    } else {
        rig.progress().replace_letter(Offset(letters.end.0 - 1), &verdict()).unwrap();
    }
}

/// The floors then pass the place where it was.
fn die_and_flush(rig: &Rig) {
    die(rig);
    step_background(&rig.store);
}

/// Has the message die at each step of `look`, through the owner and through a read-only store.
fn die_at_each_step(prepare: impl Fn() -> Rig, look: impl Fn(&Rig)) {
    for (is_owner, act) in
        [true, false].into_iter().flat_map(|it| [(it, die as fn(&Rig)), (it, die_and_flush)])
    {
        for step in 0.. {
            let rig = prepare();
            let reader = if is_owner { rig.clone() } else { rig.read_only() };
            if !rig.interrupts(step, act, || look(&reader)) {
                break;
            }
        }
    }
}

fn assert_counted_once(rig: &Rig) {
    let GroupStats { pending, dead, .. } = rig.group().stats().unwrap();
    assert_eq!(pending + dead, 1, "{pending} pending and {dead} dead");
}

#[test]
fn a_message_that_dies_during_a_count_is_counted_once() {
    die_at_each_step(with_a_message, assert_counted_once);
}

#[test]
fn a_letter_that_dies_again_during_a_count_is_counted_once() {
    die_at_each_step(with_a_redriven_letter, assert_counted_once);
}

#[test]
fn a_message_that_is_marked_during_a_count_long_after_its_letter_is_counted_once() {
    for step in 0.. {
        let rig = Rig::new();
        rig.send(2, 10);
        rig.progress().set_status(Offset(1), Status::InFlight(Tries::default())).unwrap();
        let path = rig.files(".status").remove(0);
        let unmarked = rig.disk.read(&path).unwrap();
        rig.bury([1]);
        rig.store.close().unwrap();
        rig.disk.write(&path, &unmarked);
        let rig = rig.after_kill();
        let reader = rig.read_only();
        let count = || {
            let GroupStats { pending, in_flight, dead, .. } = reader.group().stats().unwrap();
            assert_eq!((pending, in_flight, dead), (1, 0, 1));
        };
        // Opening the group marks it.
        if !rig.interrupts(step, |rig| drop(rig.progress()), count) {
            return;
        }
    }
}

#[test]
fn a_letter_that_dies_again_during_a_search_is_never_found_done() {
    die_at_each_step(with_a_redriven_letter, |rig| {
        let stages = rig.stages();
        assert!(matches!(stages[..], [Stage::Waiting | Stage::Dead]), "{stages:?}");
    });
}

#[test]
fn a_letter_that_has_outlived_its_original_is_found_by_id_while_it_dies_again() {
    let (ids, id) = mpsc::channel();
    let prepare = || {
        let rig = with_a_redriven_letter();
        ids.send(record(rig.queue(), 0).unwrap().id()).unwrap();
        rig.store.ensure_topic(TOPIC, rig.topic.options().keep_bytes(0)).unwrap();
        rig.store.reclaim().unwrap();
        assert_eq!(rig.queue().first(), Offset(1));
        rig
    };
    die_at_each_step(prepare, |rig| {
        let stage = rig.topic.get(id.recv().unwrap()).unwrap().map(|found| found.groups[0].1);
        assert!(matches!(stage, Some(Stage::Waiting | Stage::Dead)), "{stage:?}");
    });
}

#[test]
fn a_letter_that_keeps_dying_is_never_left_out_of_a_count() {
    fn die_every(steps: u64, rig: Rig) {
        rig.disk.clone().interrupt_at(rig.disk.operations() + steps, move || {
            die(&rig);
            die_every(steps, rig);
        });
    }
    for steps in 1..40 {
        let rig = with_a_redriven_letter();
        die_every(steps, rig.clone());
        let stats = rig.group().stats().unwrap();
        rig.disk.interrupt_at(u64::MAX, || {});
        assert!(stats.pending + stats.dead > 0, "when it dies every {steps} steps");
    }
}
