//! One group's files for one queue, read without opening or changing the group. So it works
//! beside a subscription, and beside another process.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::{DEAD_DIR, DeadLetter, Ledger, Verdict};
use crate::log::{Log, ReadHead};
use crate::status::{self, Peek};
use crate::topic::TopicState;
use crate::{Error, Offset, Record, Result, Status};

pub(crate) struct View {
    log: Arc<Log>,
    dir: PathBuf,
    group: String,
}

impl View {
    pub fn new(topic: &TopicState, log: &Arc<Log>, group: &str) -> Self {
        let dir = topic.dir.ledger(group, log.home.queue);
        Self { log: log.clone(), dir, group: group.to_owned() }
    }

    pub fn statuses(&self) -> Result<Peek> {
        Peek::new(&self.log, self.dir.clone(), &self.group)
    }

    /// The letters that are not finished, with their status. Damage is an error, and then it goes
    /// on.
    pub fn letters(&self) -> Result<impl Iterator<Item = Result<(DeadLetter, Status)>> + use<>> {
        let log = Ledger::snapshot_letters(&self.log, &self.dir)?;
        let mut statuses = Peek::new(&log, self.dir.join(DEAD_DIR), &self.group)?;
        let (records, queue) = (log.records(statuses.open_offsets()), log.home.queue);
        let mut unfinished = move |read: Result<Record>| match read {
            Ok(record) => {
                let status = statuses.get(record.offset())?;
                let letter = DeadLetter::decode(record, queue).filter(|_| !status.is_finished());
                Ok(letter.map(|letter| (letter, status)))
            }
            Err(Error::DamagedRecords { offsets, .. })
                if are_finished(&mut statuses, &offsets)? =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        };
        Ok(records.filter_map(move |read| unfinished(read).transpose()))
    }

    /// The letters that stand, and then the dead messages that have none yet.
    pub fn dead_letters(&self) -> Result<impl Iterator<Item = Result<DeadLetter>> + use<>> {
        let standing = self.letters()?.filter_map(|found| {
            found.map(|(letter, status)| letter.if_standing(status)).transpose()
        });
        let within = status::count(&self.log, &self.dir, &self.group)?.condemned_within;
        let (log, mut statuses) = (self.log.clone(), self.statuses()?);
        let mut head = ReadHead::new(Offset(0));
        let mut condemned = move |offset: Offset| {
            let Status::Condemned { tries, holds } = statuses.get(offset)? else { return Ok(None) };
            let verdict = Verdict::of_condemned(tries, holds);
            Ok(head
                .get(&log, offset)?
                .map(|record| DeadLetter::uncopied(record, log.home.queue, verdict)))
        };
        let Range { start, end } = within.unwrap_or_default();
        Ok(standing.chain(
            (start.0..end.0).filter_map(move |offset| condemned(Offset(offset)).transpose()),
        ))
    }
}

fn are_finished(statuses: &mut Peek, offsets: &Range<Offset>) -> Result<bool> {
    for offset in offsets.start.0..offsets.end.0 {
        if !statuses.get(Offset(offset))?.is_finished() {
            return Ok(false);
        }
    }
    Ok(true)
}
