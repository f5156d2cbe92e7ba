//! One pass over a topic: removing what retention lets go, and copying the dead messages whose
//! letters had no room at the time.
//!
//! Such a message keeps its segment and all later ones, which may be all the room there is. So when
//! nothing else keeps the oldest segment, its letters may overdraw the room that it will free.

use std::collections::BTreeSet;
use std::time::Duration;

use super::removal::{Removal, remove};
use super::retention::Retention;
use crate::log::Log;
use crate::space::Footprint;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Error, Offset, Result, SyncMode, best_effort};

/// On a full disk, a segment of this size takes no more messages. Otherwise one more message could
/// keep a finished segment that holds all the room there is.
const MAX_SEGMENT_BYTES_ON_FULL_DISK: u64 = 1 << 20;

struct Pass<'a> {
    topic: &'a OwnedTopic,
    maintenance: Maintenance<'a>,
    retention: Retention<'a>,
    disk_is_full: bool,
}

/// Returns how soon time alone may give another pass more to remove.
pub(super) fn reclaim_topic(topic: &OwnedTopic, disk_is_full: bool) -> Result<Option<Duration>> {
    let maintenance = Maintenance::begin(topic)?;
    let retention = Retention::at_present(topic);
    let mut pass = Pass { topic, maintenance, retention, disk_is_full };
    pass.remove_finished()?;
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
    Ok(ids_expire_in.into_iter().chain(pass.retention.next_expiry()).min())
}

impl Pass<'_> {
    fn remove_finished(&mut self) -> Result<()> {
        let is_short_of_room = self.disk_is_full || self.topic.quota.is_short_of_room();
        let messages = self.retention.past_replay(&self.maintenance, is_short_of_room);
        let letters = self.topic.groups.ledgers().into_iter().filter_map(|it| it.letters.if_open());
        let removed = remove(&mut self.maintenance, letters.map(Removal::of_letters).collect());
        remove(&mut self.maintenance, messages?).and(removed)
    }

    /// A topic that is too full for their letters is no error.
    fn copy_dead_messages(&mut self, log: &Log) -> Result<()> {
        let OwnedTopic { quota, groups, .. } = self.topic;
        let copy = |end, mode| {
            groups.ledgers_for(log.queue).iter().try_for_each(|it| it.copy_uncopied(end, mode))
        };
        loop {
            let refusal = match copy(Offset::ALL.end, SyncMode::Deferred) {
                Err(error) if error.is_lack_of_room() => error,
                copied => return copied.and_then(|()| self.remove_finished()),
            };
            let (_demand, first) = (quota.demand_room(), log.first());
            let is_at_cap = matches!(refusal, Error::TopicFull { .. });
            self.remove_finished()?;
            if log.first() == first
                && let Some(end) = self.tradable_end(log)?
            {
                copy(end, SyncMode::Overdrawing)?;
                self.remove_finished()?;
            }
            if log.first() == first {
                return if is_at_cap { Ok(()) } else { Err(refusal) };
            }
        }
    }

    /// The end of the oldest segment, if only dead messages keep it, and their letters would fit
    /// once it is gone.
    fn tradable_end(&self, log: &Log) -> Result<Option<Offset>> {
        let oldest = log.spans().next().filter(|_| self.topic.removes_finished());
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
            let bytes = log.manifest.file_bytes(&span) as usize;
            Ok(Some((Footprint::of_segment(bytes, end - span.offsets.start), letters)))
        };
        Ok(self.topic.quota.could_trade(log.queue, measure)?.then_some(end))
    }
}
