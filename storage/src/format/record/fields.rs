//! Optional fields lie between a record's head and its body.
//!
//! A flag says that a field is there. Fields follow in the order of their flags, each as a
//! LEB128 length and that many bytes.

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
    pub(super) const ALL: [Self; 7] = [
        Self::Key,
        Self::Tag,
        Self::Headers,
        Self::OriginalId,
        Self::Verdict,
        Self::Due,
        Self::DedupId,
    ];
    pub(super) const FLAGS: u32 = 0b1111_1110;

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

/// Returns the names and values in a field of headers.
pub(crate) fn split_headers(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = text.split_terminator('\0');
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}
