//! Damage to compressed and thinned segments, and to the status of those.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrylog::{Message, Offset, StoreOptions};
use ferrylog_tests::{
    Fixture, GROUP, PATIENCE, Watched, append_numbered, files, finish, read_all, read_past_damage,
    subscription, unsynced,
};

use crate::repair::repair;

const MESSAGES: u64 = 500;
const STRAGGLERS: [u64; 4] = [3, 10, 20, 200];

fn flip(path: &Path, position: usize) {
    files::edit(path, |bytes| bytes[position] ^= 0x10);
}

fn first_file(dir: &Path, extension: &str) -> (PathBuf, usize) {
    let path = files::find(dir, &[extension]).remove(0);
    let size = std::fs::metadata(&path).unwrap().len() as usize;
    (path, size)
}

/// Has one compressed segment of eight blocks.
fn compressed() -> Fixture {
    let options = StoreOptions::new().flush_interval(Duration::MAX);
    let fixture = Fixture::with(options, unsynced().compress(true));
    append_numbered(fixture.queue(), 0..MESSAGES);
    fixture.topic.compact().unwrap();
    fixture.reopen()
}

fn thinned() -> Fixture {
    let fixture = Fixture::still(unsynced().keep_for(Duration::ZERO));
    append_numbered(fixture.queue(), 0..MESSAGES);
    finish(&fixture.progress(GROUP), (0..MESSAGES).filter(|offset| !STRAGGLERS.contains(offset)));
    fixture.reopen()
}

/// The offsets that a subscription gets, and how many messages it has lost by then.
fn delivered(fixture: &Fixture) -> (Vec<u64>, u64) {
    let watched = Watched::new(fixture, subscription().workers(1), |_| Ok(()));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    let number = |call: String| call.trim_end_matches("#1").parse().unwrap();
    (watched.calls.drain().into_iter().map(number).collect(), fixture.stats(GROUP).lost)
}

#[test]
fn a_compressed_segment_reads_and_seeks_as_it_did() {
    let (clock, options) = ferrylog_tests::SetClock::with_options();
    let fixture = Fixture::with(options, unsynced());
    let mut random = fastrand::Rng::with_seed(0);
    let times = Vec::from_iter((0..100).map(|number| {
        // Some span several blocks, and some cannot be compressed.
        let mut body = vec![b'x'; [10, 3000, 150_000][random.usize(..3)]];
        if number % 7 == 0 {
            random.fill(&mut body);
        }
        let time = clock.set(number);
        fixture.queue().append(Message::new(body).key(format!("{}", number % 9))).unwrap();
        time
    }));
    let facts = |record: &ferrylog::Record| (record.id(), record.body().to_vec());
    let before = Vec::from_iter(read_all(fixture.queue()).iter().map(facts));
    fixture.store.ensure_topic(fixture.topic.name(), unsynced().compress(true)).unwrap();
    fixture.topic.compact().unwrap();

    let fixture = fixture.reopen_after(|dir| assert!(files::segments(dir).is_empty()));
    assert!(Vec::from_iter(read_all(fixture.queue()).iter().map(facts)) == before);
    for offset in (0..100).rev() {
        let record = fixture.queue().reader(Offset(offset as u64)).read().unwrap().unwrap();
        assert!(facts(&record) == before[offset]);
        assert_eq!(fixture.queue().offset_at(times[offset]).unwrap(), record.offset());
    }
    assert_eq!(fixture.topic.find("0").count(), 12);
    let stats = fixture.topic.stats().unwrap();
    assert!(stats.compression_saved_bytes > stats.bytes / 2, "{stats:?}");
}

#[test]
fn any_damaged_byte_of_a_compressed_segment_is_found_and_costs_one_block_at_most() {
    let fixture = compressed();
    let (_, size) = first_file(&fixture.path(), "lz4");
    let mut costs = Vec::new();
    for position in (0..size).step_by(size / 40).chain([size - 1]) {
        let harmed = fixture.after_crash(|dir| flip(&first_file(dir, "lz4").0, position));
        let (read, damaged) = read_past_damage(harmed.queue());
        let lost = damaged.iter().map(|range| range.end - range.start).sum::<u64>();
        assert!(read.len() as u64 + lost == MESSAGES && lost <= 65, "byte {position}: {damaged:?}");

        let repaired = harmed.reopen_after(|dir| assert!(!repair(dir).damage.is_empty()));
        let mut reader = repaired.queue().reader(Offset(0));
        let offsets = std::iter::from_fn(|| reader.read().unwrap().map(|it| it.offset().0));
        assert_eq!(Vec::from_iter(offsets), read);
        assert_eq!(repaired.topic.stats().unwrap().dropped, lost);
        costs.push(lost);
    }
    // Either copy of the directory will do.
    assert!(costs[0] == 0 && costs.last() == Some(&0) && costs.contains(&64), "{costs:?}");
}

#[test]
fn a_damaged_straggler_costs_only_itself_and_does_not_pass_for_removed() {
    for (index, lost) in STRAGGLERS[..3].iter().enumerate() {
        for (byte, repairs) in [(0, false), (500, false), (9, true), (500, true)] {
            let fixture = thinned().reopen_after(|dir| {
                flip(&first_file(dir, "pack").0, index * 1024 + byte);
                if repairs {
                    assert!(repair(dir).damage[0].costs_messages());
                }
            });
            let others = STRAGGLERS.into_iter().filter(|offset| offset != lost).collect();
            assert_eq!(delivered(&fixture), (others, 1), "byte {byte} of offset {lost}");
        }
    }
}

#[test]
fn a_missing_or_shortened_pack_is_damage() {
    // With its name goes the record of which of its offsets had been removed.
    for (len, left, lost) in [(None, &[200][..], 60), (Some(2048), &[3, 10, 200], 1)] {
        let fixture = thinned().reopen_after(|dir| {
            let (path, _) = first_file(dir, "pack");
            match len {
                Some(len) => files::edit(&path, |bytes| bytes.truncate(len)),
                None => std::fs::remove_file(path).unwrap(),
            }
            assert!(repair(dir).damage[0].costs_messages());
        });
        assert_eq!(delivered(&fixture), (left.to_vec(), lost));
    }
}

#[test]
fn a_damaged_or_missing_sparse_status_loses_no_straggler_and_brings_back_no_other() {
    let fixture = thinned();
    let (_, size) = first_file(&fixture.path(), "status");
    for position in (0..size).step_by(4).map(Some).chain([None]) {
        let harmed = fixture.after_crash(|dir| {
            let (path, _) = first_file(dir, "status");
            position.map_or_else(|| std::fs::remove_file(&path).unwrap(), |at| flip(&path, at));
        });
        assert_eq!(delivered(&harmed), (STRAGGLERS.to_vec(), 0), "byte {position:?}");
    }
    let repaired = fixture.reopen_after(|dir| {
        flip(&first_file(dir, "status").0, 25);
        assert!(!repair(dir).damage[0].costs_messages());
    });
    assert_eq!(delivered(&repaired), (STRAGGLERS.to_vec(), 0));
}

#[test]
fn a_backup_has_the_stragglers_and_the_compressed_messages() {
    for (fixture, expected) in
        [(thinned(), STRAGGLERS.to_vec()), (compressed(), Vec::from_iter(0..MESSAGES))]
    {
        let copy = fixture.after_crash(|dir| {
            std::fs::remove_dir_all(dir).unwrap();
            fixture.store.backup(dir).unwrap();
            assert_eq!(StoreOptions::new().verify(dir).unwrap().damage, []);
        });
        assert_eq!(delivered(&copy), (expected, 0));
    }
}
