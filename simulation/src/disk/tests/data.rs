//! These tests check what a power cut leaves in a file.

use super::*;

#[track_caller]
fn assert_cuts(before: &str, expected: &[&str], change: impl Fn(&Arc<dyn File>)) {
    assert_outcomes(expected, |disk| {
        change(&file_of(disk, before));
        disk.cut_power();
        let left = letters(disk, "/f");
        disk.cut_power();
        assert_eq!(letters(disk, "/f"), left, "what survives one cut is durable");
        left
    });
}

#[test]
fn any_subset_of_written_and_stored_sectors_survives() {
    assert_cuts("aaa", &["aaa", "aac", "aba", "abc", "baa", "bac", "bba", "bbc"], |file| {
        file.write(0, &sectors("bb")).unwrap();
        mapped(file).store(2 * SECTOR_BYTES, &sectors("c")).unwrap();
    });
}

#[test]
fn a_sector_holds_any_version_since_its_last_sync() {
    assert_cuts("a", &["c", "d", "e", "f"], |file| {
        let write = |letter| file.write(0, &sectors(letter)).unwrap();
        ["b", "c"].into_iter().for_each(write);
        file.sync().unwrap();
        ["d", "e", "f"].into_iter().for_each(write);
    });
}

#[test]
fn growth_and_data_survive_independently() {
    assert_cuts("a", &["a", "a.", "ab"], |file| file.write(SECTOR_BYTES, &sectors("b")).unwrap());
}

#[test]
fn a_lost_truncation_brings_the_old_bytes_back() {
    assert_cuts("ab", &["a", "ab", "ac"], |file| {
        file.write(SECTOR_BYTES, &sectors("c")).unwrap();
        file.truncate(SECTOR_BYTES).unwrap();
    });
}

#[test]
fn creating_over_a_file_is_an_unsynced_truncation() {
    assert_outcomes(&["", ".", "c", "ab", "cb"], |disk| {
        let old = file_of(disk, "ab");
        let new = disk.process().create(path("/f")).unwrap();
        assert_eq!(old.identity().unwrap(), new.identity().unwrap());
        new.write(0, &sectors("c")).unwrap();
        disk.cut_power();
        letters(disk, "/f")
    });
}

#[test]
fn a_mapped_sync_covers_the_size_and_a_prefix() {
    assert_cuts("", &["a..", "ab."], |file| {
        file.reserve(3 * SECTOR_BYTES).unwrap();
        let mut writer = mapped(file);
        writer.store(0, &sectors("ab")).unwrap();
        writer.shared().sync(SECTOR_BYTES).unwrap();
    });
}

#[test]
fn a_synced_truncation_is_final_even_for_sectors_beyond_the_sync() {
    assert_cuts("ab", &["a."], |file| {
        file.write(SECTOR_BYTES, &sectors("c")).unwrap();
        file.truncate(SECTOR_BYTES).unwrap();
        file.reserve(2 * SECTOR_BYTES).unwrap();
        mapped(file).shared().sync(0).unwrap();
    });
}

#[test]
fn a_kill_loses_nothing_and_syncs_nothing() {
    assert_outcomes(&["a", "b"], |disk| {
        file_of(disk, "a").write(0, &sectors("b")).unwrap();
        disk.kill();
        assert_eq!(letters(disk, "/f"), "b");
        disk.cut_power();
        letters(disk, "/f")
    });
}

#[test]
fn losing_all_and_losing_nothing_are_both_common() {
    let (old, new) = ("a".repeat(100), "b".repeat(100));
    let cut = |seed| {
        let disk = SimulatedDisk::new(seed);
        file_of(&disk, &old).write(0, &sectors(&new)).unwrap();
        disk.cut_power();
        letters(&disk, "/f")
    };
    let results: Vec<_> = (0..200).map(cut).collect();
    for extreme in [&old, &new] {
        assert!(results.iter().filter(|&result| result == extreme).count() > 20);
    }
}

#[test]
fn a_file_reads_as_it_was_written_and_what_was_synced_survives() {
    for seed in 0..SEEDS {
        let (disk, mut random) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
        let (mut file, mut model) = (file_of(&disk, ""), Vec::new());
        for step in 1..40 {
            let (position, len) = (random.usize(..6000), random.usize(1..1500));
            match random.u8(..6) {
                0 => {
                    file.truncate(position).unwrap();
                    model.resize(position, 0);
                }
                1 => {
                    if random.bool() {
                        file.sync().unwrap();
                        disk.cut_power();
                    } else {
                        mapped(&file).shared().sync(position).unwrap();
                        disk.cut_power();
                        let (left, synced) = (disk.read("/f").unwrap(), position.min(model.len()));
                        assert_eq!((left.len(), &left[..synced]), (model.len(), &model[..synced]));
                        model = left;
                    }
                    file = disk.process().open(path("/f"), Access::Write).unwrap();
                }
                _ => {
                    file.write(position, &vec![step; len]).unwrap();
                    model.resize(model.len().max(position + len), 0);
                    model[position..][..len].fill(step);
                }
            }
            assert_eq!(file.read(0, usize::MAX).unwrap(), model, "seed {seed}");
        }
    }
}
