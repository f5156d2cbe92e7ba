//! What one group loses when the oldest messages are dropped or truncated.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::index::StatusIndex;
use super::table::Table;
use crate::types::{Loss, LossCause, Offset, Result, Status, push_run};

/// An index in which nothing can change, so that the count of what it is about to lose stays exact.
pub(crate) struct PreparedDrop<'a> {
    index: &'a StatusIndex,
    table: MutexGuard<'a, Table>,
    end: Offset,
    cause: LossCause,
    /// The unfinished messages that would go.
    pub lost: Vec<Range<Offset>>,
    /// The later messages that some of those are linked to.
    links: Vec<Offset>,
}

impl<'a> PreparedDrop<'a> {
    pub(super) fn new(
        index: &'a StatusIndex,
        table: MutexGuard<'a, Table>,
        (end, cause): (Offset, LossCause),
    ) -> Result<Option<Self>> {
        if table.pending.has_any_before(end) {
            return Ok(None);
        }
        let (mut lost, mut links) = (Vec::new(), Vec::new());
        table.view().each_unfinished(Offset(0)..end, |run, status| {
            push_run(&mut lost, run);
            if let Status::Waiting { next, .. } = status {
                links.extend(next.filter(|&next| next >= end));
            }
        })?;
        Ok(Some(Self { index, table, end, cause, lost, links }))
    }

    pub fn loss(&self) -> Option<(&str, Loss)> {
        let loss = Loss::of(self.index.log.queue, &self.lost, self.end, self.cause);
        Some((&self.index.name.group, loss?))
    }

    /// Follows the log, which has made the drop durable.
    pub fn complete(mut self) {
        self.table.note_dropped(self.end, &self.lost);
        if let Some((_, loss)) = self.loss() {
            self.index.post(loss);
        }
        self.index.events.post_cut_links(self.links, self.end);
    }
}
