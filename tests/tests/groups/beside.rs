//! Going through a group's messages and letters while something else changes them.

use std::sync::{Barrier, mpsc};
use std::thread;

use ferrylog::{Error, Message, Offset, Stage, WhenFull};
use ferrylog_simulation::step_background;
use ferrylog_tests::{TOPIC, finish, unsynced};

use crate::rig::{CAP, CONDEMNED, KEY, LARGE, Rig, of, verdict};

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
            copies[..2].iter().for_each(|&copy| drop(progress.replace_letter(copy, &verdict())));
        }
        visited.push(record.offset().0);
    };
    progress.each_holder(visit).unwrap();
    assert_eq!(visited, [0, 2, 1]);
}

#[test]
fn a_holder_that_gets_its_letter_meanwhile_is_visited_once_and_a_purged_one_not_at_all() {
    let rig = Rig::with(0, unsynced().keep_bytes(0));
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
fn a_letter_that_two_threads_replace_letter_is_replaced_once() {
    let rig = Rig::new();
    rig.send(200, 10);
    let copies = rig.bury(0..200);
    rig.group().redrive(|_| true).unwrap();
    let (progress, start) = (rig.progress(), Barrier::new(2));
    let bury_all_again = || {
        let replace_letter = |&copy| {
            start.wait();
            progress.replace_letter(copy, &verdict()).err()
        };
        let errors: Vec<Error> = copies.iter().filter_map(replace_letter).collect();
        errors.iter().all(|error| matches!(error, Error::OffsetNotFound { .. }))
    };
    thread::scope(|scope| {
        scope.spawn(|| assert!(bury_all_again()));
        assert!(bury_all_again());
    });
    assert_eq!(progress.open_letters(), Offset(200)..Offset(400));
}

#[test]
fn a_message_that_gets_its_letter_meanwhile_is_listed_once() {
    let prepare = || {
        let rig = Rig::with(0, unsynced().keep_bytes(0));
        rig.send(4, LARGE);
        let progress = rig.progress();
        finish(&progress, [1, 3]);
        [0, 2].iter().for_each(|&offset| progress.set_status(Offset(offset), CONDEMNED).unwrap());
        rig
    };
    reclaim_at_each_step(prepare, |reader| {
        let mut listed = reader.listed();
        listed.sort_unstable();
        assert_eq!(listed, [0, 2]);
    });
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

/// Has the owner reclaim at each step of `look`, which is given a read-only store.
fn reclaim_at_each_step(prepare: impl Fn() -> Rig, look: impl Fn(&Rig)) {
    for step in 0.. {
        let rig = prepare();
        let reader = rig.read_only();
        if !rig.interrupts(step, |rig| rig.store.reclaim().unwrap(), || look(&reader)) {
            return;
        }
    }
}

/// Two letters that were redriven and handled, in a segment that is about to be reclaimed.
fn with_finished_letters() -> Rig {
    let rig = Rig::new();
    rig.send(3, 10);
    let copies = rig.bury(0..2);
    rig.group().redrive(|_| true).unwrap();
    copies.iter().for_each(|&copy| rig.progress().remove_letter(copy).unwrap());
    rig
}

#[test]
fn a_finished_letter_that_is_reclaimed_meanwhile_is_found_done() {
    reclaim_at_each_step(with_finished_letters, |reader| {
        assert_eq!(reader.stages(), [Stage::Done, Stage::Done, Stage::Waiting]);
    });
}

#[test]
fn a_finished_letter_that_is_reclaimed_meanwhile_is_not_listed() {
    reclaim_at_each_step(with_finished_letters, |reader| assert_eq!(reader.listed(), []));
}

#[test]
fn a_finished_letter_that_is_reclaimed_meanwhile_is_not_counted() {
    reclaim_at_each_step(with_finished_letters, |reader| {
        let stats = reader.group().stats().unwrap();
        assert_eq!((stats.dead, stats.pending), (0, 1));
    });
}

#[test]
fn a_finished_message_that_is_reclaimed_meanwhile_does_not_wait_again() {
    let prepare = || {
        let rig = Rig::with(0, unsynced().keep_bytes(0));
        rig.send(3, LARGE);
        finish(&rig.progress(), 0..2);
        rig
    };
    reclaim_at_each_step(prepare, |reader| assert_eq!(reader.group().stats().unwrap().pending, 1));
    reclaim_at_each_step(prepare, |reader| {
        let mut stages = reader.stages();
        stages.retain(|stage| *stage != Stage::Done);
        assert_eq!(stages, [Stage::Waiting]);
    });
}

#[test]
fn a_finished_letter_whose_segment_becomes_a_hole_meanwhile_does_not_stand_again() {
    let prepare = || {
        let rig = Rig::new();
        rig.send(6, LARGE);
        let copies = rig.bury(0..6);
        rig.group().redrive(|letter| (2..4).contains(&letter.record.offset().0)).unwrap();
        copies[2..4].iter().for_each(|&copy| rig.progress().remove_letter(copy).unwrap());
        rig
    };
    reclaim_at_each_step(prepare, |reader| assert_eq!(reader.listed(), [0, 1, 4, 5]));
    reclaim_at_each_step(prepare, |reader| assert_eq!(reader.stages()[2..4], [Stage::Done; 2]));
    reclaim_at_each_step(prepare, |reader| assert_eq!(reader.group().stats().unwrap().dead, 4));
}

#[test]
fn a_finished_message_whose_segment_becomes_a_hole_meanwhile_does_not_wait_again() {
    reclaim_at_each_step(with_a_finished_second_segment, |reader| {
        let mut stages = reader.stages();
        stages.retain(|stage| *stage != Stage::Done);
        assert_eq!(stages, [Stage::Waiting; 4]);
    });
}

fn with_a_finished_second_segment() -> Rig {
    let rig = Rig::with(0, unsynced().keep_bytes(0));
    rig.send(6, LARGE);
    finish(&rig.progress(), 2..4);
    rig
}

#[test]
fn a_segment_that_becomes_a_hole_meanwhile_is_reclaimable_if_it_is_counted() {
    reclaim_at_each_step(with_a_finished_second_segment, |reader| {
        let stats = reader.topic.stats().unwrap();
        assert_eq!(stats.messages == 6, stats.reclaimable_bytes > 0, "{stats:?}");
    });
}

#[test]
fn a_count_passes_over_a_hole_that_another_thread_is_the_first_to_notice() {
    for step in 0.. {
        let rig = with_a_finished_second_segment();
        let reader = rig.read_only();
        rig.store.reclaim().unwrap();
        let count =
            || assert_eq!(reader.queue().count_before(Offset(6)).unwrap().unfinished[0].1, 4);
        if !reader.interrupts(step, |other| drop(other.topic.stats().unwrap()), count) {
            return;
        }
    }
}

#[test]
fn a_snapshot_does_not_call_a_later_message_done_because_another_group_has_its_letter() {
    let rig = Rig::new();
    rig.store.claim_group(TOPIC, "slow").unwrap().open().unwrap();
    rig.send(1, 10);
    let reader = rig.read_only();
    let id = rig.queue().append(Message::new("later")).unwrap().id;
    rig.bury([1]);
    assert_eq!(reader.topic.get(id).unwrap().map(|found| found.groups), None);
}

#[test]
fn a_snapshot_finds_a_letter_whose_offset_a_later_message_has_taken() {
    let rig = Rig::new();
    let id = rig.queue().append(Message::new("lost")).unwrap().id;
    rig.bury([0]);
    rig.store.close().unwrap();
    let files = [".log", ".extent"].into_iter().flat_map(|ending| rig.files(ending));
    files
        .filter(|file| file.iter().any(|part| part == "queues"))
        .for_each(|it| rig.disk.remove(it));
    let rig = rig.after_kill();
    let reader = rig.read_only();
    assert_eq!(rig.queue().append(Message::new("later")).unwrap().offset, Offset(0));
    assert_eq!(reader.topic.get(id).unwrap().unwrap().groups[0].1, Stage::Dead);
}

#[test]
fn a_message_that_dies_and_leaves_its_queue_during_a_search_is_found_dead() {
    // Its segment is the first, or becomes a hole, or is thinned.
    for (earlier, later) in [(0, 0), (2, 0), (2, 1)] {
        let rig = Rig::with(0, unsynced().keep_bytes(0));
        let send = |key: &str, bytes| {
            rig.queue().append(Message::new(vec![7; bytes]).key(key)).unwrap().offset.0
        };
        (0..earlier).for_each(|_| _ = send("other", LARGE));
        let fillers = [send("other", LARGE), send("other", LARGE)];
        let [first, second] = [send(KEY, 10), send(KEY, 10)];
        (0..later).for_each(|_| _ = send("other", 10));
        let last = send("other", LARGE);
        let mut stages = rig.topic.find(KEY).map(|found| found.unwrap().groups[0].1);
        assert_eq!(stages.next(), Some(Stage::Waiting));
        finish(&rig.progress(), fillers.into_iter().chain([first, last]));
        rig.bury([second]);
        rig.store.reclaim().unwrap();
        assert_eq!(rig.topic.find(KEY).count(), 0, "it has not left");
        assert_eq!(stages.next(), Some(Stage::Dead), "with {earlier} earlier and {later} later");
    }
}

#[test]
fn a_finished_message_does_not_wait_again_at_any_step_of_a_drop() {
    for step in 0.. {
        let rig = Rig::with(0, unsynced().max_bytes(CAP));
        let append = || rig.queue().append(Message::new(vec![7; LARGE]).key(KEY));
        while append().is_ok() {}
        finish(&rig.progress(), [1]);
        let dropping = rig.topic.options().when_full(WhenFull::DropOldest);
        rig.store.ensure_topic(TOPIC, dropping).unwrap();
        let (reader, (looked, seen)) = (rig.read_only(), mpsc::channel());
        rig.disk.interrupt_at(rig.disk.operations() + step, move || {
            let mut found = reader.topic.find(KEY).map(Result::unwrap);
            looked.send(found.find(|found| found.record.offset() == Offset(1))).unwrap();
        });
        while rig.queue().first() < Offset(2) {
            append().unwrap();
        }
        rig.disk.interrupt_at(u64::MAX, || {});
        let Ok(found) = seen.try_recv() else { return };
        assert!(found.is_none_or(|found| found.groups[0].1 == Stage::Done), "at step {step}");
    }
}

#[test]
fn a_floor_from_before_a_queue_was_lost_finishes_none_of_its_new_messages() {
    let rig = Rig::with(0, unsynced().keep_bytes(0));
    rig.send(2, LARGE);
    finish(&rig.progress(), 0..2);
    rig.store.reclaim().unwrap();
    assert_eq!(rig.queue().first(), Offset(2));
    rig.store.close().unwrap();
    rig.files(".extent").iter().for_each(|extent| rig.disk.remove(extent));
    let rig = rig.after_kill();
    rig.send(3, 10);
    assert_eq!(rig.read_only().stages(), [Stage::Waiting; 3]);
}
