//! The state of a log's appender, which one lock guards.

use std::sync::Arc;

use super::context::StoreContext;
use super::roll::roll;
use super::view::LogView;
use crate::format::{Draft, check_size};
use crate::fs::WriteMethod;
use crate::runtime::Waiters;
use crate::segment::{AppendRequest, Pace, Span, Tail, Unsynced};
use crate::space::Charges;
use crate::types::{
    AppendOptions, Durability, Error, LogKind, MessageId, Offset, Result, SegmentId, SyncMode,
    Timestamp,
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
    charges: Arc<Charges>,
    /// These three copy the topic's settings, which an append then needs no other lock to read.
    durability: Durability,
    segment_limit: usize,
    append_limit: usize,
    /// Why there will be no more appends.
    refusal: Option<Error>,
    end: Offset,
    last_segment: SegmentId,
    /// It is `None` until an append needs one, so that an idle queue costs nothing.
    tail: Option<Tail>,
    /// The last segment, if it was closed cleanly and has not been written since.
    resumable: Option<Span>,
    /// Earlier tails that are yet to be synced, oldest first.
    retired: Vec<Unsynced>,
    pace: Pace,
    pub readers: Waiters,
}

impl Writer {
    pub fn new(log: &Arc<LogView>, context: &Arc<StoreContext>, charges: &Arc<Charges>) -> Self {
        let last = log.span_before(log.end());
        let mut writer = Self {
            log: log.clone(),
            kind: log.kind,
            context: context.clone(),
            charges: charges.clone(),
            durability: Durability::Sync,
            segment_limit: 0,
            append_limit: 0,
            refusal: None,
            end: log.end(),
            last_segment: last.as_ref().map(|last| last.name().id).unwrap_or_default(),
            tail: None,
            resumable: last.filter(|_| log.is_resumable),
            retired: Vec::new(),
            pace: Pace::default(),
            readers: Waiters::default(),
        };
        writer.configure();
        writer
    }

    /// Takes up the topic's current settings. Dead letters are always synced, and of any size.
    pub fn configure(&mut self) {
        let options = self.charges.quota.options();
        self.segment_limit = options.segment_limit_of(self.kind);
        if self.kind == LogKind::Messages {
            (self.durability, self.append_limit) = (options.durability, options.append_limit());
        }
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn tail(&self) -> Option<&Tail> {
        self.tail.as_ref()
    }

    /// Checks that the log takes appends, and says whether this one has to be synced.
    #[inline]
    pub fn admit(&self, options: &AppendOptions<'_>) -> Result<bool> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        options.owes_sync(self.durability)
    }

    /// Writes records that take `len` bytes. On a `Sync` topic they are not readable yet.
    #[inline(always)]
    pub fn append<'a>(
        &mut self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        len: usize,
        options: &AppendOptions<'_>,
    ) -> Result<Written> {
        let synced = self.admit(options)?;
        if self.kind == LogKind::Messages {
            check_append_size(len, self.append_limit)?;
            if self.context.reserve.is_drawn_on() {
                options.may_wait_for_disk()?;
                self.context.reserve.admit_growth(0)?;
            }
        }
        // The clock is read under the lock, so timestamps follow offsets unless it steps back.
        let timestamp = Timestamp(self.context.clock.wall_nanos());
        let (records, pace, limit) = (drafts.len() as u64, self.pace.bytes(), self.segment_limit);
        let overdraws = options.mode == SyncMode::Overdrawing;
        let request = AppendRequest { len, records, timestamp, pace, synced, limit, overdraws };
        match self.tail.as_mut().filter(|tail| tail.is_ready_for(request)) {
            Some(tail) => {
                options.check_last()?;
                if let Err(error) = tail.write(drafts, timestamp, WriteMethod::Mapped) {
                    self.retire_tail();
                    return Err(self.refuse_if_fatal(error));
                }
            }
            None => (self.prepare_and_write(drafts, request, options))
                .map_err(|error| self.refuse_if_fatal(error))?,
        }
        let id = MessageId::new(self.last_segment, timestamp, self.end);
        self.end = self.end + records;
        self.pace.add(len);
        Ok(Written { id, timestamp, owes_sync: synced })
    }

    /// Makes the records readable, unless only a sync may. Returns whether readers wait for them.
    #[inline]
    pub fn publish_unsynced(&self) -> bool {
        if self.durability == Durability::Sync {
            return false;
        }
        self.log.publish(self.end);
        !self.readers.is_empty()
    }

    #[inline(never)]
    fn prepare_and_write<'a>(
        &mut self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        request: AppendRequest,
        options: &AppendOptions<'_>,
    ) -> Result<()> {
        if let Some(last) = &self.resumable {
            options.may_wait_for_disk()?;
            self.tail = Some(Tail::resume(last, &self.charges, &self.context.prefaulter)?);
            self.resumable = None;
        }
        if let Some(tail) = self.tail.as_mut().filter(|tail| tail.could_take(request)) {
            if options.is_at_once && tail.must_grow_for(request) {
                options.may_wait_for_disk()?;
            }
            let method = tail.prepare(request)?;
            options.check_last()?;
            let written = tail.write(drafts, request.timestamp, method);
            return written.inspect_err(|_| self.retire_tail());
        }
        options.may_wait_for_disk()?;
        self.retire_tail();
        let Self { log, context, charges, end, last_segment, .. } = self;
        let tail = roll(log, context, charges, *end, *last_segment, request, |tail| {
            let method = tail.prepare(request)?;
            options.check_last()?;
            tail.write(drafts, request.timestamp, method)
        })?;
        (self.last_segment, self.tail) = (tail.segment().name.id, Some(tail));
        Ok(())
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

    /// Has the next append start a new segment.
    pub fn retire_tail(&mut self) {
        self.retired.extend(self.tail.take().map(|mut tail| tail.unsynced()));
        self.resumable = None;
    }

    /// Where the oldest segment ends that takes no more records and is yet to be sealed.
    pub fn oldest_retired_end(&self) -> Option<Offset> {
        self.retired.first().map(|oldest| oldest.end.offset)
    }

    /// Returns what a sync must cover: the retired segments, and the tail.
    pub fn begin_sync(&mut self, durable: Offset) -> (Vec<Unsynced>, Option<Unsynced>) {
        if self.end > durable {
            self.pace.end_period();
        }
        (self.retired.clone(), self.tail.as_mut().map(Tail::unsynced))
    }

    /// Notes a sync up to `end` that sealed so many segments. Returns whether more is now readable.
    pub fn end_sync(&mut self, end: Offset, sealed: usize) -> bool {
        self.retired.drain(..sealed);
        let was_hidden = self.log.end() < end;
        self.log.publish(end.max(self.log.end()));
        was_hidden
    }

    pub fn release_files(&mut self) {
        (self.tail, self.retired) = (None, Vec::new());
    }
}

#[inline]
pub(crate) fn check_append_size(len: usize, limit: usize) -> Result<()> {
    check_size("append, for this topic's cap,", len, limit)
}
