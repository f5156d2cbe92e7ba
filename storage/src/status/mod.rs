//! The status index: how far each message of one log has got with one group.

mod backup;
mod checkpoint;
mod files;
mod inspect;
mod losing;
mod peek;
mod recovery;
mod restart;
mod survey;
mod sync;
mod value;
mod word;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rangemap::RangeSet;

use crate::log::Log;
use crate::space::Need;
use crate::wait::Waiters;
use crate::{Error, Loss, Offset, Result};
pub(crate) use backup::{amend_copy, back_up};
use checkpoint::Checkpoint;
use files::Files;
pub(crate) use inspect::inspect;
pub(crate) use losing::Frozen;
pub(crate) use peek::Peek;
pub(crate) use restart::restart_at;
use survey::Survey;
pub(crate) use survey::{are_finished, condemned, count};
use sync::Syncer;
pub use value::{Due, Status, Tries};
use word::Word;
#[cfg(any(test, feature = "simulation"))]
pub(crate) use word::seal_word;

pub(crate) struct StatusIndex {
    this: Weak<Self>,
    pub log: Arc<Log>,
    pub group: String,
    dir: PathBuf,
    /// Held throughout a sync, and taken before `state`.
    syncer: Mutex<Syncer>,
    state: Mutex<State>,
}

struct State {
    files: Files,
    /// Every message before this is finished. It is never before the log's first offset.
    floor: Offset,
    finished_from_floor: u64,
    /// Messages lost to damage. They count as finished, and have no words.
    lost: RangeSet<Offset>,
    /// Every message that is [`Status::Condemned`] lies in this range.
    condemned_within: Option<Range<Offset>>,
    /// The number of the last completion.
    completions: u64,
    /// How many words were written, and how many of those are durable.
    writes: u64,
    synced_writes: u64,
    flush_is_scheduled: bool,
    /// Why there will be no more reads or writes.
    refusal: Option<Error>,
    unreported: Vec<Loss>,
    /// See [`StatusIndex::take_cut_links`].
    cut_links: Vec<Offset>,
    removal_watchers: Waiters,
}

