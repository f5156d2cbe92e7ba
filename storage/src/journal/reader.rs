//! Reads what the journal holds, and then what is added to it. It changes nothing.
//!
//! Beside the store's owner, a file may be emptied, cut short and reused while it is read. So a
//! reading ends only once the headers are the same before and after it, and a commit is damaged only
//! if it cannot be read after a later one was, while its generation is still there. The headers say
//! where each generation ended, so a reader knows whether a checkpoint took commits that it lacks.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::commits::Commits;
use super::header::FileHeader;
use crate::format::{Format, Frame, JOURNAL_FILES, Slots};
use crate::fs::{Access, Disk};
use crate::types::{Damage, Remedy, Result, Verification, best_effort, until_steady};

const MISSING: &str = "this file of the journal is missing, with any commits in it";
const BAD_HEADER: &str = "the journal's header fails its check";
const BAD_COMMITS: &str = "commits in the journal fail their checksums";

/// What one reading has found.
#[derive(Default)]
pub(crate) struct JournalContents {
    /// The frames are in the order in which they were written.
    pub frames: Vec<Frame>,
    pub found: Verification,
    /// Whether a commit that was confirmed may be missing.
    pub has_gaps: bool,
    /// Whether a checkpoint may have taken commits before they were read. The files have those.
    pub was_outrun: bool,
    /// The last commit of each file, which may be only in the cache.
    last_commits: Vec<(PathBuf, Range<usize>)>,
    /// The headers are as they were at the end of the reading, the older first.
    headers: Vec<FileHeader>,
}

impl JournalContents {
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

    /// Whether the generation of this number was yet to be checkpointed at the end of the reading.
    pub fn is_live(&self, number: u64) -> bool {
        self.live().any(|header| header.number() == Some(number))
    }

    /// Whether the generation of this number is yet to be checkpointed even now.
    pub fn is_still_live(&self, number: u64) -> Result<bool> {
        let header = self.live().find(|header| header.number() == Some(number));
        header.map_or(Ok(false), |old| Ok(old.read_again()?.is_same_as(old)))
    }

    /// Drops the frames that a checkpoint took while they were read, and that may be undone by now.
    pub fn drop_checkpointed(&mut self) {
        let live = Vec::from_iter(self.live().filter_map(FileHeader::number));
        self.frames.retain(|frame| live.contains(&frame.generation));
    }

    /// Returns a test of whether the files may still lack something that was read. They lack
    /// nothing once the owner has made a checkpoint of the newest generation, or a replay.
    pub fn is_still_needed(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let newest = self.live().last().map(|header| vec![header.clone()]);
        let headers = newest.unwrap_or_else(|| self.headers.clone());
        move || !headers.iter().any(FileHeader::has_changed)
    }

    /// Whether a checkpoint has since taken the older of two generations, and left the newer.
    pub fn is_partly_checkpointed(&self) -> bool {
        let [older, newer] = Vec::from_iter(self.live())[..] else { return false };
        older.has_changed() && !newer.has_changed()
    }

    fn live(&self) -> impl Iterator<Item = &FileHeader> {
        self.headers.iter().filter(|header| header.live_generation().is_some())
    }

    fn note_header(&mut self, header: &FileHeader) {
        let (path, bytes) = (&header.path, 0..header.size.min(Slots::BYTES));
        if header.file.is_none() {
            return self.note_gap(path, bytes, MISSING);
        }
        self.found.count_file(header.size);
        if header.value.is_none() {
            self.note_gap(path, bytes, BAD_HEADER);
        } else if header.has_bad_slot {
            self.found.damage.push(Damage::new(path, bytes, BAD_HEADER, Remedy::Replay));
        }
    }

    fn note_gap(&mut self, path: &Path, bytes: Range<usize>, what: &'static str) {
        self.has_gaps = true;
        self.found.damage.push(Damage::new(path, bytes, what, Remedy::Replay));
    }
}

pub(crate) struct JournalReader {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    format: Format,
    /// These are the generations that the headers named at the last look, oldest first.
    live: Vec<LiveGeneration>,
    /// This is the highest number that a header had at the last look.
    newest: Option<u64>,
}

struct LiveGeneration {
    /// It is in this one of the two files.
    file: usize,
    commits: Commits,
    /// Whether it is known to have no more commits than were read.
    is_whole: bool,
}

impl JournalReader {
    pub fn new(disk: &Arc<dyn Disk>, dir: &Path, format: Format) -> Self {
        Self { disk: disk.clone(), dir: dir.to_owned(), format, live: Vec::new(), newest: None }
    }

