//! The completions of transactions, which wait in memory until their commit.

use std::collections::BTreeMap;

use super::changes::Entry;
use crate::format::WordAddress;
use crate::types::{Offset, Result, Status};

/// Each word here is finished, and has the number 0, which recovery always keeps.
#[derive(Default)]
pub(super) struct Completions(BTreeMap<Offset, (Entry, Step)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Written,
    Gathered,
    /// The journal has it, and its file does not yet.
    Committed,
}

impl Completions {
    pub fn add(&mut self, entry: Entry) {
        self.0.insert(entry.offset, (entry, Step::Written));
    }

    #[inline]
    pub fn contains(&self, offset: Offset) -> bool {
        !self.0.is_empty() && self.0.contains_key(&offset)
    }

    /// The status of a message whose completion is committed, and which an error has left unstored.
    #[inline]
    pub fn committed(&self, offset: Offset) -> Option<Status> {
        let (entry, _) = self.0.get(&offset).filter(|(_, step)| *step == Step::Committed)?;
        Some(entry.word.decode(WordAddress { segment: entry.segment.id, offset }))
    }

    pub fn has_any_before(&self, end: Offset) -> bool {
        self.0.keys().next().is_some_and(|&first| first < end)
    }

    pub fn are_undecided(&self) -> bool {
        self.0.values().any(|&(_, step)| step != Step::Committed)
    }

    /// Returns those that are undecided, for a commit.
    pub fn gather(&mut self) -> Vec<Entry> {
        let undecided = self.0.values_mut().filter(|(_, step)| *step != Step::Committed);
        let gather = |(entry, step): &mut (Entry, Step)| {
            *step = Step::Gathered;
            *entry
        };
        undecided.map(gather).collect()
    }

    pub fn are_unstored(&self) -> bool {
        self.0.values().any(|&(_, step)| step == Step::Committed)
    }

    /// Notes that those that were gathered are committed. Returns whether there is any to store.
    pub fn end_commit(&mut self) -> bool {
        let gathered = self.0.values_mut().filter(|(_, step)| *step == Step::Gathered);
        gathered.for_each(|(_, step)| *step = Step::Committed);
        self.are_unstored()
    }

    /// Passes those that are committed to `store`, and keeps the ones for which that fails.
    pub fn drain_committed(&mut self, mut store: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        self.0.retain(|_, &mut (entry, step)| {
            if step != Step::Committed || outcome.is_err() {
                return true;
            }
            outcome = store(entry);
            outcome.is_err()
        });
        outcome
    }
}
