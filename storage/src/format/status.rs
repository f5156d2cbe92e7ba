//! A message's status with one group, as a self-checking 64-bit word.

use crate::types::{Due, Offset, SegmentId, Status, Tries};

pub(crate) const WORD_BYTES: usize = size_of::<u64>();

/// A word belongs to one offset of one segment, and fails its check anywhere else.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WordAddress {
    pub segment: SegmentId,
    pub offset: Offset,
}

/// From its lowest bit, a word has a state (3 bits), content (49) and a check (12). Zero is `NEW`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Word(pub u64);

const STATE_BITS: u32 = 3;
const CHECKED_BITS: u32 = 52;
/// No 12 bits in a row of this are equal, so one flipped bit always changes the check.
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
/// A word has room for this many completions, which is years of the fastest delivery.
pub(crate) const MAX_COMPLETIONS: u64 = 1 << (CHECKED_BITS - STATE_BITS);

const WAITING: u64 = 0;
const IN_FLIGHT: u64 = 1;
const RETRY: u64 = 2;
const DONE: u64 = 3;
const CONDEMNED: u64 = 4;
const DEAD: u64 = 5;
const REDRIVEN: u64 = 6;

impl Word {
    /// `completion` numbers a [`Status::Done`] among the queue's others.
    #[inline]
    pub fn encode(status: Status, completion: u64, address: WordAddress) -> Self {
        let pack = |tries: Tries, detail: u32| {
            u64::from(tries.failed.min(Tries::MAX_FAILED))
                | u64::from(tries.interrupted.min(Tries::MAX_INTERRUPTED)) << 14
                | u64::from(detail) << 17
        };
        let (state, content) = match status {
            Status::NEW => return Self(0),
            Status::Waiting { tries, next } => {
                let distance = next.and_then(|next| u32::try_from(next - address.offset).ok());
                (WAITING, pack(tries, distance.unwrap_or(0)))
            }
            Status::InFlight(tries) => (IN_FLIGHT, pack(tries, 0)),
            Status::Retry(tries, due) => (RETRY, pack(tries, due.0)),
            Status::Done => (DONE, completion),
            Status::Condemned { tries, holds } => (CONDEMNED, pack(tries, holds.into())),
            Status::Dead => (DEAD, 0),
            Status::Redriven(tries) => (REDRIVEN, pack(tries, 0)),
        };
        Self::with_check(state | content << STATE_BITS, address)
    }

    #[inline]
    pub fn with_check(bits: u64, address: WordAddress) -> Self {
        let checked = bits % (1 << CHECKED_BITS);
        let salt = address.segment.0 ^ address.offset.0.wrapping_mul(MIXER);
        Self(checked | (checked ^ salt).wrapping_mul(MIXER) >> CHECKED_BITS << CHECKED_BITS)
    }

    /// A damaged word reads as [`Status::NEW`], so that its message is delivered again.
    #[inline]
    pub fn decode(self, address: WordAddress) -> Status {
        if self.0 == 0 || self != Self::with_check(self.0, address) {
            return Status::NEW;
        }
        let content = self.content();
        let tries = Tries {
            failed: content as u16 & Tries::MAX_FAILED,
            interrupted: (content >> 14) as u8 & Tries::MAX_INTERRUPTED,
        };
        let detail = (content >> 17) as u32;
        match self.0 % (1 << STATE_BITS) {
            WAITING => Status::Waiting {
                tries,
                next: (detail != 0).then(|| address.offset + u64::from(detail)),
            },
            IN_FLIGHT => Status::InFlight(tries),
            RETRY => Status::Retry(tries, Due(detail)),
            DONE => Status::Done,
            REDRIVEN => Status::Redriven(tries),
            CONDEMNED if detail <= 1 => Status::Condemned { tries, holds: detail == 1 },
            DEAD if content == 0 => Status::Dead,
            _ => Status::NEW,
        }
    }

    /// Returns whether this is zero, or a word that was written for this address.
    pub fn is_intact(self, address: WordAddress) -> bool {
        self.0 == 0 || self == Self::with_check(self.0, address)
    }

    /// Returns the number of the completion, if this is an intact [`Status::Done`].
    pub fn completion(self, address: WordAddress) -> Option<u64> {
        (self.decode(address) == Status::Done).then(|| self.content())
    }

    #[inline]
    fn content(self) -> u64 {
        (self.0 % (1 << CHECKED_BITS)) >> STATE_BITS
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use proptest::prelude::*;

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    proptest! {
        #[test]
        fn a_status_comes_back_and_any_flipped_bit_means_redeliver(
            segment: u64,
            offset in 0..1u64 << 62,
            (failed, interrupted) in (0..=Tries::MAX_FAILED, 0..=Tries::MAX_INTERRUPTED),
            detail in 1..=u32::MAX,
            completion in 0..1u64 << 49,
        ) {
            let address = WordAddress { segment: SegmentId(segment), offset: Offset(offset) };
            let tries = Tries { failed, interrupted };
            for status in [
                Status::NEW,
                Status::Waiting { tries, next: Some(address.offset + u64::from(detail)) },
                Status::InFlight(tries),
                Status::Retry(tries, Due(detail)),
                Status::Redriven(tries),
                Status::Condemned { tries, holds: detail % 2 == 1 },
                Status::Dead,
                Status::Done,
            ] {
                let word = Word::encode(status, completion, address);
                assert_eq!(word.decode(address), status);
                assert_eq!(word.completion(address), (status == Status::Done).then_some(completion));
                for bit in 0..64 {
                    let flipped = Word(word.0 ^ 1 << bit).decode(address);
                    // Zero has no check, so a flip in it can pass for some status, never a final
                    // one.
                    assert!(flipped == Status::NEW || (word.0 == 0 && !flipped.is_finished()));
                }
            }
        }

        #[test]
        fn a_retry_is_never_early_and_barely_late(
            now in 0..1u64 << 62,
            delay in 1..1u64 << 50,
            share in 0.0..2.0,
        ) {
            let now = SystemTime::UNIX_EPOCH + Duration::from_nanos(now);
            let delay = Duration::from_nanos(delay);
            let elapsed = delay.mul_f64(share);
            let remaining = Due::after(now, delay).remaining(now + elapsed);
            let exact = delay.saturating_sub(elapsed);
            assert!(exact <= remaining && remaining <= exact + Duration::from_millis(103));
        }
    }

    #[test]
    fn a_clock_that_steps_back_strands_no_retry() {
        let (now, delay) = (SystemTime::UNIX_EPOCH + 20_000 * DAY, Duration::from_secs(3));
        for days in [1, 70, 100, 19_999] {
            assert!(Due::after(now, delay).remaining(now - days * DAY) < 2 * delay);
        }
    }
}
