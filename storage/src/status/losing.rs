//! How a group gives up messages that are dropped or damaged, and is told of it.

use std::mem;
use std::ops::Range;
use std::task::Waker;

use parking_lot::MutexGuard;
use rangemap::RangeSet;

use super::{State, StatusIndex};
use crate::error::best_effort;
use crate::log::add_loss;
use crate::wait::Waiters;
use crate::{Loss, Offset, Result, Status};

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

    /// Whether [`Self::watch_removals`] has something to return. Its waker may not have run yet.
    pub fn has_unreported(&self) -> bool {
        !self.state.lock().unreported.is_empty()
    }

    /// The messages that dropped ones were linked to, in order. Each is given once.
    pub fn take_cut_links(&self) -> Vec<Offset> {
        mem::take(&mut self.state.lock().cut_links)
    }

    /// Has those who watch `other` for removals watch this index too.
    pub fn inherit_watchers(&self, other: &Self) {
        let watchers = other.state.lock().removal_watchers.clone();
        self.state.lock().removal_watchers = watchers;
    }

    pub fn unwatch(&self, waker: &Waker) {
        self.state.lock().removal_watchers.remove(waker);
    }

    pub fn take_removal_watchers(&self) -> Waiters {
        mem::take(&mut self.state.lock().removal_watchers)
    }
}

impl Frozen<'_> {
    pub fn unfinished(&self, offsets: Range<Offset>) -> Result<RangeSet<Offset>> {
        self.index.survey(&self.state).unfinished(offsets.start.max(self.state.floor)..offsets.end)
    }

    /// The later messages that some of these are linked to.
    pub fn links_out_of(&self, offsets: Range<Offset>) -> Result<Vec<Offset>> {
        let (mut links, end) = (Vec::new(), offsets.end);
        self.index.survey(&self.state).each_status(
            offsets.start.max(self.state.floor)..end,
            |_, status| {
                if let Status::Waiting { next, .. } = status {
                    links.extend(next.filter(|&next| next >= end));
                }
            },
        )?;
        Ok(links)
    }

    /// Follows the log, which now starts at `first`. `loss` is all that was unfinished before that.
    pub fn skip_to(mut self, first: Offset, loss: Option<Loss>, links: Vec<Offset>) {
        self.state.cut_links.retain(|&link| link >= first);
        self.state.cut_links.extend(links);
        self.state.cut_links.sort_unstable();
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
