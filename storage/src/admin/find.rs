//! Finding messages by key or by id, and what each group has done with them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::format::{DeadLetter, Record};
use crate::group::{LedgerView, StoredLetter};
use crate::status::{Basis, StatusView};
use crate::table::{Selection, selected_records};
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

/// What one group has done with the selected messages of one queue.
struct Stages {
    view: LedgerView,
    selection: Selection,
    statuses: StatusView,
    letters: HashMap<MessageId, Stage>,
    letters_end: Offset,
    /// What `statuses` went by just before the letters were last read.
    basis: Option<Basis>,
}

impl Stages {
    fn of_each_group(
        topic: &TopicView,
        queue: QueueId,
        selection: &Selection,
    ) -> Result<Vec<Self>> {
        let open = |group: &String| {
            let (view, selection) = (topic.ledger(group, queue), selection.clone());
            let (statuses, letters) = (view.statuses()?, HashMap::new());
            Ok(Self { view, selection, statuses, letters, letters_end: Offset(0), basis: None })
        };
        topic.dir.group_names(&*topic.disk)?.iter().map(open).collect()
    }

    fn of_stored(&mut self, record: &Record) -> Result<(String, Stage)> {
        let status = self.statuses.get(record.offset())?;
        self.of(record.id(), status)
    }

    fn of(&mut self, id: MessageId, status: Status) -> Result<(String, Stage)> {
        // It may have died since the letters were read.
        let basis = Some(self.statuses.basis(id.offset()));
        let lacks_letter = status == Status::Dead && !self.letters.contains_key(&id);
        if basis != self.basis || lacks_letter {
            self.read_new_letters()?;
            self.basis = basis;
        }
        let stage = self.letters.get(&id).copied().unwrap_or(Stage::of(status));
        Ok((self.view.group.clone(), stage))
    }

    fn read_new_letters(&mut self) -> Result<()> {
        let (letters, end) = self.view.letters_and_successors(self.letters_end, &self.selection)?;
        for found in letters {
            match found {
                Ok(StoredLetter { letter, status, .. }) => {
                    let stage = if status.is_redriven() { Stage::of(status) } else { Stage::Dead };
                    self.letters.insert(letter.record.id(), stage);
                }
                Err(Error::DamagedRecords { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.letters_end = end;
        Ok(())
    }
}

pub(crate) fn find_key(
    topic: Arc<TopicView>,
    key: &str,
) -> impl Iterator<Item = Result<Found>> + use<> {
    // An empty key is no key, and so no message has it.
    let selection = Selection::keys(Some(key).filter(|key| !key.is_empty()));
    topic.logs.clone().into_iter().flat_map(move |log| {
        let records = selected_records(&log, log.first()..log.end(), &selection);
        let (topic, selection, queue) = (topic.clone(), selection.clone(), log.queue);
        // They are read at the key's first message, since most queues have none.
        let mut groups: Option<Vec<Stages>> = None;
        records.map(move |read| {
            let record = read?;
            if groups.is_none() {
                groups = Some(Stages::of_each_group(&topic, queue, &selection)?);
            }
            let stages = groups.iter_mut().flatten().map(|stages| stages.of_stored(&record));
            Ok(Found { groups: stages.collect::<Result<_>>()?, record, queue })
        })
    })
}

pub(crate) fn find_id(topic: &TopicView, id: MessageId) -> Result<Option<Found>> {
    topic.check_open()?;
    let (offset, selection) = (id.offset(), Selection::ids([id]));
    // An id does not name its queue, but in any other its timestamp comes out as a random number.
    let (now, mut logs) = (topic.clock.wall_nanos(), topic.logs.clone());
    logs.sort_by_cached_key(|log| {
        log.span(offset).map_or(u64::MAX, |span| id.stamp_if_in(span.name().id).0.abs_diff(now))
    });
    let mut damage = None;
    for log in &logs {
        let records = selected_records(log, offset..offset + 1, &selection);
        if let Some(record) = first_intact(records, &mut damage)? {
            let mut stages = Stages::of_each_group(topic, log.queue, &selection)?;
            let groups = stages.iter_mut().map(|stages| stages.of_stored(&record));
            return Ok(Some(Found {
                groups: groups.collect::<Result<_>>()?,
                record,
                queue: log.queue,
            }));
        }
    }
    let names = topic.dir.group_names(&*topic.disk)?;
    for (group, log) in names.iter().flat_map(|group| logs.iter().map(move |log| (group, log))) {
        let (letters, _) =
            topic.ledger(group, log.queue).letters_and_successors(Offset(0), &selection)?;
        if let Some(StoredLetter { letter, .. }) = first_intact(letters, &mut damage)? {
            // A snapshot does not have a message that was sent since, whatever has become of it.
            if log.is_snapshot() && offset >= log.end() {
                let now = log.snapshot_again()?;
                let records = selected_records(&now, offset..offset + 1, &selection);
                if first_intact(records, &mut damage)?.is_some() {
                    break;
                }
            }
            let DeadLetter { record, queue, .. } = letter;
            // The status at its offset, if there is any, is not this message's.
            let mut stages = Stages::of_each_group(topic, queue, &selection)?;
            let groups = stages.iter_mut().map(|stages| stages.of(id, Status::Done));
            return Ok(Some(Found { groups: groups.collect::<Result<_>>()?, record, queue }));
        }
    }
    damage.map_or(Ok(None), Err)
}

/// Returns the first item, and keeps in `damage` the first that it has had to pass.
fn first_intact<T>(
    items: impl Iterator<Item = Result<T>>,
    damage: &mut Option<Error>,
) -> Result<Option<T>> {
    for item in items {
        match item {
            Err(error @ Error::DamagedRecords { .. }) => _ = damage.get_or_insert(error),
            item => return item.map(Some),
        }
    }
    Ok(None)
}
