//! One pass over a topic: removing and thinning what retention lets go, compressing, and copying the
//! dead messages whose letters had no room at the time.
//!
//! Such messages may take all the room there is. So when nothing else keeps the oldest segment, its
//! letters may overdraw the room that it will free.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::readers::Readers;
use super::removal::remove;
use super::retention::{Expired, Retention};
use super::rewriting::Rewriter;
use crate::log::{Log, StoreContext};
use crate::segment::Span;
use crate::space::Footprint;
use crate::topic::{Maintenance, OwnedTopic, RewriteKind};
use crate::types::{Error, LogKind, Offset, Result, SyncMode, best_effort};

/// On a full disk, a segment of this size takes no more messages. Otherwise one more message could
/// keep a finished segment that holds all the room there is.
const MAX_SEGMENT_BYTES_ON_FULL_DISK: u64 = 1 << 20;
/// A pass starts no more rewrites once they have copied this much, since it holds up other work.
pub(super) const PASS_BYTES: u64 = 32 << 20;
/// With this budget a pass makes every rewrite, and thins even the last segments.
const ALL: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Outcome {
    /// How soon time alone may give another pass more to do.
    pub due: Option<Duration>,
    /// Whether it has made room for a write that was refused, and may thin more segments for it.
    pub may_free_more: bool,
    /// Its rewrites have cost about as much as copying this many bytes.
    pub cost: u64,
    /// Whether it has left any rewrite for a later pass.
    pub has_more: bool,
}

struct Pass<'a> {
    topic: &'a OwnedTopic,
    maintenance: Maintenance<'a>,
    retention: Retention<'a>,
    disk_is_full: bool,
    /// These segments have messages that may go, beside others that must stay.
    to_thin: Vec<(Readers, Span)>,
    outcome: Outcome,
}

/// It starts no rewrite that can wait, once those have cost `budget`.
pub(super) fn reclaim_topic(
    topic: &OwnedTopic,
    disk_is_full: bool,
    budget: u64,
) -> Result<Outcome> {
    let (maintenance, retention) = (Maintenance::begin(topic)?, Retention::at_present(topic));
    let (to_thin, outcome) = Default::default();
    let mut pass = Pass { topic, maintenance, retention, disk_is_full, to_thin, outcome };
    pass.free_room()?;
    let ids_expire_in = topic.dedup.iter().filter_map(|filter| filter.forget_expired()).min();
    for log in topic.logs.iter().filter(|_| disk_is_full) {
        let is_large = |span: &_| log.manifest.file_bytes(span) >= MAX_SEGMENT_BYTES_ON_FULL_DISK;
        if let Some(last) = log.span_before(log.end()).filter(is_large) {
            best_effort(log.seal_before(last.offsets.end).map(drop));
        }
    }
    // Copying comes second, since it takes room. What those messages kept can then go too.
    let ledgers = topic.groups.ledgers().into_iter().filter(|it| it.status.may_have_uncopied());
    let queues = BTreeSet::from_iter(ledgers.map(|ledger| ledger.status.log.queue));
    let copied = queues.iter().map(|queue| pass.copy_dead_messages(&topic.logs[queue.index()]));
    copied.fold(Ok(()), Result::and)?;
    pass.rewrite(budget);
    let save_in = topic.finishes.lock().save_if_due(topic.context.clock.monotonic());
    let due = [ids_expire_in, save_in, pass.retention.next_expiry].into_iter().flatten().min();
    Ok(Outcome { due, ..pass.outcome })
}

/// Does now all that passes would come to do, and compresses the last segments too.
pub(crate) fn compact(topic: &OwnedTopic) -> Result<()> {
    let StoreContext { committer, reserve, .. } = &*topic.context;
    // Others get the maintenance between these passes, and new messages cannot add to their number.
    for _ in 0..2 * topic.all_logs().iter().map(|log| log.spans().count()).sum::<usize>() {
        if !reclaim_topic(topic, reserve.is_disk_full(), PASS_BYTES)?.has_more {
            break;
        }
    }
    reclaim_topic(topic, reserve.is_disk_full(), ALL)?;
    for (log, span) in uncompressed(topic) {
        committer.require_format_2()?;
        rewrite_whole(topic, &log, &span)?;
    }
    Ok(())
}

/// Writes a segment anew, with all but the records that a repair has recorded as lost.
pub(crate) fn rewrite_whole(topic: &OwnedTopic, log: &Arc<Log>, span: &Span) -> Result<()> {
    let mut maintenance = Maintenance::begin(topic)?;
    if !span.segment.is_gone() {
        Rewriter::new(&mut maintenance).copy_whole(|| readers_of(topic, log), span)?;
    }
    Ok(())
}

fn readers_of(topic: &OwnedTopic, log: &Arc<Log>) -> Readers {
    let letters = (log.kind == LogKind::DeadLetters).then(|| Readers::of_letters(topic));
    let of_log = letters.into_iter().flatten().find(|readers| Arc::ptr_eq(&readers.log, log));
    of_log.unwrap_or_else(|| Readers::of_messages(topic, log))
}

