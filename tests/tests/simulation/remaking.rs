//! Deleting a topic or a group and making another of its name, which no replay may take for the old.

use ferrylog::{Error, Result, Store};
use ferrylog_tests::TOPIC;

use crate::model::{GroupModel, Handling, QueueModel};
use crate::plan::OUTPUT;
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
        self.open_group(open, group);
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
                for sent in model.queues[..sources].iter_mut().flat_map(|queue| &mut queue.messages)
                {
                    sent.groups[group] = Handling::default();
                }
                for transaction in &mut model.undecided {
                    transaction.completion.take_if(|completion| completion.group == group);
                }
            }
        }
    }
}
