//! Records how far an index has got, and removes the status files that it has left behind.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, CheckpointFile};
use super::table::Table;
use crate::log::Log;
use crate::space::Reserve;
use crate::types::{Offset, Result};

pub(super) struct Recorder {
    pub dir: PathBuf,
    file: Mutex<CheckpointFile>,
    reserve: Arc<Reserve>,
}

impl Recorder {
    pub fn new(dir: &Path, file: CheckpointFile, reserve: Arc<Reserve>) -> Self {
        Self { dir: dir.to_owned(), file: Mutex::new(file), reserve }
    }

    /// Records the checkpoint, and removes the files that lie wholly below its floor.
    pub fn record(&self, checkpoint: Checkpoint, log: &Log, table: &Mutex<Table>) -> Result<()> {
        let (mut file, floor) = (self.file.lock(), checkpoint.floor);
        file.write(checkpoint, &self.reserve)?;
        let needed_from = match log.span(floor).or_else(|| log.span_before(floor)) {
            Some(span) => span.offsets.start,
            None if floor == log.first() => floor,
            // The log has just moved past the floor, and another checkpoint follows.
            None => return Ok(()),
        };
        let obsolete = table.lock().files.unmap_before(needed_from);
        if !obsolete.is_empty() {
            file.sync()?;
        }
        for name in obsolete {
            log.leave_behind(name.segment.base);
            log.disk().remove(&name.path(&self.dir))?;
            table.lock().files.note_removed(name);
        }
        Ok(())
    }

    /// Makes a checkpoint durable that has at least the completions of this one, whose words are
    /// durable. Returns its floor.
    pub fn sync_past(&self, checkpoint: Checkpoint) -> Result<Offset> {
        let mut file = self.file.lock();
        let recorded = file.read();
        // A sync does not report that it has failed to record its own.
        if recorded.completions < checkpoint.completions {
            file.write(Checkpoint { floor: recorded.floor, ..checkpoint }, &self.reserve)?;
        }
        file.sync().map(|()| recorded.floor)
    }

    /// Makes the names of the files durable, and deletes those that later ones, or holes, have superseded.
    pub fn remove_superseded(&self, log: &Log, table: &Mutex<Table>) -> Result<()> {
        let superseded = table.lock().files.superseded();
        log.disk().sync_dir(&self.dir)?;
        for name in superseded {
            log.disk().remove(&name.path(&self.dir))?;
            table.lock().files.note_removed(name);
        }
        Ok(())
    }

    pub fn close(&self) {
        self.file.lock().close();
    }
}
