//! Dropping the words of finished messages from above an index's floor, so that their records can go.
//!
//! 1. It notes which messages are unfinished.
//! 2. It makes a checkpoint durable that covers the completions so far. Without their words, recovery
//!    would otherwise find a gap in their numbers, and undo all later ones.
//! 3. A segment that is to be thinned gets a sparse file of those messages, whose name is made
//!    durable. One that is to be a hole needs no file.
//! 4. The log is rewritten, and then the old files are deleted.
//!
//! So a crash at any step leaves a file that says no less than the old one did.

use std::ops::Range;

use parking_lot::Mutex;

use super::checkpoint::Checkpoint;
use super::index::StatusIndex;
use super::recorder::Recorder;
use super::table::Table;
use crate::format::{SegmentName, StatusLayout};
use crate::types::{Offset, Result};

/// An index's share in the rewrite of some offsets.
pub(crate) struct Shrinking<'a> {
    index: &'a StatusIndex,
    table: &'a Mutex<Table>,
    recorder: &'a Recorder,
    offsets: Range<Offset>,
    /// These were unfinished when the index had got as far as `reached`.
    pub unfinished: Vec<Range<Offset>>,
    reached: Checkpoint,
}

impl<'a> Shrinking<'a> {
    /// Takes step 1.
    pub(super) fn new(
        (index, table, recorder): (&'a StatusIndex, &'a Mutex<Table>, &'a Recorder),
        offsets: Range<Offset>,
    ) -> Result<Self> {
        let locked = table.lock();
        locked.check_usable()?;
        let unfinished = locked.view().unfinished(offsets.clone())?;
        Ok(Self { index, table, recorder, offsets, unfinished, reached: locked.checkpoint() })
    }

    /// Takes steps 2 and 3, for a segment that is to be `thinned`, or else for a hole.
    pub fn prepare(&self, thinned: Option<SegmentName>) -> Result<()> {
        self.index.flush()?;
        let floor = self.recorder.sync_past(self.reached)?;
        let mut table = self.table.lock();
        table.check_usable()?;
        match thinned {
            // The next checkpoint may keep the file of the last segment, but no other.
            Some(_) if self.offsets.end <= floor && self.offsets.end < self.index.log.end() => {}
            Some(segment) => {
                table.files.shrink(&StatusLayout::sparse(segment, &self.unfinished))?
            }
            None => table.note_hole(self.offsets.clone()),
        }
        drop(table);
        self.recorder.remove_superseded(&self.index.log, self.table)
    }

    /// Takes the rest of step 4 for a hole, which is durable by now.
    pub fn complete_hole(&self) -> Result<()> {
        self.table.lock().files.drop_in(&self.offsets);
        self.recorder.remove_superseded(&self.index.log, self.table)
    }
}
