//! The owner's log of one group's dead letters from one queue. The first letter creates it.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::letters::{StoredLetter, or_error, unfinished_letters};
use crate::commit::Durable;
use crate::format::DeadLetter;
use crate::status::StatusIndex;
use crate::types::{Error, Offset, Result};
type Opener = Box<dyn Fn() -> Result<Arc<StatusIndex>> + Send + Sync>;

pub(crate) struct LetterLog {
    /// It holds the letters' index once that is open, and in the end why it is closed.
    index: Mutex<Result<Option<Arc<StatusIndex>>>>,
    open: Opener,
}

impl LetterLog {
    pub(super) fn new(open: Opener) -> Self {
        Self { index: Mutex::new(Ok(None)), open }
    }

    /// The index of the dead letters, opened or created if need be.
    pub fn open(&self) -> Result<Arc<StatusIndex>> {
        let mut index = self.index.lock();
        let opened = index.clone()?.map_or_else(&self.open, Ok)?;
        *index = Ok(Some(opened.clone()));
        Ok(opened)
    }

    /// The index of the dead letters, if there have been any. It fails once the group is closed.
    pub fn index(&self) -> Result<Option<Arc<StatusIndex>>> {
        self.index.lock().clone()
    }

    /// The index of the dead letters, if that is open.
    pub fn if_open(&self) -> Option<Arc<StatusIndex>> {
        self.index().ok().flatten()
    }

    /// The unfinished letters at these offsets, oldest first. Those that are damaged are recorded
    /// as lost, and passed over.
    pub fn unfinished(
        &self,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Result<StoredLetter>> + use<> {
        let read = move |index: Arc<StatusIndex>| {
            let (log, statuses) = (Arc::clone(&**index.log), index.clone());
            let offsets = offsets.start.max(index.floor())..offsets.end;
            let letters = unfinished_letters(log, offsets, move |copy| statuses.get(copy));
            letters.filter_map(move |read| match read {
                Err(Error::DamagedRecords { offsets, .. }) => {
                    index.record_damage(offsets).err().map(Err)
                }
                read => Some(read),
            })
        };
        or_error(self.index().map(|index| index.map(read).into_iter().flatten()))
    }

    /// The letter at `copy`, redriven or not, unless it is finished or lost.
    pub fn get(&self, copy: Offset) -> Result<Option<DeadLetter>> {
        Ok(self.unfinished(copy..copy + 1).next().transpose()?.map(|stored| stored.letter))
    }

    /// Syncs for the last time, and refuses all that follows with `reason`.
    pub(super) fn close(&self, reason: &Error) -> Result<()> {
        let index = mem::replace(&mut *self.index.lock(), Err(reason.clone()));
        let Ok(Some(index)) = index else { return Ok(()) };
        index.log.close(reason).and(index.close(reason))
    }
}
