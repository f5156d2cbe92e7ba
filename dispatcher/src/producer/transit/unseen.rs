//! The failures that no caller has been told of.

use std::collections::BTreeMap;

use ferrylog_storage::{Error, Result};

#[derive(Default)]
pub(in crate::producer) struct Unseen {
    /// By the numbers of their sends, those whose futures may yet tell of them.
    awaited: BTreeMap<u64, Error>,
    /// How many have lost their futures, and the first of those.
    dropped: Option<(u64, Error)>,
}

impl Unseen {
    pub fn add_awaited(&mut self, number: u64, error: Error) {
        self.awaited.insert(number, error);
    }

    pub fn add_dropped(&mut self, error: Error) {
        self.dropped.get_or_insert((0, error)).0 += 1;
    }

    /// Takes out a send's failure, if it has failed.
    pub fn remove(&mut self, number: u64) -> Option<Error> {
        self.awaited.remove(&number)
    }

    /// Tells of the failures that have lost their futures since the last call.
    pub fn report(&mut self) -> Result<()> {
        let Some((count, cause)) = self.dropped.take() else { return Ok(()) };
        Err(Error::DroppedSends { count, cause: Box::new(cause) })
    }
}
