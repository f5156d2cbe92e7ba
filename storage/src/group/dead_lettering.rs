//! Making a message a dead letter, so that a crash leaves it in one place.
//!
//! It is a transaction: the message is copied to the group's log of dead letters, and is marked dead.
//! The commit also has the group's earlier completions. Otherwise a power cut could bring back an
//! earlier message of the same key, which would then wait behind this one.
//!
//! A message can still be found unfinished beside its letter: after damage to its status, after a
//! seek that was cut short, or after a crash of a store of format 1. Opening the group then marks it.
//!
//! The letter can be read before the mark can. A reader looks at the end of the letters last. So it
//! never misses a message that is on its way, but may meet one twice.

use std::sync::Arc;

use super::letters::{LetterLog, StoredLetter};
use crate::commit::{Commit, Durable};
use crate::format::{DeadLetter, Draft, Verdict};
use crate::log::StoreContext;
use crate::space::Priority;
use crate::status::StatusIndex;
use crate::transaction::{Append, Completion, Leader, write_transaction};
use crate::types::{Error, Offset, Result, Status, SyncMode};

/// No more than this many of a ledger's letters share a commit, and so can be seen before their marks.
pub(super) const MAX_UNMARKED: usize = 1024;

/// What becomes of an unfinished message that has a dead letter, when its group is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfCopied {
    /// Its mark has been lost.
    MarkDead,
    /// The group has been moved back before it.
    RemoveLetter,
}

pub(crate) struct DeadLettering {
    messages: Arc<StatusIndex>,
    letters: Arc<LetterLog>,
    context: Arc<StoreContext>,
}

impl DeadLettering {
    pub(super) fn new(
        messages: Arc<StatusIndex>,
        letters: Arc<LetterLog>,
        context: Arc<StoreContext>,
    ) -> Self {
        Self { messages, letters, context }
    }

    /// Returns the offset of the copy, once that is committed and its original is marked.
    pub fn add(&self, letter: &DeadLetter) -> Result<Offset> {
        let (copy, commit) = self.begin(letter, SyncMode::Deferred)?;
        let store_mark = |()| match letter.replaces {
            Some(_) => self.letters.open()?.store_completions(),
            None => self.messages.store_completions(),
        };
        let marked = self.context.committer.wait(&commit).and_then(store_mark);
        marked.map_err(Error::into_unknown).map(|()| copy)
    }

    /// Replaces a redriven letter with one that has this verdict.
    pub fn add_again(&self, copy: Offset, verdict: &Verdict) -> Result<Offset> {
        let old = self.letters.get(copy)?.ok_or(Error::OffsetNotFound { offset: copy })?;
        let rounds = old.rounds.saturating_add(1);
        self.add(&DeadLetter { verdict: verdict.clone(), rounds, replaces: Some(copy), ..old })
    }

    /// Writes the transaction, from the reserve if need be. The caller must see to its commit, which
    /// [`Self::await_marks`] does too.
    pub(super) fn begin(&self, letter: &DeadLetter, mode: SyncMode) -> Result<(Offset, Commit)> {
        let is_last = mode == SyncMode::Overdrawing;
        let priority = if is_last { Priority::Freeing } else { Priority::DeadLetter };
        let write = |draft: Draft<'_>| {
            let (letters, messages) = (self.letters.open()?, &*self.messages);
            let (index, offset) = match letter.replaces {
                Some(replaced) => (&*letters, replaced),
                None => (messages, letter.record.offset()),
            };
            let append = Append { log: &letters.log, dedup: None, drafts: &[draft] };
            let mark = Completion { index, offset, status: Status::Dead, messages };
            let how = (Leader::Caller, &mode.into());
            let (ids, commit) =
                write_transaction(&self.context.committer, &[append], &[mark], how)?;
            let copy = ids.into_iter().flatten().next().map(|(id, _)| id.offset());
            Ok((copy.unwrap_or_default(), commit))
        };
        self.context.reserve.draw(priority, || letter.with_draft(write)).map_err(
            |error| match error {
                // One that is finished has been counted as lost or has its letter, and must count once.
                Error::AlreadyFinished { offset } => Error::OffsetNotFound { offset },
                error => error,
            },
        )
    }

    /// Returns once each letter that has been begun is committed, and its original is marked.
    pub fn await_marks(&self) -> Result<()> {
        self.messages.await_completions()?;
        self.letters.if_open().map_or(Ok(()), |letters| letters.await_completions())
    }

    /// Leaves each message that has a letter in one state, as the group is opened.
    pub(super) fn recover(&self, if_copied: IfCopied) -> Result<()> {
        let (log, letters) = (&self.messages.log, self.letters.open()?);
        for stored in self.letters.unfinished(Offset::ALL) {
            let StoredLetter { copy, letter, .. } = stored?;
            letter.replaces.map_or(Ok(()), |replaced| letters.set(replaced, Status::Dead))?;
            let offset = letter.record.offset();
            // Power loss may have given the offset to another message.
            if offset < log.end()
                && !self.messages.get(offset)?.is_finished()
                && log.get(offset)?.is_some_and(|record| record.id() == letter.record.id())
            {
                match if_copied {
                    IfCopied::MarkDead => self.messages.set(offset, Status::Dead)?,
                    IfCopied::RemoveLetter => letters.set(copy, Status::Done)?,
                }
            }
        }
        // The journal gets nothing of a group that may yet fail to open.
        let mut dirty = [&self.messages, &letters].into_iter().filter(|index| index.is_dirty());
        dirty.try_for_each(|index| index.flush())
    }

    /// Durably finishes the letter at `copy`.
    pub fn remove(&self, copy: Offset) -> Result<()> {
        // Otherwise power loss could bring back an earlier message of its key, and not this one.
        self.messages.sync()?;
        self.await_marks()?;
        let letters = self.letters.open()?;
        letters.set(copy, Status::Done)?;
        letters.sync()
    }
}