impl StatusIndex {
    /// `dir` must exist.
    pub fn open(log: &Arc<Log>, dir: &Path, group: &str) -> Result<Arc<Self>> {
        let found = log.context.reserve.draw(Need::Progress, || recovery::recover(log, dir))?;
        let Checkpoint { floor, completions } = found.checkpoint;
        let (lost, end) = (log.losses().gaps(group), log.visible_end());
        let counts = Survey { log, dir, names: &found.names, lost: &lost }.count(floor..end)?;
        let floor = counts.oldest.unwrap_or(end);
        let state = State {
            files: Files::new(dir, found.names),
            floor,
            finished_from_floor: (end - floor) - counts.unfinished,
            lost,
            condemned_within: counts.condemned_within,
            completions,
            writes: 0,
            synced_writes: 0,
            flush_is_scheduled: false,
            refusal: None,
            unreported: Vec::new(),
            cut_links: Vec::new(),
            removal_watchers: Waiters::default(),
        };
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            log: log.clone(),
            group: group.to_owned(),
            dir: dir.to_owned(),
            syncer: Mutex::new(Syncer::new(found.checkpoint_file)),
            state: Mutex::new(state),
        }))
    }

    pub fn floor(&self) -> Offset {
        self.state.lock().floor
    }

    /// How many messages before `end` are neither finished nor condemned.
    pub fn pending_before(&self, end: Offset) -> Result<u64> {
        let state = self.state.lock();
        state.check_usable()?;
        // The long stretch before `end` is not read: the running total stands in for it.
        let (survey, log_end) = (self.survey(&state), self.log.visible_end());
        let later = survey.count(end.max(state.floor)..log_end)?.unfinished;
        let condemned = state.condemned_within.clone().unwrap_or_default();
        let condemned =
            survey.count(condemned.start.max(state.floor)..condemned.end.min(end))?.condemned;
        Ok((log_end - state.floor).saturating_sub(state.finished_from_floor + later + condemned))
    }

    /// A message that is lost, or below the floor, reads as [`Status::Done`].
    #[inline]
    pub fn get(&self, offset: Offset) -> Result<Status> {
        let mut state = self.state.lock();
        state.check_usable()?;
        if state.has_no_word(offset) { Ok(Status::Done) } else { state.read(&self.log, offset) }
    }

    /// Does nothing to a message that is finished.
    #[inline]
    pub fn set(&self, offset: Offset, status: Status) -> Result<()> {
        self.replace(&mut self.state.lock(), offset, status, is_unfinished).map(drop)
    }

    /// See [`Progress::start_if_new`](crate::Progress::start_if_new).
    #[inline]
    pub fn start_if_new(&self, offset: Offset, after: Option<Offset>) -> Result<bool> {
        let state = &mut *self.state.lock();
        if let Some(done) = after {
            self.replace(state, done, Status::Done, is_unfinished)?;
        }
        self.replace(state, offset, Status::InFlight(Tries::default()), |old| old == Status::NEW)
    }

    /// See [`Progress::start_at_once`](crate::Progress::start_at_once).
    pub fn start_at_once(&self, offset: Offset, tries: Tries) -> bool {
        let state = self.state.try_lock().filter(|state| state.files.is_mapped(offset));
        state.is_some_and(|mut state| {
            self.replace(&mut state, offset, Status::InFlight(tries), is_unfinished)
                .unwrap_or(false)
        })
    }

    /// Returns whether the message has a word, and `may_go` let its status go.
    #[inline(always)]
    fn replace(
        &self,
        state: &mut State,
        offset: Offset,
        status: Status,
        may_go: impl FnOnce(Status) -> bool,
    ) -> Result<bool> {
        state.check_usable()?;
        if state.has_no_word(offset) {
            return Ok(false);
        }
        let file = state.files.at(&self.log, offset)?;
        let (place, old) = (file.place(offset), file.read(offset)?);
        if !may_go(old.decode(place)) {
            return Ok(false);
        }
        // Numbered and stored under one lock, so that a killed process leaves no gap.
        let word = Word::encode(status, state.completions + 1, place);
        if word == old {
            return Ok(true);
        }
        file.write(offset, word, &self.log)?;
        state.completions += u64::from(status == Status::Done);
        state.writes += 1;
        self.schedule_flush(state);
        if status.is_finished() {
            if offset == state.floor {
                state.floor = offset + 1;
                state.raise_floor(&self.log)?;
            } else {
                state.finished_from_floor += 1;
            }
        } else if matches!(status, Status::Condemned { .. }) {
            state.note_condemned(offset);
        }
        Ok(true)
    }

    /// Whether every one of these messages is finished or condemned.
    pub fn has_settled(&self, offsets: Range<Offset>) -> Result<bool> {
        let state = self.state.lock();
        let counts = self.survey(&state).count(offsets.start.max(state.floor)..offsets.end)?;
        Ok(counts.unfinished == counts.condemned)
    }

    pub fn may_have_condemned(&self) -> bool {
        self.state.lock().condemned_within.is_some()
    }

    /// Visits the messages before `end` that are [`Status::Condemned`], oldest first, until that
    /// fails.
    pub fn each_condemned(
        &self,
        end: Offset,
        mut visit: impl FnMut(Offset, Tries, bool) -> Result<()>,
    ) -> Result<()> {
        let Some(within) = self.state.lock().condemned_within.clone() else { return Ok(()) };
        let mut next = within.start.max(self.floor());
        let names = self.state.lock().files.on_disk.clone();
        // Only as far as each file has words: any number of offsets can be missing between two.
        for name in names {
            let end = end.min(within.end).min(files::words_end(
                &*self.log.context.disk,
                &self.dir,
                name,
            )?);
            for offset in (next.max(name.base).0..end.0).map(Offset) {
                if let Status::Condemned { tries, holds } = self.get(offset)? {
                    visit(offset, tries, holds)?;
                }
            }
            next = next.max(end);
        }
        // Narrowed to those that are left, so that the next call has little to read.
        let mut state = self.state.lock();
        let within = state.condemned_within.clone().unwrap_or_default();
        state.condemned_within =
            self.survey(&state).count(within.start.max(state.floor)..within.end)?.condemned_within;
        Ok(())
    }

    fn survey<'a>(&'a self, state: &'a State) -> Survey<'a> {
        Survey { log: &self.log, dir: &self.dir, names: &state.files.on_disk, lost: &state.lost }
    }

    #[inline]
    fn schedule_flush(&self, state: &mut State) {
        if !state.flush_is_scheduled {
            state.flush_is_scheduled = true;
            self.log.context.flusher.schedule(self.this.clone());
        }
    }
}

#[inline]
fn is_unfinished(status: Status) -> bool {
    !status.is_finished()
}

impl State {
    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    #[inline]
    fn has_no_word(&self, offset: Offset) -> bool {
        offset < self.floor || (!self.lost.is_empty() && self.lost.contains(&offset))
    }

    #[inline]
    fn read(&mut self, log: &Log, offset: Offset) -> Result<Status> {
        let file = self.files.at(log, offset)?;
        Ok(file.read(offset)?.decode(file.place(offset)))
    }

    #[inline(always)]
    fn raise_floor(&mut self, log: &Log) -> Result<()> {
        while self.finished_from_floor > 0 {
            let floor = match self.lost.get(&self.floor).map(|lost| lost.end) {
                Some(end) => end,
                None if self.read(log, self.floor)?.is_finished() => self.floor + 1,
                None => break,
            };
            self.finished_from_floor = self.finished_from_floor.saturating_sub(floor - self.floor);
            self.floor = floor;
        }
        Ok(())
    }

    #[cold]
    fn note_condemned(&mut self, offset: Offset) {
        let known = self.condemned_within.take().unwrap_or(offset..offset);
        self.condemned_within = Some(known.start.min(offset)..known.end.max(offset + 1));
    }
}
