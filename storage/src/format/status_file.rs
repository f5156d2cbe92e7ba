//! The status files of a group: one for each segment, with one word for each record.

use std::ops::Range;
use std::path::Path;

use super::segment_name::{FileKind, SegmentName};
use super::status_word::{Word, WordAddress};
use crate::fs::{Disk, File};
use crate::types::{Offset, Result, if_found};

/// The file beside them that says how far they are durable.
pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";
pub(crate) const WORD_BYTES: usize = size_of::<u64>();
const READ_BYTES: usize = 256 << 10;

/// Where a message's word is in the file of the segment `name`.
#[inline]
pub(crate) fn word_position(name: SegmentName, offset: Offset) -> usize {
    usize::try_from(offset - name.base).unwrap_or(usize::MAX).saturating_mul(WORD_BYTES)
}

/// The segments that have a status file in `dir`, in order.
pub(crate) fn status_files(disk: &dyn Disk, dir: &Path) -> Result<Vec<SegmentName>> {
    Ok(FileKind::Status.among(&if_found(disk.list(dir))?.unwrap_or_default()))
}

/// Visits the words that the file of the segment `name` has for `offsets`, except for zeros.
pub(crate) fn each_word(
    file: &dyn File,
    name: SegmentName,
    offsets: Range<Offset>,
    mut visit: impl FnMut(WordAddress, Word) -> Result<()>,
) -> Result<()> {
    let end = file.size()?.min(word_position(name, offsets.end));
    for start in (word_position(name, offsets.start)..end).step_by(READ_BYTES) {
        let mut bytes = file.read(start, READ_BYTES.min(end - start))?;
        // A word that the file cuts short is completed with zeros once the file is mapped.
        bytes.resize(bytes.len().next_multiple_of(WORD_BYTES), 0);
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            let word = u64::from_le_bytes(*word);
            if word != 0 {
                let offset = name.base + (start / WORD_BYTES + index) as u64;
                visit(WordAddress { segment: name.id, offset }, Word(word))?;
            }
        }
    }
    Ok(())
}
