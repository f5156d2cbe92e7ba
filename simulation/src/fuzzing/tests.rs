//! These tests run the checks on seeded inputs. `FERRYLOG_FUZZ_SEEDS=17..18` runs other seeds than
//! the usual.

use std::ops::Range;
use std::time::Duration;
use std::{env, iter, thread};

use ferrylog_storage::seams::{FIRST_COMMIT, JOURNAL_FILES};

use super::sample::Sample;
use super::seal;

const SEEDS: Range<u64> = 0..60;
/// One input takes milliseconds, unless it has found an endless loop.
const TIMEOUT: Duration = Duration::from_secs(30);

fn seeds() -> Range<u64> {
    env::var("FERRYLOG_FUZZ_SEEDS").map_or(SEEDS, |seeds| {
        let (start, end) = seeds.split_once("..").unwrap();
        start.parse().unwrap()..end.parse().unwrap()
    })
}

fn input(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let len = random.usize(8..80);
    iter::repeat_with(|| random.u8(..)).take(len).collect()
}

/// The inputs run on another thread, so that this one can name the seed of a hang too.
fn holds_for_all_seeds(check: fn(&[u8])) {
    let (passed, passes) = crossbeam_channel::unbounded();
    thread::spawn(move || {
        seeds().try_for_each(|seed| {
            check(&input(seed));
            passed.send(())
        })
    });
    for seed in seeds() {
        let has_passed = passes.recv_timeout(TIMEOUT).is_ok();
        assert!(has_passed, "failed or hung: FERRYLOG_FUZZ_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn edited_segments() {
    holds_for_all_seeds(super::segments);
}

#[test]
fn edited_metadata() {
    holds_for_all_seeds(super::metadata);
}

#[test]
fn edited_status() {
    holds_for_all_seeds(super::status);
}

#[test]
fn edited_journal() {
    holds_for_all_seeds(super::journal);
}

#[test]
fn edited_names() {
    holds_for_all_seeds(super::names);
}

#[test]
fn the_sample_has_every_kind_of_file() {
    let files = [Sample::closed(), Sample::killed()].map(|sample| sample.disk.files()).concat();
    for (dir, endings) in [
        ("queues/0", &[".log", ".new", ".idx", ".keys", ".extent", "losses"][..]),
        ("sealed/queues/0", &[".pack", "-0-0.pack", ".lz4", ".due", ".ids"]),
        ("+billing/0", &[".status", ".2.status", ".start", "checkpoint"]),
        ("dead", &[".log", ".originals", ".status", "checkpoint"]),
    ] {
        let files = files.iter().filter(|(path, _)| path.parent().unwrap().ends_with(dir));
        for ending in endings {
            let found = files.clone().any(|(path, _)| path.to_str().unwrap().ends_with(ending));
            assert!(found, "no {ending} in {dir}");
        }
    }
}

#[test]
fn the_killed_sample_has_commits_in_both_files_of_its_journal() {
    let sample = Sample::killed();
    for path in JOURNAL_FILES.map(|name| sample.path.join(name)) {
        let file = sample.disk.read(&path).unwrap();
        let mut commits = seal::parts(&path, &file);
        commits.retain(|part| part.bytes.start >= FIRST_COMMIT);
        assert!(commits.len() > 1, "{path:?} has {} commits", commits.len());
        assert!(commits.iter().all(|it| it.sealed(&file).unwrap() == file[it.bytes.clone()]));
    }
}
