//! A draft is a record that is about to be written.

use super::fields::{self, Field, Mark};
use super::frame::{BATCH_CONTINUES, HEAD_BYTES, Head, IN_TRANSACTION};
use crate::types::{Error, Result, Timestamp};

/// The records of one append may take this many bytes together, which also limits any one record.
pub(crate) const MAX_BATCH_BYTES: usize = 64 << 20;

/// A draft gets its fields' values through this trait. An absent field has an empty value.
pub(crate) trait Fields {
    fn value(&self, field: Field) -> &[u8];
}

impl<const N: usize> Fields for [(Field, &[u8]); N] {
    fn value(&self, field: Field) -> &[u8] {
        self.iter().find(|(known, _)| *known == field).map_or(&[], |(_, value)| value)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub body: &'a [u8],
    pub fields: &'a dyn Fields,
    pub flags: u32,
    len: usize,
}

impl<'a> Draft<'a> {
    /// It is empty if there is none.
    pub fn dedup_id(&self) -> &'a [u8] {
        Mark::dedup_id_in(self.fields.value(Field::DedupId))
    }

    #[inline(always)]
    pub fn new(body: &'a [u8], fields: &'a impl Fields) -> Self {
        let (mut flags, mut len) = (0, HEAD_BYTES + body.len());
        for field in Field::ALL {
            let value = fields.value(field);
            if !value.is_empty() {
                (flags, len) = (flags | field.flag(), len + fields::encoded_len(value));
            }
        }
        Self { body, fields, flags, len }
    }

    #[inline]
    pub fn in_transaction(self) -> Self {
        Self { flags: self.flags | IN_TRANSACTION, ..self }
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        self.len
    }

    /// Appends all that comes before the body, with the checksum still zero.
    #[inline(always)]
    pub fn encode_front(
        &self,
        offset_delta: u32,
        timestamp: Timestamp,
        ends_batch: bool,
        out: &mut Vec<u8>,
    ) {
        let flags = if ends_batch { self.flags } else { self.flags | BATCH_CONTINUES };
        let head = Head { len: self.len as u32, offset_delta, flags, timestamp };
        out.extend_from_slice(&head.encode());
        for field in Field::flagged(self.flags) {
            fields::encode(self.fields.value(field), out);
        }
    }
}

/// Returns the bytes that the records of one append take, or an error if that is over the limit.
#[inline(always)]
pub(crate) fn batch_len<'a>(drafts: impl Iterator<Item = Draft<'a>>) -> Result<usize> {
    let mut len: usize = 0;
    for draft in drafts {
        len = len.saturating_add(draft.len);
    }
    check_size("batch", len, MAX_BATCH_BYTES).map(|()| len)
}

#[inline]
pub(crate) fn check_size(what: &'static str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit { Ok(()) } else { Err(Error::TooLarge { what, bytes, limit }) }
}
