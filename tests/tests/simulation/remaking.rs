//! Deleting a topic or a group and making another of its name, which no replay may take for the old.

use ferrylog::{Error, Position, Result, Store};
use ferrylog_tests::TOPIC;

use crate::coverage::Reached;
use crate::model::{GroupModel, Handling, QueueModel, Sent, Sure};
use crate::plan::{OUTPUT, Trouble};
use crate::run::{Open, Run};

#[derive(Debug, Clone, Copy)]
pub enum Deletion {
    Output,
    Group(usize),
}

impl Run {
    pub fn remake_output(&mut self, open: &mut Open) {
        self.in_doubt = Some(Deletion::Output);
        if self.expect(open.store.delete_topic(OUTPUT)).is_some() {
            self.forget(Deletion::Output);
            if let Some(output) = self.expect(open.store.ensure_topic(OUTPUT, self.plan.output)) {
                (open.output, self.in_doubt) = (output, None);
            }
        }
    }

    pub fn remake_group(&mut self, open: &mut Open) {
        let group = self.random.usize(..self.plan.groups);
        if !self.model.groups[group].exists {
            return;
        }
        open.groups[group] = None;
        if self.expect(open.topic.delete_group(&group.to_string())).is_none() {
            self.in_doubt = Some(Deletion::Group(group));
            return;
        }
        self.forget(Deletion::Group(group));
        if self.trouble == Trouble::AtRandom && self.random.bool() {
            self.start_at_latest(open, group);
        }
        self.open_group(open, group);
    }

    /// If this fails, the group may come to start at the oldest message instead.
    fn start_at_latest(&mut self, open: &Open, group: usize) {
        let created = open.topic.ensure_group(&group.to_string(), Position::Latest);
        let sure = if self.expect(created).is_some() { Sure::Durably } else { Sure::Maybe };
        for (queue, model) in open.topic.queues().iter().zip(&mut self.model.queues) {
            let end = queue.end().0 as usize;
            for Sent { groups, .. } in &mut model.messages[..end] {
                groups[group].finished = groups[group].finished.max(sure);
            }
            self.model.groups[group].starts.extend((sure == Sure::Durably).then_some(end));
            self.coverage.note(Reached::LateStart, model.first < end);
        }
    }

    /// Finds out whether a deletion that failed has happened. If not, all must still be there.
    pub fn audit_deletion(&mut self, store: &Store) -> Result<()> {
        let Some(deletion) = self.in_doubt else { return Ok(()) };
        let found = match deletion {
            Deletion::Output => store.topic(OUTPUT).map(drop),
            Deletion::Group(group) => store.topic(TOPIC)?.group(&group.to_string()).map(drop),
        };
        match found {
            Err(Error::TopicNotFound { .. } | Error::GroupNotFound { .. }) => self.forget(deletion),
            found => found?,
        }
        self.in_doubt = None;
        Ok(())
    }

    fn forget(&mut self, deletion: Deletion) {
        let (sources, model) = (self.model.sources, &mut self.model);
        match deletion {
            Deletion::Output => {
                model.queues[sources..].fill_with(QueueModel::default);
                model
                    .undecided
                    .iter_mut()
                    .for_each(|it| it.sends.retain(|(queue, _)| *queue < sources));
            }
            Deletion::Group(group) => {
                model.groups[group] = GroupModel::default();
                let queues = model.queues[..sources].iter_mut();
                for sent in queues.flat_map(|queue| &mut queue.messages) {
                    let is_removed = sent.removed > Sure::No;
                    sent.groups[group] =
                        if is_removed { Handling::passed_over() } else { Handling::default() };
                    self.coverage.note(Reached::NewGroupOverRemoved, is_removed);
                }
                for transaction in &mut model.undecided {
                    transaction.completion.take_if(|completion| completion.group == group);
                }
            }
        }
    }
}
