//! Reading a queue a part at a time, and waiting for more.

use ferrylog::{MessageId, Queue, Record, Selection, Tags, Topic};
use ferrylog_storage::internals::wait_while;

use super::limits::{MAX_REPLY_BYTES, bounded_wait, page_size};
use super::shared::Core;
use crate::api::{Growth, Page, QueueStats, ReadQuery, Span, Start, Stored};
use crate::{Code, Error, Result};

/// So that a filter that matches nothing does not hold a thread for long.
const MAX_LOOKED_AT: usize = 100_000;
/// For each queue: its ends, a waker in a list that has room to spare, and its part of the reply.
const BYTES_A_WATCH: usize = 128;

pub(super) fn page(queue: &Queue, query: &ReadQuery) -> Result<Page> {
    let tags: Option<Tags> = query.tags.as_deref().map(str::parse).transpose()?;
    let picks = |record: &Record| {
        query.key.as_deref().is_none_or(|key| record.key().unwrap_or("") == key)
            && tags.as_ref().is_none_or(|tags| tags.matches(record.tag()))
    };
    let from = match query.from {
        None => queue.first(),
        Some(Start::Offset(offset)) => offset,
        Some(Start::Time(time)) => queue.offset_at(time)?,
    };
    let mut told_until = query.told_until.unwrap_or_default();
    let (mut page, mut reader, mut bytes) = (Page::default(), queue.reader(from), 0);
    reader.assume_told_until(told_until);
    let mut lookup = query.key.as_ref().and_then(|key| reader.lookup(&Selection::keys([key])));
    for _ in 0..MAX_LOOKED_AT {
        if page.messages.len() >= page_size(query.limit) || bytes >= MAX_REPLY_BYTES {
            break;
        }
        if let Some(lookup) = &mut lookup {
            reader.skip_others(lookup);
        }
        match reader.read() {
            Ok(None) => break,
            Ok(Some(record)) if picks(&record) => {
                bytes += record.content_bytes();
                page.messages.push(Stored { record, queue: queue.id() });
            }
            Ok(Some(_)) => {}
            Err(ferrylog::Error::DamagedRecords { offsets, .. }) => {
                page.damaged.push(Span { first: offsets.start, end: offsets.end });
                reader.seek(offsets.end);
            }
            // A page has room for one such span, so the next request meets a second.
            Err(ferrylog::Error::Removed { offsets, .. }) if page.removed.is_some() => {
                reader.seek(offsets.start);
                break;
            }
            Err(ferrylog::Error::Removed { offsets, .. }) => {
                page.removed = Some(Span { first: offsets.start, end: offsets.end });
                told_until = reader.told_until();
            }
            // The next request meets it again, with nothing in hand.
            Err(_) if !page.messages.is_empty() => break,
            Err(error) => return Err(error.into()),
        }
    }
    let passed = page.removed.map_or(reader.offset(), |removed| removed.end);
    page.told_until = Some(told_until).filter(|&until| until > passed);
    Ok(Page { next: reader.offset(), end: queue.end(), ..page })
}

pub(super) fn message(topic: &Topic, id: MessageId) -> Result<Stored> {
    let found = topic.get(id)?.ok_or_else(|| {
        let what =
            format!("topic {:?} has no message or dead letter with the id {id}", topic.name());
        Error::new(Code::MessageNotFound, what)
    })?;
    Ok(Stored { record: found.record, queue: found.queue })
}

pub(super) fn extents(topic: &Topic) -> Vec<QueueStats> {
    topic.queues().iter().map(QueueStats::from).collect()
}

pub(crate) async fn queues_once_grown(
    core: &Core,
    topic: &str,
    growth: &Growth,
) -> Result<Vec<QueueStats>> {
    // A send asks for the ends, and sends are taken during a drain.
    if growth.total.is_some() { core.check_takes_work() } else { core.check_takes_sends() }?;
    let watched = core.store.topic(topic)?;
    let queues = extents(&watched);
    if growth.total != Some(queues.iter().map(|queue| queue.end.0).sum()) {
        return Ok(queues);
    }
    let mut charge = core.memory.requests.held.charge();
    charge.set(queues.len() * BYTES_A_WATCH)?;
    let all = watched.queues();
    let grown = wait_while(
        |waker| all.iter().zip(&queues).all(|(queue, seen)| queue.watch(seen.end, waker)),
        |waker| all.iter().for_each(|queue| queue.unwatch(waker)),
    );
    let wait = bounded_wait(growth.wait_ms.unwrap_or(0));
    let _ = tokio::time::timeout(wait, core.closing.run_until_cancelled(grown)).await;
    Ok(extents(&core.store.topic(topic)?))
}
