//! The journal as the store's owner has it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::JournalFile;
use crate::format::{FIRST_COMMIT, Format, Frames, Generation, JOURNAL_FILES};
use crate::fs::Disk;
use crate::space::{Priority, Reserve};
use crate::types::{Error, Result, best_effort};

/// A checkpoint is due once a generation has this many bytes.
const CHECKPOINT_BYTES: usize = 32 << 20;
/// A generation may go on to this size while the checkpoint of the one before it runs.
const MAX_GENERATION_BYTES: usize = 2 * CHECKPOINT_BYTES;
/// A replay may need a block for a part's first bytes, one for its last, and one for its watermark.
const REPLAY_BYTES_PER_PART: usize = 12 << 10;

pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    reserve: Arc<Reserve>,
    format: Format,
    may_upgrade: bool,
    random: fastrand::Rng,
    /// There is none before the files are opened, in format 1, and once the store is closed.
    active: Option<JournalFile>,
    /// There is none either while a checkpoint has it.
    spare: Option<JournalFile>,
    generation: Generation,
    /// The next commit goes here.
    end: usize,
    /// Whether the header, or a part of a commit, may have been written in this generation.
    is_begun: bool,
}

impl Journal {
    pub fn new(
        disk: &Arc<dyn Disk>,
        (dir, format): (&Path, Format),
        reserve: &Arc<Reserve>,
        may_upgrade: bool,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            disk: disk.clone(),
            dir: dir.to_owned(),
            reserve: reserve.clone(),
            format,
            may_upgrade,
            active: None,
            spare: None,
            generation: Generation { number: 1, salt: random.u64(1..), previous_end: 0 },
            random,
            end: FIRST_COMMIT,
            is_begun: false,
        }
    }

    /// Opens the files, which have been replayed, and upgrades a store of format 1. They are
    /// emptied unless the last owner `has_emptied` them.
    pub fn open(&mut self, has_emptied: bool) -> Result<()> {
        let (disk, reserve) = (&*self.disk, &self.reserve);
        if self.format == Format::One && !self.may_upgrade {
            return Err(Error::ReadOnly);
        }
        let open = |name| {
            reserve.draw(Priority::Progress, || JournalFile::open(disk, &self.dir.join(name)))
        };
        let mut files = [open(JOURNAL_FILES[0])?, open(JOURNAL_FILES[1])?];
        // A file that was only cut short keeps its header, and must not pass for a neighbour.
        let numbers = files.iter().filter_map(JournalFile::number);
        self.generation.number = numbers.max().unwrap_or(0) % (1 << 63) + 2;
        if !has_emptied {
            // The older generation goes first, so that it is never replayed without the newer.
            files.sort_by_key(|file| file.generation().map(|generation| generation.number));
            files.iter_mut().try_for_each(|file| file.empty(reserve))?;
            files.iter_mut().for_each(|file| file.shrink(0));
            disk.sync_dir(&self.dir)?;
        }
        if self.format == Format::One {
            reserve.draw(Priority::Progress, || Format::Two.write_marker(disk, &self.dir))?;
            self.format = Format::Two;
        }
        [self.active, self.spare] = files.map(Some);
        Ok(())
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn is_open(&self) -> bool {
        self.active.is_some()
    }

    pub fn is_begun(&self) -> bool {
        self.is_begun
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.end >= CHECKPOINT_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.end >= MAX_GENERATION_BYTES
    }

    /// Takes the room for a commit of `len` bytes, and for a replay of the journal, which then has
    /// frames of so many parts.
    pub fn make_room(&mut self, len: usize, parts: usize) -> Result<()> {
        let (end, older) = (self.end + len, self.spare.is_none().then_some(self.generation));
        let bytes = older.map_or(0, |it| it.previous_end) + end + parts * REPLAY_BYTES_PER_PART;
        self.reserve.hold_for_replay(bytes as u64)?;
        self.active.as_mut().ok_or(Error::STORE_CLOSED)?.prepare(end, &self.reserve)
    }

    /// Writes a commit and syncs it. After an error, the next one takes its place.
    pub fn commit(&mut self, frames: &mut Frames) -> Result<()> {
        let file = self.active.as_mut().ok_or(Error::STORE_CLOSED)?;
        file.reuse(&self.reserve)?;
        let commit = frames.sealed(self.generation, self.end);
        self.is_begun = true;
        self.reserve.draw(Priority::Progress, || {
            file.write(self.end, commit)?;
            // The header comes second, or a reader could take the file for one that is cut short.
            if self.end == FIRST_COMMIT {
                file.write_header(self.generation.encode())?;
            }
            Ok(())
        })?;
        file.sync()?;
        self.end += commit.len();
        Ok(())
    }

    /// Vouches for the last commit with an empty one, which is not synced and gives way to the next.
    pub fn vouch(&mut self) {
        if let Some(file) = &mut self.active {
            best_effort(file.write(self.end, Frames::default().sealed(self.generation, self.end)));
        }
    }

    /// Starts a generation in the spare file. Returns the last one's file, for a checkpoint to empty.
    pub fn switch(&mut self) -> Option<JournalFile> {
        let mut older = self.active.replace(self.spare.take()?)?;
        older.ended = Generation::ended(self.generation.number, self.end);
        let (number, salt) = (self.generation.number + 1, self.random.u64(1..));
        self.generation = Generation { number, salt, previous_end: self.end };
        (self.end, self.is_begun) = (FIRST_COMMIT, false);
        Some(older)
    }

    /// Takes back the file that a checkpoint has emptied, and gives back room that is not in demand.
    pub fn end_checkpoint(&mut self, mut emptied: JournalFile) {
        let used = self.generation.previous_end;
        if used < CHECKPOINT_BYTES && !self.is_begun {
            self.active.iter_mut().chain([&mut emptied]).for_each(|file| file.shrink(0));
            best_effort(self.reserve.release_for_replay());
        } else {
            emptied.shrink(4 * used);
        }
        self.spare = self.active.is_some().then_some(emptied);
    }

    /// Lets go of the files, which are about to be the next owner's.
    pub fn close(&mut self) {
        if !self.is_begun && self.spare.is_some() {
            self.active.iter_mut().chain(&mut self.spare).for_each(|file| file.shrink(0));
            best_effort(self.reserve.release_for_replay());
        }
        (self.active, self.spare, self.may_upgrade) = (None, None, false);
    }
}
