//! Writes to a group's dead letters. Each waits for a sync, so none is made under a lock.

use std::sync::Arc;

use ferrylog_storage::{DeadLetter, Offset, Progress, Record, Result, Verdict};

use crate::runtime::may_wait_for_disk;
use crate::scheduler::Place;

#[derive(Clone)]
pub(crate) struct DeadLetters(pub(super) Arc<[Progress]>);

impl DeadLetters {
    /// Makes the message a dead letter, or replaces its redriven letter. Returns the new offset.
    pub fn write(&self, place: Place, record: &Record, verdict: &Verdict) -> Result<Offset> {
        may_wait_for_disk();
        match place.is_letter {
            true => self.0[place.queue.index()].replace_letter(place.offset, verdict),
            false => self.0[place.queue.index()].bury(record, verdict),
        }
    }

    /// Finishes a message that was handled after all, and removes its dead letter.
    pub fn complete_late(&self, place: Place, letter: Option<Offset>) -> Result<()> {
        may_wait_for_disk();
        match letter.or(place.is_letter.then_some(place.offset)) {
            Some(copy) => self.0[place.queue.index()].remove_letter(copy),
            None => self.0[place.queue.index()].complete_late(place.offset),
        }
    }

    /// Redrives the letters that `pick` chooses. Returns how many those were for each queue.
    pub fn redrive(&self, mut pick: impl FnMut(&DeadLetter) -> bool) -> Vec<Result<u64>> {
        let mut pick = |letter: &DeadLetter| pick(letter).then(may_wait_for_disk).is_some();
        self.0.iter().map(|progress| progress.redrive(&mut pick)).collect()
    }
}
