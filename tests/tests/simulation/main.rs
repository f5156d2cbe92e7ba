//! The unchanged engine on a simulated disk that loses power, fills up and fails, held to a model.
//!
//! `FERRYLOG_CUTS=100000` makes it a soak; use `--release`. A failure prints its seed, and
//! `FERRYLOG_SEED` replays that run exactly.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod audit;
mod consuming;
mod coverage;
mod letters;
mod model;
mod plan;
mod preview;
mod rare;
mod remaking;
mod removal;
mod run;
mod scripts;
mod seeking;
mod steps;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, thread};

use coverage::Reached;
use ferrylog_simulation::Fault;
use plan::{Blow, Ending, Step, Trouble};
use run::{Run, Summary};

const BLOWS: [(Blow, Ending); 3] = [
    (Blow::Fault(Fault::Crash), Ending::PowerCut),
    (Blow::Fault(Fault::Crash), Ending::Kill),
    (Blow::Fault(Fault::Once), Ending::PowerCut),
];

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Calls `work` with 0, 1, 2 and so on, on every core, until it returns false.
fn on_every_core(work: impl Fn(u64) -> bool + Sync) {
    struct StopOnPanic<'a>(&'a AtomicU64);
    impl Drop for StopOnPanic<'_> {
        fn drop(&mut self) {
            self.0.fetch_add(u64::from(thread::panicking()), Relaxed);
        }
    }
    let (next, failures) = (AtomicU64::new(0), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let _stop = StopOnPanic(&failures);
                while failures.load(Relaxed) == 0 && work(next.fetch_add(1, Relaxed)) {}
            });
        }
    });
}

#[test]
fn no_promise_breaks_whatever_happens() {
    if let Some(seed) = setting("FERRYLOG_SEED") {
        return drop(Run::new(seed, Trouble::AtRandom).play());
    }
    let (wanted, cuts) = (setting("FERRYLOG_CUTS").unwrap_or(1000), AtomicU64::new(0));
    let runs = Mutex::new(BTreeMap::from(Reached::ALL.map(|what| (what, 0))));
    on_every_core(|seed| {
        let summary = Run::new(seed, Trouble::AtRandom).play();
        let mut runs = runs.lock().unwrap();
        summary.reached.iter().for_each(|what| *runs.entry(*what).or_default() += 1);
        cuts.fetch_add(summary.cuts, Relaxed) < wanted
    });
    let runs = runs.into_inner().unwrap();
    println!("{cuts:?} power cuts, and this many runs have reached each state: {runs:?}");
    assert!(wanted < 1000 || runs.values().all(|&runs| runs > 0), "{runs:?}");
}

/// A run has either rolls, removals, dead letters and a close, or transactions, checkpoints and
/// deletions. Each has a kill and a power cut, so the steps of replay and recovery are struck too.
#[test]
fn no_promise_breaks_whichever_step_is_struck() {
    let runs = setting("FERRYLOG_CUTS").map_or(3, |cuts| cuts.div_ceil(4000));
    for seed in setting("FERRYLOG_SEED").map_or(0..runs, |seed| seed..seed + 1) {
        let Summary { operations, .. } = Run::new(seed, Trouble::None).play();
        on_every_core(|operation| {
            for (blow, ending) in BLOWS {
                Run::new(seed, Trouble::At { operation, blow, ending }).play();
            }
            operation < operations
        });
        println!("seed {seed}: {operations} steps");
    }
}

/// Strikes each operation of the script's rewrites and truncations, which must reach these states.
fn strike_rewrites(script: fn() -> Vec<Step>, blows: &[(Blow, Ending)], states: &[Reached]) {
    // The first has two groups, and the second has one and compresses.
    let runs = setting("FERRYLOG_CUTS").map_or(2, |cuts| cuts.div_ceil(10_000));
    for seed in setting("FERRYLOG_SEED").map_or(1..runs + 1, |seed| seed..seed + 1) {
        let play = |trouble| Run::of_rewrites(seed, trouble, script()).play();
        let Summary { rewriting, reached, .. } = play(Trouble::None);
        assert!(states.iter().all(|what| reached.contains(what)), "{reached:?}");
        let operations = Vec::from_iter(rewriting.into_iter().flatten());
        on_every_core(|index| {
            let Some(&operation) = operations.get(index as usize) else { return false };
            for &(blow, ending) in blows {
                play(Trouble::At { operation, blow, ending });
            }
            true
        });
        println!("seed {seed}: {} steps", operations.len());
    }
}

#[test]
fn no_promise_breaks_whichever_step_of_a_rewrite_is_struck() {
    use Reached::*;
    strike_rewrites(scripts::of_thinning, &BLOWS, &[Thinning, SecondThinning, Hole, MergedHoles]);
}

#[test]
fn no_promise_breaks_whichever_step_of_a_truncation_is_struck() {
    use Reached::*;
    let states = [TruncationInThinned, TruncationInSealed, TruncationInLast];
    strike_rewrites(scripts::of_truncation, &BLOWS, &states);
}

#[test]
fn a_rewrite_gives_up_cleanly_at_whichever_step_the_disk_fills() {
    for script in [scripts::of_thinning, scripts::of_truncation] {
        strike_rewrites(script, &[(Blow::FullDisk, Ending::PowerCut)], &[Reached::Thinning]);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let play = |seed| Run::new(seed, Trouble::AtRandom).play();
    for seed in 0..5 {
        assert_eq!(play(seed), play(seed));
        assert_ne!(play(seed), play(seed + 1));
    }
}
