//! Finding a key's messages, and what each group has done with them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::format::Record;
use crate::group::{LedgerView, StoredLetter};
use crate::status::StatusView;
use crate::topic::TopicView;
use crate::types::{Error, MessageId, Offset, QueueId, Result, Status};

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
        attempts: u32,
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
            Status::Retry(tries, _) => Self::Retrying { attempts: tries.failed.into() },
            Status::Condemned { .. } => Self::Dead,
            // Whether it is still dead is for its letter to say.
            Status::Dead | Status::Done => Self::Done,
        }
    }
}

/// What one group has done with one key's messages in one queue.
struct Stages {
    view: LedgerView,
    statuses: StatusView,
    letters: HashMap<MessageId, Stage>,
    letters_end: Offset,
    /// The group's floor just before the letters were last read.
    floor: Option<Offset>,
}

impl Stages {
    fn new(view: LedgerView) -> Result<Self> {
        let (statuses, letters) = (view.statuses()?, HashMap::new());
        Ok(Self { view, statuses, letters, letters_end: Offset(0), floor: None })
    }

    fn of(&mut self, record: &Record) -> Result<(String, Stage)> {
        let status = self.statuses.get(record.offset())?;
        // It may have died since the letters were read.
        let floor = Some(self.statuses.floor());
        let lacks_letter = status == Status::Dead && !self.letters.contains_key(&record.id());
        if floor != self.floor || lacks_letter {
            self.read_new_letters(record.key())?;
            self.floor = floor;
        }
        let stage = self.letters.get(&record.id()).copied().unwrap_or(Stage::of(status));
        Ok((self.view.group.clone(), stage))
    }

    fn read_new_letters(&mut self, key: Option<&str>) -> Result<()> {
        let (letters, end) = self.view.letters(self.letters_end)?;
        for found in letters {
            match found {
                Ok(StoredLetter { letter, status, .. }) if letter.record.key() == key => {
                    let stage = if status.is_redriven() { Stage::of(status) } else { Stage::Dead };
                    self.letters.insert(letter.record.id(), stage);
                }
                Ok(_) | Err(Error::DamagedRecords { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.letters_end = end;
        Ok(())
    }
}

pub(crate) fn find_key(topic: Arc<TopicView>, key: String) -> impl Iterator<Item = Result<Found>> {
    topic.logs.clone().into_iter().flat_map(move |log| {
        let (topic, key, queue) = (topic.clone(), key.clone(), log.queue);
        // They are read at the key's first message, since most queues have none.
        let mut groups: Option<Vec<Stages>> = None;
        let mut describe = move |record: Record| {
            if groups.is_none() {
                let names = topic.dir.group_names(&*topic.disk)?;
                let stages = names.iter().map(|group| Stages::new(topic.ledger(group, queue)));
                groups = Some(stages.collect::<Result<_>>()?);
            }
            let stages = groups.iter_mut().flatten().map(|stages| stages.of(&record));
            Ok(Found { groups: stages.collect::<Result<_>>()?, record, queue })
        };
        log.records(log.first()..log.end()).filter_map(move |read| match read {
            Ok(record) if record.key() != Some(&key) => None,
            read => Some(read.and_then(&mut describe)),
        })
    })
}
