//! Removing the segments that every group has finished, once they are no longer worth keeping.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::TopicState;
use crate::clock::Timestamp;
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::log::{Log, Reading, Span};
use crate::status::StatusIndex;
use crate::wait::Waiters;
use crate::{Offset, QueueId, Result};

/// On a full disk, a segment of this size takes no more messages.
const MAX_PRESSED_SEGMENT_BYTES: u64 = 1 << 20;
/// How soon a segment whose dedup ids could not be read is tried again.
const READ_AGAIN: Duration = Duration::from_secs(60);

/// A log, all who read it, and the ends of the segments that may go, in order.
pub(super) struct Removal {
    log: Arc<Log>,
    indexes: Vec<Arc<StatusIndex>>,
    ends: Vec<Offset>,
}

/// Tells the age of segments.
struct Expiry {
    now: Timestamp,
    keep_for: Duration,
}

impl Expiry {
    /// How much longer the segment is kept at least; `None` if its time is up.
    fn remaining(&self, log: &Log, span: &Span) -> Option<Duration> {
        let keep_for = self.keep_for.as_nanos() as u64;
        let young = Timestamp(self.now.0.saturating_sub(keep_for).saturating_add(1));
        let left = log
            .written_at(span, young, self.now)
            .0
            .saturating_add(keep_for)
            .saturating_sub(self.now.0);
        (left > 0).then_some(Duration::from_nanos(left))
    }

    /// The same for each log's oldest segment.
    fn of_oldest(&self, logs: &[Arc<Log>]) -> impl Iterator<Item = Option<Duration>> {
        logs.iter().filter_map(|log| Some(self.remaining(log, &log.spans().next()?)))
    }
}

impl TopicState {
    /// Removes what need not be kept. Returns how soon time alone may give it more to remove.
    pub fn reclaim(&self, disk_is_full: bool) -> Result<Option<Duration>> {
        let due = self.remove_expendable(disk_is_full);
        self.quota.offer_spared_room();
        due
    }

    pub(super) fn remove_expendable(&self, disk_is_full: bool) -> Result<Option<Duration>> {
        self.removing(|woken| {
            let reading = Reading::of(&*self.context.clock);
            let expiry = Expiry { now: reading.wall, keep_for: self.options().keep_for };
            // A cap goes by age too, to choose what to drop.
            if self.removes_finished() || self.options().max_bytes.is_some() {
                self.logs.iter().for_each(|log| log.watch_clock(reading));
            }
            let mut spared_for = None;
            let mut remove_finished = |woken: &mut Vec<Waiters>| {
                let is_pressed = disk_is_full || self.quota.is_pressed();
                let mut messages = self.expendable_messages(&expiry, is_pressed);
                spared_for =
                    messages.iter_mut().flatten().filter_map(Removal::spare_dedup_ids).min();
                self.quota.set_spares_ids(spared_for.is_some());
                let removed = self.remove(self.dismissed_letters(), woken);
                self.remove(messages?, woken).and(removed)
            };
            remove_finished(woken)?;
            if disk_is_full {
                self.logs.iter().for_each(|log| best_effort(seal_if_large(log)));
            }
            // Second, since it takes room; but then what those messages pinned can go too.
            let mut condemning = self.ledgers();
            condemning.retain(|ledger| ledger.status.may_have_condemned());
            let queues: BTreeSet<QueueId> =
                condemning.iter().map(|ledger| ledger.status.log.home.queue).collect();
            let buried: Vec<Result<()>> = queues
                .iter()
                .map(|queue| &self.logs[queue.index()])
                .map(|log| self.bury_condemned(log, woken, &mut remove_finished))
                .collect();
            buried.into_iter().collect::<Result<()>>()?;
            let of_segments =
                self.removes_finished().then(|| expiry.of_oldest(&self.logs).flatten().min());
            let of_ids = self.logs.iter().filter_map(|log| log.forget_dedup_ids());
            Ok(of_ids.chain(spared_for).chain(of_segments.flatten()).min())
        })
    }

    /// Runs `work` under the upkeep lock, and then wakes the watchers that it has gathered.
    pub(super) fn removing<T>(
        &self,
        work: impl FnOnce(&mut Vec<Waiters>) -> Result<T>,
    ) -> Result<T> {
        let mut woken: Vec<Waiters> = Vec::new();
        let result = self.upkeep().and_then(|_upkeep| work(&mut woken));
        woken.into_iter().for_each(Waiters::wake);
        result
    }

    /// Whether finishing messages can free their room. A topic with no group keeps them for its
    /// first.
    pub(super) fn removes_finished(&self) -> bool {
        !self.options().keeps_every_message() && !self.groups.lock().is_empty()
    }

