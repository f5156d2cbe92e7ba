//! Replays what the journal has of status indexes.

use std::path::Path;

use super::target::Target;
use crate::format::{
    FileKind, SegmentName, Word, WordAddress, floor_of, read_checkpoint, word_position,
};
use crate::fs::Access;
use crate::types::{Offset, Result, Status, if_found};

/// Gives each message the word of the highest rank. Among equals the file's stays, since it is the
/// newer after a kill, and after any change that the journal does not take.
pub(super) fn replay_words(
    target: &Target,
    dir: &Path,
    name: SegmentName,
    mut words: Vec<(Offset, Word)>,
) -> Result<()> {
    let (disk, path) = (&*target.disk, name.path(dir, FileKind::Status));
    words.sort_by_key(|&(offset, _)| offset);
    let last = words.last().map(|&(offset, _)| offset);
    let file = match if_found(disk.open(&path, Access::Write))? {
        Some(file) => file,
        // A checkpoint has durably passed a file before it is removed.
        None if last < Some(floor_of(read_checkpoint(disk, dir)?)) => return Ok(()),
        None => target.with_room(|| disk.create(&path))?,
    };
    for run in words.chunk_by(|(one, _), (next, _)| *next - *one <= 1) {
        let (first, last) = (run[0].0, run[run.len() - 1].0);
        let (start, end) = (word_position(name, first), word_position(name, last + 1));
        let mut bytes = file.read(start, end - start)?;
        bytes.resize(end - start, 0);
        let (stored, _) = bytes.as_chunks_mut();
        for &(offset, word) in run {
            let (address, place) =
                (WordAddress { segment: name.id, offset }, (offset - first) as usize);
            let old = Word(u64::from_le_bytes(stored[place])).decode(address);
            if old == Status::NEW || word.decode(address).rank() > old.rank() {
                stored[place] = word.0.to_le_bytes();
                // An overlay must hide no other word, since the owner may go on changing those.
                if target.is_overlay() {
                    file.write(word_position(name, offset), &stored[place])?;
                }
            }
        }
        if !target.is_overlay() {
            target.write(&*file, start, &bytes)?;
        }
    }
    file.sync()
}
