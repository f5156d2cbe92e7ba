//! The state of a log's appender, which one lock guards.

use std::mem;
use std::sync::Arc;

use super::context::StoreContext;
use super::coverage::Coverage;
use super::tails::{Reservation, Tails};
use super::view::LogView;
use crate::commit::MAX_REQUEST_BYTES;
use crate::format::{Cursor, Draft, FIRST_POSITION, check_size};
use crate::fs::WriteMethod;
use crate::runtime::Waiters;
use crate::segment::{AppendRequest, Pace, Tail};
use crate::space::{Charges, Quota};
use crate::types::{
    AppendOptions, Durability, Error, LogKind, MessageId, Offset, Result, SyncMode, Timestamp,
};

/// What a log says of the records that it has taken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Written {
    /// The id of the first record.
    pub id: MessageId,
    pub timestamp: Timestamp,
    /// Whether they must be synced to be as durable as was asked.
    pub owes_sync: bool,
}

pub(super) struct Writer {
    log: Arc<LogView>,
    /// This copy spares an append a cache line of the view.
    kind: LogKind,
    context: Arc<StoreContext>,
    quota: Arc<Quota>,
    /// These three copy the topic's settings, which an append then needs no other lock to read.
    durability: Durability,
    segment_limit: usize,
    append_limit: usize,
    /// Why there will be no more appends.
    refusal: Option<Error>,
    end: Offset,
    pace: Pace,
    pub tails: Tails,
    pub coverage: Coverage,
    pub readers: Waiters,
}

impl Writer {
    pub fn new(log: &Arc<LogView>, context: &Arc<StoreContext>, charges: &Arc<Charges>) -> Self {
        let empty = Cursor { offset: log.end(), position: FIRST_POSITION };
        let mut writer = Self {
            log: log.clone(),
            kind: log.kind,
            context: context.clone(),
            quota: charges.quota.clone(),
            durability: Durability::Sync,
            segment_limit: 0,
            append_limit: 0,
            refusal: None,
            end: log.end(),
            pace: Pace::default(),
            tails: Tails::new(log, context, charges),
            coverage: Coverage::up_to(log.span_before(log.end()).map_or(empty, |last| last.end())),
            readers: Waiters::default(),
        };
        writer.configure();
        writer
    }

    /// Takes up the topic's current settings. Dead letters are always synced, and of any size.
    pub fn configure(&mut self) {
        let options = self.quota.options();
        self.segment_limit = options.segment_limit_of(self.kind);
        if self.kind == LogKind::Messages {
            (self.durability, self.append_limit) = (options.durability, options.append_limit());
        }
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    /// Checks that the log takes appends, and says whether this one has to be synced. One behind an
    /// undecided transaction has to, since a kill would take it too.
    #[inline]
    pub fn admit(&self, options: &AppendOptions<'_>) -> Result<bool> {
        self.check_usable()?;
        options.owes_sync(self.durability, self.coverage.is_undecided())
    }

    /// Writes records that take `len` bytes. On a `Sync` topic they are not readable yet.
    #[inline(always)]
    pub fn append<'a>(
        &mut self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        len: usize,
        options: &AppendOptions<'_>,
    ) -> Result<Written> {
        let owes_sync = self.admit(options)?;
        let request = self.request(len, drafts.len(), owes_sync, options)?;
        match self.tails.tail.as_mut().filter(|tail| tail.is_ready_for(request)) {
            Some(tail) => {
                options.check_last()?;
                match tail.write(drafts, request.timestamp, WriteMethod::Mapped) {
                    Ok(end) => tail.advance(end),
                    Err(error) => {
                        self.tails.retire_tail();
                        return Err(self.refuse_if_fatal(error));
                    }
                }
            }
            None => self.prepare_and_write(drafts, request, options)?,
        }
        Ok(self.count(request, owes_sync))
    }

    #[inline(always)]
    fn request(
        &self,
        len: usize,
        records: usize,
        owes_sync: bool,
        options: &AppendOptions<'_>,
    ) -> Result<AppendRequest> {
        if self.kind == LogKind::Messages {
            check_append_size(len, self.append_limit)?;
            self.refill_reserve(options)?;
        }
        Ok(AppendRequest {
            len,
            records: records as u64,
            // The clock is read under the lock, so timestamps follow offsets unless it steps back.
            timestamp: Timestamp(self.context.clock.wall_nanos()),
            pace: self.pace.bytes(),
            synced: owes_sync && len > MAX_REQUEST_BYTES,
            limit: self.segment_limit,
            overdraws: options.mode == SyncMode::Overdrawing,
        })
    }

