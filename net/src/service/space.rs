//! Truncating a queue and compacting a topic.

use ferrylog::{Queue, Store, Topic};

use crate::api::{Compacted, GroupLoss, Truncate, Truncated};
use crate::{Code, Error, Result};

pub(super) fn truncate(
    queue: &Queue,
    &Truncate { before, dry_run }: &Truncate,
) -> Result<Truncated> {
    if let end = queue.end()
        && before > end
    {
        let refusal =
            format!("offset {before} is past the end of queue {}, which is {end}", queue.id());
        return Err(Error::new(Code::OffsetNotFound, refusal));
    }
    let prefix = queue.count_before(before)?;
    let unfinished = prefix.unfinished.into_iter();
    let mut groups = Vec::from_iter(unfinished.map(|(name, lost)| GroupLoss { name, lost }));
    if !dry_run {
        // A group may finish more meanwhile, so only the record of its losses is exact.
        let earlier = Vec::from_iter(groups.iter().map(|group| queue.truncated_for(&group.name)));
        queue.truncate_before(before)?;
        for (group, earlier) in groups.iter_mut().zip(earlier) {
            group.lost = queue.truncated_for(&group.name).saturating_sub(earlier);
        }
    }
    groups.retain(|group| group.lost > 0);
    Ok(Truncated { messages: prefix.messages, groups })
}

pub(super) fn compact(topic: &Topic) -> Result<Compacted> {
    let file_bytes_before = topic.stats()?.file_bytes;
    topic.compact()?;
    let ferrylog::TopicStats { file_bytes, reclaimable_bytes, compression_saved_bytes, .. } =
        topic.stats()?;
    Ok(Compacted { file_bytes_before, file_bytes, reclaimable_bytes, compression_saved_bytes })
}

/// Names the command that makes room, if the topic is full and no group's work would make any.
pub(super) fn advise_truncation(store: &Store, topic: &str, refusal: Error) -> Error {
    let is_pinned = refusal.limit.as_ref().is_some_and(|limit| limit.pinned.is_some());
    if refusal.code() != Code::TopicFull || is_pinned {
        return refusal;
    }
    match store.topic(topic).and_then(|topic| topic.suggest_truncation()) {
        Ok(Some((queue, before))) => refusal.with_advice(format_args!(
            "to remove its oldest messages, run \
            `ferrylog topic truncate STORE {topic} --queue {queue} --before {before}`"
        )),
        _ => refusal,
    }
}
