//! What a truncation would remove, and where one would cost no group anything. It changes nothing.

use std::sync::Arc;

use crate::format::WHOLE_LOG;
use crate::log::LogView;
use crate::topic::{OwnedTopic, TopicView};
use crate::types::{Error, LossCause, Offset, QueueId, Result, beside_owner};

/// The messages of a queue before some offset.
#[derive(Debug)]
pub struct Prefix {
    /// How many are stored.
    pub messages: u64,
    /// For each group by name, how many of them it has not finished.
    pub unfinished: Vec<(String, u64)>,
}

pub(crate) fn count_prefix(topic: &TopicView, log: &Arc<LogView>, end: Offset) -> Result<Prefix> {
    topic.check_open()?;
    if end > log.end() {
        return Err(Error::OffsetNotFound { offset: end });
    }
    let mut unfinished = Vec::new();
    for group in topic.dir.group_names(&*topic.disk)? {
        let counts = topic.ledger(&group, log.queue).count_messages(Offset(0)..end)?;
        unfinished.push((group, counts.unfinished));
    }
    Ok(Prefix { messages: beside_owner(|| count_messages(log, end))?, unfinished })
}

fn count_messages(log: &LogView, end: Offset) -> Result<u64> {
    let (first, gaps, mut messages) = (log.first(), log.losses().gaps(WHOLE_LOG), 0);
    for span in log.spans_in(first..end).filter(|span| !span.segment.is_hole()) {
        for run in span.kept()? {
            let run = run.start.max(first)..run.end.min(end);
            if !run.is_empty() {
                messages += gaps.gaps(&run).map(|part| part.end - part.start).sum::<u64>();
            }
        }
    }
    Ok(messages)
}

/// How many unfinished messages all the truncations of a queue have cost a group.
pub(crate) fn count_truncated(log: &LogView, group: &str) -> u64 {
    let losses = log.losses();
    let truncated = losses.of(group).iter().filter(|loss| loss.cause == LossCause::Truncated);
    truncated.map(|loss| loss.messages).fold(0, u64::saturating_add)
}

/// Picks the older half of the longest queue, or as much of that as no group waits for.
pub(crate) fn suggest_truncation(topic: &OwnedTopic) -> Result<Option<(QueueId, Offset)>> {
    let length = |log: &LogView| log.end().0.saturating_sub(log.first().0);
    let Some(log) = topic.logs.iter().max_by_key(|log| length(log)) else { return Ok(None) };
    let (view, open) = (&topic.view, topic.groups.ledgers_for(log.queue));
    let mut before = log.first() + length(log).div_ceil(2);
    for group in view.dir.group_names(&*view.disk)? {
        // The files of a group that is open show its floor only as of the last checkpoint.
        let floor = match open.iter().find(|ledger| *ledger.status.name.group == *group) {
            Some(ledger) => ledger.status.floor(),
            None => view.ledger(&group, log.queue).statuses()?.floor(),
        };
        before = before.min(floor);
    }
    Ok((before > log.first()).then_some((log.queue, before)))
}
