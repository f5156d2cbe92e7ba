//! The tables that hold all ids but the latest.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ferrylog::{Error, Message, Store, StoreOptions};
use ferrylog_simulation::step_background;
use ferrylog_storage::internals::AppendOptions;
use ferrylog_tests::{Fixture, GROUP, SMALL_SEGMENT, TOPIC, finish, unsynced};

use crate::rig::{Rig, WINDOW, keeping_nothing, message, repeat_of};

/// Gives each hundred of the ids from 0 a table, and has their messages removed.
fn with_tables(tables: u32) -> Rig {
    let rig = Rig::with(keeping_nothing());
    for first in (0..tables).map(|table| table * 100) {
        rig.send_numbers(first..first + 100);
        rig.drain();
    }
    rig
}

#[test]
fn tables_are_merged_into_few_that_give_the_first_receipts() {
    let rig = Rig::with(keeping_nothing());
    let receipts = Vec::from_iter((0..255).map(|id| {
        let receipt = rig.send(&id.to_string());
        rig.drain();
        assert!(rig.tables().len() <= 12, "after {id}");
        receipt
    }));
    let rig = rig.after_power_cut();
    for (id, first) in receipts.into_iter().enumerate() {
        assert_eq!(rig.send(&id.to_string()), repeat_of(first));
    }
}

#[test]
fn a_steady_stream_of_ids_takes_the_room_of_less_than_two_windows() {
    let rig = Rig::with(keeping_nothing());
    for step in 0..300 {
        rig.at(WINDOW / 50 * step).send_numbers(step * 1000..(step + 1) * 1000);
        rig.drain();
        assert!(rig.topic.stats().unwrap().file_bytes < 2 * 50_000 * 52, "at {step}");
    }
    assert_eq!(rig.send_numbers(249_000..300_000), 50_000);
}

#[test]
fn a_merge_of_several_steps_costs_no_id_wherever_it_stops() {
    let rig = Rig::with(unsynced());
    for first in (0..240_000).step_by(60_000) {
        rig.send_numbers(first..first + 60_000);
        rig.store.reclaim().unwrap();
    }
    let has_draft = |rig: &Rig| {
        rig.disk.files().iter().any(|(path, _)| path.to_string_lossy().ends_with(".ids.tmp"))
    };
    assert!(has_draft(&rig));
    let rig = rig.after_power_cut();
    assert!(!has_draft(&rig));
    rig.store.reclaim().unwrap();
    assert_eq!(rig.send_numbers(0..240_000), 240_000);
    rig.store.reclaim().unwrap();
    assert_eq!((rig.tables().len(), has_draft(&rig)), (1, false));
    assert_eq!(rig.send_numbers(0..240_001), 240_000);
}

#[test]
fn an_append_that_may_not_wait_reads_no_table_and_writes_none() {
    let rig = with_tables(3);
    rig.send("makes the segment");
    let at_once = |id: &str| rig.queue().append_with(&message(id), &AppendOptions::new().at_once());
    // A filter lets about one new id in thousands through.
    let stored = (300..400).filter(|id| at_once(&id.to_string()).is_ok_and(|it| !it.duplicate));
    assert!(stored.count() >= 99);
    assert!(at_once("300").unwrap().duplicate);
    assert!(matches!(at_once("0"), Err(Error::WouldWait { .. })));
    rig.send_numbers(400..100_400);
    assert!(matches!(at_once("new"), Err(Error::WouldWait { .. })));
    assert_eq!(rig.tables().len(), 3);
}

#[test]
fn tables_answer_in_a_store_that_maps_nothing() {
    let fixture = Fixture::with(StoreOptions::new().max_mapped_bytes(0), unsynced());
    let batch = |ids: std::ops::Range<u32>| {
        let batch = Vec::from_iter(ids.map(|id| Message::new("").dedup_id(id.to_string())));
        fixture.queue().append_batch(&batch).unwrap().filter(|sent| sent.duplicate).count()
    };
    assert_eq!((batch(0..110_000), batch(100_000..120_000)), (0, 10_000));
}

#[test]
fn a_transaction_leaves_out_a_repeat_whose_message_is_gone() {
    let rig = with_tables(1).reopen();
    let mut transaction = rig.store.transaction();
    for id in ["7", "new"] {
        transaction.append(rig.queue(), message(id));
    }
    let duplicates = Vec::from_iter(transaction.commit().unwrap().iter().map(|it| it.duplicate));
    assert_eq!((duplicates, rig.stored()), (vec![true, false], "new".into()));
}