/// The segments that the topic's settings would have compressed, once they are sealed.
fn uncompressed(topic: &OwnedTopic) -> Vec<(Arc<Log>, Span)> {
    let logs = if topic.quota.options().compress { topic.all_logs() } else { Vec::new() };
    let is_plain =
        |span: &Span| span.segment.pack.is_none_or(|it| !it.is_compressed && !it.is_hole());
    logs.iter().flat_map(|log| log.spans().filter(is_plain).map(|it| (log.clone(), it))).collect()
}

impl Pass<'_> {
    /// Removes the segments that may go whole, and thins others if a write needs the room now.
    /// Returns whether it did either.
    fn free_room(&mut self) -> Result<bool> {
        let quota = &self.topic.quota;
        let is_pressing = self.disk_is_full || quota.is_in_demand();
        let is_short_of_room = is_pressing || quota.is_near_cap();
        self.to_thin.clear();
        let messages = self.retention.expired_messages(&self.maintenance, is_short_of_room);
        let letters = self.retention.expired_letters().and_then(|it| self.remove(it));
        let mut has_freed = self.remove(messages?)? | letters?;

        let mut rewriter = Rewriter::new(&mut self.maintenance);
        for (readers, span) in self.to_thin.iter().filter(|_| is_pressing) {
            let is_enough = has_freed && !quota.is_near_cap();
            if !is_enough && rewriter.thin(readers, span, RewriteKind::Pressing) {
                has_freed = true;
            }
        }
        self.outcome.cost += rewriter.cost;
        self.outcome.may_free_more |= has_freed && !self.to_thin.is_empty();
        self.outcome.has_more |= self.outcome.may_free_more && self.disk_is_full;
        Ok(has_freed)
    }

    fn remove(&mut self, Expired { whole, in_part }: Expired) -> Result<bool> {
        let with_readers = |(log, span): (usize, _)| (whole[log].readers.clone(), span);
        self.to_thin.extend(in_part.into_iter().map(with_readers));
        remove(&mut self.maintenance, whole)
    }

    /// Makes the rewrites that can wait.
    fn rewrite(&mut self, budget: u64) {
        let (topic, mut rewriter) = (self.topic, Rewriter::new(&mut self.maintenance));
        let is_open = |span: &Span| span.is_sealed && !span.segment.is_gone();
        let may_thin = |span: &Span| is_open(span) || budget == ALL && !span.segment.is_gone();
        for (readers, span) in self.to_thin.iter().filter(|(_, span)| may_thin(span)) {
            if rewriter.cost < budget {
                rewriter.thin(readers, span, RewriteKind::Thinning);
            } else {
                self.outcome.has_more = true;
            }
        }
        for (log, span) in uncompressed(topic).iter().filter(|(_, span)| is_open(span)) {
            if rewriter.cost < budget {
                rewriter.compress(|| readers_of(topic, log), span);
            } else {
                self.outcome.has_more = true;
            }
        }
        self.outcome.cost += rewriter.cost;
    }

    /// A topic that is too full for their letters is no error.
    fn copy_dead_messages(&mut self, log: &Arc<Log>) -> Result<()> {
        let OwnedTopic { quota, groups, .. } = self.topic;
        let copy = |end, mode| {
            groups.ledgers_for(log.queue).iter().try_for_each(|it| it.copy_uncopied(end, mode))
        };
        loop {
            let refusal = match copy(Offset::ALL.end, SyncMode::Deferred) {
                Err(error) if error.is_lack_of_room() => error,
                copied => return copied.and_then(|()| self.free_room()).map(drop),
            };
            let _demand = quota.demand_room();
            let mut has_freed = self.free_room()?;
            if !has_freed && let Some(end) = self.tradable_end(log)? {
                copy(end, SyncMode::Overdrawing)?;
                has_freed = self.free_room()?;
            }
            if !has_freed {
                let is_at_cap = matches!(refusal, Error::TopicFull { .. });
                return if is_at_cap { Ok(()) } else { Err(refusal) };
            }
        }
    }

    /// The end of the oldest segment, if only dead messages keep it, and their letters would fit
    /// once it is gone.
    fn tradable_end(&self, log: &Arc<Log>) -> Result<Option<Offset>> {
        let readers = Readers::of_messages(self.topic, log);
        let oldest = log.spans().next().filter(|span| readers.history_in(&span.offsets).is_empty());
        let Some(span) = oldest else { return Ok(None) };
        let (ledgers, end) = (self.topic.groups.ledgers_for(log.queue), span.offsets.end);
        let measure = || {
            for ledger in &ledgers {
                let counts = ledger.status.count(span.offsets.clone())?;
                if counts.unfinished > counts.uncopied {
                    return Ok(None);
                }
            }
            let mut letters = Footprint::default();
            for ledger in &ledgers {
                letters = letters.plus(ledger.measure_uncopied(end)?);
            }
            Ok(Some((log.manifest.footprint(&span), letters)))
        };
        Ok(self.topic.quota.could_trade(log.queue, measure)?.then_some(end))
    }
}