    /// Reads the commits that are new, up to at least the last that was written before the call.
    /// Only the first reading looks for commits beyond a damaged one.
    pub fn read(&mut self) -> Result<JournalContents> {
        let (mut contents, mut is_first) = (JournalContents::default(), self.newest.is_none());
        if self.format == Format::One {
            return Ok(contents);
        }
        let header =
            |file: usize| FileHeader::read(&*self.disk, &self.dir.join(JOURNAL_FILES[file]));
        let mut headers = [header(0)?, header(1)?];
        until_steady(&self.dir.clone(), || {
            contents.was_outrun |= !self.add_generations(&headers);
            for live in self.live.iter_mut().filter(|live| !live.is_whole) {
                live.read(&headers, is_first, &mut contents)?;
            }
            is_first = false;
            self.live.retain(|live| {
                let is_there = headers[live.file].generation() == Some(live.commits.generation);
                contents.was_outrun |= !is_there && !live.is_whole;
                is_there
            });
            let again = [headers[0].read_again()?, headers[1].read_again()?];
            let is_steady = again.iter().zip(&headers).all(|(new, old)| new.is_same_as(old));
            headers = again;
            Ok(is_steady)
        })?;
        headers.iter().for_each(|header| contents.note_header(header));
        let last_of =
            |it: &LiveGeneration| (headers[it.file].path.clone(), it.commits.last.clone());
        contents.last_commits = self.live.iter().map(last_of).collect();
        headers.sort_by_key(FileHeader::number);
        contents.headers = headers.into();
        Ok(contents)
    }

    /// Takes up the generations that have begun. Returns false if one has also ended unseen.
    fn add_generations(&mut self, headers: &[FileHeader; 2]) -> bool {
        let (mut order, mut newest, mut follows_on) = ([0, 1], self.newest, true);
        order.sort_by_key(|&file| headers[file].number());
        for (file, header) in order.map(|file| (file, &headers[file])) {
            let is_known = |it: &LiveGeneration| {
                it.file == file && Some(it.commits.generation) == header.generation()
            };
            match header.generation().filter(|_| !self.live.iter().any(is_known)) {
                Some(generation) => {
                    follows_on &= newest == generation.number.checked_sub(1);
                    let commits = Commits::new(generation);
                    self.live.push(LiveGeneration { file, commits, is_whole: false });
                }
                None => follows_on &= header.number() <= newest,
            }
            newest = newest.max(header.number());
        }
        self.newest = Some(headers[order[1]].number().unwrap_or(0));
        follows_on
    }
}

impl LiveGeneration {
    /// Reads on. Whatever is not a commit is damage if one follows it, or if a header says that the
    /// generation reaches further. The commits of one that has ended stay until its file is reused.
    fn read(
        &mut self,
        headers: &[FileHeader; 2],
        searches: bool,
        contents: &mut JournalContents,
    ) -> Result<()> {
        let (header, commits) = (&headers[self.file], &mut self.commits);
        let Some(file) = header.file.as_deref() else { return Ok(()) };
        let generation = commits.generation;
        let known_end = headers.iter().find_map(|header| header.end_of(generation.number));
        let is_there = |it: &FileHeader| it.live_generation() == Some(generation);
        let read_on = |commits: &mut Commits, contents: &mut JournalContents| {
            let senseless = commits.read(file, &mut contents.frames)?;
            senseless.into_iter().for_each(|it| contents.note_gap(&header.path, it, BAD_COMMITS));
            Result::Ok(commits.end())
        };
        if header.is_cut_short() {
            // It has no more commits to give, so it outruns only this reading.
            contents.was_outrun |= known_end.is_none_or(|end| commits.end() < end);
            self.is_whole = true;
            return Ok(());
        }
        let mut end = read_on(commits, contents)?;
        while searches && let Some(later) = commits.find_later(file)? {
            // The owner may have been writing the commit at `end`, or have emptied the file since.
            if read_on(commits, contents)? != end || !is_there(&header.read_again()?) {
                break;
            }
            contents.note_gap(&header.path, end..later, BAD_COMMITS);
            commits.skip_to(later);
            end = read_on(commits, contents)?;
        }
        let (end, Some(known_end)) = (commits.end(), known_end) else { return Ok(()) };
        self.is_whole = end >= known_end;
        contents.was_outrun |= !self.is_whole;
        if !self.is_whole && is_there(&header.read_again()?) {
            contents.note_gap(&header.path, end..known_end.min(header.size).max(end), BAD_COMMITS);
            self.is_whole = true;
        }
        Ok(())
    }
}
