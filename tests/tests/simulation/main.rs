//! The unchanged engine on a simulated disk that loses power, fills up and fails, held to a model.
//!
//! `FERRYLOG_CUTS=100000` makes it a soak; use `--release`. A failure prints its seed, and
//! `FERRYLOG_SEED` replays that run exactly.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod audit;
mod consuming;
mod letters;
mod model;
mod plan;
mod preview;
mod rare;
mod remaking;
mod run;
mod seeking;
mod steps;
mod transactions;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, thread};

use ferrylog_simulation::Fault;
use plan::{Ending, Trouble};
use run::{Run, Summary};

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
    on_every_core(|seed| {
        cuts.fetch_add(Run::new(seed, Trouble::AtRandom).play().cuts, Relaxed) < wanted
    });
    println!("{cuts:?} power cuts");
}

/// A run has either rolls, removals, dead letters and a close, or transactions, checkpoints and
/// deletions. Each has a kill and a power cut, so the steps of replay and recovery are struck too.
#[test]
fn no_promise_breaks_whichever_step_is_struck() {
    let runs = setting("FERRYLOG_CUTS").map_or(3, |cuts| cuts.div_ceil(4000));
    for seed in setting("FERRYLOG_SEED").map_or(0..runs, |seed| seed..seed + 1) {
        let Summary { operations, .. } = Run::new(seed, Trouble::None).play();
        let blows = [
            (Fault::Crash, Ending::PowerCut),
            (Fault::Crash, Ending::Kill),
            (Fault::Once, Ending::PowerCut),
        ];
        on_every_core(|operation| {
            for (fault, ending) in blows {
                Run::new(seed, Trouble::At { operation, fault, ending }).play();
            }
            operation < operations
        });
        println!("seed {seed}: {operations} steps");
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
