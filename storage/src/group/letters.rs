//! Reading the log of a group's dead letters.

use std::sync::Arc;

use super::{DeadLetter, Ledger};
use crate::log::ReadHead;
use crate::status::StatusIndex;
use crate::{Error, Offset, Result, Status};

/// A letter that is not finished, with its place and status.
pub(super) struct Filed {
    pub copy: Offset,
    pub letter: DeadLetter,
    pub status: Status,
}

impl Filed {
    pub fn into_standing(self) -> Option<DeadLetter> {
        self.letter.if_standing(self.status)
    }
}

/// The unfinished letters of one group and queue, oldest first. Those that are damaged are recorded
/// as lost, and passed over. It ends at the first error.
pub(super) struct Letters {
    /// `None` if there are none, or no more.
    index: Result<Option<Arc<StatusIndex>>>,
    head: ReadHead,
}

impl Letters {
    pub fn new(ledger: &Ledger, from: Offset) -> Self {
        let index = ledger.letters_unless_closed();
        let floor = index.iter().flatten().next().map_or(from, |index| index.floor());
        Self { index, head: ReadHead::new(floor.max(from)) }
    }

    /// The first that is before `end`.
    pub fn read_before(&mut self, end: Offset) -> Result<Option<Filed>> {
        let Self { index, head } = self;
        let Some(letters) = index.as_ref().map_err(Error::clone)? else { return Ok(None) };
        while head.next < end {
            let damaged = match head.read(&letters.log) {
                Ok(Some(record)) if record.offset() < end => {
                    let (copy, status) = (record.offset(), letters.get(record.offset())?);
                    if status.is_finished() {
                        continue;
                    }
                    match DeadLetter::decode(record, letters.log.home.queue) {
                        Some(letter) => return Ok(Some(Filed { copy, letter, status })),
                        None => copy..head.next,
                    }
                }
                Ok(_) => break,
                // Only finished letters are removed.
                Err(Error::Removed { .. }) => continue,
                Err(Error::DamagedRecords { offsets, .. }) => offsets,
                Err(error) => return Err(error),
            };
            head.next = damaged.end;
            letters.record_damage(damaged)?;
        }
        Ok(None)
    }
}

impl Iterator for Letters {
    type Item = Result<Filed>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_before(Offset(u64::MAX)).inspect_err(|_| self.index = Ok(None)).transpose()
    }
}
