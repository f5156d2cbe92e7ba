//! One index's share of a transaction that is being written.

use parking_lot::MutexGuard;

use super::changes::Entry;
use super::table::Table;
use crate::commit::PartState;
use crate::types::{Offset, Result, Status};

/// It keeps the index locked. Dropping it before it is accepted finishes no message.
pub(crate) struct StagedCompletions<'a> {
    table: MutexGuard<'a, Table>,
    state: &'a PartState,
    entries: Vec<Entry>,
}

impl<'a> StagedCompletions<'a> {
    pub(super) fn new(
        mut table: MutexGuard<'a, Table>,
        state: &'a PartState,
        completions: impl Iterator<Item = (Offset, Status)>,
    ) -> Result<Self> {
        let entries = completions.map(|(offset, status)| table.prepare_completion(offset, status));
        Ok(Self { entries: entries.collect::<Result<_>>()?, table, state })
    }

    pub fn accept(mut self) {
        self.entries.into_iter().for_each(|entry| self.table.add_completion(entry));
        self.state.mark_dirty();
    }
}
