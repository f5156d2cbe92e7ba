//! How far one queue has been read. It outlives each snapshot of the store.

use std::time::SystemTime;

use anyhow::Result;
use ferrylog::{Error, MessageId, Offset, Queue, QueueId, Reader, Record};

use super::args::Start;
use crate::damage::DamageReport;
use crate::exit;
use crate::units::counted;

pub struct Place {
    pub queue: QueueId,
    next: Offset,
    /// The time to start at, until a message has reached it. It may lie in the future.
    not_before: Option<SystemTime>,
    /// The queue's end in the last snapshot.
    end: Offset,
    last_read: Option<(Offset, MessageId)>,
}

impl Place {
    pub fn new(queue: &Queue, from: Option<Start>) -> Result<Self> {
        let (next, not_before) = match from {
            None => (queue.first(), None),
            Some(Start::Offset(offset)) => (offset.max(queue.first()), None),
            Some(Start::Time(time)) => (queue.offset_at(time)?, Some(time)),
        };
        Ok(Self { queue: queue.id(), next, not_before, end: queue.end(), last_read: None })
    }

    /// Takes up a newer snapshot. Returns false if its offsets stand for other messages, as when
    /// the topic was deleted and created again.
    pub fn carry_over(&mut self, queue: &Queue) -> bool {
        let is_still_there = |(offset, id)| match queue.reader(offset).read() {
            Ok(Some(record)) if record.offset() == offset => record.id() == id,
            // It was removed or damaged since, which proves nothing.
            _ => true,
        };
        let old_end = std::mem::replace(&mut self.end, queue.end());
        self.end == old_end || (self.end > old_end && self.last_read.is_none_or(is_still_there))
    }

    pub fn reader(&self, queue: &Queue) -> Reader {
        queue.reader(self.next)
    }

    /// The next good record. Any before it that are damaged or gone are reported.
    pub fn read(
        &mut self,
        queue: &Queue,
        reader: &mut Reader,
        damage: &DamageReport,
    ) -> Result<Option<Record>> {
        loop {
            let read = reader.read();
            self.report_removed(
                queue,
                match &read {
                    Ok(Some(record)) => record.offset(),
                    _ => reader.offset(),
                },
            );
            self.next = reader.offset();
            match read {
                Ok(Some(record)) => {
                    self.last_read = Some((record.offset(), record.id()));
                    self.not_before.take_if(|time| *time <= record.timestamp());
                    if self.not_before.is_none() {
                        return Ok(Some(record));
                    }
                }
                Err(Error::DamagedRecords { offsets, .. }) => {
                    damage.add_range(queue.id(), &offsets);
                    self.next = offsets.end;
                    reader.seek(offsets.end);
                }
                read => return Ok(read?),
            }
        }
    }

    /// The owner keeps nothing for a reader. A gap that a repair left is old news, and is not told.
    fn report_removed(&self, queue: &Queue, reached: Offset) {
        let removed = reached.min(queue.first()) - self.next;
        if removed > 0 {
            exit::report(format_args!(
                "queue {}: missed {} from offset {}, which retention or a cap removed",
                queue.id(),
                counted(removed, "message"),
                self.next
            ));
        }
    }
}
