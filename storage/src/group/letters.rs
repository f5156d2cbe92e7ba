//! The log of one group's dead letters from one queue. The first letter creates it.

use std::mem;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::format::{DeadLetter, PartName, Record};
use crate::log::{Log, LogView, StoreContext};
use crate::space::Quota;
use crate::status::StatusIndex;
use crate::table::{Selection, selected_records};
use crate::types::{Error, LogKind, Offset, Result, Status};

/// A dead letter that is not finished, with its status.
pub(crate) struct StoredLetter {
    /// Its place in the log of letters, or in its queue for as long as it is uncopied.
    pub copy: Offset,
    pub letter: DeadLetter,
    pub status: Status,
}

impl StoredLetter {
    /// The letter, unless it has been redriven.
    pub fn into_standing(self) -> Option<DeadLetter> {
        self.letter.if_standing(self.status)
    }
}

/// The log as the store's owner has it.
pub(crate) struct LetterLog {
    context: Arc<StoreContext>,
    quota: Arc<Quota>,
    messages: Arc<StatusIndex>,
    dir: PathBuf,
    /// It holds the letters' index once that is open, and in the end why it is closed.
    index: Mutex<Result<Option<Arc<StatusIndex>>>>,
}

impl LetterLog {
    pub(super) fn new(
        context: &Arc<StoreContext>,
        quota: &Arc<Quota>,
        messages: &Arc<StatusIndex>,
        dir: PathBuf,
    ) -> Arc<Self> {
        let (context, quota, messages) = (context.clone(), quota.clone(), messages.clone());
        Arc::new(Self { context, quota, messages, dir, index: Mutex::new(Ok(None)) })
    }

    /// The index of the dead letters, opened or created if need be.
    pub fn open(&self) -> Result<Arc<StatusIndex>> {
        let Self { context, quota, messages, dir, .. } = self;
        let mut index = self.index.lock();
        if let Some(open) = index.clone()? {
            return Ok(open);
        }
        context.disk.create_dirs(dir)?;
        let name = PartName { kind: LogKind::DeadLetters, ..messages.name.clone() };
        let log = Log::open(context, quota, dir, name)?;
        let events = messages.events.clone();
        let opened = StatusIndex::open(context, quota, &log, (dir, &messages.name.group), events)?;
        opened.sibling.get_or_init(|| Arc::downgrade(messages));
        messages.sibling.get_or_init(|| Arc::downgrade(&opened));
        *index = Ok(Some(opened.clone()));
        Ok(opened)
    }

    /// The index of the dead letters, if there have been any. It fails once the group is closed.
    pub fn index(&self) -> Result<Option<Arc<StatusIndex>>> {
        self.index.lock().clone()
    }

    pub fn if_open(&self) -> Option<Arc<StatusIndex>> {
        self.index().ok().flatten()
    }

    /// As [`unfinished_letters`], but those that are damaged are recorded as lost and passed over.
    pub fn unfinished(
        &self,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Result<StoredLetter>> + use<> {
        self.selected(offsets, &Selection::ALL)
    }

    /// As [`Self::unfinished`], but only those that are selected.
    pub fn selected(
        &self,
        offsets: Range<Offset>,
        selection: &Selection,
    ) -> impl Iterator<Item = Result<StoredLetter>> + use<> {
        let read = move |index: Arc<StatusIndex>| {
            let (log, statuses) = (Arc::clone(&**index.log), index.clone());
            let offsets = offsets.start.max(index.floor())..offsets.end;
            let letters =
                unfinished_letters(log, offsets, selection, move |copy| statuses.get(copy));
            letters.filter_map(move |read| {
                let Err(Error::DamagedRecords { offsets, .. }) = read else { return Some(read) };
                index.record_damage(offsets).err().map(Err)
            })
        };
        or_error(self.index().map(|index| index.map(read).into_iter().flatten()))
    }

    /// The letter at `copy`, redriven or not, unless it is finished or lost.
    pub fn get(&self, copy: Offset) -> Result<Option<DeadLetter>> {
        Ok(self.unfinished(copy..copy + 1).next().transpose()?.map(|stored| stored.letter))
    }

    pub(super) fn close(&self, reason: &Error) -> Result<()> {
        let index = mem::replace(&mut *self.index.lock(), Err(reason.clone()));
        let Ok(Some(index)) = index else { return Ok(()) };
        index.log.close(reason).and(index.close(reason))
    }
}

/// The unfinished letters at these offsets, oldest first. Damage is an error, and then it goes on.
pub(super) fn unfinished_letters<S: FnMut(Offset) -> Result<Status>>(
    log: Arc<LogView>,
    offsets: Range<Offset>,
    selection: &Selection,
    mut status_of: S,
) -> impl Iterator<Item = Result<StoredLetter>> + use<S> {
    let records = selected_records(&log, offsets, selection);
    let mut decode = move |record: Record| {
        let (copy, status) = (record.offset(), status_of(record.offset())?);
        if status.is_finished() {
            return Ok(None);
        }
        let damage = || Error::DamagedRecords { path: log.path().into(), offsets: copy..copy + 1 };
        let letter = DeadLetter::decode(record, log.queue).ok_or_else(damage)?;
        Ok(Some(StoredLetter { copy, letter, status }))
    };
    records.filter_map(move |read| read.and_then(&mut decode).transpose())
}

/// The items, or else the error that kept them from being had.
pub(crate) fn or_error<T>(
    items: Result<impl Iterator<Item = Result<T>>>,
) -> impl Iterator<Item = Result<T>> {
    let error = items.as_ref().err().cloned();
    items.into_iter().flatten().chain(error.map(Err))
}
