//! How many power cuts a test makes, and what chooses their moments.

use std::env;

use fastrand::Rng;

pub fn count() -> u32 {
    env::var("FERRYLOG_POWER_CUTS").map_or(12, |cuts| cuts.parse().unwrap())
}

pub fn random() -> Rng {
    let seed = env::var("FERRYLOG_SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    // Shown if the test fails.
    println!("FERRYLOG_SEED={seed}");
    Rng::with_seed(seed)
}
