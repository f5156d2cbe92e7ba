//! Damage that is quicker, or only possible, to do to a simulated disk.

use std::path::PathBuf;

use ferrylog::{Error, Offset, Queue, StoreOptions};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_storage::Verdict;
use ferrylog_tests::files::FIRST_POSITION;
use ferrylog_tests::{TOPIC, append_numbered, finish, read_past_damage, unsynced};

use crate::RECORD;

/// A closed store with every kind of file in it, the last four messages unfinished.
struct Small {
    disk: SimulatedDisk,
    path: &'static str,
}

impl Small {
    fn new(path: &'static str) -> Self {
        let small = Self { disk: SimulatedDisk::new(0), path };
        let store = small.options().open(path).unwrap();
        let queue = store.ensure_topic(TOPIC, unsynced()).unwrap().queues()[0].clone();
        append_numbered(&queue, 0..12);
        let progress = store.claim_group(TOPIC, "g").unwrap().open().unwrap().remove(0);
        finish(&progress, 1..7);
        progress.record_damage(Offset(7)..Offset(8)).unwrap();
        let record = queue.reader(Offset(0)).read().unwrap().unwrap();
        progress.bury(&record, &Verdict::new(1, "no").holding(true)).unwrap();
        store.close().unwrap();
        small
    }

    fn copy(&self) -> Self {
        Self { disk: self.disk.snapshot(), ..*self }
    }

    fn options(&self) -> StoreOptions {
        self.disk.options().reserve_bytes(0)
    }

    fn queue(&self) -> Queue {
        self.options().open(self.path).unwrap().topic(TOPIC).unwrap().queues()[0].clone()
    }

    fn segment(&self) -> PathBuf {
        let mut paths = self.disk.files().into_iter().map(|(path, _)| path);
        paths.rfind(|path| path.extension().is_some_and(|extension| extension == "log")).unwrap()
    }

    fn flip(&self, path: &PathBuf, position: usize) {
        let mut bytes = self.disk.read(path).unwrap();
        bytes[position] ^= 1 << (position % 8);
        self.disk.write(path, &bytes);
    }
}

#[test]
fn verify_finds_a_flipped_bit_anywhere() {
    let small = Small::new("/flips");
    let (mut files, whole) = (small.disk.files(), small.options().verify(small.path).unwrap());
    files.retain(|(path, size)| *size > 0 && !path.ends_with("ferrylog-lock"));
    assert_eq!(
        (whole.files, whole.bytes, whole.records),
        (files.len() as u64, files.iter().map(|(_, size)| size).sum(), 13)
    );
    for (path, size) in files {
        // Every byte of each sector's start, where the metadata is, and a sample of the rest.
        for position in (0..size as usize).filter(|&at| at < 1536 && at % 512 < 96 || at % 61 == 0)
        {
            small.flip(&path, position);
            let found = small.options().verify(small.path).unwrap().damage;
            assert!(
                matches!(&found[..], [one] if one.path == path && one.bytes.contains(&(position as u64))),
                "byte {position} of {path:?}: {found:?}"
            );
            small.flip(&path, position);
        }
    }
}

#[test]
fn a_bad_sector_is_an_error_and_no_signal_until_a_repair_replaces_it() {
    let small = Small::new("/sector");
    small.disk.spoil_sector(small.segment(), FIRST_POSITION + 9 * RECORD);
    assert!(matches!(small.queue().reader(Offset(9)).read(), Err(Error::Io { .. })));
    assert_eq!(small.options().verify(small.path).unwrap().damage.len(), 1);
    small.options().repair(small.path).unwrap();
    assert_eq!(
        (read_past_damage(&small.queue()), small.disk.signals()),
        ((Vec::from_iter(0..8), vec![]), 0)
    );
}

#[test]
fn a_repair_that_loses_power_at_any_step_is_finished_by_the_next() {
    let (before, position) = (Small::new("/repairs"), FIRST_POSITION + 9 * RECORD);
    before.flip(&before.segment(), position + 500);
    before.flip(&PathBuf::from("/repairs/topics/orders/settings"), 20);
    let damaged = before.disk.read(before.segment()).unwrap()[position..][..RECORD].to_vec();
    for step in 0.. {
        let small = before.copy();
        small.disk.fail_at(small.disk.operations() + step, Fault::Crash);
        let was_finished = small.options().repair(small.path).is_ok() && !small.disk.has_crashed();
        small.disk.cut_power();
        small.options().repair(small.path).unwrap();

        assert!(
            small.disk.files().iter().any(|(path, _)| small.disk.read(path).unwrap() == damaged),
            "step {step}"
        );
        assert_eq!(small.options().verify(small.path).unwrap().damage, []);
        let stats =
            small.options().open(small.path).unwrap().topic(TOPIC).unwrap().stats().unwrap();
        assert_eq!(
            (stats.dropped, stats.groups[0].lost, stats.groups[0].pending),
            (1, 2, 3),
            "step {step}"
        );
        if was_finished {
            break;
        }
    }
}

#[test]
fn a_backup_that_loses_power_at_any_step_is_whole_or_is_no_store() {
    let before = Small::new("/backups");
    let expected =
        before.options().open(before.path).unwrap().topic(TOPIC).unwrap().stats().unwrap().groups;
    for step in 0.. {
        let small = before.copy();
        let store = small.options().read_only(true).open(small.path).unwrap();
        small.disk.fail_at(small.disk.operations() + step, Fault::Crash);
        let was_finished = store.backup("/copies/one").is_ok();
        small.disk.cut_power();
        match small.options().create(false).open("/copies/one") {
            Ok(copy) => assert_eq!(
                copy.topic(TOPIC).unwrap().stats().unwrap().groups,
                expected,
                "step {step}"
            ),
            Err(error) => assert!(
                !was_finished
                    && matches!(error, Error::NotAStore { .. } | Error::StoreNotFound { .. }),
                "{error}"
            ),
        }
        if was_finished {
            break;
        }
    }
}