    #[inline(always)]
    fn refill_reserve(&self, options: &AppendOptions<'_>) -> Result<()> {
        if self.context.reserve.is_drawn_on() {
            options.may_wait_for_disk()?;
            self.context.reserve.admit_growth(0)?;
        }
        Ok(())
    }

    /// Takes the steps of the next append that may wait long.
    #[inline]
    pub fn get_ready(&mut self, options: &AppendOptions<'_>) -> Result<()> {
        self.check_usable()?;
        if self.kind == LogKind::Messages {
            self.refill_reserve(options)?;
        }
        self.tails.resume(options).map_err(|error| self.refuse_if_fatal(error))
    }

    #[inline(always)]
    fn count(&mut self, request: AppendRequest, owes_sync: bool) -> Written {
        let id = MessageId::new(self.tails.last_segment, request.timestamp, self.end);
        self.end = self.end + request.records;
        self.pace.add(request.len);
        Written { id, timestamp: request.timestamp, owes_sync }
    }

    /// Makes the records readable, unless only a sync may. Returns whether readers wait for them.
    #[inline]
    pub fn publish_unsynced(&self) -> bool {
        if self.durability == Durability::Sync || self.coverage.is_undecided() {
            return false;
        }
        self.log.publish(self.end);
        !self.readers.is_empty()
    }

    /// Makes the durable records readable. Returns whether any was not.
    pub fn publish_durable(&self) -> bool {
        let (end, readable) = (self.coverage.durable().offset, self.log.end());
        self.log.publish(end.max(readable));
        end > readable
    }

    pub fn take_readers_if(&mut self, must_wake: bool) -> Waiters {
        if must_wake { mem::take(&mut self.readers) } else { Waiters::default() }
    }

    #[inline(never)]
    fn prepare_and_write<'a>(
        &mut self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        request: AppendRequest,
        options: &AppendOptions<'_>,
    ) -> Result<()> {
        let reserved = self.tails.reserve(self.end, request, options);
        let mut room = reserved.map_err(|error| self.refuse_if_fatal(error))?;
        let written = options.check_last().and_then(|()| self.write(&mut room, drafts));
        if written.is_ok() {
            self.tails.accept(room)
        } else {
            self.tails.abandon(room)
        }
        written
    }

    /// Prepares the room for a transaction's records, which take `len` bytes.
    #[inline]
    pub fn reserve(
        &mut self,
        len: usize,
        records: usize,
        options: &AppendOptions<'_>,
    ) -> Result<Reservation> {
        self.check_usable()?;
        let request = self.request(len, records, true, options)?;
        self.tails.reserve(self.end, request, options).map_err(|error| self.refuse_if_fatal(error))
    }

    #[inline]
    pub fn write<'a>(
        &mut self,
        room: &mut Reservation,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
    ) -> Result<()> {
        self.tails.write(room, drafts).map_err(|error| self.refuse_if_fatal(error))
    }

    /// Makes a transaction's records a part of the log, which is undecided until the next commit.
    #[inline]
    pub fn accept(&mut self, room: Reservation) -> Written {
        let request = room.request;
        self.tails.accept(room);
        self.coverage.note_transaction(self.end + request.records);
        self.count(request, true)
    }

    #[cold]
    fn refuse_if_fatal(&mut self, error: Error) -> Error {
        match &error {
            Error::SyncFailed { .. } => self.refusal = Some(error.clone()),
            Error::OutcomeUnknown { cause } => self.refusal = Some((**cause).clone()),
            _ => {}
        }
        error
    }

    /// A failed sync takes the place of any other reason, since it says that data may be gone.
    pub fn refuse(&mut self, reason: &Error) {
        if self.refusal.is_none() || matches!(reason, Error::SyncFailed { .. }) {
            self.refusal = Some(reason.clone());
        }
    }

    pub fn check_no_sync_failed(&self) -> Result<()> {
        match &self.refusal {
            Some(failure @ Error::SyncFailed { .. }) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// Starts another period for the pace, unless this one has had no append.
    pub fn end_period(&mut self) {
        self.pace.end_period();
        self.tails.tail.iter_mut().for_each(Tail::end_period);
    }
}

#[inline]
pub(crate) fn check_append_size(len: usize, limit: usize) -> Result<()> {
    check_size("append, for this topic's cap,", len, limit)
}
