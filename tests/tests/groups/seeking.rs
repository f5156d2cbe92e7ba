//! Starting a group at a position, and moving it.

use std::time::Duration;

use ferrylog::{Error, Message, Offset, Position};
use ferrylog_simulation::{Fault, step_background};
use ferrylog_storage::Status;
use ferrylog_tests::{GROUP, TOPIC, finish, unsynced};

use crate::rig::State::{Finished, Pending, Redriven, Standing};
use crate::rig::{CAP, LARGE, Rig, TRIES, of};

#[test]
fn only_a_new_group_starts_at_the_position() {
    let rig = Rig::with(0, unsynced().queues(2));
    rig.send(3, 10);
    let floors = |group, start| {
        let queues = rig.store.claim_group(TOPIC, group).unwrap().open_at(start).unwrap();
        Vec::from_iter(queues.iter().map(|progress| progress.floor().0))
    };
    assert_eq!(floors(GROUP, Position::Latest), [0, 0]);
    assert_eq!(floors("latest", Position::Latest), [3, 0]);
    assert_eq!(floors("past", Position::Time(rig.clock.set(1))), [1, 0]);
    assert_eq!(floors("future", Position::Time(rig.clock.set(99))), [3, 0]);
    assert_eq!(floors("latest", Position::Earliest), [3, 0]);
}

#[test]
fn a_half_built_group_is_no_group_and_no_damage() {
    let rig = Rig::new();
    rig.send(1, 10);
    rig.disk.write(rig.store.path().join("topics/orders/groups/.new/0/checkpoint"), b"torn");
    assert_eq!(rig.topic.stats().unwrap().groups.len(), 1);
    assert_eq!(rig.options().verify(rig.store.path()).unwrap().damage, []);
    rig.store.backup("/copy").unwrap();
    assert_eq!(rig.files(".new/0/checkpoint").len(), 1);
    rig.after_kill();
    assert_eq!(rig.files(".new/0/checkpoint").len(), 0);
}

#[test]
fn a_seek_makes_all_from_there_on_new_and_waits_for_no_subscription() {
    let rig = Rig::new();
    rig.send(4, LARGE);
    let progress = rig.progress();
    finish(&progress, [1, 3]);
    progress.set_status(Offset(2), Status::InFlight(TRIES)).unwrap();
    assert!(matches!(rig.group().seek(Position::Latest), Err(Error::GroupInUse { .. })));
    drop(progress);
    rig.group().seek(Position::Time(rig.clock.set(1))).unwrap();
    assert_eq!(rig.states(), [Finished, Pending, Pending, Pending]);
    assert_eq!(rig.progress().status(Offset(2)).unwrap(), Status::NEW);
}

#[test]
fn a_seek_back_keeps_the_letters_whose_messages_are_gone() {
    let rig = Rig::with(0, unsynced().keep_for(Duration::ZERO));
    rig.send(4, LARGE);
    rig.bury(0..3);
    rig.group().redrive(of(1)).unwrap();
    rig.store.reclaim().unwrap();
    rig.group().seek(Position::Earliest).unwrap();
    assert_eq!(rig.states(), [Standing, Redriven, Pending, Pending]);
}

#[test]
fn retention_follows_a_seek_either_way() {
    let rig = Rig::new();
    rig.send(6, LARGE);
    finish(&rig.progress(), 0..6);
    step_background(&rig.store);
    rig.group().seek(Position::Time(rig.clock.set(2))).unwrap();
    rig.store.ensure_topic(TOPIC, rig.topic.options().keep_bytes(0)).unwrap();
    rig.store.reclaim().unwrap();
    assert_eq!(rig.queue().first(), Offset(2));
    rig.group().seek(Position::Latest).unwrap();
    rig.store.reclaim().unwrap();
    assert_eq!(rig.queue().first(), Offset(6));
}

#[test]
fn a_seek_does_not_pass_a_dead_message_that_has_no_room_for_its_letter() {
    let rig = Rig::too_full_for_letters();
    assert!(matches!(rig.group().seek(Position::Latest), Err(Error::TopicFull { .. })));
    assert_eq!(rig.states(), [Standing; 2]);
    rig.group().seek(Position::Earliest).unwrap();
    assert_eq!(rig.states(), [Pending; 2]);
}

#[test]
fn damage_to_either_slot_of_the_checkpoint_does_not_undo_a_seek_back() {
    for slot in [0, 512] {
        let rig = Rig::new();
        rig.send(2, 10);
        rig.store.flush().unwrap();
        finish(&rig.progress(), 0..2);
        rig.group().seek(Position::Earliest).unwrap();
        rig.store.close().unwrap();
        rig.flip(&rig.files("checkpoint")[0], slot + 20);
        assert_eq!(rig.after_kill().states(), [Pending; 2]);
    }
}

/// With half of the cap in dead letters, and no room left.
fn full_of_letters() -> Rig {
    let rig = Rig::with(0, unsynced().max_bytes(CAP));
    for offset in 0..2 {
        rig.send(1, 100_000);
        rig.bury([offset]);
    }
    while rig.queue().append(Message::new(vec![0; LARGE])).is_ok() {}
    // Or the fault could stop the queue.
    rig.store.flush().unwrap();
    rig
}

#[test]
fn dead_letters_count_toward_the_cap_after_a_seek_that_failed() {
    for step in 0.. {
        let rig = full_of_letters();
        let (group, struck) = (rig.group(), rig.disk.operations() + step);
        rig.disk.fail_at(struck, Fault::Once);
        drop(group.seek(Position::Earliest));
        if rig.disk.operations() <= struck {
            return;
        }
        // The fault may have struck a sync of the journal, or of the queue in a checkpoint.
        let sent = rig.queue().append(Message::new(vec![0; 4 * LARGE]));
        let is_refused = matches!(sent, Err(Error::TopicFull { .. } | Error::SyncFailed { .. }));
        assert!(is_refused, "at step {step}: {sent:?}");
    }
}
