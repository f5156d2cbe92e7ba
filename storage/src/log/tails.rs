//! The segments that a log has open for writing, and the steps of an append to them.
//!
//! An append reserves its room, writes, and is then accepted or abandoned. A transaction takes each
//! step in all its logs before the next, so a log that is full costs the others nothing.

use std::sync::Arc;

use super::context::StoreContext;
use super::roll::{begin_roll, undo_roll};
use super::view::LogView;
use crate::format::{Cursor, Draft};
use crate::fs::WriteMethod;
use crate::segment::{AppendRequest, Span, Tail, Unsynced};
use crate::space::Charges;
use crate::types::{AppendOptions, Error, Offset, Result, SegmentId};

pub(super) struct Tails {
    log: Arc<LogView>,
    context: Arc<StoreContext>,
    charges: Arc<Charges>,
    pub last_segment: SegmentId,
    /// It is `None` until an append needs one, so that an idle queue costs nothing.
    pub tail: Option<Tail>,
    /// The last segment, if it was closed cleanly and has not been written since.
    resumable: Option<Span>,
    /// Earlier tails that are yet to be sealed, oldest first.
    pub retired: Vec<Unsynced>,
}

/// Room for one append, which must be accepted or abandoned before the next.
pub(super) struct Reservation {
    pub request: AppendRequest,
    method: WriteMethod,
    /// The append is to be the first of this segment, which is not in the log yet.
    new_tail: Option<Box<Tail>>,
    has_written: bool,
    end: Option<Cursor>,
}

impl Tails {
    pub fn new(log: &Arc<LogView>, context: &Arc<StoreContext>, charges: &Arc<Charges>) -> Self {
        let last = log.span_before(log.end());
        Self {
            log: log.clone(),
            context: context.clone(),
            charges: charges.clone(),
            last_segment: last.as_ref().map(|last| last.name().id).unwrap_or_default(),
            tail: None,
            resumable: last.filter(|_| log.is_resumable),
            retired: Vec::new(),
        }
    }

    /// Opens the last segment for writing, if it was closed. That takes a sync.
    #[inline]
    pub fn resume(&mut self, options: &AppendOptions<'_>) -> Result<()> {
        if let Some(last) = &self.resumable {
            options.may_wait_for_disk()?;
            self.tail = Some(Tail::resume(last, &self.charges, &self.context.prefaulter)?);
            self.resumable = None;
        }
        Ok(())
    }

    /// Prepares the room for an append at the offset `end`.
    #[inline]
    pub fn reserve(
        &mut self,
        end: Offset,
        request: AppendRequest,
        options: &AppendOptions<'_>,
    ) -> Result<Reservation> {
        let reserved = |method, new_tail| {
            Ok(Reservation { request, method, new_tail, has_written: false, end: None })
        };
        self.resume(options)?;
        if let Some(tail) = self.tail.as_mut().filter(|tail| tail.could_take(request)) {
            if options.is_at_once && tail.must_grow_for(request) {
                options.may_wait_for_disk()?;
            }
            return reserved(tail.prepare(request)?, None);
        }
        options.may_wait_for_disk()?;
        self.retire_tail();
        let Self { log, context, charges, last_segment, .. } = self;
        let (tail, method) = begin_roll(log, context, charges, (end, *last_segment), request)?;
        reserved(method, Some(Box::new(tail)))
    }

    #[inline]
    pub fn write<'a>(
        &mut self,
        room: &mut Reservation,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
    ) -> Result<()> {
        let tail =
            room.new_tail.as_deref_mut().or(self.tail.as_mut()).ok_or(Error::STORE_CLOSED)?;
        room.has_written = true;
        room.end = Some(tail.write(drafts, room.request.timestamp, room.method)?);
        Ok(())
    }

    /// Makes the records that were written a part of the log.
    #[inline]
    pub fn accept(&mut self, room: Reservation) {
        if let Some(tail) = room.new_tail {
            self.log.push(tail.segment().clone());
            (self.last_segment, self.tail) = (tail.name().id, Some(*tail));
        }
        self.tail.iter_mut().zip(room.end).for_each(|(tail, end)| tail.advance(end));
    }

    /// Nothing is ever written over records that were abandoned, since they are valid.
    #[cold]
    pub fn abandon(&mut self, room: Reservation) {
        match room.new_tail.map(|tail| tail.name()) {
            Some(name) => undo_roll(&self.log, &self.charges, name),
            None if room.has_written => self.retire_tail(),
            None => {}
        }
    }

    /// Has the next append start a new segment.
    pub fn retire_tail(&mut self) {
        self.retired.extend(self.tail.take().map(|tail| tail.unsynced()));
        self.resumable = None;
    }

    /// Where the last segment that it has open ends.
    pub fn end(&self) -> Option<Cursor> {
        self.tail.as_ref().map(Tail::end).or(self.retired.last().map(|last| last.end))
    }

    /// All the segments that it has open, as they are now, oldest first.
    pub fn unsynced(&self) -> Vec<Unsynced> {
        self.retired.iter().cloned().chain(self.tail.as_ref().map(Tail::unsynced)).collect()
    }

    pub fn release_files(&mut self) {
        (self.tail, self.retired) = (None, Vec::new());
    }
}
