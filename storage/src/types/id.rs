//! These types identify a queue, a place in it, and a message.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::SystemTime;

use super::clock::Timestamp;

/// A queue's id is its number within its topic, from 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u32);

impl QueueId {
    /// Returns the queue's place in [`Topic::queues`](crate::Topic::queues).
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An offset is a message's number within its queue, from 0.
///
/// The offset of a message lost to a power cut is used again. Its [`MessageId`] is not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub u64);

impl Offset {
    pub(crate) const ALL: std::ops::Range<Self> = Self(0)..Self(u64::MAX);

    /// Checks an offset that was read from a file. Returns `None` if no log could have come so far.
    pub(crate) fn stored(number: u64) -> Option<Self> {
        (number < 1 << 60).then_some(Self(number))
    }
}

impl Add<u64> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, messages: u64) -> Self {
        Self(self.0.saturating_add(messages))
    }
}

/// Subtraction gives the number of messages from `earlier` up to `self`, or 0 if it is not earlier.
impl Sub for Offset {
    type Output = u64;

    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place in each queue of a topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// At the oldest message kept.
    #[default]
    Earliest,
    /// After the last message sent so far.
    Latest,
    /// At the first message stamped this time or later; if there is none, as `Latest`.
    Time(SystemTime),
}

/// A segment's id is a random number that tells it from any other with the same offsets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(pub u64);

/// A message id identifies one message for good, in any store. Receivers can deduplicate by it.
///
/// As text it is 32 hexadecimal digits. The order of ids means nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    salt: u64,
    offset: Offset,
}

impl MessageId {
    /// The timestamp keeps ids apart even when a disk is rolled back to a cleanly closed store,
    /// which then writes on into the same segment.
    #[inline]
    pub(crate) fn new(segment: SegmentId, timestamp: Timestamp, offset: Offset) -> Self {
        Self { salt: segment.0.wrapping_add(timestamp.0), offset }
    }

    #[inline]
    pub(crate) fn offset(self) -> Offset {
        self.offset
    }

    /// Returns the segment that gives this id to a record with this timestamp.
    pub(crate) fn segment_if_stamped(self, timestamp: Timestamp) -> SegmentId {
        SegmentId(self.salt.wrapping_sub(timestamp.0))
    }

    /// Returns the timestamp that gives this id to a record in this segment.
    pub(crate) fn stamp_if_in(self, segment: SegmentId) -> Timestamp {
        Timestamp(self.salt.wrapping_sub(segment.0))
    }

    /// Returns the id of the message that comes this many after it in the same batch.
    #[inline]
    pub(crate) fn later_in_batch(self, messages: u64) -> Self {
        Self { offset: self.offset + messages, ..self }
    }

    pub(crate) fn to_bits(self) -> u128 {
        u128::from(self.salt) << 64 | u128::from(self.offset.0)
    }

    pub(crate) fn from_bits(bits: u128) -> Self {
        Self { salt: (bits >> 64) as u64, offset: Offset(bits as u64) }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.to_bits())
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

/// The text is not a [`MessageId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a message id is 32 hexadecimal digits")]
#[non_exhaustive]
pub struct ParseIdError;

impl FromStr for MessageId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        if text.len() != 32 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ParseIdError);
        }
        u128::from_str_radix(text, 16).map(Self::from_bits).map_err(|_| ParseIdError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_being_printed() {
        let id = MessageId::new(SegmentId(u64::MAX), Timestamp(7), Offset(1 << 40));
        assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "12", &"g".repeat(32), &format!("+{}", "0".repeat(31))] {
            assert_eq!(text.parse::<MessageId>(), Err(ParseIdError));
        }
    }
}
