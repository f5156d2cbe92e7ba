//! Making a status index durable, and removing the files that its floor has passed.

use super::StatusIndex;
use super::checkpoint::{Checkpoint, CheckpointFile};
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::log::FileKind;
use crate::{Error, Offset, Result};

pub(super) struct Syncer {
    checkpoint: CheckpointFile,
    /// Why there will be no more syncs.
    ended: Option<Error>,
    is_closed: bool,
}

impl Syncer {
    pub fn new(checkpoint: CheckpointFile) -> Self {
        Self { checkpoint, ended: None, is_closed: false }
    }
}

impl StatusIndex {
    /// Syncs the words, and returns the checkpoint that is true from then on.
    fn sync_words(&self, syncer: &mut Syncer) -> Result<Checkpoint> {
        if let Some(reason) = &syncer.ended {
            return Err(reason.clone());
        }
        let mut state = self.state.lock();
        // In case an error kept it from rising at the time.
        best_effort(state.raise_floor(&self.log));
        let (changes, writes) = (state.files.changes(), state.writes);
        // A floor beyond what is durable would claim the messages that replace lost ones.
        let floor = state.floor.min(self.log.durable_end());
        let checkpoint = Checkpoint { floor, completions: state.completions };
        drop(state);

        let synced = changes.maps.iter().try_for_each(|map| map.sync(usize::MAX)).and_then(|()| {
            if changes.directory { self.log.context.disk.sync_dir(&self.dir) } else { Ok(()) }
        });
        let mut state = self.state.lock();
        match &synced {
            Ok(()) => {
                state.synced_writes = writes;
                state.files.note_synced();
            }
            Err(failure @ Error::SyncFailed { .. }) => {
                (syncer.ended, state.refusal) = (Some(failure.clone()), Some(failure.clone()));
            }
            // A file or the directory could not be opened, which can be tried again.
            Err(_) => self.schedule_flush(&mut state),
        }
        synced.map(|()| checkpoint)
    }

    /// Records the checkpoint, and removes the files that lie wholly below its floor.
    fn record(&self, file: &mut CheckpointFile, checkpoint: Checkpoint) -> Result<()> {
        file.write(&self.log, &self.dir, checkpoint)?;
        let floor = checkpoint.floor;
        let last_finished = Offset(floor.0.saturating_sub(1));
        let needed_from = match self.log.span(floor).or_else(|| self.log.span(last_finished)) {
            Some(span) => span.name.base,
            None if floor == self.log.first() => floor,
            // The log has just moved past the floor, and another checkpoint follows.
            None => return Ok(()),
        };
        let obsolete = self.state.lock().files.release_before(needed_from);
        if !obsolete.is_empty() {
            file.sync(&self.log, &self.dir)?;
        }
        for name in obsolete {
            self.log.leave_behind(name.base);
            self.log.context.disk.remove(&name.path(&self.dir, FileKind::Status))?;
            self.state.lock().files.on_disk.retain(|known| *known != name);
        }
        Ok(())
    }

    fn checkpoint(&self, syncer: &mut Syncer) -> Result<()> {
        if !syncer.is_closed {
            let checkpoint = self.sync_words(syncer)?;
            best_effort(self.record(&mut syncer.checkpoint, checkpoint));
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

    fn close(&self, reason: &Error) -> Result<()> {
        let mut syncer = self.syncer.lock();
        let was_written = {
            let mut state = self.state.lock();
            state.refusal = Some(reason.clone());
            state.writes > 0
        };
        let closed = if was_written { self.checkpoint(&mut syncer) } else { Ok(()) };
        // The descriptor would keep the room of a group that is being deleted.
        *syncer = Syncer {
            checkpoint: CheckpointFile::none(),
            ended: Some(reason.clone()),
            is_closed: true,
        };
        self.state.lock().files.unmap_all();
        closed
    }
}