    fn expendable_messages(&self, expiry: &Expiry, is_pressed: bool) -> Result<Vec<Removal>> {
        let keeps_nothing = is_pressed || expiry.keep_for.is_zero();
        let keep_bytes = if keeps_nothing { 0 } else { self.options().keep_bytes };
        // Checked first, since it is rare and saves opening the groups.
        let may_remove = || {
            self.quota.log_bytes() > keep_bytes
                || expiry.of_oldest(&self.logs).any(|left| left.is_none())
        };
        if !(self.removes_finished() && may_remove()) {
            return Ok(Vec::new());
        }
        self.open_all_groups()?;
        let mut removals: Vec<Removal> = Vec::new();
        // The finished segments that are young enough to keep: their age, queue, end and size.
        let mut kept: Vec<(Timestamp, usize, Offset, u64)> = Vec::new();
        for (queue, log) in self.logs.iter().enumerate() {
            let mut removal = self.removal_from(log);
            let mut finished = removal.finished().into_iter().peekable();
            while let Some(span) =
                finished.next_if(|span| keeps_nothing || expiry.remaining(log, span).is_none())
            {
                removal.ends.push(span.offsets.end);
            }
            let mut rank = Timestamp(0);
            kept.extend(finished.map(|span| {
                rank = rank.max(log.age_rank(&span));
                (rank, queue, span.offsets.end, span.file_bytes)
            }));
            removals.push(removal);
        }
        kept.sort_unstable();
        let mut kept_bytes: u64 = kept.iter().map(|(.., bytes)| bytes).sum();
        for (_, queue, end, bytes) in kept {
            if kept_bytes > keep_bytes {
                removals[queue].ends.push(end);
                kept_bytes -= bytes;
            }
        }
        Ok(removals)
    }

    /// One that removes nothing yet.
    fn removal_from(&self, log: &Arc<Log>) -> Removal {
        let ledgers = self.ledgers_for(log.home.queue);
        let indexes = ledgers.iter().map(|ledger| ledger.status.clone()).collect();
        Removal { log: log.clone(), indexes, ends: Vec::new() }
    }

    /// The first segment of each queue if it is finished and may go, oldest first. Call this and the next
    /// under the upkeep lock.
    pub(super) fn oldest_finished(&self) -> Result<Vec<(Timestamp, Removal)>> {
        if !self.removes_finished() {
            return Ok(Vec::new());
        }
        self.open_all_groups()?;
        let mut oldest = Vec::from_iter(self.logs.iter().filter_map(|log| {
            let (removal, span) = (self.removal_from(log), log.spans().next()?);
            let ends = vec![span.offsets.end];
            (span.offsets.end <= removal.floor())
                .then(|| (log.age_rank(&span), Removal { ends, ..removal }))
        }));
        oldest.sort_by_key(|(rank, _)| *rank);
        Ok(oldest)
    }

    /// Removes the oldest finished segment, whatever ids it has. Returns whether one went.
    pub(super) fn give_way(&self, woken: &mut Vec<Waiters>) -> Result<bool> {
        for (_, removal) in self.oldest_finished()? {
            let (log, first) = (removal.log.clone(), removal.log.first());
            self.remove(vec![removal], woken)?;
            if log.first() > first {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn dismissed_letters(&self) -> Vec<Removal> {
        let removal = |index: Arc<StatusIndex>| {
            let removal =
                Removal { log: index.log.clone(), indexes: vec![index], ends: Vec::new() };
            Removal {
                ends: removal.finished().iter().map(|span| span.offsets.end).collect(),
                ..removal
            }
        };
        self.ledgers().iter().filter_map(|ledger| ledger.letters_if_any()).map(removal).collect()
    }

    fn remove(&self, mut removals: Vec<Removal>, woken: &mut Vec<Waiters>) -> Result<()> {
        removals.retain(|removal| !removal.ends.is_empty());
        let removed = self.context.parallel.try_map(&removals, Removal::carry_out);
        let indexes = removals.iter().flat_map(|removal| &removal.indexes);
        woken.extend(indexes.map(|index| index.take_removal_watchers()));
        // Last, what an earlier failure left.
        removed.and_then(|_| self.all_logs().iter().try_for_each(|log| log.delete_removed()))
    }
}

impl Removal {
    fn floor(&self) -> Offset {
        self.indexes.iter().map(|index| index.floor()).min().unwrap_or_default()
    }

    fn finished(&self) -> Vec<Span> {
        let floor = self.floor();
        self.log.spans().take_while(|span| span.offsets.end <= floor).collect()
    }

    /// Dedup ids are stored nowhere else, so their segments outlast the window. If that keeps one,
    /// returns how soon to look again.
    fn spare_dedup_ids(&mut self) -> Option<Duration> {
        let held_for = |span: Span| {
            self.log.holds_dedup_ids_for(&span).unwrap_or_else(|error| {
                tracing::warn!(%error, "keeping a segment whose dedup ids cannot be read");
                Some(READ_AGAIN)
            })
        };
        let mut spans = self.log.spans().take(self.ends.len()).enumerate();
        let (index, time) = spans.find_map(|(index, span)| Some((index, held_for(span)?)))?;
        self.ends.truncate(index);
        Some(time)
    }

    fn carry_out(&self) -> Result<()> {
        // The last may be the tail, and have grown since.
        for &end in self.ends.iter().rev() {
            if self.log.seal_before(end)? {
                self.log.advance(end, Vec::new())?;
                return clear_away(&self.log, &self.indexes);
            }
        }
        Ok(())
    }
}

/// Ends the last segment if it is large. Otherwise one more message could keep a finished segment
/// that holds all the room there is.
fn seal_if_large(log: &Log) -> Result<()> {
    match log.visible_end().0.checked_sub(1).and_then(|last| log.span(Offset(last))) {
        Some(last) if last.file_bytes >= MAX_PRESSED_SEGMENT_BYTES => {
            log.seal_before(last.offsets.end).map(drop)
        }
        _ => Ok(()),
    }
}

/// Deletes the files that a log has moved past.
pub(super) fn clear_away(log: &Log, indexes: &[Arc<StatusIndex>]) -> Result<()> {
    // Status files first, since the cap counts them as part of their segments.
    indexes.iter().for_each(|index| best_effort(index.flush()));
    log.delete_removed()
}
