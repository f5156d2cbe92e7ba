//! Messages that were sent with a delay, up to their turn.
//!
//! A queue gives two streams as one: its other messages by their timestamps, and the delayed ones by
//! their due times. So a delayed message joins its key's order between what was sent before and
//! after it fell due, neither a restart nor how far behind the group is changes the place, and
//! millions that fall due at once are taken up no faster than any other backlog.
//!
//! Storage divides a queue into blocks, and lists the delayed messages of one in the order of their
//! due times. Memory holds a [`Run`] for each block and kind of delay, and another after
//! a step of the clock. The runs share a fixed amount of room for their next messages. Where storage
//! can survey a block, its runs are made from that, and its delayed messages are not read until due.

mod clocks;
mod run;
mod runs;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ferrylog_storage::internals::{DelayKind, Delayed, OffsetSet};
use ferrylog_storage::{Clock, Loss, Offset, QueueId, Record, Result};

use crate::scheduler::backlog::{Backlog, Place};
use clocks::{Anchor, Anchors};
use run::{Run, RunId};
use runs::Runs;

/// Nothing tells of a change to the time of day, so it is looked at this often while it matters.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// What is known of the place that the reading of a queue has reached.
#[derive(Default)]
struct Reading {
    /// Where the block starts that has the last delayed message.
    block: Option<Offset>,
    /// Of the offsets that the last survey covers, only these are left to read.
    to_read: Option<OffsetSet>,
    /// When the message at this offset was sent, which is to be read again after those that are due.
    overtaken: Option<(Offset, SystemTime)>,
}

pub(crate) struct Delays {
    clock: Arc<dyn Clock>,
    runs: Runs,
    anchors: Anchors,
    reading: BTreeMap<QueueId, Reading>,
    /// The runs keep about this many messages in memory, between them.
    room: usize,
    next_clock_check: Option<Instant>,
    has_read_block: bool,
    revision: u64,
}

impl Delays {
    pub fn new(clock: Arc<dyn Clock>, room: usize) -> Self {
        let (runs, anchors, reading, next_clock_check, has_read_block) = Default::default();
        Self { clock, runs, anchors, reading, room, next_clock_check, has_read_block, revision: 0 }
    }

