//! The life of the tables behind a search: when they are built, what they cost, and their damage.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ferrylog::{Error, Message};
use ferrylog_simulation::{Call, Fault, step_background};
use ferrylog_tests::{TOPIC, append_numbered, finish, unsynced};

use crate::rig::{CAP, Rig};

/// With three sealed segments, whose tables are yet to be built.
fn filled(seed: u64) -> Rig {
    let rig = Rig::with(seed, unsynced().keep_bytes(0));
    rig.send_keyed(0..200, 7);
    rig.store.flush().unwrap();
    rig
}

fn assert_finds_all(rig: &Rig) {
    assert_eq!(rig.found("3"), Vec::from_iter((3..200).step_by(7)));
}

fn assert_no_leftovers(rig: &Rig) {
    let segments = rig.files(".log");
    let has_segment = |table: &PathBuf| segments.contains(&table.with_extension("log"));
    assert!(rig.files(".keys").iter().all(has_segment));
    assert!(rig.files(".keys.tmp").is_empty());
}

#[test]
fn segments_with_no_keys_get_no_table_and_are_not_read_again() {
    let rig = Rig::roomy();
    append_numbered(rig.queue(), 0..13_000);
    rig.store.flush().unwrap();
    let work = |rig: &Rig| {
        step_background(&rig.store);
        assert!(rig.found("a").is_empty());
    };
    assert!(rig.bytes_read_by(|| work(&rig)) < 256 << 10);
    let rig = rig.after_close();
    assert!(rig.bytes_read_by(|| work(&rig)) < 1 << 20);
    assert!(rig.files(".keys").is_empty());

    let keyed = rig.queue().append(Message::new("late").key("a")).unwrap().offset.0;
    assert_eq!(rig.found("a"), [keyed]);
    assert_eq!(rig.after_kill().found("a"), [keyed]);
}

#[test]
fn a_table_of_more_entries_than_one_step_holds_is_merged() {
    let rig = Rig::new();
    rig.store.ensure_topic(TOPIC, unsynced().segment_bytes(64 << 20)).unwrap();
    let batch = Vec::from_iter((0..100_000).map(|key| Message::new("").key(key.to_string())));
    (0..11).for_each(|_| drop(rig.queue().append_batch(&batch).unwrap()));
    let rig = rig.after_kill();
    rig.queue().append(Message::new("sealed")).unwrap();
    step_background(&rig.store);
    let (rig, expected) = (rig.read_only(), Vec::from_iter((77..1_100_000).step_by(100_000)));
    assert!(rig.bytes_read_by(|| assert_eq!(rig.found("77"), expected)) < 4 << 20);
}

#[test]
fn damage_to_any_page_of_a_table_hides_nothing_and_is_repaired() {
    let rig = Rig::new();
    for number in 0..5000 {
        rig.queue().append(Message::new("").key((number % 3).to_string())).unwrap();
    }
    rig.store.close().unwrap();
    let tables = rig.files(".keys");
    let (path, whole) = (&tables[0], rig.disk.read(&tables[0]).unwrap());
    let flipped = (20..whole.len()).step_by(1024).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    let (cut, foreign) = (whole[..whole.len() - 1024].to_vec(), rig.disk.read(&tables[1]).unwrap());
    for bytes in flipped.chain([cut, foreign, Vec::new()]) {
        rig.disk.write(path, &bytes);
        let looking = rig.read_only();
        for key in 0..3 {
            assert_eq!(looking.found(&key.to_string()), Vec::from_iter((key..5000).step_by(3)));
        }
        let damage = rig.options().verify(rig.store.path()).unwrap().damage;
        assert!(matches!(&damage[..], [one] if one.path == *path), "{damage:?}");
        rig.options().repair(rig.store.path()).unwrap();
        assert_eq!(rig.disk.read(path).unwrap(), whole);
    }
}

#[test]
fn a_fault_at_any_step_of_building_loses_nothing_and_leaves_nothing() {
    for (fault, step) in
        [Fault::Crash, Fault::Once].into_iter().flat_map(|it| (0..110).map(move |at| (it, at)))
    {
        let rig = filled(step);
        let struck = rig.disk.operations() + step;
        rig.disk.fail_at(struck, fault);
        step_background(&rig.store);
        assert!(
            step < 109 || rig.disk.operations() <= struck,
            "building has more steps than these"
        );
        let rig = rig.after_power_cut();
        assert_no_leftovers(&rig);
        assert_finds_all(&rig);
        step_background(&rig.store);
        assert_eq!(rig.files(".keys").len(), 3);
        assert!(rig.options().verify(rig.store.path()).unwrap().damage.is_empty());
    }
}

#[test]
fn a_table_goes_with_its_segment_even_while_it_is_being_built() {
    for step in 0..3 {
        let rig = filled(0);
        step_background(&rig.store);
        rig.files(".keys").into_iter().for_each(|table| rig.disk.remove(table));
        let (rig, writes) = (rig.after_kill(), AtomicU64::new(0));
        let (other, progress) = (rig.clone(), rig.progress());
        rig.disk.on_call(move |call| {
            if call == Call::Write && writes.fetch_add(1, Relaxed) == step {
                finish(&progress, 0..200);
                other.store.flush().and_then(|()| other.store.reclaim()).unwrap();
            }
            Ok(())
        });
        step_background(&rig.store);
        rig.disk.on_call(|_| Ok(()));
        assert_eq!((rig.queue().first().0, rig.files(".keys").len()), (200, 0));
        assert_no_leftovers(&rig);
    }
}

#[test]
fn opening_removes_a_table_whose_segment_has_gone() {
    let rig = filled(0);
    step_background(&rig.store);
    let path = &rig.files(".keys")[0];
    let bytes = rig.disk.read(path).unwrap();
    finish(&rig.progress(), 0..200);
    step_background(&rig.store);
    assert!(rig.files(".keys").is_empty());
    rig.disk.write(path, &bytes);
    assert!(rig.after_kill().files(".keys").is_empty());
}

#[test]
fn a_full_disk_puts_tables_off_and_is_not_tried_again_at_once() {
    let rig = filled(0);
    rig.disk.set_capacity(rig.disk.used());
    step_background(&rig.store);
    assert!(rig.files(".keys").is_empty());
    assert_no_leftovers(&rig);
    assert_finds_all(&rig);
    assert_eq!(rig.bytes_read_by(|| step_background(&rig.store)), 0);

    rig.disk.set_capacity(u64::MAX);
    rig.clock.set(60);
    step_background(&rig.store);
    assert_eq!(rig.files(".keys").len(), 3);
}

#[test]
fn tables_count_toward_the_cap() {
    let fill = |builds: bool| {
        let rig = Rig::with(0, unsynced().max_bytes(8 * CAP));
        let batch = vec![Message::new("").key("k"); 500];
        while !matches!(rig.queue().append_batch(&batch), Err(Error::TopicFull { .. })) {
            if builds {
                step_background(&rig.store);
            }
        }
        step_background(&rig.store);
        assert_eq!(rig.found("k").len() as u64, rig.queue().end().0);
        let files = rig.disk.files().into_iter();
        let of_topic = files.filter(|(path, _)| path.iter().any(|part| part == TOPIC));
        assert!(of_topic.map(|(_, bytes)| bytes).sum::<u64>() <= 8 * CAP);
        rig.queue().end()
    };
    assert!(fill(true) < fill(false));
}
