//! What a round of a backup learns from the journal: the transactions that commit meanwhile.

use std::collections::BTreeMap;
use std::mem;

use crate::engine::{Follower, StoreDir};
use crate::format::{
    Change, CompletionCounts, Frame, PartName, SegmentName, Word, WordAddress, read_marker,
};
use crate::journal::JournalContents;
use crate::types::{LogKind, Offset, Result};

pub(super) struct Round {
    pub journal: Follower,
    /// This is the last reading of the journal, without its frames.
    pub reading: JournalContents,
    /// Each is under the name of a ledger's index of messages.
    counts: BTreeMap<PartName, CompletionCounts>,
    completions: BTreeMap<PartName, Completions>,
}

/// What the commits have finished in one index, by segment.
pub(super) type Completions = BTreeMap<SegmentName, Vec<Completion>>;

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub offset: Offset,
    pub word: Word,
    /// It was committed in the generation of this number.
    pub generation: u64,
}

impl Round {
    pub fn begin(store: &StoreDir) -> Result<Self> {
        let (_, format) = read_marker(&*store.disk, &store.path)?;
        let (reading, counts, completions) = Default::default();
        let mut round =
            Self { journal: Follower::start(store, format)?, reading, counts, completions };
        // Starting can take long. What is missed before any progress is copied is in the files.
        round.follow()?;
        round.journal.was_outrun = false;
        Ok(round)
    }

    /// Reads the commits that have come since. The last call fixes which transactions the copy has.
    pub fn follow(&mut self) -> Result<()> {
        self.reading = self.journal.read_on()?;
        for Frame { generation, part, segment, change } in mem::take(&mut self.reading.frames) {
            match change {
                Change::Records { .. } => {}
                Change::Counts(counts) => {
                    self.counts.insert(PartName { kind: LogKind::Messages, ..part }, counts);
                }
                Change::Words(mut words) => {
                    words.retain(|&(offset, word)| {
                        let address = WordAddress { segment: segment.id, offset };
                        word.decode(address).is_finished()
                    });
                    if !words.is_empty() {
                        let noted = self.completions.entry(part).or_default().entry(segment);
                        let completion = |(offset, word)| Completion { offset, word, generation };
                        noted.or_default().extend(words.into_iter().map(completion));
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns how many plain completions came before the last transaction that finished anything
    /// in the ledger of this index of messages, if one has.
    pub fn counts_of(&self, ledger: &PartName) -> Option<CompletionCounts> {
        self.counts.get(ledger).copied()
    }

    pub fn take_completions(&mut self, index: &PartName) -> Completions {
        self.completions.remove(index).unwrap_or_default()
    }
}
