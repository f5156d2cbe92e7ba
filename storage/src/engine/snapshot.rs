//! Opens the topics of a read-only store, so that each transaction is whole in them or absent.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::follower::Follower;
use crate::format::{PartName, StoredTopic};
use crate::log::LogView;
use crate::runtime::Pool;
use crate::topic::OpenTopic;
use crate::types::{Clock, LogKind, QueueId, Result, until_steady};

type Topics = BTreeMap<String, (StoredTopic, Vec<Arc<LogView>>)>;

pub(super) fn snapshot_topics(
    follower: &mut Follower,
    clock: &Arc<dyn Clock>,
    pool: &Pool,
) -> Result<Vec<OpenTopic>> {
    let (store, mut topics) = (follower.store.clone(), Topics::new());
    until_steady(&store.path, || {
        // What was missed before the snapshots is in the files.
        follower.was_outrun = false;
        let has_moved;
        (topics, has_moved) = take_snapshots(follower, pool)?;
        if has_moved && !follower.was_outrun {
            topics = catch_up(follower, &topics)?;
        }
        Ok(!follower.was_outrun)
    })?;
    let open = |(name, (stored, logs)): (String, _)| {
        OpenTopic::snapshot((&name, store.topic(&name), &stored), &store.disk, clock, logs)
    };
    Ok(topics.into_iter().map(open).collect())
}

/// Also returns whether there were commits meanwhile.
fn take_snapshots(follower: &mut Follower, pool: &Pool) -> Result<(Topics, bool)> {
    /// The journal is read on after so many logs, to keep ahead of the owner's checkpoints.
    const LOGS_PER_READING: usize = 64;
    let (store, mut topics) = (follower.store.clone(), Topics::new());
    let (mut has_moved, mut since_reading) = (false, 0);
    for name in store.topic_names()? {
        let Some(stored) = store.topic(&name).describe(&*store.disk)? else { continue };
        let mut logs = Vec::new();
        for queues in Vec::from_iter(stored.options.queue_ids()).chunks(LOGS_PER_READING) {
            if since_reading >= LOGS_PER_READING {
                has_moved |= !follower.read_on()?.frames.is_empty();
                since_reading = 0;
            }
            let (disk, dir) = (store.disk.clone(), store.topic(&name));
            let with_end = |&queue| (queue, follower.end_of(&PartName::of_queue(&name, queue)));
            logs.extend(pool.try_map(queues.iter().map(with_end), move |(queue, end)| {
                LogView::snapshot_past(&disk, &dir.queue(queue), (queue, LogKind::Messages), end)
            })?);
            since_reading += queues.len();
        }
        topics.insert(name, (stored, logs));
    }
    let journal = follower.read_on()?;
    journal.await_last_commit(&*store.disk);
    Ok((topics, has_moved || !journal.frames.is_empty()))
}

/// Takes again the snapshots that lack a commit, and those of topics that are new.
fn catch_up(follower: &Follower, earlier: &Topics) -> Result<Topics> {
    let (store, mut topics) = (&follower.store, Topics::new());
    for name in store.topic_names()? {
        let Some(stored) = store.topic(&name).describe(&*store.disk)? else { continue };
        let log = |queue: QueueId| {
            let part = PartName::of_queue(&name, queue);
            let earlier = earlier.get(&name).and_then(|(_, logs)| logs.get(queue.index()));
            let is_current = |log: &&Arc<LogView>| {
                follower.end_of(&part).is_none_or(|(segment, end)| {
                    log.span_of(segment).is_some_and(|span| span.offsets.end >= end.offset)
                })
            };
            let again = || follower.log_as_of_now(&part, earlier.and_then(|log| log.last_end()));
            earlier.filter(is_current).cloned().map_or_else(again, Ok)
        };
        let logs = stored.options.queue_ids().map(log).collect::<Result<_>>()?;
        topics.insert(name, (stored, logs));
    }
    Ok(topics)
}
