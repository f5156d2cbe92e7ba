//! How a group gives up messages that are dropped or damaged, and is told of it.

use std::mem;
use std::ops::Range;
use std::task::Waker;

use parking_lot::MutexGuard;
use rangemap::RangeSet;

use super::{State, StatusIndex};
use crate::error::best_effort;
use crate::log::add_loss;
use crate::watchers::Watchers;
use crate::{Loss, Offset, Result};

/// An index in which nothing can change, so that a count of its messages stays exact.
pub(crate) struct Frozen<'a> {
    index: &'a StatusIndex,
    state: MutexGuard<'a, State>,
}

impl StatusIndex {
    pub fn freeze(&self) -> Frozen<'_> {
        Frozen { index: self, state: self.state.lock() }
    }

    /// Durably counts as lost those of these damaged messages that are not finished.
    pub fn record_damage(&self, offsets: Range<Offset>) -> Result<()> {
        let mut frozen = self.freeze();
        frozen.state.check_usable()?;
        let (log, end) = (&self.log, offsets.end.min(self.log.visible_end()));
        let lost = frozen.unfinished(offsets.start..end)?;
        let Some(loss) = Loss::of(log.home.queue, &lost, end, log.damage_cause()) else {
            return Ok(());
        };
        log.change_losses(|losses| losses.add(&self.group, loss.clone(), log.first()))?;
        frozen.state.lost.insert(loss.offsets.clone());
        frozen.state.finished_from_floor += loss.messages;
        frozen.take_loss(loss);
        // So that what the loss no longer pins is reclaimed.
        self.schedule_flush(&mut frozen.state);
        drop(frozen);
        self.take_removal_watchers().wake();
        Ok(())
    }

    /// Returns the losses since the last call, and arranges to wake `waker` once, at the next loss
    /// or the next removal of a segment.
    pub fn watch_removals(&self, waker: &Waker) -> Vec<Loss> {
        let mut state = self.state.lock();
        state.removal_watchers.add(waker);
        mem::take(&mut state.unreported)
    }

    pub fn unwatch(&self, waker: &Waker) {
        self.state.lock().removal_watchers.remove(waker);
    }

    pub fn take_removal_watchers(&self) -> Watchers {
        mem::take(&mut self.state.lock().removal_watchers)
    }
}

impl Frozen<'_> {
    pub fn unfinished(&self, offsets: Range<Offset>) -> Result<RangeSet<Offset>> {
        self.index.survey(&self.state).unfinished(offsets.start.max(self.state.floor)..offsets.end)
    }

    /// Follows the log, which now starts at `first`. `loss` is all that was unfinished before that.
    pub fn skip_to(mut self, first: Offset, loss: Option<Loss>) {
        let lost = loss.as_ref().map_or(0, |loss| loss.messages);
        let finished = (first - self.state.floor).saturating_sub(lost);
        self.state.finished_from_floor = self.state.finished_from_floor.saturating_sub(finished);
        self.state.floor = self.state.floor.max(first);
        loss.into_iter().for_each(|loss| self.take_loss(loss));
    }

    fn take_loss(&mut self, loss: Loss) {
        let log = &self.index.log;
        tracing::warn!(target: "ferrylog::loss", log = %log.dir().display(), group = self.index.group, "{loss}");
        add_loss(&mut self.state.unreported, loss, log.first());
        // The next sync tries again.
        best_effort(self.state.raise_floor(log));
    }
}