#[test]
fn damage_anywhere_in_a_table_is_found_and_costs_only_its_own_ids() {
    let size = {
        let rig = with_tables(1);
        rig.disk.read(&rig.tables()[0]).unwrap().len()
    };
    for (at, repairs) in (0..size).step_by(97).zip([true, false].into_iter().cycle()) {
        let rig = with_tables(3);
        let table = rig.tables().remove(1);
        let rig = rig.reopen_after(|| {
            let mut bytes = rig.disk.read(&table).unwrap();
            bytes[at] ^= 1;
            rig.disk.write(&table, &bytes);
            let damage = rig.options().verify(rig.store.path()).unwrap().damage;
            assert_eq!(Vec::from_iter(damage.iter().map(|it| &it.path)), [&table], "byte {at}");
            if repairs {
                assert_eq!(rig.options().repair(rig.store.path()).unwrap().damage, damage);
            }
        });
        let known = [0, 100, 200, 300].map(|first| rig.send_numbers(first..first + 100));
        assert_eq!(known, [100, 0, 100, 0], "byte {at}");
        assert_eq!(rig.options().verify(rig.store.path()).unwrap().damage, []);
    }
}

#[test]
fn a_damaged_or_missing_table_is_made_again_from_the_messages_that_are_kept() {
    for harmed in [None, Some(20), Some(1030), Some(60_000)] {
        let rig = Rig::new();
        for first in [0, 10_000, 20_000] {
            rig.send_numbers(first..first + 10_000);
            step_background(&rig.store);
        }
        let table = rig.tables().remove(0);
        let rig = rig.reopen_after(|| match harmed {
            None => rig.disk.remove(&table),
            Some(at) => {
                let mut bytes = rig.disk.read(&table).unwrap();
                bytes[at] ^= 1;
                rig.disk.write(&table, &bytes);
            }
        });
        assert_eq!(rig.send_numbers(0..30_001), 30_000, "{harmed:?}");
        assert_eq!(rig.options().verify(rig.store.path()).unwrap().damage, []);
    }
}

#[test]
fn a_table_that_cannot_be_read_refuses_the_sends_that_it_might_have_answered() {
    let rig = with_tables(2);
    let rig = rig.reopen_after(|| rig.disk.spoil_sector(&rig.tables()[0], 0));
    assert!(matches!(rig.queue().append(message("0")), Err(Error::Io { .. })));
    let rig = rig.reopen_after(|| drop(rig.options().repair(rig.store.path()).unwrap()));
    assert_eq!(rig.repeats("0 100"), "100");
}

#[test]
fn a_backup_knows_the_ids_whose_messages_are_gone() {
    let (rig, copy) = (with_tables(5), Path::new("/backup-of-ids"));
    rig.send_numbers(500..600);
    rig.store.backup(copy).unwrap();
    assert_eq!(rig.open_at(copy).send_numbers(0..700), 600);
}

/// As when the owner writes and merges tables while a backup copies the log.
#[test]
fn a_table_that_is_newer_than_its_log_is_cut_to_it() {
    let (rig, copy) = (with_tables(2), Path::new("/backup-behind-its-ids"));
    rig.store.backup(copy).unwrap();
    for first in [200, 300, 400] {
        rig.send_numbers(first..first + 100);
        rig.drain();
    }
    for table in rig.tables() {
        let inside = table.strip_prefix(rig.store.path()).unwrap();
        rig.disk.write(copy.join(inside), &rig.disk.read(&table).unwrap());
    }
    let restored = rig.open_at(copy);
    assert_eq!(restored.send_numbers(1000..1300), 0);
    let restored = restored.after_kill();
    assert_eq!([0..200, 1000..1300, 200..500].map(|ids| restored.send_numbers(ids)), [200, 300, 0]);
}

#[test]
fn a_backup_of_a_store_in_use_knows_exactly_the_ids_up_to_its_end() {
    let options = StoreOptions::new().flush_interval(Duration::from_millis(1));
    let fixture = Fixture::with(options, keeping_nothing().segment_bytes(SMALL_SEGMENT));
    let (progress, sent, is_done) =
        (fixture.progress(GROUP), AtomicU32::new(0), AtomicBool::new(false));
    let batch = |ids: std::ops::Range<u32>| {
        Vec::from_iter(ids.map(|id| Message::new("").dedup_id(id.to_string())))
    };
    let copies = tempfile::tempdir().unwrap();
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for first in (0..30_000).step_by(100).take_while(|_| !is_done.load(SeqCst)) {
                fixture.queue().append_batch(&batch(first..first + 100)).unwrap();
                finish(&progress, first.into()..u64::from(first) + 100);
                fixture.store.reclaim().unwrap();
                sent.store(first + 100, SeqCst);
            }
        });
        for number in (0..10).take_while(|&number| number == 0 || !sender.is_finished()) {
            let (path, before) = (copies.path().join(number.to_string()), sent.load(SeqCst));
            fixture.store.backup(&path).unwrap();
            let queue = Store::open(&path).unwrap().topic(TOPIC).unwrap().queues()[0].clone();
            let end = queue.end().0 as u32;
            let receipts = queue.append_batch(&batch(0..end + 1000)).unwrap();
            assert!(end >= before && receipts.zip(0..).all(|(it, id)| it.duplicate == (id < end)));
        }
        is_done.store(true, SeqCst);
    });
}
