//! One group's files for one queue, read without opening or changing the group.

use std::collections::HashSet;
use std::iter;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::letters::{StoredLetter, or_error, unfinished_letters};
use crate::format::{DEAD_DIR, DeadLetter, Verdict, read_start};
use crate::log::LogView;
use crate::status::{Counts, StatusView};
use crate::table::Selection;
use crate::types::{Error, LogKind, Offset, Result, Status};

#[derive(Clone)]
pub(crate) struct LedgerView {
    pub(super) log: Arc<LogView>,
    dir: PathBuf,
    pub group: String,
}

impl LedgerView {
    pub fn new(log: &Arc<LogView>, dir: PathBuf, group: &str) -> Self {
        Self { log: log.clone(), dir, group: group.to_owned() }
    }

    pub fn statuses(&self) -> Result<StatusView> {
        StatusView::open(&self.log, &self.dir, &self.group)
    }

    /// Where the group began.
    pub fn start(&self) -> Result<Offset> {
        read_start(&**self.log.disk(), &self.dir)
    }

    /// Counts those of these messages that are not finished.
    pub fn count_messages(&self, offsets: Range<Offset>) -> Result<Counts> {
        StatusView::read(&self.log, &self.dir, &self.group, |view| view.count(offsets.clone()))
    }

    /// The log of dead letters as it is now.
    pub fn letter_log(&self) -> Result<Arc<LogView>> {
        let dir = self.dir.join(DEAD_DIR);
        LogView::snapshot(self.log.disk(), &dir, self.log.queue, LogKind::DeadLetters)
    }

    /// The [`unfinished_letters`] from `from` on, and their end. Damage to finished ones is ignored.
    pub fn letters(
        &self,
        from: Offset,
        selection: &Selection,
    ) -> Result<(impl Iterator<Item = Result<StoredLetter>> + use<>, Offset)> {
        let (log, group) = (self.letter_log()?, self.group.clone());
        let mut statuses = StatusView::open(&log, log.path(), &group)?;
        let (start, end) = (statuses.floor().max(from), log.end());
        let letters =
            unfinished_letters(log.clone(), start..end, selection, move |copy| statuses.get(copy));
        let unless_finished = move |read| {
            let Err(Error::DamagedRecords { offsets, .. }) = &read else { return Some(read) };
            match StatusView::read(&log, log.path(), &group, |view| view.count(offsets.clone())) {
                Ok(counts) => (counts.unfinished > 0).then_some(read),
                Err(error) => Some(Err(error)),
            }
        };
        Ok((letters.filter_map(unless_finished), end))
    }

    /// As [`Self::letters`], and then those that are added meanwhile, as they first stood. So it
    /// follows a letter that dies again, which moves to the end.
    pub fn letters_and_successors(
        &self,
        from: Offset,
        selection: &Selection,
    ) -> Result<(impl Iterator<Item = Result<StoredLetter>> + use<>, Offset)> {
        let (letters, end) = self.letters(from, selection)?;
        let (this, selection) = (self.clone(), selection.clone());
        let read_on = move || {
            let log = this.letter_log()?;
            let added = end.max(log.first())..log.end();
            Ok(unfinished_letters(log, added, &selection, |_| Ok(Status::NEW)))
        };
        // With no letter to begin with, there was none to succeed.
        let successors = (end > from).then_some(read_on).into_iter().flat_map(|it| or_error(it()));
        Ok((letters.chain(successors), end))
    }

    /// The uncopied messages and then the letters that stand, or only the letters from `from` on.
    pub fn dead_letters(
        self,
        from: Option<Offset>,
        selection: &Selection,
    ) -> impl Iterator<Item = Result<DeadLetter>> + use<> {
        let uncopied = from.is_none().then(|| or_error(self.uncopied())).into_iter().flatten();
        let (of_uncopied, selection) = (selection.clone(), selection.clone());
        let uncopied = uncopied.filter(move |found| {
            found.as_ref().map_or(true, |stored| of_uncopied.matches(&stored.letter.record))
        });
        let letters =
            move || self.letters(from.unwrap_or_default(), &selection).map(|(letters, _)| letters);
        let copied = iter::once_with(move || or_error(letters())).flatten();
        // A message that is copied meanwhile is met twice.
        let mut seen_uncopied = HashSet::new();
        let mut once_if_standing = move |stored: StoredLetter| {
            let is_new = match stored.status {
                Status::Condemned { .. } => seen_uncopied.insert(stored.letter.record.id()),
                _ => !seen_uncopied.contains(&stored.letter.record.id()),
            };
            let is_copied = stored.letter.copy.is_some();
            let standing = if is_copied { stored.into_standing() } else { Some(stored.letter) };
            standing.filter(|_| is_new)
        };
        uncopied.chain(copied).filter_map(move |found| found.map(&mut once_if_standing).transpose())
    }

    fn uncopied(&self) -> Result<impl Iterator<Item = Result<StoredLetter>> + use<>> {
        let log = self.log.clone();
        let uncopied = StatusView::read(&log, &self.dir, &self.group, |statuses| {
            let mut found = Vec::new();
            statuses.each_unfinished(Offset::ALL, |run, status| {
                if let Status::Condemned { tries, holds } = status {
                    found.push((run.start, status, Verdict::of_uncopied(tries, holds)));
                }
            })?;
            Ok(found)
        })?;
        Ok(uncopied.into_iter().filter_map(move |(copy, status, verdict)| {
            // One that has been removed meanwhile has its letter by now.
            let read = log.records(copy..copy + 1).next()?;
            let letter = read.map(|record| DeadLetter::uncopied(record, log.queue, verdict));
            Some(letter.map(|letter| StoredLetter { copy, letter, status }))
        }))
    }
}
