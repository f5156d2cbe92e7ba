//! Moving a group to either end of its queues.

use ferrylog::{Offset, Position, Result};
use ferrylog_storage::{Progress, Status};

use crate::coverage::Reached;
use crate::model::{GroupModel, Handling, Sure};
use crate::run::{Open, Run};

impl Run {
    pub fn seek(&mut self, open: &mut Open) {
        let (group, is_back) = (self.random.usize(..self.plan.groups), self.random.bool());
        let Some(queues) = self.open_group(open, group) else { return };
        // The audit that follows takes all that it sees for durable.
        if self.expect(open.store.flush()).is_none() {
            return;
        }
        self.model.synced(|group| open.groups[group].is_some());
        if !is_back {
            let noted = queues.iter().try_for_each(|progress| self.may_skip(progress, group));
            let Some(()) = self.expect(noted) else { return };
        }
        drop((queues, open.groups[group].take()));
        let position = if is_back { Position::Earliest } else { Position::Latest };
        let moved = open.topic.group(&group.to_string()).and_then(|group| group.seek(position));
        let is_sure = self.expect(moved).is_some();
        self.follow(open);
        let GroupModel { letters, starts, .. } = &mut self.model.groups[group];
        if is_back {
            starts.clear();
        }
        let sources = self.model.queues[..self.model.sources].iter_mut();
        for sent in sources.flat_map(|queue| &mut queue.messages[queue.first..]) {
            let handling = &mut sent.groups[group];
            handling.failures.may_become(0);
            match (is_back, is_sure) {
                // Its letter stays, if it has one.
                (true, _) if sent.removed > Sure::No => {
                    handling.is_passed_over = true;
                    self.coverage.note(Reached::SeekOverRemoved, is_sure);
                }
                (true, true) => {
                    *handling = Handling::default();
                    letters.remove(&sent.serial);
                }
                (true, false) => {
                    handling.finished = handling.finished.min(Sure::Maybe);
                    handling.may_be_overtaken |= handling.finished == Sure::Maybe;
                    letters.entry(sent.serial).and_modify(|letter| letter.exists = Sure::Maybe);
                }
                (false, true) => handling.finished = Sure::Durably,
                (false, false) => {}
            }
        }
    }

    /// A seek ahead finishes what is pending with no letter, but not what is condemned.
    fn may_skip(&mut self, progress: &Progress, group: usize) -> Result<()> {
        for offset in (progress.floor().0..progress.queue().end().0).map(Offset) {
            let status = progress.status(offset)?;
            if !status.is_finished() && !matches!(status, Status::Condemned { .. }) {
                let handling = self.handling(progress, group, offset);
                (handling.finished, handling.needs_letter) = (Sure::Maybe, false);
            }
        }
        Ok(())
    }
}
