//! A message's status with one group.

use std::time::{Duration, SystemTime};

use super::id::Offset;

/// How far a message has got with one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Not being tried, and free to be.
    Waiting {
        /// What has happened to it so far.
        tries: Tries,
        /// A later message that waits behind this one. Only a hint: it is dropped if it is more
        /// than `u32::MAX` offsets away, and may be left over from an earlier run.
        next: Option<Offset>,
    },
    /// An attempt has started, and is not counted in the tries.
    InFlight(Tries),
    /// An attempt has failed, and the next one is due later.
    Retry(Tries, Due),
    /// Of a dead letter only: it is to be delivered again, and is free to be tried.
    Redriven(Tries),
    /// Given up on, but the dead letter could not be written. The store writes it when it can.
    Condemned {
        /// What has happened to it.
        tries: Tries,
        /// Whether the messages that are ordered after it wait for it.
        holds: bool,
    },
    /// Copied to the dead letters. This is final.
    Dead,
    /// Handled. This is final.
    Done,
}

impl Status {
    /// The status of a message that nothing has happened to.
    pub const NEW: Self = Self::Waiting { tries: Tries { failed: 0, interrupted: 0 }, next: None };

    /// Whether the group needs the message no more.
    #[inline]
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Dead)
    }

    /// Whether the group has handled the message, or has given up on it.
    #[doc(hidden)]
    #[inline]
    pub fn is_settled(self) -> bool {
        self.is_finished() || matches!(self, Self::Condemned { .. })
    }

    /// Whether a dead letter with this status is on its way to a handler.
    #[doc(hidden)]
    #[inline]
    pub fn is_redriven(self) -> bool {
        matches!(self, Self::Redriven(_) | Self::InFlight(_) | Self::Retry(..))
    }

    /// How far the message has got. A replay of the journal only ever raises this.
    #[inline]
    pub(crate) fn rank(self) -> u32 {
        if self.is_finished() {
            u32::MAX
        } else {
            self.tries().failed.min(Tries::MAX_FAILED).into()
        }
    }

    /// The attempts that are on record. A finished message has none.
    #[inline]
    pub fn tries(self) -> Tries {
        match self {
            Self::Waiting { tries, .. }
            | Self::InFlight(tries)
            | Self::Retry(tries, _)
            | Self::Redriven(tries)
            | Self::Condemned { tries, .. } => tries,
            Self::Dead | Self::Done => Tries::default(),
        }
    }
}

/// The attempts at a message that did not succeed. Both counts stop at their maximum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tries {
    /// Attempts that failed or timed out.
    pub failed: u16,
    /// Attempts cut short by the death of the process.
    pub interrupted: u8,
}

impl Tries {
    /// The highest `failed` that is stored.
    pub const MAX_FAILED: u16 = (1 << 14) - 1;
    /// The highest `interrupted` that is stored.
    pub const MAX_INTERRUPTED: u8 = 7;
}

/// When a retry is due: a time of day, with a bound on the delay that set it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Due(pub(crate) u32);

impl Due {
    /// The longest delay that is stored, about 24 days.
    pub const MAX_DELAY: Duration = Duration::from_millis(1 << 31);
    const TICK_MILLIS: u64 = 100;
    /// The low bits hold the bound, as a power of two of milliseconds. The tick count above them
    /// wraps every 155 days; the bound makes that harmless.
    const BOUND_BITS: u32 = 5;

    /// Due `delay` after `now`.
    pub fn after(now: SystemTime, delay: Duration) -> Self {
        let delay = delay.min(Self::MAX_DELAY).as_nanos().div_ceil(1_000_000) as u64;
        let ticks = (millis(now) + 1 + delay).div_ceil(Self::TICK_MILLIS);
        Self((ticks as u32) << Self::BOUND_BITS | delay.next_power_of_two().ilog2())
    }

    /// How long is left, up to 100 ms too long, and under twice the delay whatever the clock did.
    pub fn remaining(self, now: SystemTime) -> Duration {
        let now = millis(now);
        let now_ticks = (now / Self::TICK_MILLIS) as u32;
        let ticks = self.0.wrapping_sub(now_ticks << Self::BOUND_BITS) as i32 >> Self::BOUND_BITS;
        let left =
            (ticks.max(0) as u64 * Self::TICK_MILLIS).saturating_sub(now % Self::TICK_MILLIS);
        Duration::from_millis(left.min(1 << (self.0 % (1 << Self::BOUND_BITS))))
    }
}

fn millis(time: SystemTime) -> u64 {
    super::clock::Timestamp::from(time).0 / 1_000_000
}
