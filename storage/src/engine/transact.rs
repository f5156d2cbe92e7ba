//! A transaction from start to end: checking its messages, sorting them by queue, and making room.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::owner::Owner;
use crate::commit::Commit;
use crate::format::{Draft, MAX_BATCH_BYTES, Message, check_size};
use crate::log::check_append_size;
use crate::reclaim::Purpose;
use crate::space::Footprint;
use crate::topic::OwnedTopic;
use crate::transaction::{Append, Completion, Leader, write_transaction};
use crate::types::{AppendOptions, Appended, Error, QueueId, Result};

/// One message of a transaction.
#[derive(Clone, Copy)]
pub(crate) struct Addition<'a> {
    pub topic: &'a Arc<OwnedTopic>,
    pub queue: QueueId,
    pub message: &'a Message<'a>,
}

/// Writes all of it or nothing. Returns each message's place, and the commit that decides it.
pub(crate) fn transact(
    owner: &Owner,
    additions: &[Addition<'_>],
    completions: &[Completion<'_>],
    how: (Leader, &AppendOptions<'_>),
) -> Result<(Vec<Appended>, Commit)> {
    additions.iter().try_for_each(|it| it.message.check(it.topic.max_body_bytes()))?;
    let mut order = Vec::from_iter(0..additions.len());
    let queue_of = |&at: &usize| (Arc::as_ptr(additions[at].topic), additions[at].queue);
    // Addresses differ from run to run, so they only tell a deleted topic from its successor.
    order.sort_by_key(|at| (&additions[*at].topic.view.name, queue_of(at)));
    let drafts = Vec::from_iter(order.iter().map(|&at| additions[at].message.draft()));
    check_size("transaction", len_of(&drafts), MAX_BATCH_BYTES)?;

    let (mut appends, mut topics) = (Vec::with_capacity(order.len()), Vec::new());
    let mut rest = &drafts[..];
    for of_topic in order.chunk_by(|one, next| queue_of(one).0 == queue_of(next).0) {
        let (topic, len) = (additions[of_topic[0]].topic, len_of(&rest[..of_topic.len()]));
        topics.push((topic, Footprint::of_drafts(rest[..of_topic.len()].iter().copied(), len)));
        for run in of_topic.chunk_by(|one, next| queue_of(one) == queue_of(next)) {
            let (queue, drafts) = (additions[run[0]].queue.index(), &rest[..run.len()]);
            let has_ids = run.iter().any(|&at| additions[at].message.get_dedup_id().is_some());
            let dedup = has_ids.then(|| &*topic.dedup[queue]);
            appends.push(Append { log: &topic.logs[queue], dedup, drafts });
            rest = &rest[run.len()..];
        }
        // A log holds a lone append to the limit by itself.
        if of_topic.len() > 1 {
            check_append_size(len, topic.quota.options().append_limit())?;
        }
    }

    let write = || write_transaction(&owner.context.committer, &appends, completions, how);
    let (ids, commit) = write().or_else(|error| with_room(owner, &topics, error, how.1, &write))?;
    let mut places = vec![None; additions.len()];
    for (at, (id, duplicate)) in order.into_iter().zip(ids.into_iter().flatten()) {
        places[at] = Some(Appended::new(id, additions[at].queue, duplicate));
    }
    Ok((places.into_iter().flatten().collect(), commit))
}

fn len_of(drafts: &[Draft<'_>]) -> usize {
    drafts.iter().fold(0, |len, draft| len.saturating_add(draft.encoded_len()))
}

/// If `write` was refused for lack of room, makes some in one topic after another, and tries again.
#[cold]
fn with_room<T>(
    owner: &Owner,
    topics: &[(&Arc<OwnedTopic>, Footprint)],
    mut refusal: Error,
    options: &AppendOptions<'_>,
    write: &dyn Fn() -> Result<T>,
) -> Result<T> {
    let (started, max_wait) = (Instant::now(), options.max_wait_for_room.unwrap_or(Duration::MAX));
    let full_topic = |error: &Error| match error {
        Error::TopicFull { topic, .. } => topics.iter().position(|(it, _)| it.view.name == *topic),
        _ => None,
    };
    // Other senders can fill one topic while room is made in the next, so the turns are limited.
    for _ in 0..=2 * topics.len() {
        if !refusal.is_lack_of_room() {
            break;
        }
        options.may_wait_for("room")?;
        let (turn, max_wait) = (full_topic(&refusal), max_wait.saturating_sub(started.elapsed()));
        let purpose =
            topics.get(turn.unwrap_or(0)).map_or(Purpose::Metadata, |&(topic, footprint)| {
                Purpose::Append { topic, footprint, max_wait }
            });
        let write_or_pass_on = || match write() {
            Err(error) if full_topic(&error).is_some_and(|full| Some(full) != turn) => {
                Ok(Err(error))
            }
            written => written.map(Ok),
        };
        match owner.reclaimer.retry(purpose, refusal, &write_or_pass_on)? {
            Ok(written) => return Ok(written),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}
