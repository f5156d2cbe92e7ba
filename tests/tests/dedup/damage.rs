//! Ids in records that cannot be read. What cannot be delivered is better sent again.

use std::time::Duration;

use ferrylog::{Error, Message, TopicOptions};
use ferrylog_tests::files::{FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{GROUP, TOPIC, finish, unsynced};

use crate::rig::{Rig, WINDOW, message};

/// With `a`, `b` and `c` in one segment, and then `d` and `e` in two more.
fn filled(topic: TopicOptions) -> Rig {
    let rig = Rig::with(topic);
    rig.repeats("a b");
    rig.send_large("c d e");
    rig
}

/// Turns the id `b` into `z`.
fn harm_b(rig: &Rig) {
    let path = &rig.segments()[0];
    let (mut bytes, id) = (rig.disk.read(path).unwrap(), FIRST_POSITION + 2 * RECORD_HEAD + 4);
    assert_eq!(std::mem::replace(&mut bytes[id], b'z'), b'b');
    rig.disk.write(path, &bytes);
}

fn remove_tables(rig: &Rig) {
    rig.tables().iter().for_each(|table| rig.disk.remove(table));
}

#[test]
fn the_id_of_a_damaged_record_is_taken_again_and_the_others_are_known() {
    let rig = filled(unsynced());
    let rig = rig.reopen_after(|| harm_b(&rig));
    assert_eq!(rig.repeats("a b c d e z"), "a c d e");
    assert_eq!(rig.reopen().repeats("b"), "b");
}

#[test]
fn the_ids_around_a_repaired_gap_are_known() {
    let rig = filled(unsynced());
    let rig = rig.reopen_after(|| {
        harm_b(&rig);
        rig.options().repair(rig.store.path()).unwrap();
    });
    assert_eq!(rig.stored(), "a c d e");
    assert_eq!(rig.repeats("a b c d e"), "a c d e");
}

#[test]
fn the_ids_of_a_missing_segment_are_taken_again() {
    for (segment, known) in ["d e", "a b c e", "a b c d"].into_iter().enumerate() {
        let rig = filled(unsynced());
        let rig = rig.reopen_after(|| rig.disk.remove(&rig.segments()[segment]));
        assert_eq!(rig.repeats("a b c d e"), known);
    }
}

#[test]
fn a_damaged_index_costs_no_id() {
    let rig = Rig::new();
    let ids = Vec::from_iter((0..3000).map(|id| id.to_string())).join(" ");
    rig.repeats(&ids);
    let rig = rig.reopen_after(|| {
        let index = rig.segments()[0].with_extension("idx");
        rig.disk.write(&index, &vec![0xff; rig.disk.read(&index).unwrap().len()]);
    });
    assert!(rig.at(WINDOW / 2).repeats(&ids) == ids);
}

#[test]
fn damage_does_not_stop_retention() {
    let rig = filled(unsynced());
    rig.finish_all();
    let rig = rig.reopen_after(|| {
        remove_tables(&rig);
        harm_b(&rig);
    });
    rig.configure(|topic| topic.keep_for(Duration::ZERO));
    assert_eq!(rig.kept(), "");
    assert_eq!(rig.reopen().repeats("a b c d e"), "a c d e");
}

#[test]
fn a_sector_that_cannot_be_read_refuses_the_sends_that_it_might_have_answered() {
    let rig = filled(unsynced());
    let rig = rig.reopen_after(|| rig.disk.spoil_sector(&rig.segments()[0], FIRST_POSITION));
    assert!(matches!(rig.queue().append(message("a")), Err(Error::Io { .. })));
    rig.queue().append(Message::new("no id")).unwrap();
    let rig = rig.reopen_after(|| drop(rig.options().repair(rig.store.path()).unwrap()));
    assert_eq!(rig.repeats("a d e"), "d e");
}

#[test]
fn a_sector_that_cannot_be_read_keeps_the_segments_of_its_own_queue_only() {
    let rig = filled(unsynced().queues(2));
    rig.topic.queues()[1].append(Message::new("no id")).unwrap();
    for progress in rig.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap() {
        finish(&progress, 0..progress.queue().end().0);
    }
    let rig = rig.reopen_after(|| {
        remove_tables(&rig);
        rig.disk.spoil_sector(&rig.segments()[0], FIRST_POSITION);
    });
    rig.configure(|topic| topic.keep_for(Duration::ZERO));
    assert!(matches!(rig.store.reclaim(), Err(Error::Io { .. })));
    assert_eq!(Vec::from_iter(rig.topic.queues().iter().map(|queue| queue.first().0)), [0, 1]);
}

#[test]
fn a_sector_that_cannot_be_read_refuses_nothing_once_later_messages_have_left_the_window() {
    let rig = filled(unsynced());
    rig.at(WINDOW).send("f");
    let rig = rig.reopen_after(|| rig.disk.spoil_sector(&rig.segments()[0], FIRST_POSITION));
    assert_eq!(rig.repeats("a e f"), "f");
}

#[test]
fn the_id_of_a_message_that_was_lost_to_damage_is_taken_again_once_its_segment_has_gone() {
    let rig = filled(unsynced());
    let rig = rig.reopen_after(|| {
        harm_b(&rig);
        rig.options().repair(rig.store.path()).unwrap();
    });
    rig.configure(|topic| topic.keep_for(Duration::ZERO));
    rig.drain();
    assert_eq!(rig.repeats("a b c d e"), "a c d e");
}

#[test]
fn damaged_settings_cost_no_id() {
    let rig = filled(unsynced().keep_for(Duration::ZERO).dedup_for(100 * WINDOW));
    rig.drain();
    let settings = rig.store.path().join("topics/orders/settings");
    let rig = rig.at(10 * WINDOW).reopen_after(|| rig.disk.remove(&settings));
    assert_eq!(rig.repeats("z"), "");
    rig.store.reclaim().unwrap();
    rig.configure(|topic| topic.dedup_for(100 * WINDOW));
    assert_eq!(rig.repeats("a b c d e"), "a b c d e");
}

#[test]
fn a_damaged_straggler_costs_the_id_of_no_message_that_was_removed_around_it() {
    let rig = Rig::with(unsynced().keep_for(Duration::ZERO));
    rig.repeats("a b c d e f");
    let progress = rig.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
    finish(&progress, [0, 2, 3, 4, 5]);
    rig.topic.compact().unwrap();
    drop(progress);
    let rig = rig.reopen_after(|| {
        let pack = &rig.files("pack")[0];
        rig.disk.write(pack, &vec![0; rig.disk.read(pack).unwrap().len()]);
        rig.options().repair(rig.store.path()).unwrap();
    });
    assert_eq!(rig.repeats("a b c d e f"), "a c d e f");
}
