//! Finds the parts of a file that have checksums, and makes those valid.
//!
//! It never asks the engine whether a part is valid, or an engine that took anything for valid
//! would turn all damage into forgery, and pass.

use std::ops::Range;
use std::path::Path;

use crate::block::{CRC_BYTES, HEAD_BYTES as BLOCK_HEAD_BYTES};
use crate::disk::SECTOR_BYTES;
use crate::log::{FIRST_POSITION, FileKind, SegmentName};
use crate::record::{Checksum, HEAD_BYTES, Head};
use crate::status::seal_word;

const WORD_BYTES: usize = size_of::<u64>();

/// A part of a file that has a checksum of its own.
pub(super) struct Part {
    pub bytes: Range<usize>,
    kind: Kind,
}

enum Kind {
    Block,
    Record(SegmentName),
    Word(SegmentName),
}

impl Part {
    /// `None` if it reaches beyond the file.
    pub fn sealed(&self, file: &[u8]) -> Option<Vec<u8>> {
        let (start, mut bytes) = (self.bytes.start, file.get(self.bytes.clone())?.to_vec());
        match self.kind {
            Kind::Block => {
                let (covered, crc) = bytes.split_last_chunk_mut::<CRC_BYTES>()?;
                *crc = crc32fast::hash(covered).to_le_bytes();
            }
            Kind::Record(name) => Checksum::at(name.id, start).seal(&mut bytes, &[]),
            Kind::Word(name) => {
                let (word, offset) = (bytes.first_chunk_mut()?, (start / WORD_BYTES) as u64);
                *word =
                    seal_word(u64::from_le_bytes(*word), name.id, name.base + offset).to_le_bytes();
            }
        }
        Some(bytes)
    }
}

/// The parts that `file` claims to have, in order.
pub(super) fn parts(path: &Path, file: &[u8]) -> Vec<Part> {
    let entry = [path.file_name().unwrap_or_default().to_string_lossy().into_owned()];
    let named = |kind: FileKind| kind.among(&entry).pop();
    if let Some(name) = named(FileKind::Status) {
        return words(file, name).collect();
    }
    let sectors = (0..FIRST_POSITION).step_by(SECTOR_BYTES);
    let mut parts: Vec<Part> = sectors.filter_map(|start| block(file, start)).collect();
    if let Some(name) = named(FileKind::Named).or_else(|| named(FileKind::Pending)) {
        let next = |last: &Part| record(file, last.bytes.end, name);
        parts.extend(std::iter::successors(record(file, FIRST_POSITION, name), next));
    }
    parts
}

fn words(file: &[u8], name: SegmentName) -> impl Iterator<Item = Part> {
    let words = file.as_chunks().0.iter().zip((0..).step_by(WORD_BYTES));
    words
        .filter(|(word, _)| u64::from_le_bytes(**word) != 0)
        .map(move |(_, start)| Part { bytes: start..start + WORD_BYTES, kind: Kind::Word(name) })
}

fn block(file: &[u8], start: usize) -> Option<Part> {
    let head = file.get(start..)?.first_chunk::<BLOCK_HEAD_BYTES>()?;
    let words = u32::from_le_bytes(*head.last_chunk()?) as usize;
    let len = words.checked_mul(WORD_BYTES)?.checked_add(BLOCK_HEAD_BYTES + CRC_BYTES)?;
    (head.starts_with(b"ferry") && len <= SECTOR_BYTES)
        .then(|| Part { bytes: start..start + len, kind: Kind::Block })
}

fn record(file: &[u8], start: usize, name: SegmentName) -> Option<Part> {
    let len = Head::decode(file.get(start..)?.first_chunk()?).len as usize;
    (HEAD_BYTES..=file.len() - start)
        .contains(&len)
        .then(|| Part { bytes: start..start + len, kind: Kind::Record(name) })
}
