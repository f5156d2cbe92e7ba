//! Finding a key's messages, and what each group has done with them.

use std::collections::HashMap;
use std::sync::Arc;

use super::TopicState;
use crate::group::View;
use crate::log::Log;
use crate::status::Peek;
use crate::{Error, MessageId, QueueId, Record, Result, Status};

/// A message, and how far it has got with each group.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Found {
    /// The message.
    pub record: Record,
    /// Its queue.
    pub queue: QueueId,
    /// Each group of the topic, by name.
    pub groups: Vec<(String, Stage)>,
}

/// How far a message has got with one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It waits for its turn, for its delay to pass, or behind a dead letter.
    Waiting,
    /// An attempt is running, or was cut short by a crash.
    InFlight,
    /// It waits for another attempt.
    Retrying {
        /// How many have failed.
        failures: u32,
    },
    /// It is a dead letter.
    Dead,
    /// It was handled, filtered out, skipped by a seek, or purged.
    Done,
}

impl Stage {
    fn of(status: Status) -> Self {
        match status {
            Status::Waiting { .. } | Status::Redriven(_) => Self::Waiting,
            Status::InFlight(_) => Self::InFlight,
            Status::Retry(tries, _) => Self::Retrying { failures: tries.failed.into() },
            Status::Condemned { .. } => Self::Dead,
            // Whether it is still dead is for its letter to say.
            Status::Dead | Status::Done => Self::Done,
        }
    }
}

/// What one group has done with one key's messages in one queue.
struct Stages {
    group: String,
    statuses: Peek,
    letters: HashMap<MessageId, Stage>,
}

impl Stages {
    fn read(view: &View, group: &str, key: &str) -> Result<Self> {
        let mut letters = HashMap::new();
        for found in view.letters()? {
            match found {
                Ok((letter, status)) if letter.record.key() == Some(key) => {
                    let stage = if status.is_redriven() { Stage::of(status) } else { Stage::Dead };
                    letters.insert(letter.record.id(), stage);
                }
                Ok(_) | Err(Error::DamagedRecords { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self { group: group.to_owned(), statuses: view.statuses()?, letters })
    }

    fn of(&mut self, record: &Record) -> Result<(String, Stage)> {
        let stage = match self.letters.get(&record.id()) {
            Some(&stage) => stage,
            None => Stage::of(self.statuses.get(record.offset())?),
        };
        Ok((self.group.clone(), stage))
    }
}

impl TopicState {
    pub(super) fn find(self: Arc<Self>, key: String) -> impl Iterator<Item = Result<Found>> {
        self.logs.clone().into_iter().flat_map(move |log| {
            let (topic, key) = (self.clone(), key.clone());
            // Read at the key's first message, since most queues have none.
            let mut groups: Option<Vec<Stages>> = None;
            log.records(log.first()..log.visible_end()).filter_map(move |read| match read {
                Ok(record) if record.key() != Some(&key) => None,
                read => Some(read.and_then(|record| topic.describe(&log, record, &mut groups))),
            })
        })
    }

    fn describe(
        &self,
        log: &Arc<Log>,
        record: Record,
        groups: &mut Option<Vec<Stages>>,
    ) -> Result<Found> {
        if groups.is_none() {
            let key = record.key().unwrap_or_default();
            let read = |group: &String| Stages::read(&View::new(self, log, group), group, key);
            *groups = Some(
                self.dir
                    .group_names(&*self.context.disk)?
                    .iter()
                    .map(read)
                    .collect::<Result<_>>()?,
            );
        }
        let groups =
            groups.iter_mut().flatten().map(|stages| stages.of(&record)).collect::<Result<_>>()?;
        Ok(Found { record, queue: log.home.queue, groups })
    }
}
