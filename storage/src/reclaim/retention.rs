//! The rules of retention: which messages of a topic need not be kept.
//!
//! A message goes only once every group has finished it. None goes from a topic that has no group or
//! that keeps every message, and none that lies before every group's start. The others are kept for
//! replay, a segment at a time, until:
//!
//! - `keep_for` has passed since the segment was last written, and since a group last finished any
//!   of it; or
//! - it is among the oldest beyond `keep_bytes`; or
//! - room is short.
//!
//! A dead letter goes as soon as it is finished. A [pass](super::pass) applies these rules.
//! [Dropping](super::dropping) overrides them.

use std::time::Duration;

use super::readers::Readers;
use super::removal::Removal;
use crate::log::{ClockReading, LogView};
use crate::segment::Span;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Offset, Result, Timestamp, TopicOptions};

/// The segments whose finished messages may go.
#[derive(Default)]
pub(super) struct Expired {
    /// These have no others.
    pub whole: Vec<Removal>,
    /// These have, and each comes with the index of its log in `whole`.
    pub in_part: Vec<(usize, Span)>,
}

/// A segment in which each group has finished some messages.
struct Finished {
    span: Span,
    /// This adds up what each group has not finished, and the history.
    unfinished: u64,
}

/// The rules, applied to one topic at one moment.
pub(super) struct Retention<'a> {
    topic: &'a OwnedTopic,
    options: TopicOptions,
    now: Timestamp,
    /// How soon time alone may let more go.
    pub next_expiry: Option<Duration>,
}

impl Expired {
    fn add(&mut self, log: usize, Finished { span, unfinished }: Finished) {
        match unfinished {
            0 => self.whole[log].segments.push(span.offsets),
            _ => self.in_part.push((log, span)),
        }
    }

    fn add_log(&mut self, readers: Readers) -> usize {
        self.whole.push(Removal { readers, segments: Vec::new() });
        self.whole.len() - 1
    }
}

impl<'a> Retention<'a> {
    pub fn at_present(topic: &'a OwnedTopic) -> Self {
        let (options, reading) = (topic.quota.options(), ClockReading::of(&*topic.context.clock));
        // A cap goes by age too, to choose what to drop.
        if topic.removes_finished() || options.max_bytes.is_some() {
            options.queue_ids().for_each(|queue| topic.view.ages(queue).watch_clock(reading));
        }
        topic.finishes.lock().note_time(reading.wall);
        Self { topic, options, now: reading.wall, next_expiry: None }
    }

    pub fn expired_letters(&self) -> Result<Expired> {
        let mut expired = Expired::default();
        for readers in Readers::of_letters(self.topic) {
            // Letters are finished in any order, so no group is on its way through them.
            let finished = finished_before(&readers, Offset::ALL.end)?;
            let log = expired.add_log(readers);
            let is_mostly_finished = |it: &Finished| it.unfinished <= it.span.records() / 2;
            finished.into_iter().filter(is_mostly_finished).for_each(|it| expired.add(log, it));
        }
        Ok(expired)
    }

    pub fn expired_messages(
        &mut self,
        lock: &Maintenance<'_>,
        is_short_of_room: bool,
    ) -> Result<Expired> {
        let (topic, mut expired) = (self.topic, Expired::default());
        let removes_finished = topic.removes_finished();
        let keeps_nothing =
            is_short_of_room || self.options.keep_for.is_zero() || !removes_finished;
        let keep_bytes = if keeps_nothing { 0 } else { self.options.keep_bytes };
        if !self.is_worth_a_look(keep_bytes) {
            return Ok(expired);
        }
        lock.open_all_groups()?;
        let (mut finishes, mut kept) = (topic.finishes.lock(), Vec::new());
        for log in &topic.logs {
            let readers = Readers::of_messages(topic, log);
            let frontier = if removes_finished { readers.frontier() } else { Offset(0) };
            let finished = finished_before(&readers, frontier)?;
            let seen = finished.iter().map(|it| (&it.span, it.unfinished));
            let times = finishes.update(log.queue, seen, self.now);
            let index = expired.add_log(readers);
            for (finished, time) in finished.into_iter().zip(times) {
                let has_replay = !keeps_nothing && !finished.span.segment.is_hole();
                match has_replay.then(|| self.time_left(log, &finished.span, time)).flatten() {
                    Some(left) => {
                        self.note_expiry(Some(left));
                        kept.push((index, finished));
                    }
                    None => expired.add(index, finished),
                }
            }
        }
        self.expire_beyond(keep_bytes, kept, &mut expired);
        Ok(expired)
    }

