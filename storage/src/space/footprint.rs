//! What segments cost, with the largest index and status files that they can come to have.

use crate::format::{Draft, FIRST_POSITION, HEAD_BYTES, IdHead, Pack};

/// A message takes a status word, and the eighth by which that file may run ahead.
const STATUS_BYTES_PER_MESSAGE: u64 = 9;
/// This covers a status file's last page, or a group's checkpoint and losses in one queue.
pub(super) const SMALL_FILE_BYTES: u64 = 4 << 10;
/// This allows for an index and for its replacement.
const SEGMENT_BYTES_PER_INDEX_BYTE: u64 = 256;
const INDEX_HEAD_BYTES: u64 = 128;
/// A sparse status file lists each offset beside its word, behind a head of at most this size.
const SPARSE_BYTES_PER_MESSAGE: u64 = 12;
const SPARSE_HEAD_BYTES: u64 = 40;

/// The size of some segments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub(super) bytes: u64,
    /// Their indexes and tables take this much.
    index_bytes: u64,
    /// Each group's status takes this much.
    status_bytes: u64,
}

impl Footprint {
    /// `messages` is the most that the segment can come to hold without growing.
    pub fn of_segment(bytes: usize, messages: u64) -> Self {
        // The offsets of a lost segment count with the one before it, and have no status.
        Self::of_segments(1, bytes as u64, messages.min(bytes as u64))
    }

    fn of_segments(segments: u64, bytes: u64, messages: u64) -> Self {
        let index_bytes = bytes / SEGMENT_BYTES_PER_INDEX_BYTE + segments * INDEX_HEAD_BYTES;
        let status_bytes = messages * STATUS_BYTES_PER_MESSAGE + segments * SMALL_FILE_BYTES;
        Self { bytes, index_bytes, status_bytes }
    }

    pub fn of_pack(pack: Pack, file_bytes: usize) -> Self {
        let whole = Self { bytes: file_bytes as u64, ..Self::of_segment(pack.bytes, pack.records) };
        let status_bytes = SPARSE_HEAD_BYTES + pack.records * SPARSE_BYTES_PER_MESSAGE;
        if pack.is_thinned() { Self { status_bytes, ..whole } } else { whole }
    }

    /// A segment that is no larger than this append needs.
    pub fn of_append(len: usize, records: usize) -> Self {
        let bytes = (FIRST_POSITION + len).next_multiple_of(FIRST_POSITION);
        Self::of_segment(bytes, (records + FIRST_POSITION / HEAD_BYTES) as u64)
    }

    /// The same for these records, which take `len` bytes, and for their dedup ids.
    pub fn of_drafts<'a>(drafts: impl ExactSizeIterator<Item = Draft<'a>>, len: usize) -> Self {
        let records = Self::of_append(len, drafts.len());
        match drafts.filter(|draft| !draft.dedup_id().is_empty()).count() {
            0 => records,
            ids => records.plus(Self::of_tables(IdHead::max_file_bytes(ids as u64))),
        }
    }

    /// What a log of dead letters grows by at most, for `messages` records that take `bytes`.
    pub fn of_letters(bytes: u64, messages: u64, segment_limit: usize) -> Self {
        let segments = messages.min(1 + bytes / segment_limit as u64 * 2);
        Self::of_segments(segments, bytes + segments * 2 * SMALL_FILE_BYTES, messages)
    }

    pub(super) fn of_tables(table_bytes: u64) -> Self {
        Self { index_bytes: table_bytes, ..Self::default() }
    }

    pub fn plus(self, other: Self) -> Self {
        self.replace(Self::default(), other)
    }

    /// The size once a part of it has changed from `before` to `after`.
    pub(super) fn replace(self, before: Self, after: Self) -> Self {
        let replace = |of: fn(Self) -> u64| of(self).saturating_sub(of(before)) + of(after);
        Self {
            bytes: replace(|it| it.bytes),
            index_bytes: replace(|it| it.index_bytes),
            status_bytes: replace(|it| it.status_bytes),
        }
    }

    pub(super) fn cost(self, groups: u64) -> u64 {
        (self.bytes + self.index_bytes).saturating_add(self.status_bytes.saturating_mul(groups))
    }
}
