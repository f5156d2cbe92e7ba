//! A record that is about to be written.

use super::MAX_BATCH_BYTES;
use super::fields::{self, Field};
use super::frame::{BATCH_CONTINUES, HEAD_BYTES, Head};
use crate::Result;
use crate::clock::Timestamp;
use crate::message::check_size;

#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub body: &'a [u8],
    fields: [&'a [u8]; Field::ALL.len()],
    pub(super) flags: u32,
    len: usize,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(body: &'a [u8]) -> Self {
        Self { body, fields: [&[]; Field::ALL.len()], flags: 0, len: HEAD_BYTES + body.len() }
    }

    /// Adds a field that is not there yet, unless its value is empty.
    #[inline]
    pub fn with(mut self, field: Field, value: &'a [u8]) -> Self {
        if !value.is_empty() {
            self.fields[field.index()] = value;
            self.flags |= field.flag();
            self.len += fields::encoded_len(value);
        }
        self
    }

    /// The field's value; empty if it has none.
    pub fn field(&self, field: Field) -> &'a [u8] {
        self.fields[field.index()]
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        self.len
    }

    /// Appends all that comes before the body, with the checksum still zero.
    #[inline]
    pub fn encode_front(
        &self,
        offset_delta: u32,
        timestamp: Timestamp,
        ends_batch: bool,
        out: &mut Vec<u8>,
    ) {
        let flags = if ends_batch { self.flags } else { self.flags | BATCH_CONTINUES };
        out.extend_from_slice(
            &Head { len: self.len as u32, offset_delta, flags, timestamp }.encode(),
        );
        if self.flags != 0 {
            for value in self.fields.iter().filter(|value| !value.is_empty()) {
                fields::encode(value, out);
            }
        }
    }
}

/// The bytes that the records of one append take, unless that is over the limit.
#[inline]
pub(crate) fn batch_len<'a>(drafts: impl Iterator<Item = Draft<'a>>) -> Result<usize> {
    let len = drafts.fold(0, |len: usize, draft| len.saturating_add(draft.len));
    check_size("batch", len, MAX_BATCH_BYTES).map(|()| len)
}
