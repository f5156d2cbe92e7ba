//! This module finds the parts of a file that have checksums, and makes those valid.
//!
//! It never asks the engine whether a part is valid, or an engine that took anything for valid
//! would turn all damage into forgery, and pass.

use std::ops::Range;
use std::path::Path;

use ferrylog_storage::Offset;
use ferrylog_storage::seams::{
    FIRST_COMMIT, FIRST_POSITION, HEAD_BYTES, JOURNAL_FILES, SECTOR_BYTES, record_len, seal_commit,
    seal_record, seal_word, segment_of,
};

/// Every format frames a block of metadata with a head of this size, and a CRC after its words.
const BLOCK_HEAD_BYTES: usize = 16;
/// A commit starts with a salt of 8 bytes, its length in 4, and a CRC.
const COMMIT_HEAD_BYTES: usize = 16;
const CRC_BYTES: usize = 4;
const WORD_BYTES: usize = size_of::<u64>();

/// A part is a range of a file that has a checksum of its own.
pub(super) struct Part {
    pub bytes: Range<usize>,
    kind: Kind,
}

enum Kind {
    Block,
    Commit,
    /// The checksum is that of a record this much further on.
    Record {
        segment: u64,
        shift: usize,
    },
    Word {
        segment: u64,
        offset: Offset,
    },
}

impl Part {
    pub fn is_commit(&self) -> bool {
        matches!(self.kind, Kind::Commit)
    }

    /// Returns how far into it an edit is likely to meet a field. A commit has fields throughout.
    pub fn bytes_with_fields(&self) -> usize {
        let len = self.bytes.len() + WORD_BYTES;
        if self.is_commit() { len } else { len.min(128) }
    }

    /// Returns the part's bytes with a valid checksum, or `None` if the part reaches beyond the
    /// file.
    pub fn sealed(&self, file: &[u8]) -> Option<Vec<u8>> {
        let (start, mut bytes) = (self.bytes.start, file.get(self.bytes.clone())?.to_vec());
        match self.kind {
            Kind::Block => {
                let (covered, crc) = bytes.split_last_chunk_mut::<CRC_BYTES>()?;
                *crc = crc32fast::hash(covered).to_le_bytes();
            }
            Kind::Commit => {
                let salt = u64::from_le_bytes(*bytes.first_chunk()?);
                seal_commit(&mut bytes, salt, start);
            }
            Kind::Record { segment, shift } => seal_record(&mut bytes, segment, start + shift),
            Kind::Word { segment, offset } => {
                let word = bytes.first_chunk_mut()?;
                *word = seal_word(u64::from_le_bytes(*word), segment, offset).to_le_bytes();
            }
        }
        Some(bytes)
    }
}

/// Returns the parts that `file` claims to have, in order.
pub(super) fn parts(path: &Path, file: &[u8]) -> Vec<Part> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let segment = segment_of(&name);
    if let Some((segment, base)) = segment.filter(|_| name.ends_with(".status")) {
        return words(file, segment, base);
    }
    let sectors = (0..FIRST_POSITION).step_by(SECTOR_BYTES);
    let mut parts: Vec<Part> = sectors.filter_map(|start| block(file, start)).collect();
    if let Some((segment, _)) = segment {
        // A pack has no header.
        let shift = if name.ends_with(".pack") { FIRST_POSITION } else { 0 };
        let next = |last: &Part| record(file, last.bytes.end, segment, shift);
        parts.extend(std::iter::successors(
            record(file, FIRST_POSITION - shift, segment, shift),
            next,
        ));
    } else if JOURNAL_FILES.contains(&&*name) {
        let next = |last: &Part| commit(file, last.bytes.end);
        parts.extend(std::iter::successors(commit(file, FIRST_COMMIT), next));
    }
    parts
}

/// A sparse file starts with a block, which lists its offsets after the segment's id.
fn words(file: &[u8], segment: u64, base: Offset) -> Vec<Part> {
    let list = block(file, 0);
    let first = list.as_ref().map_or(0, |list| list.bytes.end.next_multiple_of(WORD_BYTES));
    let listed = file.get(BLOCK_HEAD_BYTES + WORD_BYTES..first).unwrap_or_default().as_chunks().0;
    let words = file.get(first..).unwrap_or_default().as_chunks().0.iter().enumerate();
    let words = words.filter(|(_, word)| u64::from_le_bytes(**word) != 0).map(|(index, _)| {
        let delta = listed.get(index).map_or(index as u64, |&it| u32::from_le_bytes(it).into());
        let start = first + index * WORD_BYTES;
        Part {
            bytes: start..start + WORD_BYTES,
            kind: Kind::Word { segment, offset: base + delta },
        }
    });
    words.chain(list).collect()
}

fn block(file: &[u8], start: usize) -> Option<Part> {
    let head = file.get(start..)?.first_chunk::<BLOCK_HEAD_BYTES>()?;
    let words = u32::from_le_bytes(*head.last_chunk()?) as usize;
    let len = words.checked_mul(WORD_BYTES)?.checked_add(BLOCK_HEAD_BYTES + CRC_BYTES)?;
    (head.starts_with(b"ferry") && len <= SECTOR_BYTES)
        .then(|| Part { bytes: start..start + len, kind: Kind::Block })
}

fn record(file: &[u8], start: usize, segment: u64, shift: usize) -> Option<Part> {
    let len = record_len(file.get(start..)?.first_chunk()?);
    (HEAD_BYTES..=file.len() - start)
        .contains(&len)
        .then(|| Part { bytes: start..start + len, kind: Kind::Record { segment, shift } })
}

fn commit(file: &[u8], start: usize) -> Option<Part> {
    let len = u32::from_le_bytes(*file.get(start + WORD_BYTES..)?.first_chunk()?) as usize;
    (COMMIT_HEAD_BYTES..=file.len() - start)
        .contains(&len)
        .then(|| Part { bytes: start..start + len, kind: Kind::Commit })
}
