//! The words of a status index, and the running totals that spare reading them, under one lock.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::changes::{Changes, Entry};
use super::checkpoint::Checkpoint;
use super::completions::Completions;
use super::files::StatusFiles;
use super::tallies::Tallies;
use super::view::StatusView;
use crate::commit::PartState;
use crate::format::Word;
use crate::space::Quota;
use crate::types::{Error, Loss, Offset, Result, Status, best_effort, count_offsets};

pub(super) struct Table {
    pub files: StatusFiles,
    quota: Arc<Quota>,
    /// Every message before this is finished. It is never before the log's first offset.
    floor: Offset,
    finished_from_floor: u64,
    /// No message from here on is finished, but for those below the floor.
    frontier: Offset,
    /// The segment that the frontier is in was last known to end here.
    frontier_end: Offset,
    tallies: Tallies,
    /// Messages lost to damage, and those in holes. They count as finished, and have no words.
    lost: RangeSet<Offset>,
    /// Every message that is [`Status::Condemned`] lies in this range.
    uncopied_within: Option<Range<Offset>>,
    /// The number of the last completion.
    completions: u64,
    writes: u64,
    /// The count of writes just after the last completion of this run.
    pub last_completion: u64,
    pub changes: Changes,
    pub pending: Completions,
    /// Why there will be no more reads or writes.
    refusal: Option<Error>,
}

impl Table {
    /// Counts the words from the checkpoint on.
    pub fn new(files: StatusFiles, quota: Arc<Quota>, at: Checkpoint, group: &str) -> Result<Self> {
        let (lost, end) = (files.log.gaps(group), files.log.end());
        let counts = files.view(lost.clone(), at.floor).count(at.floor..end)?;
        let floor = counts.oldest.unwrap_or(end);
        Ok(Self {
            files,
            quota,
            floor,
            finished_from_floor: (end - floor) - counts.unfinished,
            frontier: counts.frontier,
            frontier_end: Offset(0),
            tallies: Tallies::default(),
            lost,
            uncopied_within: counts.uncopied_within,
            completions: at.completions,
            writes: 0,
            last_completion: 0,
            changes: Changes::default(),
            pending: Completions::default(),
            refusal: None,
        })
    }

    pub fn view(&self) -> StatusView {
        self.files.view(self.lost.clone(), self.floor)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { floor: self.floor, completions: self.completions }
    }

    pub fn writes(&self) -> u64 {
        self.writes
    }

    pub fn refuse(&mut self, reason: &Error) {
        self.refusal = Some(reason.clone());
    }

    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    #[inline]
    fn has_no_word(&self, offset: Offset) -> bool {
        offset < self.floor || (!self.lost.is_empty() && self.lost.contains(&offset))
    }

    #[inline]
    pub fn get(&mut self, offset: Offset) -> Result<Status> {
        self.check_usable()?;
        if self.has_no_word(offset) {
            return Ok(Status::Done);
        }
        self.pending.committed(offset).map_or_else(|| self.read(offset), Ok)
    }

    #[inline]
    fn read(&mut self, offset: Offset) -> Result<Status> {
        let (address, word) = self.files.at(offset)?.read(offset)?;
        Ok(word.decode(address))
    }

    pub fn first_with_word(&mut self, offset: Offset) -> Result<Offset> {
        self.check_usable()?;
        let offset = offset.max(self.floor);
        match self.lost.get(&offset) {
            Some(lost) => Ok(lost.end),
            None if offset >= self.files.log.end() => Ok(offset),
            None => Ok(self.files.at(offset)?.first_with_word(offset)),
        }
    }

