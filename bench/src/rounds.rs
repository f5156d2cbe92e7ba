//! Runs the sides of a comparison in turn, so that a machine whose speed drifts is fair to all.

use std::hint::black_box;

use anyhow::Result;

/// Several times what most rounds put in the page cache.
const WARM_BYTES: usize = 2 << 30;

/// One round of one side.
pub type Side<'a, T = f64> = &'a dyn Fn() -> Result<T>;

/// How often each side runs.
#[derive(Debug, Clone, Copy)]
pub struct Rounds {
    count: u8,
    warms_memory: bool,
}

impl Rounds {
    /// So many rounds.
    pub fn new(count: u8) -> Self {
        Self { count, warms_memory: false }
    }

    /// For rounds that fill the page cache. A virtual machine hands unused memory back to its
    /// host, and is slow to get it again.
    pub fn in_warm_memory(self) -> Self {
        Self { warms_memory: true, ..self }
    }

    /// What each side gave in each of its rounds.
    pub fn alternate<T, const N: usize>(self, sides: [Side<T>; N]) -> Result<[Vec<T>; N]> {
        let mut results = sides.map(|_| Vec::new());
        for _ in 0..self.count {
            for (side, results) in sides.iter().zip(&mut results) {
                if self.warms_memory {
                    black_box(vec![1_u8; WARM_BYTES]);
                }
                results.push(side()?);
            }
        }
        Ok(results)
    }

    /// The median of each side's rounds.
    pub fn medians<const N: usize>(self, sides: [Side; N]) -> Result<[f64; N]> {
        Ok(self.alternate(sides)?.map(median))
    }
}

/// Of at least one figure.
pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}
