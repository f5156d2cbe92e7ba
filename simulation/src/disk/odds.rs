//! Random odds decide how much of what is unsynced reaches the disk.

use fastrand::Rng;

/// The odds are a chance in percent. Bugs hide at the extremes, which a fair coin almost never
/// reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Odds(u8);

impl Odds {
    pub const NONE: Self = Self(0);

    pub fn draw(random: &mut Rng) -> Self {
        Self([0, 5, 50, 95, 100][usize::from(random.u8(..5))])
    }

    pub fn keeps(self, random: &mut Rng) -> bool {
        random.u8(..100) < self.0
    }
}

/// A power cut treats the whole disk alike, or each file and directory in its own way.
#[derive(Clone, Copy)]
pub(super) struct Cut(Option<Odds>);

impl Cut {
    pub fn draw(random: &mut Rng) -> Self {
        Self((random.u8(..3) == 0).then(|| Odds::draw(random)))
    }

    pub fn odds(self, random: &mut Rng) -> Odds {
        self.0.unwrap_or_else(|| Odds::draw(random))
    }
}
