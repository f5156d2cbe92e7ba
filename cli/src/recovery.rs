//! Tells what opening a store found.

use ferrylog::{Error, QueueRecovery, Recovery};

use crate::exit;
use crate::units::counted;

const MAX_QUEUES_NAMED: usize = 3;

/// Missing records are not named here, since whatever goes on to read them does that.
pub fn report_damage(recovery: &Recovery) {
    let (records, files): (Vec<&Error>, Vec<&Error>) =
        recovery.damage.iter().partition(|damage| matches!(damage, Error::DamagedRecords { .. }));
    files.into_iter().for_each(exit::report);
    if !records.is_empty() {
        exit::report("the store lacks some of its log files");
    }
}

/// Only for an owner: to anyone else, a store that is in use looks the same.
pub fn report_unclosed(recovery: &Recovery) {
    if recovery.was_closed {
        return;
    }
    let cut: Vec<&QueueRecovery> =
        recovery.queues.iter().filter(|queue| queue.torn || queue.discarded_segments > 0).collect();
    let mut line = "recovered the store, which was not closed".to_owned();
    if !cut.is_empty() {
        let named: Vec<String> = cut.iter().copied().take(MAX_QUEUES_NAMED).map(new_end).collect();
        let more = if cut.len() > named.len() { ", ..." } else { "" };
        line += &format!(
            "; cut unfinished writes from {}: {}{more}",
            counted(cut.len(), "queue"),
            named.join(", ")
        );
    }
    exit::report(line);
}

fn new_end(QueueRecovery { topic, queue, last, .. }: &QueueRecovery) -> String {
    match last {
        Some(last) => format!("{topic:?} queue {queue} ends at offset {last}"),
        None => format!("{topic:?} queue {queue} is empty"),
    }
}
