//! How far one queue has been read. It outlives each snapshot of the store.

use std::time::SystemTime;

use anyhow::Result;
use ferrylog::{MessageId, Offset, QueueId};
use ferrylog_net::Access;
use ferrylog_net::api::{QueueStats, ReadQuery, Span, Start, Stored};

use super::Args;
use crate::damage::DamageReport;
use crate::exit;
use crate::units::counted;

pub struct Place {
    pub queue: QueueId,
    next: Start,
    /// The time to start at, until a message has reached it. It may lie in the future.
    not_before: Option<SystemTime>,
    /// The queue's end at the last look.
    end: Offset,
    last_read: Option<(Offset, MessageId)>,
    /// The holes before this have been reported.
    told_until: Option<Offset>,
}

impl Place {
    pub fn new(&QueueStats { queue, first, end, .. }: &QueueStats, from: Option<Start>) -> Self {
        let (next, not_before) = match from {
            Some(Start::Time(time)) => (Start::Time(time), Some(time)),
            Some(Start::Offset(offset)) => (Start::Offset(offset), None),
            _ => (Start::Offset(first), None),
        };
        Self { queue, next, not_before, end, last_read: None, told_until: None }
    }

    /// Takes up a newer look. Returns false if its offsets stand for other messages, as when the
    /// topic was deleted and created again.
    pub fn carry_over(
        &mut self,
        store: &dyn Access,
        topic: &str,
        now: &QueueStats,
    ) -> Result<bool> {
        let mut is_same = now.end >= self.end;
        if let Some((offset, id)) = self.last_read.filter(|_| now.end > self.end) {
            let mut query = ReadQuery::default();
            (query.from, query.limit) = (Some(Start::Offset(offset)), Some(1));
            let found = store.read(topic, self.queue, &query)?.messages;
            // If it was removed or damaged since, that proves nothing.
            is_same =
                found.iter().all(|one| one.record.offset() != offset || one.record.id() == id);
        }
        self.end = now.end;
        Ok(is_same)
    }

    /// The next good messages that the flags pick, or `None` at the end. Any among them that are
    /// damaged or gone are reported.
    pub fn read(
        &mut self,
        store: &dyn Access,
        args: &Args,
        limit: u64,
        damage: &DamageReport,
    ) -> Result<Option<Vec<Stored>>> {
        if matches!(self.next, Start::Offset(next) if next >= self.end) {
            return Ok(None);
        }
        let mut query = args.query(self.next, limit);
        query.told_until = self.told_until;
        let mut page = store.read(&args.topic, self.queue, &query)?;
        self.told_until = page.told_until;
        // The owner keeps nothing for a reader.
        if let Some(Span { first, end, .. }) = page.removed {
            let more = page
                .told_until
                .map(|until| format!("; there may be more holes before offset {until}"));
            exit::report(format_args!(
                "queue {}: missed {} from offset {first}, which retention, a cap or a truncation \
                removed{}",
                self.queue,
                counted(end.0.saturating_sub(first.0), "message"),
                more.unwrap_or_default(),
            ));
        }
        page.damaged.iter().for_each(|span| damage.add_range(self.queue, span.first..span.end));
        if let Some(Stored { record, .. }) = page.messages.last() {
            self.last_read = Some((record.offset(), record.id()));
        }
        page.messages.retain(|message| {
            self.not_before.take_if(|time| *time <= message.record.timestamp());
            self.not_before.is_none()
        });
        let before = std::mem::replace(&mut self.next, Start::Offset(page.next));
        Ok((before != self.next).then_some(page.messages))
    }
}
