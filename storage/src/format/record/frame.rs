//! Every record starts with a fixed head, whose first bytes are the record's checksum.

use super::fields::{self, Field};
use crate::types::{Offset, Result, SegmentId, Timestamp};

/// Every record starts with a head of this size.
pub const HEAD_BYTES: usize = 24;
const CRC_BYTES: usize = 4;

/// This flag is set on every record of a batch but the last.
pub(super) const BATCH_CONTINUES: u32 = 1;
/// A record with this flag counts only below its segment's watermark.
pub(super) const IN_TRANSACTION: u32 = 1 << 31;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    /// The length counts the whole record, with its head.
    pub len: u32,
    /// The delta is the record's offset less the segment's first.
    pub offset_delta: u32,
    pub flags: u32,
    pub timestamp: Timestamp,
}

impl Head {
    #[inline]
    pub fn decode(bytes: &[u8; HEAD_BYTES]) -> Self {
        let number = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        Self {
            len: number(4),
            offset_delta: number(8),
            flags: number(12),
            timestamp: Timestamp(u64::from(number(16)) | u64::from(number(20)) << 32),
        }
    }

    /// Encodes the head with its checksum still zero.
    #[inline]
    pub(super) fn encode(self) -> [u8; HEAD_BYTES] {
        let mut bytes = [0; HEAD_BYTES];
        bytes[4..8].copy_from_slice(&self.len.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.offset_delta.to_le_bytes());
        bytes[12..16].copy_from_slice(&self.flags.to_le_bytes());
        bytes[16..].copy_from_slice(&self.timestamp.0.to_le_bytes());
        bytes
    }

    pub fn ends_batch(self) -> bool {
        self.flags & BATCH_CONTINUES == 0
    }

    pub fn is_in_transaction(self) -> bool {
        self.flags & IN_TRANSACTION != 0
    }
}

/// A checksum is seeded so that a record is valid only at its own position in its own segment.
#[derive(Clone, Copy)]
pub(crate) struct Checksum(u32);

impl Checksum {
    #[inline]
    pub fn at(segment: SegmentId, position: usize) -> Self {
        Self(segment.0 as u32 ^ position as u32)
    }

    /// Fills in the checksum of the record made of `front`, which starts with its head, and `rest`.
    #[inline(always)]
    pub fn seal(self, front: &mut [u8], rest: &[u8]) {
        let (crc, covered) = front.split_at_mut(CRC_BYTES);
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(covered);
        if !rest.is_empty() {
            hasher.update(rest);
        }
        crc.copy_from_slice(&hasher.finalize().to_le_bytes());
    }

    /// Seals each of `records`, which start at `position`. The last of them ends with `rest`.
    ///
    /// Sealing is a pass of its own, since the CPU is slow to read what it has only just written.
    #[inline(always)]
    pub fn seal_all(segment: SegmentId, mut position: usize, mut records: &mut [u8], rest: &[u8]) {
        while let Some(len) = records.first_chunk().map(|head| Head::decode(head).len as usize) {
            let checksum = Self::at(segment, position);
            if len >= records.len() {
                return checksum.seal(records, rest);
            }
            let (record, later) = records.split_at_mut(len);
            checksum.seal(record, &[]);
            (position, records) = (position + len, later);
        }
    }

    /// Whether `records`, which start at `position`, are all whole and intact.
    pub fn all_match(segment: SegmentId, mut position: usize, mut records: &[u8]) -> bool {
        while let Some(len) = records.first_chunk().map(|head| Head::decode(head).len as usize) {
            match records.split_at_checked(len) {
                Some((record, later)) if Self::at(segment, position).matches(record) => {
                    (position, records) = (position + len, later);
                }
                _ => return false,
            }
        }
        records.is_empty()
    }

    #[inline(always)]
    pub fn matches(self, record: &[u8]) -> bool {
        record.split_first_chunk::<CRC_BYTES>().is_some_and(|(crc, covered)| {
            let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
            hasher.update(covered);
            hasher.finalize() == u32::from_le_bytes(*crc)
        })
    }
}

/// An outline holds a record's decoded head and its place in a window, but not its bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outline {
    pub(super) segment: SegmentId,
    pub(super) offset: Offset,
    pub(super) timestamp: Timestamp,
    pub(super) flags: u32,
    pub(super) start: u32,
    pub(super) body_start: u32,
    pub(super) end: u32,
}

/// A record with a good checksum can still be unreadable for these reasons.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    UnknownFlag { bit: u32 },
    MalformedField,
}

impl Outline {
    /// Checks the flags and fields of the record at `start` in `window`, which holds all of it.
    #[inline(always)]
    pub fn decode(
        window: &[u8],
        start: usize,
        head: Head,
        segment: SegmentId,
        offset: Offset,
    ) -> Result<Self, Unreadable> {
        let (Head { flags, timestamp, .. }, end) = (head, start + head.len as usize);
        let unknown = flags & !(Field::FLAGS | BATCH_CONTINUES | IN_TRANSACTION);
        if unknown != 0 {
            return Err(Unreadable::UnknownFlag { bit: unknown.trailing_zeros() });
        }
        let mut body = window.get(start + HEAD_BYTES..end).ok_or(Unreadable::MalformedField)?;
        for field in Field::flagged(flags) {
            (_, body) = fields::split(body)
                .filter(|(value, _)| field.is_well_formed(value))
                .ok_or(Unreadable::MalformedField)?;
        }
        let [start, body_start, end] = [start, end - body.len(), end].map(|at| at as u32);
        Ok(Self { segment, offset, timestamp, flags, start, body_start, end })
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }
}