    /// Gives a message `status` and returns true, if it has a word and `may_replace` the old one.
    #[inline(always)]
    pub fn replace(
        &mut self,
        offset: Offset,
        status: Status,
        may_replace: impl FnOnce(Status) -> bool,
        state: &PartState,
    ) -> Result<bool> {
        self.check_usable()?;
        if self.has_no_word(offset) || (status.is_finished() && self.pending.contains(offset)) {
            return Ok(false);
        }
        let file = self.files.at(offset)?;
        let (address, old_word) = file.read(offset)?;
        let old = old_word.decode(address);
        if !may_replace(old) {
            return Ok(false);
        }
        // It is numbered and stored under one lock, so that a killed process leaves no gap.
        let (word, segment_end) = (Word::encode(status, self.completions + 1, address), file.end());
        if word == old_word {
            return Ok(true);
        }
        if let Err(error) = file.write(offset, word) {
            self.note_if_stored(offset, old_word, word, state);
            return Err(error);
        }
        let entry = Entry { segment: file.name(), offset, word };
        self.note_stored(entry, (old, status), segment_end, state).map(|()| true)
    }

    /// A write can fail and be made all the same. Later changes rely on what is read, so a commit
    /// must have this one too. It takes plain words, which cost the usual path nothing to keep.
    #[cold]
    fn note_if_stored(&mut self, offset: Offset, old: Word, word: Word, state: &PartState) {
        let Ok(file) = self.files.at(offset) else { return };
        if let Some((address, _)) = file.read(offset).ok().filter(|&(_, found)| found == word) {
            let (entry, segment_end) = (Entry { segment: file.name(), offset, word }, file.end());
            let change = (old.decode(address), word.decode(address));
            best_effort(self.note_stored(entry, change, segment_end, state));
        }
    }

    #[inline(always)]
    fn note_stored(
        &mut self,
        entry: Entry,
        (old, status): (Status, Status),
        segment_end: Offset,
        state: &PartState,
    ) -> Result<()> {
        self.changes.note(entry, old, status);
        self.writes += 1;
        if status == Status::Done {
            (self.completions, self.last_completion) = (self.completions + 1, self.writes);
        }
        state.mark_dirty();
        if status.is_finished() {
            self.count_finished(entry.offset, segment_end)?;
        } else if matches!(status, Status::Condemned { .. }) {
            self.note_uncopied(entry.offset);
        }
        Ok(())
    }

    #[inline(always)]
    fn count_finished(&mut self, offset: Offset, segment_end: Offset) -> Result<()> {
        self.tallies.note_finished(offset);
        if offset != self.floor {
            self.finished_from_floor += 1;
            if offset >= self.frontier {
                self.pass_frontier(offset, segment_end);
            }
            return Ok(());
        }
        self.floor = offset + 1;
        self.raise_floor()?;
        if self.floor >= segment_end {
            self.quota.note_finished_segment();
        }
        Ok(())
    }

    /// A segment that the group has gone past may be thinned.
    #[inline]
    fn pass_frontier(&mut self, offset: Offset, segment_end: Offset) {
        self.frontier = offset + 1;
        if mem::replace(&mut self.frontier_end, segment_end) < offset + 1
            || self.frontier == segment_end
        {
            self.quota.note_finished_segment();
        }
    }

    /// The group has finished no message from here on.
    pub fn frontier(&self) -> Offset {
        self.frontier.max(self.floor)
    }

    /// How many messages of a segment are not finished. They are read once, and then kept count of.
    pub fn unfinished_in(&mut self, offsets: &Range<Offset>) -> Result<u64> {
        self.check_usable()?;
        self.tallies.forget_before(self.floor);
        if offsets.end <= self.floor {
            return Ok(0);
        }
        let (counted, mut unfinished) = self.tallies.get(offsets);
        if counted < offsets.end {
            unfinished += self.view().count(counted..offsets.end)?.unfinished;
            self.tallies.insert(offsets, unfinished);
        }
        Ok(unfinished)
    }

    /// Has messages that are all finished need no words any more.
    pub fn note_hole(&mut self, hole: Range<Offset>) {
        self.tallies.forget_in(&hole);
        self.lost.insert(hole);
        if self.floor > Offset(0) {
            self.lost.remove(Offset(0)..self.floor);
        }
    }