    /// This is rarely true of a topic with groups that nobody uses, which then need not be opened.
    fn is_worth_a_look(&mut self, keep_bytes: u64) -> bool {
        let OwnedTopic { logs, groups, quota, .. } = self.topic;
        let oldest = || logs.iter().filter_map(|log| Some((log, log.spans().next()?)));
        if !self.topic.removes_finished() {
            return oldest().any(|(log, span)| span.offsets.start < log.first());
        }
        let has_sealed_finished = || {
            let is_passed = |log: &LogView, at| {
                log.span(log.first()).is_some_and(|it| it.is_sealed && it.offsets.end <= at)
            };
            groups.ledgers().iter().any(|it| is_passed(&it.status.log, it.status.frontier()))
        };
        if groups.are_all_open() || quota.log_bytes() > keep_bytes || has_sealed_finished() {
            return true;
        }
        let left = oldest().map(|(log, span)| self.time_left(log, &span, Timestamp(0))).min();
        self.note_expiry(left.flatten());
        left == Some(None)
    }

    /// Lets the oldest go, for as long as the finished messages take more than `keep_bytes`.
    fn expire_beyond(&self, keep_bytes: u64, kept: Vec<(usize, Finished)>, expired: &mut Expired) {
        let bytes_of = |(index, Finished { span, unfinished }): &(usize, Finished)| {
            let file_bytes = self.topic.logs[*index].manifest.file_bytes(span);
            span.share_of(file_bytes, span.records().saturating_sub(*unfinished))
        };
        let mut kept_bytes: u64 = kept.iter().map(bytes_of).sum();
        if kept_bytes <= keep_bytes {
            return;
        }
        let mut newest = vec![Timestamp(0); self.topic.logs.len()];
        let mut ranked = Vec::from_iter(kept.into_iter().map(|it @ (index, _)| {
            let ages = self.topic.view.ages(self.topic.logs[index].queue);
            newest[index] = newest[index].max(ages.rank(&it.1.span));
            (newest[index], it)
        }));
        ranked.sort_by_key(|(rank, _)| *rank);
        for (_, it) in ranked {
            if kept_bytes > keep_bytes {
                kept_bytes = kept_bytes.saturating_sub(bytes_of(&it));
                expired.add(it.0, it.1);
            }
        }
    }

    /// How much longer at least the segment is kept for replay, unless its time is up.
    fn time_left(&self, log: &LogView, span: &Span, finished: Timestamp) -> Option<Duration> {
        let keep_for = self.options.keep_for.as_nanos() as u64;
        let left_since = |time: Timestamp| {
            let left = time.0.saturating_add(keep_for).saturating_sub(self.now.0);
            (left > 0).then_some(Duration::from_nanos(left))
        };
        let young = Timestamp(self.now.0.saturating_sub(keep_for).saturating_add(1));
        let written = || self.topic.view.ages(log.queue).written_at(span, young, self.now);
        left_since(finished).or_else(|| (keep_for > 0).then(written).and_then(left_since))
    }

    fn note_expiry(&mut self, left: Option<Duration>) {
        self.next_expiry = self.next_expiry.into_iter().chain(left).min();
    }
}

/// Returns the segments before `end` in which each reader has finished something, and any that a
/// truncation has taken a part of. A later one is likely to be finished whole before long.
fn finished_before(readers: &Readers, end: Offset) -> Result<Vec<Finished>> {
    let (log, mut finished) = (&readers.log, Vec::new());
    let is_passed = |span: &Span| span.offsets.end <= end || span.offsets.start < log.first();
    for span in log.spans().take_while(is_passed) {
        if span.segment.is_hole() && span.offsets.start > log.first() {
            continue;
        }
        let history = readers.history_in(&span.offsets);
        let history = if span.segment.is_hole() { 0 } else { history.end - history.start };
        if history == span.offsets.end - span.offsets.start {
            continue;
        }
        let counts = readers.unfinished_in(&span)?;
        if span.segment.is_hole() || counts.iter().all(|&count| count < span.records()) {
            finished.push(Finished { unfinished: history + counts.iter().sum::<u64>(), span });
        }
    }
    Ok(finished)
}
