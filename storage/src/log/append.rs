//! Appending, and the roll from one segment to the next.

use std::mem;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;

use super::AppendOptions;
use super::layout::Header;
use super::names::{FileKind, SegmentName};
use super::runway::Demand;
use super::tail::Tail;
use super::{DISK, Manner};
use super::{Log, Writer};
use crate::clock::Timestamp;
use crate::disk::Way;
use crate::error::best_effort;
use crate::id::SegmentId;
use crate::record::{Draft, batch_len};
use crate::space::Tenant;
use crate::{Durability, Error, MessageId, Result};

/// What a log says of the records that it has taken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Taken {
    /// The first one's.
    pub id: MessageId,
    pub timestamp: Timestamp,
    /// Whether they must be synced to be as durable as was asked.
    pub owes_sync: bool,
}

impl Writer {
    /// Checks that the log takes appends, and says whether this one has to be synced.
    #[inline]
    pub(super) fn admit(&self, options: &AppendOptions<'_>) -> Result<bool> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        options.owes_sync(self.settings.durability)
    }

    #[cold]
    fn refuse_if_grave(&mut self, error: Error) -> Error {
        match &error {
            Error::SyncFailed { .. } => self.refusal = Some(error.clone()),
            Error::OutcomeUnknown { cause } => self.refusal = Some((**cause).clone()),
            _ => {}
        }
        error
    }
}

impl Log {
    /// Appends one or more records atomically. It leaves any sync to the caller.
    #[inline(always)]
    pub fn append<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        options: &AppendOptions<'_>,
    ) -> Result<Taken> {
        let len = batch_len(drafts.clone())?;
        let mut writer = options.lock(&self.writer)?;
        let synced = writer.admit(options)?;
        if self.home.tenant == Tenant::Messages {
            writer.settings.check_append(len)?;
            if self.context.reserve.is_drawn_on() {
                options.may_wait_for(DISK)?;
                self.context.reserve.admit_growth(0)?;
            }
        }
        let (records, limit) = (drafts.len() as u64, writer.settings.segment_bytes);
        let overdraws = options.manner == Manner::Overdrawing;
        let demand = Demand { len, records, pace: writer.pace.bytes(), synced, limit, overdraws };
        let first = writer.end;
        let end = first + records;
        // Read under the lock, so that timestamps follow offsets unless the clock steps back.
        let timestamp = Timestamp(self.context.clock.wall_nanos());
        match writer.tail.as_mut().filter(|tail| tail.is_cleared_for(demand)) {
            Some(tail) => {
                options.check_last()?;
                if let Err(error) = tail.write(&self.context, drafts, timestamp, Way::Mapped) {
                    writer.retire_tail();
                    return Err(writer.refuse_if_grave(error));
                }
            }
            None => self
                .make_room_and_write(&mut writer, drafts, timestamp, demand, options)
                .map_err(|error| writer.refuse_if_grave(error))?,
        }
        let id = MessageId::new(writer.last_segment, timestamp, first);
        writer.end = end;

        writer.pace.add(len);
        self.schedule_flush(&mut writer);

        if writer.settings.durability != Durability::Sync {
            self.visible.store(end.0, Ordering::Release);
            if !writer.watchers.is_empty() {
                wake_watchers(writer);
            }
        }
        Ok(Taken { id, timestamp, owes_sync: synced })
    }

    #[inline(never)]
    fn make_room_and_write<'a>(
        &self,
        writer: &mut Writer,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        demand: Demand,
        options: &AppendOptions<'_>,
    ) -> Result<()> {
        if writer.resumable.is_some() {
            options.may_wait_for(DISK)?;
            self.resume(writer)?;
        }
        let Some(tail) =
            writer.tail.as_mut().filter(|tail| tail.end.position + demand.len <= demand.limit)
        else {
            options.may_wait_for(DISK)?;
            return self.roll(writer, drafts, timestamp, demand, options);
        };
        if options.is_at_once && tail.must_grow_for(demand) {
            options.may_wait_for(DISK)?;
        }
        let way = tail.make_room(&self.context, demand)?;
        options.check_last()?;
        tail.write(&self.context, drafts, timestamp, way).inspect_err(|_| writer.retire_tail())
    }

    #[cold]
    fn resume(&self, writer: &mut Writer) -> Result<()> {
        let Some((segment, end)) = writer.resumable.clone() else { return Ok(()) };
        let tail = Tail::resume(self, segment, end)?;
        (writer.tail, writer.resumable) = (Some(tail), None);
        Ok(())
    }

    /// Writes the records to a new segment. It joins the log only once they are in it, so no
    /// segment is ever half built or empty.
    #[cold]
    fn roll<'a>(
        &self,
        writer: &mut Writer,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        demand: Demand,
        options: &AppendOptions<'_>,
    ) -> Result<()> {
        writer.retire_tail();
        let id = SegmentId(self.context.random.lock().u64(1..));
        let name = SegmentName { base: writer.end, id };
        let header = Header { name, predecessor: writer.last_segment };
        let filled = Tail::create(self, header, demand).and_then(|mut tail| {
            let way = tail.make_room(&self.context, demand)?;
            options.check_last()?;
            tail.write(&self.context, drafts, timestamp, way).map(|()| tail)
        });
        let tail = filled.inspect_err(|_| {
            best_effort(self.context.disk.remove(&name.path(&self.dir, FileKind::Pending)));
        })?;
        tail.segment.seen_time.store(timestamp.0, Ordering::Relaxed);
        self.segments.write().push(tail.segment.clone());
        (writer.tail, writer.last_segment) = (Some(tail), id);
        Ok(())
    }
}

#[inline(never)]
fn wake_watchers(mut writer: MutexGuard<'_, Writer>) {
    let watchers = mem::take(&mut writer.watchers);
    drop(writer);
    watchers.wake();
}
