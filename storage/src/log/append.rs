//! Appending, and the roll from one segment to the next.

use std::mem;
use std::sync::atomic::Ordering;

use super::layout::Header;
use super::names::{FileKind, SegmentName};
use super::runway::Demand;

use super::tail::Tail;
use super::{Log, Writer};
use crate::clock::Timestamp;
use crate::error::best_effort;
use crate::id::SegmentId;

use crate::record::{Draft, batch_len};
use crate::space::Tenant;
use crate::{Durability, Error, MessageId, Result};

/// How an append is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// It returns once it is as durable as the topic promises.
    AsTopic,
    /// It returns once it is in the page cache.
    Deferred,
    /// As `Deferred`, and whatever the cap says: more room is about to be freed than it takes.
    Overdrawing,
}

impl Log {
    /// Appends one or more records atomically, and returns the first one's id.
    #[inline]
    pub fn append<'a>(
        &self,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        manner: Manner,
    ) -> Result<MessageId> {
        let len = batch_len(drafts.clone())?;
        let mut writer = self.writer.lock();
        if let Some(refusal) = &writer.refusal {
            return Err(refusal.clone());
        }
        let hidden_until_durable = writer.settings.durability == Durability::Sync;
        let synced = hidden_until_durable && manner == Manner::AsTopic;
        if self.home.tenant == Tenant::Messages {
            writer.settings.check_append(len)?;
            self.context.reserve.admit_append()?;
        }
        let (records, limit) = (drafts.len() as u64, writer.settings.segment_bytes);
        let overdraws = manner == Manner::Overdrawing;
        let demand = Demand { len, records, pace: writer.pace.bytes(), synced, limit, overdraws };
        let first = writer.end;
        let end = first + records;
        // Read under the lock, so that timestamps follow offsets unless the clock steps back.
        let timestamp = Timestamp(self.context.clock.wall_nanos());
        self.write(&mut writer, drafts, timestamp, demand).inspect_err(|error| match error {
            Error::SyncFailed { .. } => writer.refusal = Some(error.clone()),
            Error::OutcomeUnknown { cause } => writer.refusal = Some((**cause).clone()),
            _ => {}
        })?;
        let id = MessageId::new(writer.last_segment, timestamp, first);
        writer.end = end;

        writer.pace.add(len);
        self.schedule_flush(&mut writer);

        if hidden_until_durable {
            drop(writer);
        } else {
            self.visible.store(end.0, Ordering::Release);
            let watchers = mem::take(&mut writer.watchers);
            drop(writer);
            watchers.wake();
        }
        if synced {
            self.sync_to(end).map_err(|cause| Error::OutcomeUnknown { cause: Box::new(cause) })?;
        }
        Ok(id)
    }

    #[inline]
    fn write<'a>(
        &self,
        writer: &mut Writer,
        drafts: impl ExactSizeIterator<Item = Draft<'a>>,
        timestamp: Timestamp,
        demand: Demand,
    ) -> Result<()> {
        if writer.resumable.is_some() {
            self.resume(writer)?;
        }
        let Some(tail) =
            writer.tail.as_mut().filter(|tail| tail.end.position + demand.len <= demand.limit)
        else {
            return self.roll(writer, drafts, timestamp, demand);
        };
        let way = tail.make_room(&self.context, demand)?;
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
    ) -> Result<()> {
        writer.retire_tail();
        let id = SegmentId(self.context.random.lock().u64(1..));
        let name = SegmentName { base: writer.end, id };
        let header = Header { name, predecessor: writer.last_segment };
        let filled = Tail::create(self, header, demand).and_then(|mut tail| {
            let way = tail.make_room(&self.context, demand)?;
            tail.write(&self.context, drafts, timestamp, way).map(|()| tail)
        });
        let tail = filled.inspect_err(|_| {
            best_effort(self.context.disk.remove(&name.path(&self.dir, FileKind::Pending)));
        })?;
        tail.segment.newest.store(timestamp.0, Ordering::Relaxed);
        self.segments.write().push(tail.segment.clone());
        (writer.tail, writer.last_segment) = (Some(tail), id);
        Ok(())
    }
}
