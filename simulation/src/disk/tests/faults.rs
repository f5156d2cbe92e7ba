//! These tests check injected faults, and the death of a process.

use ferrylog_storage::Error;
use ferrylog_storage::seams::Lock;

use super::*;
use crate::disk::Fault;

fn fail_next(disk: &SimulatedDisk, fault: Fault) {
    disk.fail_at(disk.operations(), fault);
}

#[test]
fn a_fault_strikes_once_or_until_the_process_dies() {
    for (fault, works_after) in [(Fault::Once, true), (Fault::ForGood, false)] {
        let disk = SimulatedDisk::new(0);
        let file = file_of(&disk, "a");
        disk.fail_at(disk.operations() + 1, fault);
        assert_eq!([(); 3].map(|()| file.size().is_ok()), [true, false, works_after]);
        assert!(!disk.has_crashed());
        fail_next(&disk, fault);
        disk.kill();
        file_of(&disk, "a").size().unwrap();
    }
}

#[test]
fn a_mapped_store_counts_but_passes_an_error_on() {
    let disk = SimulatedDisk::new(0);
    let file = file_of(&disk, "a");
    let (mut writer, before) = (mapped(&file), disk.operations());
    fail_next(&disk, Fault::Once);
    writer.store_word(0, 7).unwrap();
    assert_eq!((writer.word(0).unwrap(), disk.operations()), (7, before + 1));
    assert!(matches!(file.size(), Err(Error::Io { action: "measure", .. })));
}

#[test]
fn a_write_that_is_struck_leaves_any_prefix_unless_it_is_a_call_within_one_sector() {
    let (torn, whole) = (&["aa", "ba", "bb"][..], &["aa", "bb"][..]);
    for (fault, is_mapped, at, outcomes) in [
        (Fault::Once, false, 511, torn),
        (Fault::Crash, false, 511, torn),
        (Fault::Crash, false, 0, whole),
        (Fault::Crash, true, 0, torn),
    ] {
        assert_outcomes(outcomes, |disk| {
            let file = file_of(disk, "aa");
            let mut writer = mapped(&file);
            fail_next(disk, fault);
            if is_mapped { writer.store(at, b"bb") } else { file.write(at, b"bb") }.unwrap_err();
            assert_eq!(disk.has_crashed(), fault == Fault::Crash);
            String::from_utf8_lossy(&disk.read("/f").unwrap()[at..at + 2]).into()
        });
    }
}

#[test]
fn a_crash_never_tears_a_word() {
    assert_outcomes(&["a"], |disk| {
        let mut writer = mapped(&file_of(disk, "a"));
        fail_next(disk, Fault::Crash);
        writer.store_word(0, 0).unwrap_err();
        letters(disk, "/f")
    });
}

#[test]
fn a_failed_sync_marks_all_clean_so_that_only_writing_again_helps() {
    for (rewritten, expected) in [("", &["aa", "ab", "ba", "bb"][..]), ("b", &["ba", "bb"])] {
        assert_outcomes(expected, |disk| {
            let file = file_of(disk, "aa");
            file.write(0, &sectors("bb")).unwrap();
            fail_next(disk, Fault::Once);
            assert!(matches!(file.sync(), Err(Error::SyncFailed { .. })));
            file.write(0, &sectors(rewritten)).unwrap();
            file.sync().unwrap();
            assert_eq!(letters(disk, "/f"), "bb");
            disk.cut_power();
            letters(disk, "/f")
        });
    }
}

#[test]
fn a_crash_at_a_sync_leaves_the_sectors_dirty() {
    assert_outcomes(&["b"], |disk| {
        let file = file_of(disk, "a");
        file.write(0, &sectors("b")).unwrap();
        fail_next(disk, Fault::Crash);
        file.sync().unwrap_err();
        disk.process().open(path("/f"), Access::Write).unwrap().sync().unwrap();
        assert!(!disk.has_crashed());
        disk.cut_power();
        letters(disk, "/f")
    });
}

#[test]
fn a_dead_process_changes_nothing_and_keeps_only_its_views() {
    let disk = SimulatedDisk::new(0);
    let (process, file) = (disk.process(), file_of(&disk, "aa"));
    let mut writer = mapped(&file);
    writer.publish(2);
    let view = writer.shared().view(0..9).unwrap();
    let try_lock = || disk.process().lock(path("/lock")).unwrap();
    let old_lock = try_lock();
    assert!(matches!(try_lock(), Lock::Busy { .. }));

    disk.kill();
    file.write(0, b"b").unwrap_err();
    writer.store(8, b"b").unwrap_err();
    process.remove(path("/f")).unwrap_err();
    assert_eq!((&*letters(&disk, "/f"), &view[..]), ("aa", &b"aa"[..]));

    let new_lock = try_lock();
    drop(old_lock);
    assert!(matches!((&new_lock, try_lock()), (Lock::Acquired(_), Lock::Busy { .. })));
    drop(new_lock);
    assert!(matches!(try_lock(), Lock::Acquired(_)));
}

#[test]
fn a_spoiled_sector_is_unreadable_until_it_is_written() {
    let disk = SimulatedDisk::new(0);
    let file = file_of(&disk, "ab");
    let map = file.clone().map(share(2 * SECTOR_BYTES)).unwrap();
    disk.spoil_sector("/f", SECTOR_BYTES + 9);
    file.read(0, SECTOR_BYTES).unwrap();
    assert!(matches!(file.read(0, SECTOR_BYTES + 1), Err(Error::Io { action: "read", .. })));
    assert!(matches!(map.load(0..usize::MAX), Err(Error::Io { action: "read", .. })));
    file.write(SECTOR_BYTES, &sectors("c")).unwrap();
    map.load(0..usize::MAX).unwrap();
}

#[test]
fn what_would_raise_a_signal_fails_and_is_counted() {
    let disk = SimulatedDisk::new(0);
    let file = file_of(&disk, "ab");
    let mut writer = mapped(&file);
    writer.publish(8);
    writer.store(7, b"x").unwrap_err();
    file.truncate(4).unwrap();
    writer.store(8, b"x").unwrap_err();
    writer.word(8).unwrap_err();
    writer.shared().view(0..8).unwrap_err();
    assert_eq!(disk.signals(), 4);

    let disk = SimulatedDisk::copy_on_write(0);
    mapped(&file_of(&disk, "a")).store(0, b"x").unwrap_err();
    assert_eq!(disk.signals(), 1);
}
