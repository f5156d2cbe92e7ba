//! Reads what the journal holds. It changes nothing, and works beside the store's owner.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::format::{FIRST_COMMIT, Format, Frame, Generation, JOURNAL_FILES, Slots, decode_frames};
use crate::fs::{Access, Disk};
use crate::types::{Damage, Remedy, Result, Verification, best_effort, if_found};

const MISSING: &str = "this file of the journal is missing, with any commits in it";
const BAD_HEADER: &str = "the journal's header fails its check";
const BAD_COMMITS: &str = "commits in the journal fail their checksums";
/// No file of the journal is read beyond this size, which is twice what one can come to have.
const MAX_FILE_BYTES: usize = 160 << 20;

/// The commits that are yet to be checkpointed.
#[derive(Default)]
pub(crate) struct JournalContents {
    /// The frames are in the order in which they were written.
    pub frames: Vec<Frame>,
    pub found: Verification,
    /// Whether a commit that was confirmed may be missing.
    pub has_gaps: bool,
    /// The last commit of each file, which may be only in the cache.
    last_commits: Vec<(PathBuf, Range<usize>)>,
}

struct LiveFile {
    generation: Generation,
    path: PathBuf,
    bytes: Bytes,
}

impl JournalContents {
    pub fn read(disk: &dyn Disk, dir: &Path, format: Format) -> Result<Self> {
        let (mut contents, mut live) = (Self::default(), Vec::new());
        if format == Format::Two {
            for name in JOURNAL_FILES {
                live.extend(contents.read_file(disk, dir.join(name))?);
            }
        }
        live.sort_by_key(|file| file.generation.number);
        for file in &live {
            let number = file.generation.number;
            let next = live.iter().find(|it| it.generation.number.checked_sub(1) == Some(number));
            contents.read_commits(file, next.map_or(0, |next| next.generation.previous_end));
        }
        Ok(contents)
    }

    /// Whether both files are intact, and say that they have nothing to replay.
    pub fn is_empty(&self) -> bool {
        self.last_commits.is_empty() && self.found.damage.is_empty()
    }

    /// Makes all that was read durable, even after a sync that failed. Only the owner can.
    pub fn make_durable(&self, disk: &dyn Disk) -> Result<()> {
        self.last_commits.iter().try_for_each(|(path, commit)| {
            let file = disk.open(path, Access::Write)?;
            file.rewrite(0..Slots::BYTES)?;
            file.rewrite(commit.clone())?;
            file.sync()
        })
    }

    /// Syncs a commit that the owner has only written so far, so that no power cut undoes what a
    /// reader is about to see. A read-only file system may refuse, and has none.
    pub fn await_last_commit(&self, disk: &dyn Disk) {
        if let Some((path, _)) = self.last_commits.last() {
            best_effort(disk.open(path, Access::Read).and_then(|file| file.sync()));
        }
    }

    fn read_file(&mut self, disk: &dyn Disk, path: PathBuf) -> Result<Option<LiveFile>> {
        let Some(file) = if_found(disk.open(&path, Access::Read))? else {
            self.note_gap(&path, 0..0, MISSING);
            return Ok(None);
        };
        let (header, size) = (Slots::read(&*file, 0)?.value(), file.size()?);
        self.found.count_file(size);
        if header.is_none() {
            self.note_gap(&path, 0..size.min(Slots::BYTES), BAD_HEADER);
        } else if !Slots::are_intact(&file.read(0, Slots::BYTES)?) {
            let bytes = 0..size.min(Slots::BYTES);
            self.found.damage.push(Damage::new(&path, bytes, BAD_HEADER, Remedy::Replay));
        }
        let Some(generation) = header.and_then(Generation::decode) else { return Ok(None) };
        let bytes = file.read(0, size.min(MAX_FILE_BYTES))?.into();
        Ok(Some(LiveFile { generation, path, bytes }))
    }

    /// Whatever is not a commit is damage if one follows it, or if it lies before `known_end`.
    /// A file that ends with its header's block has been emptied.
    fn read_commits(&mut self, file: &LiveFile, known_end: usize) {
        let mut last = FIRST_COMMIT..FIRST_COMMIT;
        while let Some((commit, frames)) = file.generation.next_commit(&file.bytes, last.end) {
            if commit.start > last.end {
                self.note_gap(&file.path, last.end..commit.start, BAD_COMMITS);
            }
            match decode_frames(file.bytes.slice(frames..commit.end)) {
                Some(frames) => self.frames.extend(frames),
                None => self.note_gap(&file.path, commit.clone(), BAD_COMMITS),
            }
            last = commit;
        }
        if last.end < known_end && file.bytes.len() != FIRST_COMMIT {
            let end = known_end.min(file.bytes.len()).max(last.end);
            self.note_gap(&file.path, last.end..end, BAD_COMMITS);
        }
        self.last_commits.push((file.path.clone(), last));
    }

    fn note_gap(&mut self, path: &Path, bytes: Range<usize>, what: &'static str) {
        self.has_gaps = true;
        self.found.damage.push(Damage::new(path, bytes, what, Remedy::Replay));
    }
}
