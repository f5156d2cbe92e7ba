//! The status index: how far each message of one log has got with one group.

mod checkpoint;
mod files;
mod recovery;
mod survey;
#[cfg(test)]
mod tests;
mod word;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::best_effort;
use crate::flusher::Flush;
use crate::log::Log;
use crate::{Error, Offset, Result};
use checkpoint::{Checkpoint, CheckpointFile};
use files::Files;
pub(crate) use survey::{Counts, count};
use word::Word;
pub use word::{Due, Status, Tries};

pub(crate) struct StatusIndex {
    this: Weak<Self>,
    pub log: Arc<Log>,
    dir: PathBuf,
    /// Held throughout a sync, and taken before `state`.
    syncer: Mutex<Syncer>,
    state: Mutex<State>,
}

struct Syncer {
    checkpoint: CheckpointFile,
    /// Why there will be no more syncs.
    ended: Option<Error>,
}

struct State {
    files: Files,
    /// Every message before this is finished.
    floor: Offset,
    finished_from_floor: u64,
    /// The number of the last completion.
    completions: u64,
    /// How many words were written, and how many of those are durable.
    writes: u64,
    synced_writes: u64,
    flush_is_scheduled: bool,
    /// Why there will be no more reads or writes.
    refusal: Option<Error>,
}

impl StatusIndex {
    /// `dir` must exist.
    pub fn open(log: &Arc<Log>, dir: &Path) -> Result<Arc<Self>> {
        let survey = recovery::recover(log, dir)?;
        let Checkpoint { floor, completions } = survey.checkpoint;
        let finished_from_floor = (survey.end - floor) - survey.count()?.unfinished;
        let mut state = State {
            files: Files::new(dir, survey.names),
            floor,
            finished_from_floor,
            completions,
            writes: 0,
            synced_writes: 0,
            flush_is_scheduled: false,
            refusal: None,
        };
        state.raise_floor(log)?;
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            log: log.clone(),
            dir: dir.to_owned(),
            syncer: Mutex::new(Syncer { checkpoint: survey.checkpoint_file, ended: None }),
            state: Mutex::new(state),
        }))
    }

    pub fn floor(&self) -> Offset {
        self.state.lock().floor
    }

    pub fn finished_from_floor(&self) -> u64 {
        self.state.lock().finished_from_floor
    }

    /// Below the floor, every message reads as [`Status::Done`].
    #[inline]
    pub fn get(&self, offset: Offset) -> Result<Status> {
        let mut state = self.state.lock();
        state.check_usable()?;
        if offset < state.floor { Ok(Status::Done) } else { state.read(&self.log, offset) }
    }

    /// Does nothing to a message that is finished.
    #[inline]
    pub fn set(&self, offset: Offset, status: Status) -> Result<()> {
        let state = &mut *self.state.lock();
        state.check_usable()?;
        if offset < state.floor {
            return Ok(());
        }
        let file = state.files.at(&self.log, offset)?;
        let (place, old) = (file.place(offset), file.read(offset)?);
        // Numbered and stored under one lock, so that a killed process leaves no gap.
        let word = Word::encode(status, state.completions + 1, place);
        if word == old || old.decode(place).is_finished() {
            return Ok(());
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
        }
        Ok(())
    }

    #[inline]
    fn schedule_flush(&self, state: &mut State) {
        if !state.flush_is_scheduled {
            state.flush_is_scheduled = true;
            self.log.context.flusher.schedule(self.this.clone());
        }
    }

    /// Syncs the words, and returns the checkpoint that is true from then on.
    fn sync_words(&self, syncer: &mut Syncer) -> Result<Checkpoint> {
        if let Some(reason) = &syncer.ended {
            return Err(reason.clone());
        }
        let mut state = self.state.lock();
        // In case an error kept it from rising at the time.
        best_effort(state.raise_floor(&self.log));
        let (changes, writes) = (state.files.take_changes(), state.writes);
        // A floor beyond what is durable would claim the messages that replace lost ones.
        let floor = state.floor.min(self.log.durable_end());
        let checkpoint = Checkpoint { floor, completions: state.completions };
        drop(state);

        let synced = changes.maps.iter().try_for_each(|map| map.sync(usize::MAX)).and_then(|()| {
            if changes.directory { self.log.context.disk.sync_dir(&self.dir) } else { Ok(()) }
        });
        let mut state = self.state.lock();
        match &synced {
            Ok(()) => state.synced_writes = writes,
            Err(failure @ Error::SyncFailed { .. }) => {
                (syncer.ended, state.refusal) = (Some(failure.clone()), Some(failure.clone()));
            }
            // The directory could not be opened, which can be tried again.
            Err(_) => {
                state.files.directory_changed = true;
                self.schedule_flush(&mut state);
            }
        }
        synced.map(|()| checkpoint)
    }

    /// Records the checkpoint, and removes the files that lie wholly below its floor.
    fn record(&self, file: &mut CheckpointFile, checkpoint: Checkpoint) -> Result<()> {
        file.write(&self.log, &self.dir, checkpoint)?;
        if checkpoint.floor <= self.log.first() {
            return Ok(());
        }
        let last_finished = self.log.span(Offset(checkpoint.floor.0 - 1))?;
        let obsolete = self.state.lock().files.release_before(last_finished.offsets.start);
        if !obsolete.is_empty() {
            file.sync(&self.log, &self.dir)?;
        }
        obsolete.iter().try_for_each(|name| self.log.context.disk.remove(&name.path(&self.dir)))
    }

    fn checkpoint(&self, syncer: &mut Syncer) -> Result<()> {
        if matches!(syncer.ended, Some(Error::Closed { .. })) {
            return Ok(());
        }
        let checkpoint = self.sync_words(syncer)?;
        best_effort(self.record(&mut syncer.checkpoint, checkpoint));
        Ok(())
    }
}

impl State {
    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    #[inline]
    fn read(&mut self, log: &Log, offset: Offset) -> Result<Status> {
        let file = self.files.at(log, offset)?;
        Ok(file.read(offset)?.decode(file.place(offset)))
    }

    #[inline]
    fn raise_floor(&mut self, log: &Log) -> Result<()> {
        while self.finished_from_floor > 0 && self.read(log, self.floor)?.is_finished() {
            self.floor = self.floor + 1;
            self.finished_from_floor -= 1;
        }
        Ok(())
    }
}

impl Flush for StatusIndex {
    fn is_dirty(&self) -> bool {
        let state = self.state.lock();
        state.synced_writes < state.writes
    }

    fn sync(&self) -> Result<()> {
        let writes = self.state.lock().writes;
        let mut syncer = self.syncer.lock();
        // Another thread's sync may have covered these writes meanwhile.
        if self.state.lock().synced_writes >= writes {
            return Ok(());
        }
        self.sync_words(&mut syncer).map(drop)
    }

    fn flush(&self) -> Result<()> {
        self.state.lock().flush_is_scheduled = false;
        self.checkpoint(&mut self.syncer.lock())
    }

    fn close(&self) -> Result<()> {
        let mut syncer = self.syncer.lock();
        let was_written = {
            let mut state = self.state.lock();
            state.refusal = Some(Error::STORE_CLOSED);
            state.writes > 0
        };
        let closed = if was_written { self.checkpoint(&mut syncer) } else { Ok(()) };
        syncer.ended = Some(Error::STORE_CLOSED);
        self.state.lock().files.unmap_all();
        closed
    }
}
