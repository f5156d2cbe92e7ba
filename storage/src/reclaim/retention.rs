//! The rules of retention: which segments of a topic need not be kept.
//!
//! A segment goes only once every group has finished it, and from the start of its queue. None goes
//! from a topic that has no group, or that keeps every message. Otherwise it is kept for replay
//! until it is older than `keep_for`, or among the oldest beyond `keep_bytes`, or room is short.
//!
//! A [pass](super::pass) applies these rules. `DropOldest` overrides them.

use std::time::Duration;

use super::removal::Removal;
use crate::log::{ClockReading, LogView};
use crate::segment::Span;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Offset, QueueId, Result, Timestamp, TopicOptions};

/// The rules, applied to one topic at one moment.
pub(super) struct Retention<'a> {
    topic: &'a OwnedTopic,
    options: TopicOptions,
    now: Timestamp,
}

impl<'a> Retention<'a> {
    pub fn at_present(topic: &'a OwnedTopic) -> Self {
        let (options, reading) = (topic.quota.options(), ClockReading::of(&*topic.context.clock));
        // A cap goes by age too, to choose what to drop.
        if topic.removes_finished() || options.max_bytes.is_some() {
            options.queue_ids().for_each(|queue| topic.view.ages(queue).watch_clock(reading));
        }
        Self { topic, options, now: reading.wall }
    }

    /// The finished segments of each queue that are no longer kept for replay.
    pub fn past_replay(&self, lock: &Maintenance<'_>, lacks_room: bool) -> Result<Vec<Removal>> {
        let keeps_nothing = lacks_room || self.options.keep_for.is_zero();
        let keep_bytes = if keeps_nothing { 0 } else { self.options.keep_bytes };
        let has_expired = || self.time_left_of_oldest().any(|left| left.is_none());
        // This is rarely true, and checking it first saves opening the groups.
        let may_remove = || self.topic.quota.log_bytes() > keep_bytes || has_expired();
        if !(self.topic.removes_finished() && may_remove()) {
            return Ok(Vec::new());
        }
        lock.open_all_groups()?;
        let mut removals = Vec::new();
        // These are finished and young enough to keep: each one's age, queue, end and size.
        let mut kept: Vec<(Timestamp, QueueId, Offset, u64)> = Vec::new();
        for log in &self.topic.logs {
            let mut removal = Removal::of_messages(self.topic, log);
            let mut finished = Vec::from_iter(removal.finished()).into_iter().peekable();
            let is_too_old = |span: &Span| keeps_nothing || self.time_left(log, span).is_none();
            while let Some(span) = finished.next_if(is_too_old) {
                removal.ends.push(span.offsets.end);
            }
            let mut rank = Timestamp(0);
            for span in finished {
                rank = rank.max(self.topic.view.ages(log.queue).rank(&span));
                kept.push((rank, log.queue, span.offsets.end, log.manifest.file_bytes(&span)));
            }
            removals.push(removal);
        }
        kept.sort_unstable();
        let mut kept_bytes: u64 = kept.iter().map(|(.., bytes)| bytes).sum();
        for (_, queue, end, bytes) in kept {
            if kept_bytes > keep_bytes {
                removals[queue.index()].ends.push(end);
                kept_bytes -= bytes;
            }
        }
        Ok(removals)
    }

    /// How soon time alone may let another segment go.
    pub fn next_expiry(&self) -> Option<Duration> {
        self.topic.removes_finished().then(|| self.time_left_of_oldest().flatten().min())?
    }

    /// How much longer at least the segment is kept for replay, unless its time is up.
    fn time_left(&self, log: &LogView, span: &Span) -> Option<Duration> {
        let keep_for = self.options.keep_for.as_nanos() as u64;
        let young = Timestamp(self.now.0.saturating_sub(keep_for).saturating_add(1));
        let written = self.topic.view.ages(log.queue).written_at(span, young, self.now);
        let left = written.0.saturating_add(keep_for).saturating_sub(self.now.0);
        (left > 0).then_some(Duration::from_nanos(left))
    }

    fn time_left_of_oldest(&self) -> impl Iterator<Item = Option<Duration>> {
        self.topic.logs.iter().filter_map(|log| Some(self.time_left(log, &log.spans().next()?)))
    }
}
