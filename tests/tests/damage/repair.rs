//! Verifying and repairing real files.

use std::path::Path;
use std::{fs, thread};

use ferrylog::{Durability, Error, Offset, Repair, StoreOptions, WhenFull};
use ferrylog_tests::files::{self, FIRST_POSITION};
use ferrylog_tests::{
    Fixture, PER_SEGMENT, TOPIC, Watched, finish, numbered, read_past_damage, subscription,
    unsynced,
};

use crate::{MESSAGES, RECORD, all_but, flip, three_segments};

/// Repairs what `verify` finds, after which neither has anything more to do.
pub fn repair(dir: &Path) -> Repair {
    let options = StoreOptions::new();
    let before = files::contents(dir);
    let found = options.verify(dir).unwrap().damage;
    assert!(files::contents(dir) == before, "verifying changed a file");
    let repair = options.repair(dir).unwrap();
    assert_eq!(repair.damage, found);
    assert_eq!(
        (options.verify(dir).unwrap().damage, options.repair(dir).unwrap()),
        Default::default()
    );
    repair
}

#[test]
fn damaged_records_are_set_aside_counted_and_passed_over() {
    let fixture = three_segments();
    finish(&fixture.progress("half"), 0..8);
    let repaired = fixture.reopen_after(|dir| {
        [7, 8, 100].into_iter().for_each(|offset| flip(dir, offset, 500));
        let (segment, start) =
            (fs::read(&files::segments(dir)[0]).unwrap(), FIRST_POSITION + 7 * RECORD);
        let repair = repair(dir);
        let named: Vec<_> =
            repair.damage.iter().map(|damage| damage.offsets.clone().unwrap()).collect();
        assert_eq!(named, [Offset(7)..Offset(9), Offset(100)..Offset(101)]);
        let set_aside: Vec<Vec<u8>> =
            files::contents(&repair.set_aside.unwrap()).into_values().flatten().collect();
        assert!(set_aside.len() == 2 && set_aside[0] == segment[start..start + 2 * RECORD]);
    });
    assert_eq!(read_past_damage(repaired.queue()), (all_but(&[7, 8, 100]), vec![]));
    drop(repaired.progress("new"));
    let stats = repaired.topic.stats().unwrap();
    assert_eq!((stats.messages, stats.dropped), (MESSAGES - 3, 3));
    let groups: Vec<_> = stats.groups.iter().map(|group| (group.lost, group.pending)).collect();
    assert_eq!(groups, [(2, MESSAGES - 10), (0, MESSAGES - 3)]);
}

#[test]
fn missing_segments_become_gaps() {
    for segment in 0..3 {
        let repaired = three_segments().reopen_after(|dir| {
            fs::remove_file(&files::segments(dir)[segment as usize]).unwrap();
            assert!(repair(dir).damage[0].costs_messages());
        });
        let lost = Vec::from_iter(segment * PER_SEGMENT..(segment + 1) * PER_SEGMENT);
        assert_eq!(read_past_damage(repaired.queue()), (all_but(&lost), vec![]));
        assert!(repaired.store.recovery().damage.is_empty());
    }
}

#[test]
fn indexes_headers_and_the_marker_are_rebuilt_at_no_cost() {
    let repaired = three_segments().reopen_after(|dir| {
        let indexes = files::find(dir, &["idx"]);
        let originals: Vec<_> = indexes.iter().map(|index| fs::read(index).unwrap()).collect();
        fs::remove_file(&indexes[0]).unwrap();
        for file in [&indexes[1], &files::segments(dir)[2], &dir.join("ferrylog-store")] {
            files::edit(file, |bytes| bytes[17] ^= 1);
        }
        let damage = repair(dir).damage;
        assert!(
            damage.len() == 3 && !damage.iter().any(|damage| damage.costs_messages()),
            "{damage:?}"
        );
        assert!(indexes.iter().map(|index| fs::read(index).unwrap()).eq(originals));
    });
    assert_eq!(read_past_damage(repaired.queue()), (all_but(&[]), vec![]));
}

#[test]
fn lost_settings_are_rebuilt_from_the_logs_so_as_to_break_no_promise() {
    let fixture =
        Fixture::new(unsynced().queues(3).max_bytes(1 << 20).when_full(WhenFull::DropOldest));
    let repaired = fixture.reopen_after(|dir| {
        fs::write(dir.join("topics/orders/settings"), "garbage").unwrap();
        repair(dir);
    });
    let options = repaired.topic.options();
    assert_eq!(
        (options.get_queues(), options.get_durability(), options.get_max_bytes()),
        (3, Durability::Sync, None)
    );
    assert!(repaired.store.recovery().damage.is_empty());
}

#[test]
fn a_repair_leaves_an_unclean_end_for_the_next_owner_to_hear_of() {
    let repaired = Fixture::without_flusher().after_crash(|dir| drop(repair(dir)));
    assert!(!repaired.store.recovery().was_closed);
    assert!(repaired.reopen_after(|dir| drop(repair(dir))).store.recovery().was_closed);
}

#[test]
fn a_repair_needs_the_store_to_itself() {
    let fixture = Fixture::default();
    assert!(matches!(StoreOptions::new().repair(fixture.path()), Err(Error::Locked { .. })));
    assert!(matches!(
        StoreOptions::new().repair(fixture.path().join("none")),
        Err(Error::StoreNotFound { .. })
    ));
}

#[test]
fn verify_finds_nothing_beside_an_owner_that_sends_consumes_and_removes() {
    let fixture = Fixture::new(unsynced().max_bytes(1 << 20).when_full(WhenFull::DropOldest));
    let _watched = Watched::new(&fixture, subscription(), |delivery| {
        if delivery.offset().0 % 200 == 0 { Err(ferrylog::Failure::reject("no")) } else { Ok(()) }
    });
    thread::scope(|scope| {
        let sender = scope.spawn(|| fixture.send(numbered(0..20_000)));
        while !sender.is_finished() {
            assert_eq!(StoreOptions::new().verify(fixture.path()).unwrap().damage, []);
            StoreOptions::new()
                .read_only(true)
                .open(fixture.path())
                .unwrap()
                .topic(TOPIC)
                .unwrap()
                .stats()
                .unwrap();
        }
    });
}
