//! Replays what the journal has of status indexes.

use std::path::Path;

use super::target::Target;
use crate::format::{
    SegmentName, StatusFile, StatusName, WORD_BYTES, Word, floor_of, read_checkpoint,
};
use crate::fs::Access;
use crate::types::{Offset, Result, Status, if_intact};

/// Gives each message the word of the highest rank. Among equals the file's stays, since it is the
/// newer after a kill, and after any change that the journal does not take.
pub(super) fn replay_words(
    target: &Target,
    dir: &Path,
    (segment, existing): (SegmentName, Option<StatusName>),
    words: Vec<(Offset, Word)>,
) -> Result<()> {
    let (disk, last) = (&*target.disk, words.iter().map(|&(offset, _)| offset).max());
    let found = match existing {
        Some(name) => if_intact(StatusFile::open(disk, dir, name, Access::Write))?,
        // A checkpoint has durably passed a file before it is removed.
        None if last < Some(floor_of(read_checkpoint(disk, dir)?)) => None,
        None => Some(target.with_room(|| StatusFile::create(disk, dir, segment))?),
    };
    let Some(StatusFile { layout, file }) = found else { return Ok(()) };
    let place = |(offset, word)| Some((layout.position(offset)?, layout.address(offset), word));
    let mut words = Vec::from_iter(words.into_iter().filter_map(place));
    words.sort_by_key(|&(position, ..)| position);
    for run in words.chunk_by(|one, next| next.0 - one.0 <= WORD_BYTES) {
        let (start, end) = (run[0].0, run[run.len() - 1].0 + WORD_BYTES);
        let mut bytes = file.read(start, end - start)?;
        bytes.resize(end - start, 0);
        let (stored, _) = bytes.as_chunks_mut();
        for &(position, address, word) in run {
            let stored = &mut stored[(position - start) / WORD_BYTES];
            let old = Word(u64::from_le_bytes(*stored)).decode(address);
            if old == Status::NEW || word.decode(address).rank() > old.rank() {
                *stored = word.0.to_le_bytes();
                // An overlay must hide no other word, since the owner may go on changing those.
                if target.is_overlay() {
                    file.write(position, stored)?;
                }
            }
        }
        if !target.is_overlay() {
            target.write(&*file, start, &bytes)?;
        }
    }
    file.sync()
}
