//! What a status index has changed since its last commit.
//!
//! After a kill a status file is newer than the journal, and after a power cut it may be older.
//! A replay tells which by a word's [rank](Status::rank). So only a change that raises the rank goes
//! into the journal, and any other has the index sync its own files. The exceptions are the marks of
//! calls in flight and the links between waiting messages, which power loss may take.

use std::mem;

use crate::format::{Frames, PartName, SegmentName, Word};
use crate::types::{Offset, Status};

/// With more changes than this, syncing the files is cheaper than copying the words.
const MAX_ENTRIES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub segment: SegmentName,
    pub offset: Offset,
    pub word: Word,
}

#[derive(Default)]
pub(super) struct Changes {
    entries: Vec<Entry>,
    /// The entries lack a change.
    is_incomplete: bool,
    /// A sync of the files has taken up the changes that they lack, and has not succeeded yet.
    awaits_sync: bool,
    /// A commit has taken entries, and has not succeeded yet.
    awaits_commit: bool,
}

impl Changes {
    #[inline(always)]
    pub fn note(&mut self, entry: Entry, old: Status, new: Status) {
        if self.is_incomplete {
            return;
        }
        let is_redrive = old == Status::NEW && matches!(new, Status::Redriven(_));
        let is_hint = matches!(new, Status::Waiting { .. } | Status::InFlight(_));
        if (new.rank() > old.rank() || is_redrive) && self.entries.len() < MAX_ENTRIES {
            self.entries.push(entry);
        } else if !is_hint || new.rank() != old.rank() {
            self.leave_to_files();
        }
    }

    /// Has only a sync of the files make the changes so far durable.
    pub fn leave_to_files(&mut self) {
        (self.entries, self.is_incomplete) = (Vec::new(), true);
    }

    pub fn are_more_than(&self, max_bytes: usize) -> bool {
        self.is_incomplete
            || self.awaits_sync
            || self.entries.len() * Frames::BYTES_PER_WORD > max_bytes
    }

    /// Gives a commit the entries, or returns `None` if the files must be synced instead.
    pub fn take(&mut self, max_bytes: usize) -> Option<Vec<Entry>> {
        if mem::take(&mut self.awaits_commit) || self.are_more_than(max_bytes) {
            self.leave_to_files();
            return None;
        }
        self.awaits_commit = !self.entries.is_empty();
        Some(mem::take(&mut self.entries))
    }

    /// Forgets the entries, since a sync of the files has covered all that was written.
    pub fn clear(&mut self) {
        *self = Self { awaits_sync: self.awaits_sync, ..Self::default() };
    }

    pub fn end_commit(&mut self) {
        self.awaits_commit = false;
    }

    pub fn begin_sync(&mut self) {
        self.awaits_sync |= mem::take(&mut self.is_incomplete);
    }

    pub fn end_sync(&mut self) {
        self.awaits_sync = false;
    }
}

/// Adds a frame for each run of entries that are of one segment.
pub(super) fn add_entries(frames: &mut Frames, part: &PartName, entries: &[Entry]) {
    for run in entries.chunk_by(|one, next| one.segment == next.segment) {
        frames.add_words((part, run[0].segment), run.iter().map(|it| (it.offset, it.word)));
    }
}
