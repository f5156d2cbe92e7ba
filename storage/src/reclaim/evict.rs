//! Removing finished segments although their dedup ids still count: one at a time, oldest first.

use std::sync::Arc;

use super::removal::{Removal, remove};
use super::retention::removes_finished;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Result, Timestamp};

/// The first segment of each queue if it is finished, oldest first.
fn candidates(maintenance: &Maintenance<'_>) -> Result<Vec<(Timestamp, Removal)>> {
    let topic = maintenance.topic;
    if !removes_finished(topic) {
        return Ok(Vec::new());
    }
    maintenance.open_all_groups()?;
    let mut oldest = Vec::from_iter(topic.logs.iter().filter_map(|log| {
        let mut removal = Removal::of_messages(topic, log);
        let span = removal.finished().next()?;
        removal.ends.push(span.offsets.end);
        Some((topic.view.ages(log.queue).rank(&span), removal))
    }));
    oldest.sort_by_key(|(rank, _)| *rank);
    Ok(oldest)
}

/// Removes the topic's oldest finished segment. Returns whether one went.
pub(super) fn evict_oldest(maintenance: &mut Maintenance<'_>) -> Result<bool> {
    for (_, removal) in candidates(maintenance)? {
        let (log, first) = (removal.log.clone(), removal.log.first());
        remove(maintenance, vec![removal])?;
        if log.first() > first {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The topics that have a finished segment, starting with the one whose is oldest.
pub(super) fn by_oldest_finished(topics: &[Arc<OwnedTopic>]) -> Vec<&OwnedTopic> {
    let mut ranked = Vec::from_iter(topics.iter().filter_map(|topic| {
        let oldest = candidates(&Maintenance::begin(topic).ok()?).ok()?;
        Some((oldest.first()?.0, &**topic))
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, topic)| topic).collect()
}
