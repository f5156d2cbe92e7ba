//! Optional fields lie between a record's head and its body.
//!
//! Each field whose flag is set follows in flag order, as a LEB128 length and that many bytes.
//!
//! To add a field, give it the next number in [`Field`] and a place in [`Field::ALL`]. The compiler
//! then asks for its check here and its value in `message.rs`, where `check` limits its size. Its
//! getter goes in `stored.rs`, which also says which fields are forwarded and counted as content. A
//! dead letter copies it with no change to the code. `docs/contributing.md` lists what follows
//! outside this crate.

use std::time::{Duration, SystemTime};

use crate::types::Timestamp;

/// Each field's discriminant is the number of its flag bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    Key = 1,
    Tag = 2,
    Headers = 3,
    /// This field holds the id that the message had before it was copied here.
    OriginalId = 4,
    /// This field says why the message is a dead letter.
    Verdict = 5,
    /// This field says when the message is to be delivered.
    Due = 6,
    DedupId = 7,
}

impl Field {
    pub(crate) const ALL: [Self; 7] = [
        Self::Key,
        Self::Tag,
        Self::Headers,
        Self::OriginalId,
        Self::Verdict,
        Self::Due,
        Self::DedupId,
    ];
    pub(super) const FLAGS: u32 = ((1 << Self::ALL.len()) - 1) << 1;

    #[inline]
    pub(super) fn flag(self) -> u32 {
        1 << self as u32
    }

    /// Returns the fields that these flags name, in order.
    #[inline]
    pub(super) fn flagged(flags: u32) -> impl Iterator<Item = Self> {
        let mut left = flags & Self::FLAGS;
        std::iter::from_fn(move || {
            let field = Self::ALL.get(left.trailing_zeros() as usize - 1)?;
            left &= !field.flag();
            Some(*field)
        })
    }

    #[inline]
    pub(super) fn is_well_formed(self, value: &[u8]) -> bool {
        match self {
            Self::Key | Self::Tag | Self::Headers | Self::DedupId => {
                value.is_ascii() || str::from_utf8(value).is_ok()
            }
            Self::OriginalId => value.len() == size_of::<u128>(),
            Self::Verdict => true,
            Self::Due => value.len() == size_of::<u64>(),
        }
    }
}

/// The fields that some records may have, as their flags.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FieldSet(pub u32);

impl FieldSet {
    pub const ALL: Self = Self(Field::FLAGS);

    #[inline]
    pub fn with(self, flags: u32) -> Self {
        Self(self.0 | flags & Field::FLAGS)
    }

    pub fn has(self, field: Field) -> bool {
        self.0 & field.flag() != 0
    }
}

#[inline]
pub(super) fn encoded_len(value: &[u8]) -> usize {
    (value.len() | 1).ilog2() as usize / 7 + 1 + value.len()
}

pub(super) fn encode(value: &[u8], out: &mut Vec<u8>) {
    let mut len = value.len();
    while len >= 0x80 {
        out.push(len as u8 | 0x80);
        len >>= 7;
    }
    out.push(len as u8);
    out.extend_from_slice(value);
}

/// Splits the field that `bytes` start with from what follows it.
#[inline]
pub(super) fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut len = 0;
    for (index, byte) in bytes.iter().enumerate().take(4) {
        len |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return bytes[index + 1..].split_at_checked(len);
        }
    }
    None
}

pub(super) fn split_headers(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = text.split_terminator('\0');
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}

/// This bit is set if the nanoseconds count from the timestamp, which a message does not know yet.
const IS_RELATIVE: u64 = 1 << 63;

/// A delay holds a due time, either as a time of day or as a duration from the timestamp.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delay(pub [u8; 8]);

impl Delay {
    pub fn of(delay: Duration) -> Self {
        let nanos = delay.as_nanos().min((IS_RELATIVE - 1).into()) as u64;
        Self((IS_RELATIVE | nanos).to_le_bytes())
    }

    pub fn until(time: SystemTime) -> Self {
        Self(Timestamp::from(time).0.min(IS_RELATIVE - 1).to_le_bytes())
    }

    pub fn duration(self) -> Option<Duration> {
        u64::from_le_bytes(self.0).checked_sub(IS_RELATIVE).map(Duration::from_nanos)
    }

    pub fn time_of_day(self) -> Option<Timestamp> {
        Some(Timestamp(u64::from_le_bytes(self.0))).filter(|time| time.0 < IS_RELATIVE)
    }

    pub fn due(self, appended: Timestamp) -> Timestamp {
        match u64::from_le_bytes(self.0) {
            time if time < IS_RELATIVE => Timestamp(time),
            delay => Timestamp(appended.0.saturating_add(delay - IS_RELATIVE)),
        }
    }
}

/// A mark is a number by which a sender can find its message again. It takes the place of a dedup
/// id that the message does not have, and starts with a NUL, which no dedup id may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark(pub [u8; 9]);

impl Mark {
    /// A mark has eight bytes of seven bits each, since the field must be UTF-8.
    pub const BITS: u32 = 56;

    /// Makes a mark from the low bits of the number.
    pub fn of(number: u64) -> Self {
        let mut field = [0; 9];
        for (byte, shift) in field[1..].iter_mut().zip((0..Self::BITS).step_by(7)) {
            *byte = (number >> shift) as u8 & 0x7f;
        }
        Self(field)
    }

    /// Returns the number in a dedup id's field, if that holds a mark.
    #[inline]
    pub fn number_in(field: &[u8]) -> Option<u64> {
        let digits: &[u8; 8] = field.strip_prefix(&[0])?.try_into().ok()?;
        Some(digits.iter().rfold(0, |number, &digit| number << 7 | u64::from(digit)))
    }

    /// Returns the dedup id in a dedup id's field, or nothing if the field holds a mark.
    #[inline]
    pub fn dedup_id_in(field: &[u8]) -> &[u8] {
        if field.starts_with(&[0]) { &[] } else { field }
    }
}