    /// Counts the changes to the waiting messages other than by time passing and by new messages.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.len() == 0
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        self.runs.has_due()
    }

    #[inline]
    pub fn next_end(&self) -> Option<Instant> {
        self.runs.first_waiting().map(|(ends, _)| ends)
    }

    #[inline]
    pub fn next_clock_check(&self) -> Option<Instant> {
        self.next_clock_check
    }

    /// Whether a step since the last call has gone through a block, which can take milliseconds.
    #[inline]
    pub fn take_long_step(&mut self) -> bool {
        mem::take(&mut self.has_read_block)
    }

    /// Takes in a message that has just been read, for which [`Self::skip`] has returned false.
    pub fn add(
        &mut self,
        place: Place,
        read @ (message, due, _): (&Record, SystemTime, bool),
        backlog: &impl Backlog,
    ) -> Result<()> {
        let anchor = self.anchors.of(place, read, backlog, &*self.clock)?;
        let delayed = Delayed { due, offset: place.offset };
        self.extend(place, DelayKind::of(message), anchor, |run| run.add(delayed));
        let share = self.share();
        if self.runs.in_memory() > share * self.runs.len() {
            self.runs.change_all(None, |run| run.trim(share / 2));
            self.has_read_block = true;
        }
        Ok(())
    }

    fn extend(&mut self, from: Place, kind: DelayKind, anchor: Anchor, add: impl FnOnce(&mut Run)) {
        if kind == DelayKind::TimeOfDay {
            self.next_clock_check.get_or_insert_with(|| self.clock.monotonic() + CLOCK_CHECK);
        }
        let block = self.reading.get(&from.queue).and_then(|reading| reading.block);
        let id = RunId { queue: from.queue, kind, start: from.offset };
        self.runs.extend(id, block.unwrap_or(from.offset), anchor, add);
    }

    /// How many messages each run may keep in memory.
    fn share(&self) -> usize {
        (self.room / self.runs.len().max(1)).max(2)
    }

    /// Surveys the block of `place` if that is a new one, and then does as [`Self::skip_surveyed`].
    pub fn skip(&mut self, place: Place, backlog: &mut impl Backlog) -> Result<bool> {
        let block = Some(backlog.block_of(place));
        let reading = self.reading.entry(place.queue).or_default();
        if reading.block != block {
            *reading = Reading { block, ..Reading::default() };
            self.survey(place, backlog)?;
        }
        Ok(self.skip_surveyed(place, backlog))
    }

    /// Moves the reading past `place` and returns true, if a survey says that it need not be read.
    pub fn skip_surveyed(&self, place: Place, backlog: &mut impl Backlog) -> bool {
        let to_read = self.reading.get(&place.queue).and_then(|reading| reading.to_read.as_ref());
        let next = to_read.map(|to_read| to_read.first_from(place.offset));
        let later = next.filter(|&next| next > place.offset);
        later.map(|next| backlog.seek(place.queue, next)).is_some()
    }

    fn survey(&mut self, from: Place, backlog: &impl Backlog) -> Result<()> {
        let Some(survey) = backlog.survey(from)? else { return Ok(()) };
        self.has_read_block = true;
        // If the clock has been set back, how long a message waits depends on its own record.
        if survey.reached > self.clock.wall() {
            return Ok(());
        }
        let (anchor, end) = (self.anchors.current(&*self.clock), survey.others.end());
        for summary in &survey.delayed {
            self.extend(from, summary.kind, anchor, |run| run.add_unread(summary, end));
        }
        self.reading.entry(from.queue).or_default().to_read = Some(survey.others);
        Ok(())
    }

    /// Ends the delay that ends first, and any others of its run that are over. Returns their queue.
    pub fn end_next(&mut self, backlog: &impl Backlog) -> Option<QueueId> {
        let (_, id) = self.runs.first_waiting()?;
        let ended = Some((self.clock.monotonic(), backlog.end(id.queue)));
        self.runs.change(id, |run| run.ended = ended).map(|()| id.queue)
    }

    /// When the queue's first message that is due fell due.
    pub fn first_due(&self, queue: QueueId) -> Option<SystemTime> {
        self.runs.due(queue).next().map(|(first, ..)| first.due)
    }

    /// Whether a message that is due is known to come before the unread one at `next`.
    pub fn comes_before(&self, next: Place) -> bool {
        let overtaken = self.reading.get(&next.queue).and_then(|reading| reading.overtaken);
        let sent = overtaken.filter(|&(offset, _)| offset == next.offset).map(|(_, sent)| sent);
        self.runs.due(next.queue).next().is_some_and(|(first, _, run)| {
            // A survey can tell of one that was sent later, after the clock was set back.
            (Some(first.due) <= sent && first.offset < next.offset)
                || run.ended.is_some_and(|(_, end)| end <= next.offset)
        })
    }

    /// As [`Self::comes_before`], for a message that has just been read.
    pub fn overtakes(&mut self, queue: QueueId, read: &Record) -> bool {
        self.reading.entry(queue).or_default().overtaken = Some((read.offset(), read.timestamp()));
        self.comes_before(Place::new(queue, read.offset()))
    }

    /// Takes the queue's first message that is due, or else brings that into memory.
    pub fn pop(&mut self, queue: QueueId, backlog: &impl Backlog) -> Result<Option<Place>> {
        let Some((_, id, _)) = self.runs.due(queue).next() else { return Ok(None) };
        if let Some(first) = self.runs.change(id, Run::pop).flatten() {
            return Ok(Some(Place::new(queue, first.offset)));
        }
        let share = self.share();
        self.has_read_block = true;
        self.runs.change(id, |run| run.load(share, backlog)).transpose().map(|_| None)
    }

    /// If the time of day has jumped ahead, brings forward the messages that wait for one.
    pub fn check_clock(&mut self, now: Instant) {
        if self.next_clock_check.take_if(|check| *check <= now).is_none() {
            return;
        }
        let (current, kind) = (self.anchors.current(&*self.clock), DelayKind::TimeOfDay);
        if self.runs.iter().any(|(id, run)| id.kind == kind && current.is_ahead_of(run.anchor)) {
            self.revision += 1;
            self.runs.change_all(Some(kind), |run| {
                if current.is_ahead_of(run.anchor) {
                    // Its delays end by a step of their own, which gives the queue a turn.
                    (run.anchor, run.ended) = (current, None);
                }
            });
        }
        let still_matters =
            self.runs.iter().any(|(id, run)| id.kind == kind && run.has_waiting(now));
        self.next_clock_check = still_matters.then(|| now + CLOCK_CHECK);
    }

    /// Forgets the messages that these losses have taken.
    pub fn forget(&mut self, losses: &[Loss], backlog: &impl Backlog) -> Result<()> {
        self.revision += 1;
        let is_hit = |(_, run): &(RunId, &Run)| losses.iter().any(|loss| run.overlaps(loss));
        let hit = Vec::from_iter(self.runs.iter().filter(is_hit).map(|(id, _)| id));
        hit.into_iter().filter_map(|id| self.runs.change(id, |run| run.recount(backlog))).collect()
    }

    /// Whether a message before `end` is due, or may be.
    pub fn has_due_before(&self, end: Place) -> bool {
        let is_due = |run: &Run| run.has_due_before(end.offset, self.clock.monotonic());
        self.has_due() && self.runs.due(end.queue).any(|(_, _, run)| is_due(run))
    }

    /// Some time in the future at which a message before these ends falls due, if there is any.
    pub fn find_end(&self, ends: &[Offset], now: Instant, from: &impl Backlog) -> Option<Instant> {
        self.runs.iter().rev().find_map(|(id, run)| run.last_end(ends[id.queue.index()], now, from))
    }

    /// How many messages before these ends are not due.
    pub fn count_waiting(&self, ends: &[Offset], backlog: &impl Backlog) -> Result<u64> {
        let (runs, now) = (self.runs.iter(), self.clock.monotonic());
        runs.map(|(id, run)| run.count_waiting(ends[id.queue.index()], now, backlog)).sum()
    }

    /// How many messages are not due, as far as that can be told with no reading.
    pub fn most_waiting(&self) -> u64 {
        let now = self.clock.monotonic();
        self.runs.iter().map(|(_, run)| run.most_waiting(now)).sum()
    }
}
