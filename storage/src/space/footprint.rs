//! What segments cost, with the largest index and status files that they can come to have.

use crate::format::{FIRST_POSITION, HEAD_BYTES};

/// A message takes a status word, and the eighth by which that file may run ahead.
const STATUS_BYTES_PER_MESSAGE: u64 = 9;
/// This covers a status file's last page, or a group's checkpoint and losses in one queue.
pub(super) const SMALL_FILE_BYTES: u64 = 4 << 10;
/// This allows for an index and for its replacement.
const SEGMENT_BYTES_PER_INDEX_BYTE: u64 = 256;
const INDEX_HEAD_BYTES: u64 = 128;

/// The size of some segments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    segments: u64,
    pub(super) bytes: u64,
    /// The most messages that they can come to hold without growing.
    messages: u64,
    table_bytes: u64,
}

impl Footprint {
    pub fn of_segment(bytes: usize, messages: u64) -> Self {
        // The offsets of a lost segment count with the one before it, and have no status.
        Self {
            segments: 1,
            bytes: bytes as u64,
            messages: messages.min(bytes as u64),
            table_bytes: 0,
        }
    }

    /// A segment that is no larger than this append needs.
    pub fn of_append(len: usize, records: usize) -> Self {
        let bytes = (FIRST_POSITION + len).next_multiple_of(FIRST_POSITION);
        Self::of_segment(bytes, (records + FIRST_POSITION / HEAD_BYTES) as u64)
    }

    /// What a log of dead letters grows by at most, for `messages` records that take `bytes`.
    pub fn of_letters(bytes: u64, messages: u64, segment_limit: usize) -> Self {
        let segments = messages.min(1 + bytes / segment_limit as u64 * 2);
        Self { segments, bytes: bytes + segments * 2 * SMALL_FILE_BYTES, messages, table_bytes: 0 }
    }

    pub(super) fn of_tables(table_bytes: u64) -> Self {
        Self { table_bytes, ..Self::default() }
    }

    pub fn plus(self, other: Self) -> Self {
        self.replace(Self::default(), other)
    }

    /// The size once a part of it has changed from `before` to `after`.
    pub(super) fn replace(self, before: Self, after: Self) -> Self {
        Self {
            segments: self.segments.saturating_sub(before.segments) + after.segments,
            bytes: self.bytes.saturating_sub(before.bytes) + after.bytes,
            messages: self.messages.saturating_sub(before.messages) + after.messages,
            table_bytes: self.table_bytes.saturating_sub(before.table_bytes) + after.table_bytes,
        }
    }

    pub(super) fn cost(self, groups: u64) -> u64 {
        let indexes = self.bytes / SEGMENT_BYTES_PER_INDEX_BYTE + self.segments * INDEX_HEAD_BYTES;
        let status = self.messages * STATUS_BYTES_PER_MESSAGE + self.segments * SMALL_FILE_BYTES;
        (self.bytes + indexes + self.table_bytes).saturating_add(status.saturating_mul(groups))
    }
}
