//! What follows when others change a queue: a cap or damage takes messages, or dead letters are
//! redriven or purged.
//!
//! A lost message that is with a handler keeps its key until the call returns. One that is ready,
//! or behind its key, is passed over when its turn comes.

use ferrylog_storage::{QueueId, Result, Status};

use super::backlog::{Backlog, Changes, Place};
use super::{Effect, Scheduler, Turn};

impl<B: Backlog> Scheduler<B> {
    /// Call this before [`Self::next_effect`]. It may wait for the disk.
    #[inline]
    pub fn follow_changes(&mut self) -> Result<()> {
        while self.backlog.may_have_changes()
            && let Some(changes) = self.backlog.take_changes()
        {
            self.follow(changes)?;
        }
        Ok(())
    }

    /// Whether [`Self::follow_changes`] has a loss to find.
    pub fn has_new_loss(&self) -> bool {
        self.backlog.may_have_changes() && self.backlog.is_losing()
    }

    #[cold]
    fn follow(&mut self, changes: Changes<B::Loss>) -> Result<()> {
        let Changes { queue, lost, redriven, freed } = changes;
        redriven.into_iter().for_each(|letters| self.note_redriven(queue, letters));
        // A removal can move the reading on.
        self.join_due_before(queue, None);
        self.end_holds_of(queue, freed)?;
        let Some((start, losses)) = lost else { return Ok(()) };
        self.unreported.get_or_insert((Place::new(queue, start), Vec::new())).1.extend(losses);
        self.report_if_free();
        self.forget_lost(queue)?;
        self.review_holds(queue)
    }

    /// Frees the keys that would wait for lost messages.
    fn forget_lost(&mut self, queue: QueueId) -> Result<()> {
        let (floor, mut lost) = (Place::new(queue, self.backlog.floor(queue)), Vec::<Turn>::new());
        self.unstage();
        self.delays.forget_before(floor);
        self.timers.retain(|&(_, place), &mut (key, _)| {
            let is_lost =
                place.queue == queue && self.backlog.status(place).is_ok_and(Status::is_finished);
            lost.extend(is_lost.then_some(Turn::new(place, key)));
            !is_lost
        });
        lost.into_iter().try_for_each(|turn| self.retire(turn))
    }

    /// Says that a [`Effect::ReportLosses`] is done.
    pub fn losses_reported(&mut self) {
        self.reporting = None;
        self.report_if_free();
    }

    /// One report at a time keeps them in order, and a slow hook to one thread.
    fn report_if_free(&mut self) {
        if let Some((start, losses)) = self.unreported.take_if(|_| self.reporting.is_none()) {
            self.reporting = Some(start);
            self.effects.push_back(Effect::ReportLosses(losses));
        }
    }
}