    /// Checks that a transaction may finish this message, and makes room for its word.
    pub fn prepare_completion(&mut self, offset: Offset, status: Status) -> Result<Entry> {
        if self.get(offset)?.is_finished() || self.pending.contains(offset) {
            return Err(Error::AlreadyFinished { offset });
        }
        let file = self.files.at(offset)?;
        let (address, old) = file.read(offset)?;
        if !file.has_room_for(offset) {
            file.write(offset, old)?;
        }
        Ok(Entry { segment: file.name(), offset, word: Word::encode(status, 0, address) })
    }

    pub fn add_completion(&mut self, entry: Entry) {
        self.pending.add(entry);
        self.writes += 1;
    }

    /// Stores the words of the completions that have been committed.
    pub fn store_completions(&mut self) -> Result<()> {
        let mut completions = mem::take(&mut self.pending);
        let stored = completions.drain_committed(|Entry { offset, word, .. }| {
            if self.has_no_word(offset) {
                return Ok(());
            }
            let file = self.files.at(offset)?;
            let segment_end = file.write(offset, word).map(|()| file.end())?;
            // The word is stored, and the next sync raises the floor if this cannot.
            best_effort(self.count_finished(offset, segment_end));
            Ok(())
        });
        self.pending = completions;
        stored
    }

    #[cold]
    fn note_uncopied(&mut self, offset: Offset) {
        let known = self.uncopied_within.take().unwrap_or(offset..offset);
        self.uncopied_within = Some(known.start.min(offset)..known.end.max(offset + 1));
    }

    #[inline(always)]
    pub fn raise_floor(&mut self) -> Result<()> {
        while self.finished_from_floor > 0 {
            let floor = match self.lost.get(&self.floor).map(|lost| lost.end) {
                Some(end) => end,
                None => {
                    let file = self.files.at(self.floor)?;
                    let (address, word) = file.read(self.floor)?;
                    if !word.decode(address).is_finished() {
                        break;
                    }
                    file.first_with_word(self.floor + 1)
                }
            };
            self.finished_from_floor = self.finished_from_floor.saturating_sub(floor - self.floor);
            self.floor = floor;
        }
        Ok(())
    }

    pub fn pending_before(&self, end: Offset) -> Result<u64> {
        self.check_usable()?;
        let log_end = self.files.log.end();
        // The long stretch before `end` is not read: the running total stands in for it.
        let (view, within) = (self.view(), self.uncopied_within().unwrap_or_default());
        let later = view.count(end..log_end)?.unfinished;
        let uncopied = view.count(within.start..within.end.min(end))?.uncopied;
        Ok((log_end - self.floor).saturating_sub(self.finished_from_floor + later + uncopied))
    }

    pub fn uncopied_within(&self) -> Option<Range<Offset>> {
        self.uncopied_within.clone()
    }

    /// Narrows that range to the messages that are still uncopied.
    pub fn narrow_uncopied(&mut self) -> Result<()> {
        let within = self.uncopied_within().unwrap_or_default();
        self.uncopied_within = self.view().count(within)?.uncopied_within;
        Ok(())
    }

    /// Counts messages that are damaged as finished.
    pub fn note_damaged(&mut self, loss: &Loss) {
        self.lost.insert(loss.offsets.clone());
        self.tallies = Tallies::default();
        self.frontier = self.frontier.max(loss.offsets.end);
        self.finished_from_floor += loss.messages;
        // If this fails, the next sync tries again.
        best_effort(self.raise_floor());
    }

    /// Follows the log, which now starts at `first`. Of the messages before, these were unfinished.
    pub fn note_dropped(&mut self, first: Offset, unfinished: &[Range<Offset>]) {
        self.tallies.forget_with(first);
        let finished = (first - self.floor).saturating_sub(count_offsets(unfinished));
        self.finished_from_floor = self.finished_from_floor.saturating_sub(finished);
        self.floor = self.floor.max(first);
        best_effort(self.raise_floor());
    }
}
