//! A mark is a number by which a sender can find its message again. It takes the place of a dedup
//! id that the message does not have, and starts with a NUL, which no dedup id may hold.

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
