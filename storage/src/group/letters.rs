//! Reading a log of dead letters.

use std::ops::Range;
use std::sync::Arc;

use crate::format::{DeadLetter, Record};
use crate::log::LogView;
use crate::types::{Error, Offset, Result, Status};

/// A dead letter that is not finished, with its status.
///
/// `copy` is its place in the log of letters, or in its queue for as long as it is uncopied.
pub(crate) struct StoredLetter {
    pub copy: Offset,
    pub letter: DeadLetter,
    pub status: Status,
}

impl StoredLetter {
    /// The letter, unless it has been redriven.
    pub fn into_standing(self) -> Option<DeadLetter> {
        self.letter.if_standing(self.status)
    }
}

/// The unfinished letters at these offsets, oldest first. Damage is an error, and then it goes on.
pub(super) fn unfinished_letters<S: FnMut(Offset) -> Result<Status>>(
    log: Arc<LogView>,
    offsets: Range<Offset>,
    mut status_of: S,
) -> impl Iterator<Item = Result<StoredLetter>> + use<S> {
    let records = log.records(offsets);
    let mut decode = move |record: Record| {
        let (copy, status) = (record.offset(), status_of(record.offset())?);
        if status.is_finished() {
            return Ok(None);
        }
        let damage = || Error::DamagedRecords { path: log.path().into(), offsets: copy..copy + 1 };
        let letter = DeadLetter::decode(record, log.queue).ok_or_else(damage)?;
        Ok(Some(StoredLetter { copy, letter, status }))
    };
    records.filter_map(move |read| read.and_then(&mut decode).transpose())
}

/// The items, or else the error that kept them from being had.
pub(crate) fn or_error<T>(
    items: Result<impl Iterator<Item = Result<T>>>,
) -> impl Iterator<Item = Result<T>> {
    let error = items.as_ref().err().cloned();
    items.into_iter().flatten().chain(error.map(Err))
}
