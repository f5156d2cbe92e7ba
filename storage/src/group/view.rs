//! One group's files for one queue, read without opening or changing the group. So it works
//! beside a subscription, and beside another process.

use std::collections::HashSet;
use std::iter;
use std::path::PathBuf;
use std::sync::Arc;

use super::burial::MAX_UNMARKED;
use super::{DeadLetter, Ledger, Verdict};
use crate::log::Log;
use crate::status::{self, Peek};
use crate::{Error, Offset, Record, Result, Status};

pub(crate) struct View {
    log: Arc<Log>,
    dir: PathBuf,
    pub group: String,
}

/// A letter that is not finished, and its status.
type Unfinished = Result<(DeadLetter, Status)>;

impl View {
    pub fn new(log: &Arc<Log>, dir: PathBuf, group: &str) -> Self {
        Self { log: log.clone(), dir, group: group.to_owned() }
    }

    pub fn statuses(&self) -> Result<Peek> {
        Peek::new(&self.log, self.dir.clone(), &self.group)
    }

    /// The letters that there are now from `from` on, and where they end. Damage is an error, and
    /// then it goes on.
    pub fn letters(
        &self,
        from: Offset,
    ) -> Result<(impl Iterator<Item = Unfinished> + use<>, Offset)> {
        let (log, group) = (Ledger::snapshot_letters(&self.log, &self.dir)?, self.group.clone());
        let mut statuses = Peek::new(&log, log.dir().to_owned(), &group)?;
        let end = log.visible_end();
        let records = log.records(statuses.floor().max(from)..end);
        let mut unfinished = move |read: Result<Record>| match read {
            Ok(record) => {
                let status = statuses.get(record.offset())?;
                let letter = DeadLetter::decode(record, log.home.queue);
                Ok(letter.filter(|_| !status.is_finished()).map(|letter| (letter, status)))
            }
            Err(Error::DamagedRecords { offsets, .. })
                if status::are_finished(&log, log.dir(), &group, &offsets)? =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        };
        Ok((records.filter_map(move |read| unfinished(read).transpose()), end))
    }

    /// The dead messages that have no letter yet, and then the letters that stand.
    ///
    /// A burial copies before it marks, and this reads in the same direction. So a message that is
    /// being buried, or was when a crash came, is never missed, but may be met twice.
    ///
    /// With a place to start from, it gives only the letters from there on.
    pub fn dead_letters(self, from: Option<Offset>) -> impl Iterator<Item = Result<DeadLetter>> {
        let uncopied = from.is_none().then(|| or_error(self.uncopied())).into_iter().flatten();
        let letters = move || self.letters(from.unwrap_or_default()).map(|(letters, _)| letters);
        let copied = iter::once_with(move || or_error(letters())).flatten();
        let mut condemned = HashSet::new();
        let mut once_if_standing = move |(letter, status): (DeadLetter, Status)| {
            let is_new = match status {
                Status::Condemned { .. } => condemned.insert(letter.record.id()),
                _ => !condemned.contains(&letter.record.id()),
            };
            if letter.copy.is_some() { letter.if_standing(status) } else { Some(letter) }
                .filter(|_| is_new)
        };
        uncopied.chain(copied).filter_map(move |found| found.map(&mut once_if_standing).transpose())
    }

    /// The status of each message or earlier letter that has a letter in `letters`, and is not yet
    /// marked so.
    pub fn unmarked(&self, letters: &Arc<Log>) -> Result<Vec<Status>> {
        let mut of_letters = Peek::new(letters, letters.dir().to_owned(), &self.group)?;
        let (mut of_messages, end, mut unmarked) =
            (self.statuses()?, letters.visible_end(), Vec::new());
        let start = of_letters.floor().max(Offset(end.0.saturating_sub(MAX_UNMARKED as u64)));
        // Damage is for a listing to report.
        for letter in letters
            .records(start..end)
            .flatten()
            .filter_map(|copy| DeadLetter::decode(copy, letters.home.queue))
        {
            let offset = letter.record.offset();
            let status = match letter.replaces {
                Some(replaced) => of_letters.get(replaced)?,
                None => of_messages.get(offset)?,
            };
            // Power loss may have given the offset to another message.
            let is_its_source = || {
                letter.replaces.is_some()
                    || self
                        .log
                        .get(offset)
                        .ok()
                        .flatten()
                        .is_some_and(|source| source.id() == letter.record.id())
            };
            if !status.is_finished()
                && is_its_source()
                && !of_letters.get(letter.copy.unwrap_or_default())?.is_finished()
            {
                unmarked.push(status);
            }
        }
        Ok(unmarked)
    }

    fn uncopied(&self) -> Result<impl Iterator<Item = Unfinished> + use<>> {
        let (log, queue) = (self.log.clone(), self.log.home.queue);
        let condemned = status::condemned(&log, &self.dir, &self.group)?;
        Ok(condemned.into_iter().filter_map(move |(offset, tries, holds)| {
            let read = log.records(offset..offset + 1).next()?;
            let letter = |record| {
                let letter =
                    DeadLetter::uncopied(record, queue, Verdict::of_condemned(tries, holds));
                (letter, Status::Condemned { tries, holds })
            };
            // One that has been removed meanwhile has its letter by now.
            let read = read.map(|record| Some(record).filter(|record| record.offset() == offset));
            read.map(|record| record.map(letter)).transpose()
        }))
    }
}

/// The items, or else the error that kept them from being had.
pub(super) fn or_error<T>(
    items: Result<impl Iterator<Item = Result<T>>>,
) -> impl Iterator<Item = Result<T>> {
    let error = items.as_ref().err().cloned();
    items.into_iter().flatten().chain(error.map(Err))
}
